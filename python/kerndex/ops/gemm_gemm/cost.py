"""How long a gemm_gemm instance should take: tile waste, wave fill and memory traffic."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bits_of, bytes_of
from kerndex.formula import Number, ceil_div, minimum
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.ops.gemm_gemm.tiling import Settings, settings, tiles_of_c
from kerndex.pipeline.cost import (
    LAUNCH_MICROSECONDS,
    MASK_SHARE,
    bytes_per_microsecond,
    overlapped,
    slowest,
)

# Round figures for the portable kernel. They rank instances; they are not fitted to any card.
_LOAD_LATENCY_CYCLES = 900
_ACTIVATION_CYCLES = 300
_CACHE_BYTES_PER_CYCLE = 40


class Rates(NamedTuple):
    """The wgmma kernel's, fitted on an H100 by benchmarks/cost_model.py. In microseconds."""

    launch: Number = 3.16
    # A tile of C: a fixed part, a million of its sums, and a megabyte that is stored.
    tile: Number = 0.468
    sums: Number = 30.2
    store: Number = 4.73
    # A tile of S: a million multiply-adds, and a million activations by a lone warpgroup.
    multiply: Number = 0.276
    activation: Number = 17.6
    # A megabyte that wgmma reads from shared memory, and that TMA delivers to a block.
    shared_read: Number = 0.661
    load: Number = 4.55
    # A load's latency, and what is added if each tile of S loads A again.
    latency: Number = 1.05
    reload: Number = 0.1
    # A megabyte through L2, and from HBM.
    cache: Number = 0.122
    memory: Number = 0.438


FITTED = Rates()


def estimate(c: GemmGemmConfig, p: Any, run: Run, rates: Rates = FITTED) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    `rates` are the wgmma kernel's.
    """
    s = settings(c, p, run)
    rounds = ceil_div(tiles_of_c(s, p), run.compute_units)
    elements = {"a": p.m * p.k, "b0": p.n * p.k, "b1": p.n * p.o, "c": p.m * p.o}
    traffic = sum(bytes_of(count, getattr(c.dtypes, name)) for name, count in elements.items())
    if c.is_wgmma:
        microseconds = _wgmma_microseconds(c, p, s, rounds, traffic * p.batch / 1e6, rates)
    else:
        cycles = rounds * (s.n_tiles * _step_cycles(c, s.k_tiles, rounds) + _LOAD_LATENCY_CYCLES)
        busy = cycles / (c.target.gigahertz * 1e3)
        memory = traffic * p.batch / bytes_per_microsecond(c.target)
        microseconds = overlapped(busy, memory, start=LAUNCH_MICROSECONDS)
    return Estimate(microseconds * (1 + MASK_SHARE * sum(map(c.pads, c.tiles))))


def _wgmma_microseconds(
    c: GemmGemmConfig, p: Any, s: Settings, rounds: Number, megabytes: Number, rates: Rates
) -> Number:
    reloads, sums = s.k_tiles > c.stages, c.tile.m * c.tile.n / 1e6
    a, b0, b1 = (c.tile_bytes(own) / 1e6 for own in c.operands)
    loaded = s.k_tiles * (reloads * a + b0) + b1
    read = s.k_tiles * (a + b0 * c.waves.m) + b1 * c.waves.m
    multiplying = slowest(
        sums * (s.k_tiles * c.tile.k + c.tile_o) * rates.multiply, read * rates.shared_read
    )
    # A second warpgroup multiplies while the first activates.
    working = multiplying + sums * rates.activation * (c.waves.m == 1)
    waiting = s.k_tiles / c.stages * (rates.latency + reloads * rates.reload)
    step = slowest(working, loaded * rates.load, waiting)
    stored = bytes_of(c.tile.m * minimum(c.tile_o, p.o), c.dtypes.c) / 1e6
    finishing = rates.tile + c.tile.m * c.tile_o / 1e6 * rates.sums + stored * rates.store
    block = rounds * (s.n_tiles * step + finishing)
    cached = tiles_of_c(s, p) * s.n_tiles * loaded / c.cluster.m
    return rates.launch + slowest(block, cached * rates.cache, megabytes * rates.memory)


def _step_cycles(c: GemmGemmConfig, k_tiles: Number, rounds: Number) -> Number:
    """What one tile of S, and its product with B1, take of a compute unit."""
    rate = c.target.f32_rate if bits_of(c.dtypes.a) == 32 else c.target.f16_rate
    multiply = 2 * c.tile.m * c.tile.n * (k_tiles * c.tile.k + c.tile_o) / rate
    # A narrow access costs as much to issue as a wide one.
    a, b0, b1 = (
        c.tile_elements(o) * VECTOR_BYTES / o.vector / _CACHE_BYTES_PER_CYCLE for o in c.operands
    )
    together = minimum(rounds, min(c.target.shared_bytes // c.shared_bytes, 4))
    waits = (k_tiles + 2) * _LOAD_LATENCY_CYCLES / together
    return multiply + k_tiles * (a + b0) + b1 + _ACTIVATION_CYCLES + waits
