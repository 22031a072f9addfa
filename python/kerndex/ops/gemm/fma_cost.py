"""The cost of f32 on Hopper, where the portable mainloop multiplies by FMA."""

from typing import NamedTuple

from kerndex.formula import Number, ceil_div, maximum, minimum
from kerndex.ops.gemm.tiling import Tiling
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.cost import slowest

_REGISTERS, _SCHEDULERS = 65536, 4


class FmaRates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    launch: Number = 1.08
    # A warp's time to issue a thousand FMAs, and to read a thousand factors.
    multiply: Number = 0.235
    read: Number = 0.6
    # The same for a thousand elements of a tile that it loads, and what is added if they are not
    # K-major, if they are and the tile is deep, and if they come one by one.
    load: Number = 5.0
    transposed: Number = 0.3
    deep: Number = 3.32
    unaligned: Number = 19.9
    # A tile of K: its barrier, the fraction added for a warp that has a scheduler to itself, and
    # the latency of its loads.
    step: Number = 0.00911
    lone: Number = 0.901
    latency: Number = 0.65
    # A block's start, each piece in which its results leave, and a million of those.
    start: Number = 0.668
    piece: Number = 0.0593
    store: Number = 116.0
    # A million multiply-adds of a compute unit at the power limit, which lowers the clock.
    power: Number = 1.76
    # A megabyte from L2, and from HBM.
    cache: Number = 0.274
    memory: Number = 0.307
    # Split-K's second kernel: a fixed part, each slice, a megabyte, and a thousand blocks.
    reduction: Number = 1.51
    slice: Number = 0.0148
    partials: Number = 0.29
    reducers: Number = 0.78


FMA = FmaRates()


def fma_microseconds(tiling: Tiling, rates: FmaRates = FMA) -> Number:
    """The time for that `tiling` by FMA, by the fitted `rates`."""
    c, p, run = tiling.c, tiling.p, tiling.run
    rows, columns = (c.tile[axis] // (c.waves[axis] * c.wave_tile[axis]) for axis in (0, 1))
    issuing = rates.step + c.tile.k / 1e3 * (
        rows * columns * rates.multiply + (rows + columns) * rates.read
    )
    for own in c.operands:
        rate = rates.load + rates.transposed * (not own.k_major)
        rate += rates.deep * (own.k_major and c.wave_tile.k == 1 and c.tile.k > 16)
        rate += rates.unaligned * (own.vector < full_vector(own.dtype))
        issuing += own.lines * c.tile.k / c.threads / 1e3 * rate
    staged = (c.tile.m + c.tile.n) * c.tile.k // c.threads
    turned = sum(own.lines for own in c.operands if not own.k_major) * c.tile.k // c.threads
    # This is near enough to what ptxas allocates for the shipped tiles.
    registers = min(rows * columns + staged * 5 // 2 + turned * c.tile.k // 32 + 36, 255)
    by_registers = _REGISTERS // (registers * c.threads)
    resident = max(min(c.target.shared_bytes // c.shared_bytes, by_registers), 1)
    steps = ceil_div(tiling.k_tiles, run.k_batch)

    def wave(blocks: Number) -> Number:
        warps = blocks * (c.multiplying_waves / _SCHEDULERS)
        step = slowest(issuing * (maximum(warps, 1) + rates.lone), rates.latency)
        storing = rows * rates.piece + blocks * (c.tile.m * c.tile.n / 1e6) * rates.store
        return steps * step + rates.start + storing

    most = ceil_div(tiling.items, run.compute_units)
    busy = most // resident * wave(resident) + minimum(most % resident, 1) * wave(most % resident)
    multiplies = tiling.tiles * p.k * (c.tile.m * c.tile.n / 1e6) / run.compute_units
    cached = (p.m * tiling.tile_columns + p.n * tiling.tile_rows) * p.k * p.batch * 4e-6
    megabytes = (c.as_a_lines(p.m, p.n) * p.k + p.m * p.n) * p.batch * 4e-6
    reducers = p.m * p.batch * ceil_div(p.n, tiling.reduce_columns)
    reducing = tiling.partials_bytes / 1e6 * rates.partials + reducers / 1e3 * rates.reducers
    return (
        rates.launch
        + slowest(busy, multiplies * rates.power, cached * rates.cache, megabytes * rates.memory)
        + tiling.split_k_in_workspace * (rates.reduction + run.k_batch * rates.slice + reducing)
    )
