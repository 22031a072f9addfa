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
    step: Number = 0.0041
    instruction: Number = 0.0174
    multiply: Number = 0.281
    shared_read: Number = 0.753
    shared_write: Number = 1.13
    load: Number = 6.0
    # A load's round trip; what a cluster and a miss of L2 add;
    # and the part of memory's time that does too.
    latency: Number = 0.264
    cluster_latency: Number = 0.0407
    miss: Number = 0.133
    queue: Number = 0.212
    # Multiplying, reading and loading for the whole chip, whose clock drops as it draws power.
    power_multiply: Number = 0.277
    power_shared_read: Number = 0.27
    power_load: Number = 0.285
    # A megabyte through L2, and what the busiest pair of compute units adds; into one group,
    # with and without K slices in clusters; and the part of a shared load that each block pays.
    cache: Number = 0.0191
    pair_cache: Number = 0.0489
    sliced_group: Number = 1.07
    group: Number = 0.336
    unshared: Number = 0.266
    # A megabyte from memory: once; for blocks that share it, and drift apart, the
    # more if their tiles are unequal; and into a pair of compute units that is left alone.
    memory: Number = 0.33
    shared_stream: Number = 0.00489
    drift: Number = 0.00746
    pair: Number = 1.14
    # A launch; what wide clusters add, a full chip, and K slices on a full chip; and the part by
    # which clusters are slower where they are packed together.
    launch: Number = 1.83
    wide_launch: Number = 0.0357
    crowded_launch: Number = 0.0953
    crowded_slices: Number = 0.898
    packed: Number = 0.115
    # An output tile; a megabyte of it by TMA, the part that short boxes add, and a megabyte from
    # swapped operands; a million activations; and the part that a second wave group does not hide.
    tile: Number = 0.0386
    store: Number = 16.2
    short_box: Number = 0.393
    swapped_store: Number = 210.0
    turned_store: Number = 33.8
    activation: Number = 83.3
    unhidden: Number = 0.0156
    # Adding K slices in a cluster: alone, for a round of loads, and for a megabyte. Through the
    # workspace: alone, for a megabyte, and for a block of the second kernel.
    cluster_sum: Number = 0.553
    cluster_slice: Number = 0.447
    cluster_bytes: Number = 43.7
    workspace_sum: Number = 1.4
    workspace_bytes: Number = 0.492
    merged: Number = 0.327
    pair_load: Number = 2.39
    stream: Number = 4.46
    narrowing: Number = 0.577
    first_stage: Number = 4.0
    ragged_store: Number = 16.4
    split_sector: Number = 13.1
    scattered: Number = 0.0183
    drain: Number = 15.1
    written: Number = 0.0604
    lone_group: Number = 0.0048
    odd_pairs: Number = 0.484
    lone_load: Number = 0.392
    wide_step: Number = 0.006
    slices_pair: Number = 0.131
    workspace_block: Number = 0.00147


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
    return rates.step + rates.wide_step * (c.cluster.m * c.cluster.n > 2) + slowest(
        instructions * rates.instruction,
        multiplies * rates.multiply * (1 + rates.lone_group * (c.waves.m * c.waves.n == 1)),
        read * rates.shared_read + delivered * rates.shared_write,
        delivered * (rates.load + rates.lone_load * (c.cluster.m * c.cluster.n == 1)),
    )


def _through_the_cache(tiling: Tiling, rates: Rates) -> Number:
    """In megabytes. Without a cluster, two neighbouring blocks still share what both load."""
    c, p = tiling.c, tiling.p
    a_sharers: Number = c.cluster.n
    b_sharers: Number = c.cluster.m
    if tiling.cluster == 1:
        band = maximum(minimum(tiling.tile_rows, tiling.band_rows), 1)
        whole, one_row = tiling.run.k_batch == 1, tiling.tile_rows == 1
        a_sharers, b_sharers = 1 + (whole & one_row), 1 + (whole & (tiling.tile_rows > 1)) * (1 - band % 2 / band * rates.odd_pairs)
    passes = (
        (p.m * tiling.tile_columns * c.cluster.n, a_sharers),
        (p.n * tiling.tile_rows * c.cluster.m, b_sharers),
    )
    lines = sum(
        count * (rates.unshared + (1 - rates.unshared) / sharers) for count, sharers in passes
    )
    return lines * (p.k * p.batch * (c.input_bytes / 1e6))


