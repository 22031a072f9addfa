"""An op with two sizes, neither of which is its first extent."""

from typing import ClassVar

from kerndex.extend import Case, Expected, SimpleOp


class Negate(SimpleOp):
    """-x."""

    name = "negate"
    shapes: ClassVar = {"x": "heads queries keys", "out": "heads queries keys"}
    sizes = ("queries", "keys")
    template = "negate.hip.j2"

    def blocks(self, c, p):
        return p.heads * p.queries

    def cases(self, c):
        yield Case("a tail", self.problem(2, 3, c.threads + 1, c.dtype))

    def reference(self, p, inputs):
        return {"out": Expected(-inputs["x"], 0)}


OPS = (Negate(),)
