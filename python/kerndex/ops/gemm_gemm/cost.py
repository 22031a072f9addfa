"""How long a gemm_gemm instance should take: tile waste, wave fill and memory traffic."""

from kerndex.dtypes import size_of
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.ops.base import VECTOR_BYTES, Estimate, Run
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import Fields
from kerndex.ops.gemm_gemm.tiling import settings, tiles_of_c

# Round figures. They rank instances; they are not fitted to any card.
_LAUNCH_MICROSECONDS = 3.0
_LOAD_LATENCY_CYCLES = 900
_ACTIVATION_CYCLES = 300
_CACHE_BYTES_A_CYCLE = 40
_SUSTAINED_BANDWIDTH = 0.8
# A mask costs a little, so an instance without one wins a tie.
_MASK_SHARE = 0.004


def estimate(c: GemmGemmConfig, p: Fields, run: Run) -> Estimate:
    s = settings(c, p, run)
    rounds = ceil_div(tiles_of_c(s, p), run.compute_units)
    cycles = rounds * (s.n_tiles * _step_cycles(c, s.k_tiles, rounds) + _LOAD_LATENCY_CYCLES)
    busy = cycles / (c.target.gigahertz * 1e3)
    traffic = (p.m * p.k + p.n * (p.k + p.o)) * c.input_bytes + p.m * p.o * size_of(c.dtypes.c)
    memory = traffic * p.batch / (c.target.terabytes_a_second * 1e6 * _SUSTAINED_BANDWIDTH)
    microseconds = _LAUNCH_MICROSECONDS + maximum(busy, memory) + 0.1 * minimum(busy, memory)
    return Estimate(microseconds * (1 + _MASK_SHARE * sum(map(c.pads, c.tiles))))


def _step_cycles(c: GemmGemmConfig, k_tiles: Number, rounds: Number) -> Number:
    """What one tile of S, and its product with B1, take of a compute unit."""
    rate = c.target.f32_rate if c.input_bytes == 4 else c.target.f16_rate
    multiply = 2 * c.tile.m * c.tile.n * (k_tiles * c.tile.k + c.tile_o) / rate
    # A narrow access costs as much to issue as a wide one.
    a, b0, b1 = (
        c.tile_bytes(o) / c.input_bytes * VECTOR_BYTES / o.vector / o.sharers / _CACHE_BYTES_A_CYCLE
        for o in c.operands
    )
    if c.is_wgmma:
        loads = k_tiles * (where(k_tiles <= c.stages, 0, a) + b0) + b1
        # A second warpgroup multiplies while the first activates.
        exposed = _ACTIVATION_CYCLES * (c.waves.m == 1)
        return maximum(multiply, loads) + 0.1 * minimum(multiply, loads) + exposed
    together = minimum(rounds, min(c.target.shared_bytes // c.shared_bytes, 4))
    waits = (k_tiles + 2) * _LOAD_LATENCY_CYCLES / together
    return multiply + k_tiles * (a + b0) + b1 + _ACTIVATION_CYCLES + waits
