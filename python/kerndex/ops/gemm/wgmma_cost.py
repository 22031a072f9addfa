"""The cost of the wgmma pipeline: the slowest of its limits, plus what none of them overlaps."""

from typing import NamedTuple

from kerndex.formula import Number, ceil_div, maximum, minimum, root, round_up, where
from kerndex.ops.base import VECTOR_BYTES
from kerndex.ops.gemm.config import SLAB_BYTES, WARPGROUP_THREADS, WGMMA_LINES, GemmConfig
from kerndex.ops.gemm.tiling import Tiling

_GROUPS_OF_UNITS = 7
_SECTOR_BYTES = 32
# As in sum_across_cluster.
_SUMS_A_TRIP = 64
# What wide tiles gain from two wave groups once the card is at its power limit. Tuning's bursts
# are too short to show it, so it is not fitted: twelve long problems gained 2 to 7%.
_ALTERNATING_GAIN, _LONG_MICROSECONDS, _WIDE = 0.035, 200, 160


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    # One block's step through a K tile: alone, and in a wide cluster; for a wgmma; for a million
    # multiply-adds; and for a megabyte that wgmma reads from shared memory, that TMA writes there,
    # and that it delivers.
    step: Number = 0.00243
    wide_step: Number = 0.01
    instruction: Number = 0.0166
    multiply: Number = 0.28
    shared_read: Number = 0.662
    shared_write: Number = 1.13
    load: Number = 6.12
    # A load's round trip; what a cluster and a miss of L2 add;
    # and the part of memory's time that does too.
    latency: Number = 0.377
    cluster_latency: Number = 0.047
    miss: Number = 0.1
    queue: Number = 0.454
    # Multiplying, reading and loading for the whole chip, whose clock drops as it draws power.
    power_multiply: Number = 0.195
    power_shared_read: Number = 0.16
    power_load: Number = 0.176
    # A megabyte read from L2, and what the busiest pair of compute units adds; the part that K
    # slices add, and the part of a shared load that each block pays; and a megabyte written.
    cache: Number = 0.0196
    pair_cache: Number = 0.0457
    sliced_cache: Number = 0.0814
    unshared: Number = 0.09
    written: Number = 0.0353
    # A megabyte into one group of compute units: of L2's time; and of the group's own, with and
    # without K slices in clusters.
    merged: Number = 0.496
    sliced_group: Number = 1.17
    group: Number = 0.267
    # A megabyte from memory; the part added where only some pairs of compute units have two
    # blocks; and a megabyte into such a pair once it is left alone.
    memory: Number = 0.301
    uneven: Number = 0.341
    pair: Number = 1.03
    # A launch; and what wide clusters add, a choice of widths, a full chip, and K slices on one.
    launch: Number = 1.72
    wide_launch: Number = 0.0307
    narrowing: Number = 0.753
    crowded_launch: Number = 0.124
    crowded_slices: Number = 0.909
    # The part by which K slices are slower: in clusters that wait for a place, alone on a pair of
    # compute units, and in clusters that are packed together.
    late_slices: Number = 0.0659
    lone_slices: Number = 0.168
    packed: Number = 0.198
    # An output tile; a megabyte of it by TMA, and the part that short boxes add; what it adds if a
    # narrowed tile ends inside a box, and inside a sector; and a megabyte of the last tile.
    tile: Number = 0.0262
    store: Number = 27.9
    short_box: Number = 0.435
    ragged_store: Number = 20.2
    split_sector: Number = 12.4
    drain: Number = 20.6
    # A megabyte from swapped operands, by TMA and by element; a million activations; and the part
    # of all this that a second wave group does not hide.
    turned_store: Number = 44.6
    swapped_store: Number = 328.0
    activation: Number = 128.0
    unhidden: Number = 0.0104
    # Adding K slices in a cluster: alone, for a round of loads, and for a megabyte. Through the
    # workspace: alone, for a megabyte, and for a block of the second kernel.
    cluster_sum: Number = 0.527
    cluster_slice: Number = 0.689
    cluster_bytes: Number = 30.6
    workspace_sum: Number = 1.56
    workspace_bytes: Number = 0.671
    workspace_block: Number = 0.00125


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
    return (
        rates.step
        + rates.wide_step * (c.cluster.m * c.cluster.n > 2)
        + slowest(
            instructions * rates.instruction,
            multiplies * rates.multiply,
            read * rates.shared_read + delivered * rates.shared_write,
            delivered * rates.load,
        )
    )


def _distinct(draws: Number, kinds: Number) -> Number:
    """About how many kinds turn up among so many that are dealt out in no useful order."""
    return draws * kinds / root(draws * draws + kinds * kinds - 1)


