"""The cost of the wgmma pipeline: the slowest of four limits, plus what none of them overlaps."""

from typing import NamedTuple

from kerndex.formula import Number, ceil_div, maximum, minimum, root, where
from kerndex.ops.base import VECTOR_BYTES
from kerndex.ops.gemm.config import SLAB_BYTES, WGMMA_LINES, GemmConfig
from kerndex.ops.gemm.tiling import Tiling

_GROUPS_OF_UNITS = 7
# As in sum_across_cluster.
_SUMS_A_TRIP = 64
# An operand larger than this has left L2 when it is needed again.
_CACHED_MEGABYTES = 24
# What long kernels lose without multicast once the card is at its power limit. It is not fitted,
# since tuning's bursts are too short to show it.
_UNSHARED_POWER, _LONG_MICROSECONDS = 0.03, 300


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    # One block's step through a K tile: alone; for a wgmma; for a million multiply-adds; and for a
    # megabyte that wgmma reads from shared memory, that TMA writes there, and that it delivers.
    step: Number = 0.00141
    instruction: Number = 0.0112
    multiply: Number = 0.261
    shared_read: Number = 1.16
    shared_write: Number = 1.42
    load: Number = 6.24
    # A load's round trip; what a cluster and a miss of L2 add;
    # and the part of memory's time that does too.
    latency: Number = 0.402
    cluster_latency: Number = 0.0516
    miss: Number = 0.203
    queue: Number = 0.209
    # Multiplying, reading and loading for the whole chip, whose clock drops as it draws power.
    power_multiply: Number = 0.215
    power_shared_read: Number = 0.736
    power_load: Number = 1.29
    # A megabyte through L2, and what the busiest pair of compute units adds; into one group,
    # with and without K slices in clusters; and the part of a shared load that each block pays.
    cache: Number = 0.0701
    pair_cache: Number = 0.0396
    sliced_group: Number = 0.766
    group: Number = 0.515
    unshared: Number = 0.0646
    # A megabyte from memory: once; for blocks that share it, and drift apart, the
    # more if their tiles are unequal; and into a pair of compute units that is left alone.
    memory: Number = 0.334
    shared_stream: Number = 0.0191
    drift: Number = 0.0187
    pair: Number = 2.68
    # A launch; what wide clusters add, a full chip, and K slices on a full chip; and the part by
    # which clusters are slower where they are packed together.
    launch: Number = 2.17
    wide_launch: Number = 0.087
    crowded_launch: Number = 0.114
    crowded_slices: Number = 0.907
    packed: Number = 0.104
    # An output tile; a megabyte of it by TMA, the part that short boxes add, and a megabyte from
    # swapped operands; a million activations; and the part that a second wave group does not hide.
    tile: Number = 0.146
    store: Number = 16.1
    short_box: Number = 0.213
    swapped_store: Number = 199.0
    turned_store: Number = 26.0
    activation: Number = 94.9
    unhidden: Number = 0.0261
    # Adding K slices in a cluster: alone, for a round of loads, and for a megabyte. Through the
    # workspace: alone, for a megabyte, and for a block of the second kernel.
    cluster_sum: Number = 0.502
    cluster_slice: Number = 0.444
    cluster_bytes: Number = 37.0
    workspace_sum: Number = 1.22
    workspace_bytes: Number = 0.555
    workspace_block: Number = 0.00109


FITTED = Rates()


def slowest(*times: Number) -> Number:
    """Near the largest, but more when others come close: limits never overlap perfectly."""
    squares = [time * time for time in times]
    return (maximum(*times) + root(root(sum(square * square for square in squares)))) / 2


def _work_of_a_step(c: GemmConfig, sums: Number, width: Number) -> tuple[Number, Number]:
    """Millions of multiply-adds, with 8-bit ones as half; and the megabytes that they read."""
    multiplies = sums * (c.tile.k * c.input_bytes / 2e6)
    return multiplies, multiplies * (2 / WGMMA_LINES + 2 / width)


