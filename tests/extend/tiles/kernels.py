"""Two ops written on register tiles. A block is one wave, and takes 32 rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kerndex.extend import Case, Choice, Expected, SimpleConfig, SimpleOp, key


@dataclass(frozen=True)
class TileConfig(SimpleConfig):
    operand: str = key(
        Choice("type", ("f32", "f16", "bf16", "int8", "fp8", "fp8_fnuz")),
        "The type of the A and B tiles.",
        "f16",
        tag="o",
    )
    shared_bytes = 32 * 32 * 4


class OnTiles(SimpleOp):
    config = TileConfig

    def blocks(self, c, p):
        return (p.m + 31) // 32


class ShiftedProduct(OnTiles):
    """Up to 48 columns of a . b, with the operands made whole numbers, less each row's largest."""

    name = "shifted_product"
    shapes: ClassVar = {"a": "m k", "b": "k n", "out": "m n"}
    template = "shifted_product.hip.j2"

    def cases(self, c):
        for m, k, n in (32, 128, 48), (37, 133, 21), (1, 1, 1):
            yield Case(f"{m}x{k}x{n}", self.problem(m, k, n, c.dtype))

    def reference(self, p, inputs):
        a, b = (np.rint(np.clip(8 * inputs[name], -15, 15)) for name in "ab")
        return {"out": Expected(a @ b - (a @ b).max(axis=1, keepdims=True), 0)}


class Attention(OnTiles):
    """Causal attention by an online softmax, for heads of at most 32."""

    name = "tile_attention"
    shapes: ClassVar = {"q": "m d", "keys": "n d", "v": "n d", "out": "m d"}
    template = "attention.hip.j2"

    def cases(self, c):
        for m, d, n in (64, 32, 64), (70, 19, 45), (3, 8, 1):
            yield Case(f"{m}x{d}x{n}", self.problem(m, d, n, c.dtype))

    def reference(self, p, inputs):
        scores = np.where(np.tri(p.m, p.n), inputs["q"] @ inputs["keys"].T, -np.inf)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        error = 2**-8 if p.dtype == "bf16" else 2**-10
        return {"out": Expected(weights @ inputs["v"], error * weights @ np.abs(inputs["v"]))}


OPS = (ShiftedProduct(), Attention())
