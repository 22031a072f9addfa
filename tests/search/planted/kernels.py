"""An op whose cost model has its best at a planted tile, far from the one that is declared."""

import math
from dataclasses import dataclass
from typing import ClassVar

from kerndex.extend import Case, Estimate, Expected, Fault, SimpleConfig, SimpleOp, key
from kerndex.keys import Extents, Flag, Shape

# The model likes two tiles even more. The template breaks the first, and refuses the second.
PLANTED, WRONG, UNCOMPILABLE = (4, 256), (8, 256), (4, 512)


@dataclass(frozen=True)
class NegateConfig(SimpleConfig):
    tile: Extents = key(Shape("1x64"), "The rows and columns of a block.", "1x64", tag="b")
    sloppy: bool = key(Flag(), "Faster, says the model.", False, tag="sloppy", searched=False)


class Negate(SimpleOp):
    """-x."""

    name = "negate"
    shapes: ClassVar = {"x": "m n", "out": "m n"}
    config = NegateConfig
    template = "negate.hip.j2"

    def blocks(self, c, p):
        return (p.m + c.tile.m - 1) // c.tile.m

    def faults(self, c):
        yield from super().faults(c)
        if c.threads != 64 and c.tile != Extents(1, 64):
            yield Fault("threads", "use 64")
        if c.tile.m not in (1, 2, 4, 8) or c.tile.n not in (64, 128, 256, 512):
            yield Fault("tile", "use powers of two, from 1x64 to 8x512")

    def estimate(self, c, p, run):
        tile = c.tile[:2]
        steps = sum(abs(math.log2(own / best)) for own, best in zip(tile, PLANTED, strict=True))
        each = 0.9 if tile in (WRONG, UNCOMPILABLE) else 1 + steps / 10
        return Estimate(p.m * (each + abs(c.threads - 64) / 64) / (1 + c.sloppy))

    def cases(self, c):
        yield Case("tails", self.problem(c.tile.m + 1, c.tile.n + 1, c.dtype))

    def reference(self, p, inputs):
        return {"out": Expected(-inputs["x"], 0)}


OPS = (Negate(),)