class _Costs:
    """The parts of one launch's time."""

    def __init__(self, tiling: Tiling, rates: Rates) -> None:
        self.tiling, self.rates = tiling, rates
        c, p, run = self.c, self.p, self.run = tiling.c, tiling.p, tiling.run
        self.rows, self.steps = minimum(tiling.rows, p.m), ceil_div(tiling.k_tiles, run.k_batch)
        self.rounds = ceil_div(tiling.items, tiling.items_at_once)
        # Compute units come in pairs that share a way to L2.
        self.blocks, self.pairs = tiling.busy_clusters * tiling.cluster, run.compute_units / 2
        self.doubled = self.blocks > self.pairs
        self.written = p.m * p.n * p.batch * (c.output_bytes / 1e6)
        self.megabytes = (p.m + p.n) * p.k * p.batch * (c.input_bytes / 1e6) + self.written
        self.through_cache = self._through_cache()

    def _through_cache(self) -> Number:
        """In megabytes. Without a cluster, two neighbouring blocks still share what both load."""
        c, p, tiling, unshared = self.c, self.p, self.tiling, self.rates.unshared
        a_sharers: Number = c.cluster.n
        b_sharers: Number = c.cluster.m
        if tiling.cluster == 1:
            whole = self.run.k_batch == 1
            a_sharers = 1 + (whole & (tiling.tile_rows == 1))
            b_sharers = 1 + (whole & (tiling.tile_rows > 1))
        passes = (
            (p.m * tiling.tile_columns * c.cluster.n, a_sharers),
            (p.n * tiling.tile_rows * c.cluster.m, b_sharers),
        )
        lines = sum(count * (unshared + (1 - unshared) / sharers) for count, sharers in passes)
        return lines * (p.k * p.batch * (c.input_bytes / 1e6))

    def _into_a_group(self) -> Number:
        """The megabytes that reach one group of compute units, whose blocks merge their loads."""
        c, p, tiling, slices = self.c, self.p, self.tiling, self.run.k_batch
        running = minimum(tiling.items, tiling.items_at_once)
        together = where(tiling.in_cluster, slices, 1)
        draws = maximum(ceil_div(running, together * _GROUPS_OF_UNITS), 1)
        tiles, apart = maximum(running / slices, 1), slices / together
        down = maximum(tiling.band_rows, tiles / maximum(tiling.tile_columns, 1))
        down = minimum(down, maximum(tiling.tile_rows * p.batch, 1), tiles)
        rows = _distinct(draws, down * apart) * minimum(tiling.rows * c.cluster.m, p.m)
        columns = _distinct(draws, tiles / down * apart) * minimum(
            tiling.columns * c.cluster.n, p.n
        )
        depth = self.rounds * self.steps * together
        return (rows + columns) * depth * (c.tile.k * c.input_bytes / 1e6)

    def _store_rate(self) -> Number:
        c, rates = self.c, self.rates
        narrow = (VECTOR_BYTES / c.output_bytes / c.vector.c) ** 0.5
        if c.swapped:
            return rates.turned_store * narrow if c.stages_results else rates.swapped_store
        rate = rates.store * narrow * (1 + rates.short_box * (SLAB_BYTES / c.store_row_bytes - 1))
        if c.narrows:
            row_bytes = self.tiling.columns * c.output_bytes
            rate += rates.ragged_store * (row_bytes % SLAB_BYTES > 0)
            rate += rates.split_sector * (row_bytes % _SECTOR_BYTES > 0)
        return rate

    def _finishing(self) -> Number:
        """From a tile's last multiply until its warps are free."""
        c, tiling, rates, slices = self.c, self.tiling, self.rates, self.run.k_batch
        millions, store = self.rows * tiling.columns / 1e6, self._store_rate()
        results = c.output_bytes * store + (self.p.activation > 0) * rates.activation
        storing = rates.tile + millions * where(tiling.through_workspace, 4 * store, results)
        if c.cluster_slices == 1:
            return storing
        pulled = millions * 4 * (slices - 1) / minimum(slices, 4 * c.multiplying_waves)
        sums_a_lane = tiling.rows * tiling.columns / (WARPGROUP_THREADS * c.multiplying_waves)
        trips = ceil_div(slices - 1, max(_SUMS_A_TRIP // c.sums_a_lane, 1))
        trips *= ceil_div(sums_a_lane, _SUMS_A_TRIP)
        adding = rates.cluster_sum + trips * rates.cluster_slice + pulled * rates.cluster_bytes
        return storing + tiling.in_cluster * adding

    def working(self) -> Number:
        """What one block does."""
        tiling, rates = self.tiling, self.rates
        sums, lines = tiling.rows * tiling.columns, self.rows + tiling.columns
        multiplying = self.steps * step_microseconds(self.c, sums, tiling.width, lines, rates)
        finishing = self._finishing()
        if self.c.wave_groups == 1:
            return self.rounds * (multiplying + finishing)
        # One group finishes its tile while the other multiplies, each with half the threads.
        turn = maximum(multiplying, finishing) + rates.unhidden * finishing
        return self.rounds * turn + 2 * finishing

    def waiting(self) -> Number:
        """The round trips of one block's ring."""
        rates = self.rates
        trips = self.rounds * self.steps / (self.tiling.stages - 1)
        missing = rates.miss * minimum(self.megabytes / self.through_cache, 1)
        latency = rates.latency + rates.cluster_latency * (self.tiling.cluster > 1) + missing
        return trips * latency + self.megabytes * rates.memory * rates.queue

    def power(self) -> Number:
        c, p, tiling, rates = self.c, self.p, self.tiling, self.rates
        # A warpgroup whose rows all lie past M multiplies nothing.
        rows = round_up(p.m, tiling.rows // c.waves.m)
        multiplies, read = _work_of_a_step(c, rows * tiling.columns, tiling.width)
        steps = tiling.tile_columns * c.cluster.n * tiling.k_tiles * p.batch
        energy = steps * (multiplies * rates.power_multiply + read * rates.power_shared_read)
        return (energy + self.through_cache * rates.power_load) / self.run.compute_units

    def cache(self) -> tuple[Number, Number]:
        """For L2 itself, and for the way into a group. One pair with two blocks sets the pace."""
        rates, merged = self.rates, self._into_a_group()
        doubled = self.doubled | (self.tiling.cluster > 1)
        rate = rates.cache + rates.pair_cache * doubled * self.run.compute_units / self.blocks
        reading = self.through_cache * rate * (1 + (self.run.k_batch > 1) * rates.sliced_cache)
        return (
            reading + self.written * rates.written + merged * rates.merged,
            merged * where(self.tiling.in_cluster, rates.sliced_group, rates.group),
        )

    def memory(self) -> Number:
        """Memory serves pairs of compute units alike, so a pair with two blocks ends alone."""
        rates, idle = self.rates, 1 - self.blocks / self.run.compute_units
        uneven = 1 + rates.uneven * (self.tiling.cluster <= 2) * self.doubled * idle
        alone = self.doubled * (self.pairs * rates.memory + rates.pair) / self.blocks
        return self.megabytes * maximum(rates.memory * uneven, alone)

    def conditions(self, limit: Number) -> Number:
        """The factor by which the blocks' places on the chip, and its heat, change the limit."""
        tiling = self.tiling
        # Clusters that fill half of the chip get the part that the kernel before them left free.
        half = (self.blocks > 0.8 * self.pairs) * (self.blocks <= self.pairs)
        factor = 1 + tiling.in_cluster * half * self.rates.packed
        factor += tiling.in_cluster * (self.rounds > 1) * self.rates.late_slices
        if tiling.cluster == 1:
            factor += (
                tiling.through_workspace * (self.blocks <= self.pairs) * self.rates.lone_slices
            )
        if self.c.wave_groups == 2:
            long = minimum(limit / _LONG_MICROSECONDS, 1)
            factor -= _ALTERNATING_GAIN * long * (tiling.width >= _WIDE)
        return factor

    def start_and_end(self) -> Number:
        c, tiling, rates = self.c, self.tiling, self.rates
        total = (
            rates.launch + rates.wide_launch * (tiling.cluster > 2) + rates.narrowing * c.narrows
        )
        last_tiles = self.rows * tiling.columns * (c.output_bytes / 1e6) * self.blocks
        total += rates.drain * last_tiles / self.run.compute_units * (self.run.k_batch == 1)
        # Where there is room, the next kernel starts up beside this one.
        if 2 * c.shared_bytes > c.target.shared_bytes:
            total += self.doubled * (
                rates.crowded_launch + tiling.in_cluster * rates.crowded_slices
            )
        return total

    def other_kernels(self) -> Number:
        c, p, tiling, rates = self.c, self.p, self.tiling, self.rates
        reducers = p.m * p.batch * ceil_div(p.n, tiling.reduce_columns)
        reading = tiling.partials_bytes * (rates.workspace_bytes / 1e6)
        total = tiling.through_workspace * (
            rates.workspace_sum + reading + reducers * rates.workspace_block
        )
        for operand in c.operands if c.repack else ():
            copied = tiling.repack_bytes(operand)
            total += where(copied > 0, rates.launch + 2 * copied * rates.memory / 1e6, 0)
        return total


def wgmma_microseconds(tiling: Tiling, rates: Rates = FITTED) -> Number:
    costs = _Costs(tiling, rates)
    block = slowest(costs.working(), costs.waiting())
    limit = slowest(block, costs.power(), *costs.cache(), costs.memory())
    return costs.start_and_end() + limit * costs.conditions(limit) + costs.other_kernels()
