"""A whole op in a project of its own: softmax over the rows of a matrix, a block to a row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kerndex.extend import Case, Expected, Integer, Rule, SimpleConfig, SimpleOp, key


@dataclass(frozen=True)
class SoftmaxConfig(SimpleConfig):
    held: int = key(Integer(1, 64), "The elements that a thread holds in registers.", 32, tag="h")

    @property
    def shared_bytes(self) -> int:
        return 2 * self.waves * 4


class Softmax(SimpleOp):
    """softmax(scale * x), along each row."""

    name = "softmax"
    shapes: ClassVar = {"x": "m n", "out": "m n"}
    scalars: ClassVar = {"scale": 1.0}
    token_extents = ("m",)
    config = SoftmaxConfig
    template = "softmax.hip.j2"

    def blocks(self, c: SoftmaxConfig, p: Any) -> Any:
        return p.m

    def limits(self, c: SoftmaxConfig, p: Any) -> Iterator[Rule]:
        most = c.threads * c.held
        yield Rule(
            "limit", p.n <= most, f"a row of {p.n} is more than the {most} that a block holds"
        )

    def cases(self, c: SoftmaxConfig) -> Iterator[Case[Any]]:
        most = c.threads * c.held
        yield Case("full rows", self.problem(3, most, c.dtype))
        yield Case("a tail", self.problem(5, most // 2 + 3, c.dtype, scale=-0.5))
        yield Case("values past exp's range", self.problem(2, 7, c.dtype, scale=100))
        yield Case("no columns", self.problem(2, 0, c.dtype))

    def reference(self, p: Any, inputs: Mapping[str, Any]) -> dict[str, Expected]:
        x = p.scale * inputs["x"]
        powers = np.exp(x - x.max(axis=1, keepdims=True, initial=-np.inf))
        y = powers / powers.sum(axis=1, keepdims=True)
        # An error in an exponent is a relative error in its power.
        return {"out": Expected(y, 2**-20 * (1 + np.abs(x).max(initial=0)) * y + 2**-126)}


OPS = (Softmax(),)