def _distinct(draws: Number, kinds: Number) -> Number:
    """About how many kinds turn up among so many that are dealt out in no useful order."""
    return draws * kinds / root(draws * draws + kinds * kinds - 1)


def _into_a_group(tiling: Tiling, running: Number) -> Number:
    """The lines that a step brings to one group of compute units, whose blocks merge their loads."""
    c, p, slices = tiling.c, tiling.p, tiling.run.k_batch
    together = where(tiling.in_cluster, slices, 1)
    tiles = maximum(running / slices, 1)
    down = minimum(maximum(tiling.band_rows, tiles / maximum(tiling.tile_columns, 1)), maximum(tiling.tile_rows * p.batch, 1))
    apart = slices / together
    draws = maximum(ceil_div(running, together * _GROUPS_OF_UNITS), 1)
    rows = _distinct(draws, minimum(down, tiles) * apart) * minimum(tiling.rows * c.cluster.m, p.m)
    columns = _distinct(draws, maximum(tiles / down, 1) * apart) * minimum(tiling.columns * c.cluster.n, p.n)
    return (rows + columns) * together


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
        store += rates.ragged_store * (tiling.columns % WGMMA_LINES > 0) + rates.split_sector * (tiling.columns % 16 > 0)
    results = c.output_bytes * store + (tiling.p.activation > 0) * rates.activation
    storing = rates.tile + millions * where(tiling.through_workspace, 4 * store, results)
    if c.cluster_slices == 1:
        return storing
    pulled = millions * 4 * (slices - 1) / minimum(slices, 4 * c.multiplying_waves)
    trips = ceil_div(slices - 1, max(_SUMS_A_TRIP // c.sums_a_lane, 1))
    trips *= ceil_div(tiling.rows * tiling.columns, 128 * c.multiplying_waves * (16 if c.narrows else 64))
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
    scatter = 0 if c.operands[1].along_k else p.n * p.k * p.batch * (c.input_bytes / 1e6) * rates.scattered * 64 / (tiling.columns * c.cluster.n)
    memory, through = (megabytes + scatter) * rates.memory, _through_the_cache(tiling, rates)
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
    cache *= 1 + (run.k_batch > 1) * rates.slices_pair
    cache += p.m * p.n * p.batch * (c.output_bytes / 1e6) * rates.written
    line = rounds * steps * (c.tile.k * c.input_bytes / 1e6)
    merged = line * _into_a_group(tiling, minimum(tiling.items, at_once))
    cache += merged * rates.merged
    grouped = merged * where(tiling.in_cluster, rates.sliced_group, rates.group)
    twice = (rows + tiling.columns) * 2 - (tiling.run.k_batch == 1 if tiling.cluster == 1 else 1) * (rows if c.cluster.n > c.cluster.m else where(tiling.tile_rows * c.cluster.m > 1, tiling.columns, rows))
    pair_load = line * twice * ((blocks > pairs) | (tiling.cluster > 1)) * rates.pair_load
    last = tiling.items - (rounds - 1) * tiling.busy_clusters
    tail = maximum(megabytes / maximum(tiling.items, 1) * (rates.stream / tiling.cluster - last * rates.memory), 0) * (rounds > 1)
    # Memory serves pairs of compute units alike, so a pair with two blocks ends alone.
    paired = (blocks > pairs) * megabytes / blocks * (pairs * rates.memory + rates.pair)
    limit = slowest(
        busy,
        (energy + through * rates.power_load) / run.compute_units,
        cache, grouped, pair_load,
        maximum(memory, paired) + tail + _reading_again(tiling, rates),
    )

    # Clusters that fill half of the chip get the part that the kernel before them left free.
    limit *= 1 + tiling.in_cluster * (blocks > 0.8 * pairs) * (blocks <= pairs) * rates.packed
    if tiling.cluster == 1:
        limit *= 1 + _UNSHARED_POWER * minimum(limit / _LONG_MICROSECONDS, 1) * (
            tiling.tile_rows > 1
        )
    total = rates.launch + rates.wide_launch * (tiling.cluster > 2) + limit
    total += rates.narrowing * c.narrows + rates.first_stage * (rows + tiling.columns) * (c.tile.k * c.input_bytes / 1e6)
    total += rates.drain * rows * tiling.columns * (c.output_bytes / 1e6) * blocks / run.compute_units * (run.k_batch == 1)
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
