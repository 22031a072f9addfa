"""An op with two sizes, neither of which is its first extent."""

from kerndex.extend import Case, DataType, Expected, Extent, In, Out, Problem, SimpleOp


class Negate(Problem):
    """-x."""

    queries, keys = Extent(tuned=True), Extent(tuned=True)
    dtype = DataType()
    x = In("heads queries keys", dtype)
    out = Out("heads queries keys", dtype)


class NegateOp(SimpleOp):
    name = "negate"
    problem = Negate
    template = "negate.hip.j2"

    def blocks(self, c, p):
        return p.heads * p.queries

    def cases(self, c):
        yield Case("a tail", self.problem(2, 3, c.threads + 1, c.dtype))

    def reference(self, p, inputs):
        return {"out": Expected(-inputs["x"], 0)}


OPS = (NegateOp(),)