def step_microseconds(
    c: GemmConfig, sums: Number, width: Number, loaded_lines: Number, rates: Rates = FITTED
) -> Number:
    """One block's K tile, for so many elements of C, multiplied by instructions of that width."""
    multiplies, read = _work_of_a_step(c, sums, width)
    delivered = loaded_lines * (c.tile.k * c.input_bytes / 1e6)
    instructions = (
        c.tile.k
        * c.input_bytes
        // 32
        * (c.sums_a_lane * 2 // (c.tile.m if c.swapped else c.wgmma_width))
    )
    return rates.step + slowest(
        instructions * rates.instruction,
        multiplies * rates.multiply,
        read * rates.shared_read + delivered * rates.shared_write,
        delivered * rates.load,
    )


def _through_the_cache(tiling: Tiling, rates: Rates) -> Number:
    """In megabytes. Without a cluster, two neighbouring blocks still share what both load."""
    c, p = tiling.c, tiling.p
    a_sharers: Number = c.cluster.n
    b_sharers: Number = c.cluster.m
    if tiling.cluster == 1:
        whole, one_row = tiling.run.k_batch == 1, tiling.tile_rows == 1
        a_sharers, b_sharers = 1 + (whole & one_row), 1 + (whole & (tiling.tile_rows > 1))
    passes = (
        (p.m * tiling.tile_columns * c.cluster.n, a_sharers),
        (p.n * tiling.tile_rows * c.cluster.m, b_sharers),
    )
    lines = sum(
        count * (rates.unshared + (1 - rates.unshared) / sharers) for count, sharers in passes
    )
    return lines * (p.k * p.batch * (c.input_bytes / 1e6))


def _into_a_group(tiling: Tiling, running: Number, rates: Rates) -> Number:
    """What a step takes of the busiest group of compute units, whose blocks merge their loads."""
    c, p, slices = tiling.c, tiling.p, tiling.run.k_batch
    together = where(tiling.in_cluster, slices, 1)
    items = ceil_div(running, together * _GROUPS_OF_UNITS) * together
    rows = minimum(items * minimum(tiling.rows * c.cluster.m, p.m), p.m * p.batch * slices)
    columns = minimum(items * tiling.columns * c.cluster.n, p.n * p.batch * slices)
    rate = where(tiling.in_cluster, rates.sliced_group, rates.group)
    return (rows + columns) * (c.tile.k * c.input_bytes / 1e6) * rate


def _reading_again(tiling: Tiling, rates: Rates) -> Number:
    c, p = tiling.c, tiling.p

    def drift(lines: Number, tiles: Number, span: Number) -> Number:
        return (tiles > 1) * (rates.shared_stream + (tiles - lines / span) * rates.drift)

    passes = (
        (p.m, drift(p.n, tiling.tile_columns, tiling.columns * c.cluster.n)),
        (p.n, drift(p.m, tiling.tile_rows, tiling.rows * c.cluster.m)),
    )
    sizes = ((lines * p.k * (c.input_bytes / 1e6), again) for lines, again in passes)
    return p.batch * sum((size > _CACHED_MEGABYTES) * size * again for size, again in sizes)


def _finishing(tiling: Tiling, rows: Number, rates: Rates) -> Number:
    """From a tile's last multiply until its warps are free."""
    c, slices = tiling.c, tiling.run.k_batch
    millions = rows * tiling.columns / 1e6
    narrow = (VECTOR_BYTES / c.output_bytes / c.vector.c) ** 0.5
    if c.swapped:
        store = rates.turned_store * narrow if c.stages_results else rates.swapped_store
    else:
        store = rates.store * narrow * (1 + rates.short_box * (SLAB_BYTES / c.store_row_bytes - 1))
    if c.narrows and not c.swapped:
        store += rates.store * rates.short_box * (tiling.columns % WGMMA_LINES > 0)
    results = c.output_bytes * store + (tiling.p.activation > 0) * rates.activation
    storing = rates.tile + millions * where(tiling.through_workspace, 4 * store, results)
    if c.cluster_slices == 1:
        return storing
    pulled = millions * 4 * (slices - 1) / minimum(slices, 4 * c.multiplying_waves)
    trips = ceil_div(slices - 1, max(_SUMS_A_TRIP // c.sums_a_lane, 1))
    adding = rates.cluster_sum + trips * rates.cluster_slice + pulled * rates.cluster_bytes
    return storing + tiling.in_cluster * adding


def wgmma_microseconds(tiling: Tiling, rates: Rates = FITTED) -> Number:
    c, p, run = tiling.c, tiling.p, tiling.run
    rows, steps = minimum(tiling.rows, p.m), ceil_div(tiling.k_tiles, run.k_batch)
    at_once = tiling.items_at_once
    rounds = ceil_div(tiling.items, at_once)
    multiplying = steps * step_microseconds(
        c, tiling.rows * tiling.columns, tiling.width, rows + tiling.columns, rates
    )
    finishing = _finishing(tiling, rows, rates)
    if c.wave_groups == 2:
        # One group finishes its tile while the other multiplies, each with half the threads.
        busy = (
            rounds * (maximum(multiplying, finishing) + rates.unhidden * finishing) + 2 * finishing
        )
    else:
        busy = rounds * (multiplying + finishing)

    megabytes = ((p.m + p.n) * p.k * c.input_bytes + p.m * p.n * c.output_bytes) * p.batch / 1e6
    memory, through = megabytes * rates.memory, _through_the_cache(tiling, rates)
    trips = rounds * steps / (tiling.stages - 1)
    latency = rates.latency + rates.cluster_latency * (tiling.cluster > 1)
    waiting = (
        trips * (latency + rates.miss * minimum(megabytes / through, 1)) + memory * rates.queue
    )
    busy = slowest(busy, waiting)
    # A warpgroup whose rows all lie past M multiplies nothing.
    unit = tiling.rows // c.waves.m
    multiplies, read = _work_of_a_step(c, ceil_div(p.m, unit) * unit * tiling.columns, tiling.width)
    all_steps = tiling.tile_columns * c.cluster.n * tiling.k_tiles * p.batch
    energy = all_steps * (multiplies * rates.power_multiply + read * rates.power_shared_read)
    # Compute units come in pairs that share a way to L2. One pair with two blocks sets the pace.
    blocks, pairs = tiling.busy_clusters * tiling.cluster, run.compute_units / 2
    cache = through * (
        rates.cache + rates.pair_cache * (blocks > pairs) * run.compute_units / blocks
    )
    cache = maximum(
        cache, rounds * steps * _into_a_group(tiling, minimum(tiling.items, at_once), rates)
    )
    # Memory serves pairs of compute units alike, so a pair with two blocks ends alone.
    paired = (blocks > pairs) * megabytes / blocks * (pairs * rates.memory + rates.pair)
    limit = slowest(
        busy,
        (energy + through * rates.power_load) / run.compute_units,
        cache,
        maximum(memory, paired) + _reading_again(tiling, rates),
    )

    # Clusters that fill half of the chip get the part that the kernel before them left free.
    limit *= 1 + tiling.in_cluster * (blocks > 0.8 * pairs) * (blocks <= pairs) * rates.packed
    if tiling.cluster == 1:
        limit *= 1 + _UNSHARED_POWER * minimum(limit / _LONG_MICROSECONDS, 1) * (
            tiling.tile_rows > 1
        )
    total = rates.launch + rates.wide_launch * (tiling.cluster > 2) + limit
    # Where there is room, the next kernel starts up beside this one.
    if 2 * c.shared_bytes > c.target.shared_bytes:
        total += (blocks > pairs) * (
            rates.crowded_launch + tiling.in_cluster * rates.crowded_slices
        )
    reducers = p.m * p.batch * ceil_div(p.n, tiling.reduce_columns)
    reducing = (
        tiling.partials_bytes * (rates.workspace_bytes / 1e6) + reducers * rates.workspace_block
    )
    total += tiling.through_workspace * (rates.workspace_sum + reducing)
    for operand in c.operands if c.repack else ():
        copied = tiling.repack_bytes(operand)
        total += where(copied > 0, rates.launch + 2 * copied * rates.memory / 1e6, 0)
    return total
