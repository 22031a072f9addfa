"""The cost of attention's pipelines on Hopper: the slowest limit, and the kernels around it."""

from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.tiling import PAGED, Settings, partial_bytes
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.launch import MAX_CLUSTER, resident_clusters

# Items count as unequal if their mean is under this share of the longest.
_UNEQUAL = 0.8


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    # A megabyte from HBM, and from L2.
    memory: Number = 0.301
    cache: Number = 0.0366
    # wgmma: its launch, and what a list of the work and a counter of claimed items add.
    launch: Number = 4.42
    listing: Number = 1.52
    claiming: Number = 0.7
    # In a step: a fixed part, a million widened fp8, a million multiply-adds, and a million scores.
    step: Number = 0.0222
    widen: Number = 4.73
    multiply: Number = 0.27
    score: Number = 29.0
    # The fraction of the shorter of the last two that other warpgroups do not hide, and a million
    # scores where there is no other warpgroup.
    unhidden: Number = 0.815
    lone_score: Number = 58.7
    # A megabyte that TMA delivers, each box of it, and a load's latency.
    load: Number = 3.36
    box: Number = 0.00607
    latency: Number = 1.4
    # An item: a fixed part, and a million of its results, whole and as partial sums.
    item: Number = 0.931
    store: Number = 46.0
    partial_store: Number = 464.0
    # The fraction of its idle blocks' time that a last wave takes, if the items are unequal.
    claimed_wave: Number = 0.639
    # The kernel that adds the slices: a fixed part, each slice, a megabyte, and a thousand rows.
    combine: Number = 1.81
    combine_slice: Number = 0.0277
    combine_bytes: Number = 0.823
    combine_rows: Number = 0.0981
    # The skinny pipeline: its launch, a block's start, what pages add to it, and a cluster's sum.
    skinny_launch: Number = 0.929
    skinny_block: Number = 2.57
    skinny_pages: Number = 0.262
    skinny_sum: Number = 0.504
    # What is added if the blocks leave the next launch no room to start beside them (PDL).
    skinny_crowded: Number = 1.03
    # The fraction added where two clusters must share a GPC, and fill it.
    skinny_full: Number = 0.0288
    # In its step: a load's latency, a megabyte loaded, and a million elements, plain and of fp8.
    skinny_latency: Number = 1.01
    skinny_load: Number = 4.26
    skinny_element: Number = 9.66
    skinny_widen: Number = 12.1
    # The portable pipeline's launch. The rest of its time has round figures.
    portable_launch: Number = 3.24


FITTED = Rates()


class Load(NamedTuple):
    """A problem, as one instance divides it."""

    s: Settings
    # Slices of row tiles, for all heads; and the keys of a whole row tile, on average and at most.
    items: Number
    keys: Number
    most_keys: Number
    # The least that must cross the memory bus.
    megabytes: Number


def _key_megabytes(c: AttentionConfig, p: Any) -> Number:
    return bytes_of(p.head_dim + p.v_dim * (not c.shared_kv), c.dtypes.kv) / 1e6


def _wgmma_step(c: AttentionConfig, p: Any, s: Settings, rates: Rates) -> Number:
    scores, columns = c.tile.m * c.tile.n / 1e6, c.head_dim + c.v_dim
    multiply = columns * rates.multiply
    a_score = maximum(multiply, rates.score) + rates.unhidden * minimum(multiply, rates.score)
    computing = rates.step + scores * (multiply + rates.lone_score if c.waves.m == 1 else a_score)
    computing += c.tile.n * columns / 1e6 * rates.widen * (c.dtypes.kv != c.dtypes.q)
    loading = c.tile.n * _key_megabytes(c, p) * rates.load
    loading += c.tile.n / s.box_keys * (columns / 64) * rates.box
    return slowest(computing, loading, rates.latency / c.stages)


def wgmma_busy(
    c: AttentionConfig, p: Any, run: Run, load: Load, rates: Rates
) -> tuple[Number, Number]:
    """The time of the busiest block of `c` with that `load`, and that of a whole row tile."""
    s, step = load.s, _wgmma_step(c, p, load.s, rates)
    # Each edge of a mask wastes half a tile on average.
    edges = (p.causal | (p.window_right >= 0)) + (p.window_left >= 0)
    most = ceil_div(load.most_keys, c.tile.n)
    mean = minimum(where(edges, load.keys / c.tile.n + edges / 2, most), most)
    results = minimum(s.longest_q * s.packed_heads, c.tile.m) * p.v_dim / 1e6
    item = rates.item + results * where(run.k_batch > 1, rates.partial_store, rates.store)
    waves = load.items / run.compute_units
    idle = ceil_div(load.items, run.compute_units) - waves
    waves += idle * where(mean < _UNEQUAL * most, rates.claimed_wave, 1)
    evenly = waves * (maximum(mean / run.k_batch, 1) * step + item)
    return maximum(evenly, ceil_div(most, run.k_batch) * step + item), mean * step


def skinny_busy(c: AttentionConfig, p: Any, run: Run, load: Load, rates: Rates) -> Number:
    """The time of the busiest compute unit of the skinny instance `c`, with that `load`."""
    element = rates.skinny_element + rates.skinny_widen * (c.dtypes.kv != c.dtypes.q)
    step = slowest(
        c.tile.n * _key_megabytes(c, p) * rates.skinny_load,
        c.tile.n * (c.head_dim + c.v_dim) / 1e6 * element * (8 / c.waves.n),
        rates.skinny_latency / c.stages,
    )
    block = rates.skinny_block + rates.skinny_pages * (p.form == PAGED)
    block += rates.skinny_sum * (run.k_batch > 1)
    block += load.keys / (c.tile.n * run.k_batch) * step
    return ceil_div(load.items, skinny_room(run)) * block


def skinny_room(run: Run) -> Number:
    """The skinny blocks that the card runs at once in that `run`. A tile's slices are a cluster."""
    return resident_clusters(run.compute_units, run.k_batch) * run.k_batch


def microseconds(
    c: AttentionConfig, p: Any, run: Run, load: Load, busy: Number, rates: Rates
) -> Number:
    """All the time of the instance `c`, whose blocks are `busy` for so long with that `load`."""
    s, slices = load.s, run.k_batch
    cached = load.items / slices * load.keys * _key_megabytes(c, p)
    limit = slowest(busy, load.megabytes * rates.memory, cached * rates.cache)
    if c.is_skinny:
        is_crowded = 2 * load.items > skinny_room(run)
        limit *= 1 + rates.skinny_full * (is_crowded & (slices == MAX_CLUSTER))
        return rates.skinny_launch + limit + is_crowded * rates.skinny_crowded
    start = rates.launch if c.is_wgmma else rates.portable_launch
    start += rates.listing * s.is_listed + rates.claiming * s.is_claimed
    rows = load.items / slices * s.partial_rows
    combine = rates.combine + slices * rates.combine_slice + rows / 1e3 * rates.combine_rows
    combine += partial_bytes(c, p, s) / 1e6 * rates.combine_bytes
    return start + limit + (slices > 1) * combine
