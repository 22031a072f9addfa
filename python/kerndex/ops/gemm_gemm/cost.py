"""How long a gemm_gemm instance should take: tile waste, wave fill and memory traffic."""

from typing import Any

from kerndex.config import Estimate, Run
from kerndex.dtypes import bits_of, bytes_of
from kerndex.formula import Number, ceil_div, minimum, where
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.ops.gemm_gemm.tiling import settings, tiles_of_c
from kerndex.pipeline.cost import LAUNCH_MICROSECONDS, MASK_SHARE, bytes_per_microsecond, overlapped

# Round figures. They rank instances; they are not fitted to any card.
_LOAD_LATENCY_CYCLES = 900
_ACTIVATION_CYCLES = 300
_CACHE_BYTES_PER_CYCLE = 40


def estimate(c: GemmGemmConfig, p: Any, run: Run) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`."""
    s = settings(c, p, run)
    rounds = ceil_div(tiles_of_c(s, p), run.compute_units)
    cycles = rounds * (s.n_tiles * _step_cycles(c, s.k_tiles, rounds) + _LOAD_LATENCY_CYCLES)
    busy = cycles / (c.target.gigahertz * 1e3)
    elements = {"a": p.m * p.k, "b0": p.n * p.k, "b1": p.n * p.o, "c": p.m * p.o}
    traffic = sum(bytes_of(count, getattr(c.dtypes, name)) for name, count in elements.items())
    memory = traffic * p.batch / bytes_per_microsecond(c.target)
    microseconds = overlapped(busy, memory, start=LAUNCH_MICROSECONDS)
    return Estimate(microseconds * (1 + MASK_SHARE * sum(map(c.pads, c.tiles))))


def _step_cycles(c: GemmGemmConfig, k_tiles: Number, rounds: Number) -> Number:
    """What one tile of S, and its product with B1, take of a compute unit."""
    rate = c.target.f32_rate if bits_of(c.dtypes.a) == 32 else c.target.f16_rate
    multiply = 2 * c.tile.m * c.tile.n * (k_tiles * c.tile.k + c.tile_o) / rate
    # A narrow access costs as much to issue as a wide one.
    a, b0, b1 = (
        c.tile_elements(o) * VECTOR_BYTES / o.vector / o.sharers / _CACHE_BYTES_PER_CYCLE
        for o in c.operands
    )
    if c.is_wgmma:
        loads = k_tiles * (where(k_tiles <= c.stages, 0, a) + b0) + b1
        # A second warpgroup multiplies while the first activates.
        exposed = _ACTIVATION_CYCLES * (c.waves.m == 1)
        return overlapped(multiply, loads) + exposed
    together = minimum(rounds, min(c.target.shared_bytes // c.shared_bytes, 4))
    waits = (k_tiles + 2) * _LOAD_LATENCY_CYCLES / together
    return multiply + k_tiles * (a + b0) + b1 + _ACTIVATION_CYCLES + waits
