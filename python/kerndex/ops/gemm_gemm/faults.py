"""What makes a gemm_gemm instance impossible, each with a value that would be legal."""

import math
from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.dtypes import bits_of
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.faults import (
    MAX_ACCUMULATORS_PER_LANE,
    ONE_WGMMA_STAGE,
    PORTABLE_CLUSTER,
    division_faults,
    first_faults,
    no_wgmma,
    vector_faults,
)
from kerndex.pipeline.instruction import WGMMA_LINES, operand_type_faults, wave_tile_faults
from kerndex.pipeline.launch import block_faults

# A warpgroup that shares its block with a producer has 232 registers in all.
_MAX_WGMMA_ACCUMULATORS_PER_LANE = 192


def faults(c: GemmGemmConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    choices = _wgmma_choices if c.is_wgmma else _portable_choices
    return first_faults(_types(c), choices(c), _division(c), _capacity(c))


def _types(c: GemmGemmConfig) -> Iterator[Fault]:
    yield from operand_type_faults(c.target, {o.name: o.dtype for o in c.operands})
    if c.dtypes.acc != "f32":
        yield Fault("dtypes", f"nothing is summed in {c.dtypes.acc}; use acc: f32")
    yield from vector_faults(c)


def _portable_choices(c: GemmGemmConfig) -> Iterator[Fault]:
    yield from wave_tile_faults(c.target, c.dtypes.a, c.wave_tile)
    if c.stages > 2:
        yield Fault("stages", f"the portable pipeline cannot have {c.stages} stages; use stages: 2")
    if c.cluster != Extents(1, 1):
        yield PORTABLE_CLUSTER


def _wgmma_choices(c: GemmGemmConfig) -> Iterator[Fault]:
    if c.target.family != "hopper":
        yield no_wgmma(c.target, "portable")
        return
    if bits_of(c.dtypes.a) != 16 or bits_of(c.dtypes.c) != 16:
        yield Fault(
            "dtypes",
            f"the wgmma pipeline reads and writes f16 or bf16; for {c.dtypes.a} to {c.dtypes.c} "
            "use pipeline: portable",
        )
    elif set(vars(c.vector).values()) != {full_vector(c.dtypes.a)}:
        yield Fault("vector", "TMA moves 16 bytes at a time; use vector: 8, or pipeline: portable")
    m, n, k = c.wave_tile
    if (m, k) != (WGMMA_LINES, 16) or n not in (64, 128, 192):
        yield Fault(
            "wave_tile",
            f"the wgmma pipeline has no {c.wave_tile} instruction; use 64x64x16, 64x128x16 or "
            "64x192x16",
        )
    if c.waves not in (Extents(1, 1), Extents(2, 1)):
        yield Fault(
            "waves",
            f"one or two warpgroups each hold whole rows of S, which {c.waves} would not; use "
            "waves: 1x1 or 2x1",
        )
    elif c.tile.m != (rows := c.waves.m * WGMMA_LINES):
        yield Fault(
            "tile", f"waves {c.waves} hold {rows} rows; use tile: {c.tile._replace(m=rows)}"
        )
    if c.cluster not in (Extents(1, 1), Extents(2, 1)):
        yield Fault("cluster", f"there is no cluster of {c.cluster}; use 1x1 or 2x1")
    if c.stages < 2:
        yield ONE_WGMMA_STAGE


def _division(c: GemmGemmConfig) -> Iterator[Fault]:
    columns = c.waves.n * c.wave_tile.n
    vectors = (full_vector(operand.dtype) for operand in c.operands)
    depth = WGMMA_LINES if c.is_wgmma else max(c.wave_tile.k, *vectors)
    # N is the first product's width and the second's depth.
    unit = Extents(c.waves.m * c.wave_tile.m, math.lcm(columns, depth), depth)
    yield from division_faults(c, unit)
    step = WGMMA_LINES if c.is_wgmma else columns
    if c.tile_o % step:
        yield Fault(
            "tile_o",
            f"{c.tile_o} columns are not a multiple of {step}; use "
            f"tile_o: {round_up(c.tile_o, step)}",
        )


def _capacity(c: GemmGemmConfig) -> Iterator[Fault]:
    yield from block_faults(c.target, c.threads, c.block_size)
    shape = f"tile {c.tile} with tile_o: {c.tile_o}"
    if c.shared_bytes > c.target.shared_bytes:
        fewest = 2 if c.is_wgmma else 1
        advice = f"stages: {fewest}, or " if c.stages > fewest else ""
        yield Fault(
            "tile",
            f"{shape} and stages: {c.stages} needs {c.shared_bytes} bytes of shared memory, and "
            f"{c.target.name} has {c.target.shared_bytes}; use {advice}a smaller tile such as "
            "64x64x64 with tile_o: 64",
        )
    most = _MAX_WGMMA_ACCUMULATORS_PER_LANE if c.is_wgmma else MAX_ACCUMULATORS_PER_LANE
    if c.accumulators_per_lane > most:
        yield Fault(
            "tile",
            f"{shape} takes {c.accumulators_per_lane} registers a lane for S and C, and "
            f"{most} is the most; "
            f"use a narrower one such as {c.tile._replace(n=64)} with tile_o: 64",
        )
