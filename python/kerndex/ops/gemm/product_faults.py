"""Faults in the keys that gemm and gemm_gemm share: vector, wave_tile, pipeline and the like."""

from collections.abc import Iterator
from typing import Any

from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.access import legal_vectors
from kerndex.ops.base import Fault

MAX_SUMS_A_LANE = 256
PORTABLE_CLUSTER = Fault("cluster", "only the wgmma pipeline has clusters; use cluster: 1x1")
ONE_WGMMA_STAGE = Fault(
    "stages", "the wgmma pipeline holds a stage while it waits for the next; use stages: 2 or more"
)


def vector_faults(c: Any) -> Iterator[Fault]:
    for name, width in vars(c.vector).items():
        dtype = getattr(c.dtypes, name)
        if width not in (legal := legal_vectors(dtype)):
            yield Fault("vector", f"{name} cannot move {width} {dtype} at once; use one of {legal}")


def no_instruction(c: Any, more_advice: str = "") -> Fault:
    shapes = [str(Extents(*shape)) for _, *shape in c.target.instructions[c.dtypes.a]]
    return Fault(
        "wave_tile",
        f"{c.target.name} has no {c.wave_tile} instruction for {c.dtypes.a}; use "
        f"{' or '.join(shapes)} (K may be 2, 4 or 8 times that){more_advice}",
    )


def division_faults(c: Any, unit: Extents) -> Iterator[Fault]:
    """`unit` is what the waves cover at once."""
    if (legal := Extents(*map(round_up, c.tile, unit))) != c.tile:
        yield Fault(
            "tile",
            f"tile {c.tile} is not a multiple of {unit}, which waves {c.waves} of wave_tile "
            f"{c.wave_tile} cover at once; use a tile such as {legal}",
        )
