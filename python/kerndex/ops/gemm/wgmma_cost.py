"""The cost of the wgmma pipeline: the slowest of its limits, plus what none of them overlaps."""

from kerndex.formula import Number, ceil_div, maximum, minimum, root, round_up, where
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.gemm.tiling import Tiling
from kerndex.pipeline.block_gemm import SLAB_BYTES
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.instruction import WARPGROUP_THREADS
from kerndex.pipeline.wgmma_cost import FITTED, Rates, step_microseconds, step_work

_GPCS = 7
_SECTOR_BYTES = 32
# The accumulators that a thread loads at once as a cluster adds its split-K slices.
_SUMS_PER_TRIP = 64
# What wide tiles gain from ping-pong once the card is at its power limit. Tuning's bursts
# are too short to show it, so it is not fitted: twelve long problems gained 2 to 7%.
_PING_PONG_GAIN, _LONG_MICROSECONDS, _WIDE = 0.035, 200, 160
# The time that crowding adds for each megabyte, past those that the first stages hold.
_CROWDING, _FEW_MEGABYTES = 0.04, 8
# For f16 and bf16.
SIXTEEN_BIT = Rates(
    step=0.0027, wide_step=0.00477, instruction=0.0164, multiply=0.265, sums_wait=0.03,
    lone_sums_wait=0.05, promote=0.02, block_scales=0.01, shared_read=0.665, shared_write=1.13,
    load=6.17, latency=0.615, cluster_latency=0.0375, miss=0.15, queue=0.337, power_multiply=0.286,
    power_shared_read=0.161, power_load=0.175, cache=0.0236, pair_cache=0.0421, sliced_cache=0.0833,
    unshared=0.0685, written=0.0506, merged=0.457, sliced_group=1.13, group=0.265, memory=0.275,
    uneven=0.489, pair=1.03, launch=1.45, wide_launch=0.0378, narrowing=0.592, crowded_launch=0.265,
    crowded_slices=0.978, late_slices=0.0627, lone_slices=0.161, packed=0.228, lockstep=0.0356,
    tile=0.138, store=35.6, short_box=0.444, ragged_store=11.6, split_sector=12.1, drain=14.6,
    turned_store=55.0, swapped_store=442.0, activation=119.0, unhidden=0.0107, cluster_sum=0.632,
    cluster_slice=0.678, cluster_bytes=37.5, workspace_sum=1.67, workspace_bytes=0.771,
    workspace_block=0.0011, alternate_stores=0.0893, serialized_launch=0.878,
    serialized_cache=0.147, serialized_merged=0.248,
)  # fmt: skip


def _distinct(draws: Number, kinds: Number) -> Number:
    """About how many distinct values are in so many `draws` from so many `kinds`."""
    return draws * kinds / root(draws * draws + kinds * kinds - 1)


class _Costs:
    """The parts of one launch's time."""

    def __init__(self, tiling: Tiling, rates: Rates) -> None:
        self.tiling, self.rates = tiling, rates
        c, p, run = self.c, self.p, self.run = tiling.c, tiling.p, tiling.run
        self.rows, self.steps = minimum(tiling.rows, p.m), ceil_div(tiling.k_tiles, run.k_batch)
        self.rounds = ceil_div(tiling.items, tiling.items_per_wave)
        # SMs come in pairs (TPCs) that share a path to L2.
        self.blocks, self.pairs = tiling.busy_clusters * tiling.cluster, run.compute_units / 2
        self.doubled = self.blocks > self.pairs
        self.written = p.m * p.n * p.batch * (c.c_bytes / c.b_parts / 1e6)
        self.megabytes = c.as_a_lines(p.m, p.n) * p.k * p.batch * (c.a_bytes / 1e6) + self.written
        self.through_cache = self._through_cache()

    def _through_cache(self) -> Number:
        """The megabytes read from L2. Even with no multicast, a TPC merges its blocks' loads."""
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
        lines = c.as_a_lines(
            *(count * (unshared + (1 - unshared) / sharers) for count, sharers in passes)
        )
        return lines * (p.k * p.batch * (c.a_bytes / 1e6))

    def _gpc_megabytes(self) -> Number:
        """The megabytes that reach one GPC, whose blocks merge their loads."""
        c, p, tiling, slices = self.c, self.p, self.tiling, self.run.k_batch
        running = minimum(tiling.items, tiling.items_per_wave)
        together = where(tiling.split_k_in_cluster, slices, 1)
        draws = maximum(ceil_div(running, together * _GPCS), 1)
        tiles, apart = maximum(running / slices, 1), slices / together
        down = maximum(tiling.even_band_rows, tiles / maximum(tiling.tile_columns, 1))
        down = minimum(down, maximum(tiling.tile_rows * p.batch, 1), tiles)
        rows = _distinct(draws, down * apart) * minimum(tiling.rows * c.cluster.m, p.m)
        columns = _distinct(draws, tiles / down * apart) * minimum(
            tiling.columns * c.cluster.n, p.n
        )
        depth = self.rounds * self.steps * together
        return c.as_a_lines(rows, columns) * depth * (c.tile.k * c.a_bytes / 1e6)

    def _store_rate(self) -> Number:
        c, rates = self.c, self.rates
        narrow = (VECTOR_BYTES / c.c_bytes / c.vector.c) ** 0.5
        if c.swapped:
            return rates.turned_store * narrow if c.stages_results else rates.swapped_store
        rate = rates.store * narrow * (1 + rates.short_box * (SLAB_BYTES / c.store_row_bytes - 1))
        if c.narrows:
            row_bytes = self.tiling.columns * (c.c_bytes / c.b_parts)
            rate += rates.ragged_store * (row_bytes % SLAB_BYTES > 0)
            rate += rates.split_sector * (row_bytes % _SECTOR_BYTES > 0)
        return rate

    def _finishing(self) -> Number:
        """The epilogue: from a tile's last multiply until its warps are free."""
        c, tiling, rates, slices = self.c, self.tiling, self.rates, self.run.k_batch
        millions, store = self.rows * tiling.columns / 1e6, self._store_rate()
        results = c.c_bytes * store + (self.p.activation > 0) * rates.activation
        if c.gated:
            results /= 2
        storing = rates.tile + millions * where(tiling.split_k_in_workspace, 4 * store, results)
        if c.cluster_slices == 1:
            return storing
        pulled = millions * 4 * (slices - 1) / minimum(slices, 4 * c.multiplying_waves)
        accumulators_per_lane = (
            tiling.rows * tiling.columns / (WARPGROUP_THREADS * c.multiplying_waves)
        )
        trips = ceil_div(slices - 1, max(_SUMS_PER_TRIP // c.accumulators_per_lane, 1))
        trips *= ceil_div(accumulators_per_lane, _SUMS_PER_TRIP)
        adding = rates.cluster_sum + trips * rates.cluster_slice + pulled * rates.cluster_bytes
        return storing + tiling.split_k_in_cluster * adding

    def working(self) -> Number:
        """One block's mainloops and epilogues."""
        tiling, rates = self.tiling, self.rates
        sums, lines = tiling.rows * tiling.columns, self.c.as_a_lines(self.rows, tiling.columns)
        multiplying = self.steps * step_microseconds(self.c, sums, tiling.width, lines, rates)
        finishing = self._finishing()
        if self.c.wave_groups == 1:
            return self.rounds * (multiplying + finishing)
        # Ping-pong: one group stores its tile while the other multiplies.
        turn = maximum(multiplying, finishing) + rates.unhidden * finishing
        return self.rounds * turn + 2 * finishing

    def waiting(self) -> Number:
        """The load latency that one block's stages do not hide."""
        rates = self.rates
        trips = self.rounds * self.steps / (self.tiling.stages - 1)
        missing = rates.miss * minimum(self.megabytes / self.through_cache, 1)
        latency = rates.latency + rates.cluster_latency * (self.tiling.cluster > 1) + missing
        return trips * latency + self.megabytes * rates.memory * rates.queue

    def power(self) -> Number:
        c, p, tiling, rates = self.c, self.p, self.tiling, self.rates
        # A warpgroup whose rows all lie past M multiplies nothing.
        rows = round_up(p.m, tiling.rows // c.waves.m)
        multiplies, read = step_work(c, rows * tiling.columns, tiling.width)
        steps = tiling.tile_columns * c.cluster.n * tiling.k_tiles * p.batch
        energy = steps * (multiplies * rates.power_multiply + read * rates.power_shared_read)
        return (energy + self.through_cache * rates.power_load) / self.run.compute_units

    def cache(self) -> tuple[Number, Number]:
        """The time in L2, and on the path into a GPC. A TPC with two blocks sets the pace."""
        rates, is_serialized = self.rates, self.tiling.serialized
        merged = self._gpc_megabytes() / (1 + is_serialized * rates.serialized_merged)
        doubled = self.doubled | (self.tiling.cluster > 1)
        rate = rates.cache + rates.pair_cache * doubled * self.run.compute_units / self.blocks
        rate /= 1 + is_serialized * rates.serialized_cache
        reading = self.through_cache * rate * (1 + (self.run.k_batch > 1) * rates.sliced_cache)
        return (
            reading + self.written * rates.written + merged * rates.merged,
            merged * where(self.tiling.split_k_in_cluster, rates.sliced_group, rates.group),
        )

    def memory(self) -> Number:
        """The time in HBM. It serves all TPCs alike, so one with two blocks finishes last."""
        rates, idle = self.rates, 1 - self.blocks / self.run.compute_units
        uneven = 1 + rates.uneven * (self.tiling.cluster <= 2) * self.doubled * idle
        alone = self.doubled * (self.pairs * rates.memory + rates.pair) / self.blocks
        waiting = self.written * rates.alternate_stores * (self.c.wave_groups == 2)
        return self.megabytes * maximum(rates.memory * uneven, alone) + waiting

    def conditions(self, limit: Number) -> Number:
        """The factor by which the blocks' places on the chip, and its heat, change the limit."""
        tiling = self.tiling
        # Clusters that fill half of the chip get the part that the kernel before them left free.
        half = (self.blocks > 0.8 * self.pairs) * (self.blocks <= self.pairs)
        factor = 1 + tiling.split_k_in_cluster * half * self.rates.packed
        factor += tiling.split_k_in_cluster * (self.rounds > 1) * self.rates.late_slices
        if tiling.cluster == 1:
            factor += (
                tiling.split_k_in_workspace * (self.blocks <= self.pairs) * self.rates.lone_slices
            )
        if tiling.cluster > 2 and self.c.operands[1].k_major:
            factor += (2 * self.p.m <= tiling.rows) * self.rates.lockstep
        if self.c.wave_groups == 2:
            long = minimum(limit / _LONG_MICROSECONDS, 1)
            factor -= _PING_PONG_GAIN * long * (tiling.width >= _WIDE)
        return factor

    def start_and_end(self) -> Number:
        c, tiling, rates = self.c, self.tiling, self.rates
        total = (
            rates.launch + rates.wide_launch * (tiling.cluster > 2) + rates.narrowing * c.narrows
        )
        total += rates.serialized_launch * tiling.serialized
        last_tiles = self.rows * tiling.columns * (c.c_bytes / c.b_parts / 1e6) * self.blocks
        total += rates.drain * last_tiles / self.run.compute_units * (self.run.k_batch == 1)
        # Where there is room, PDL starts the next kernel beside this one.
        if 2 * c.shared_bytes > c.target.shared_bytes:
            total += self.doubled * (
                rates.crowded_launch + tiling.split_k_in_cluster * rates.crowded_slices
            )
        return total

    def other_kernels(self) -> Number:
        c, p, tiling, rates = self.c, self.p, self.tiling, self.rates
        reducers = p.m * p.batch * ceil_div(p.n, tiling.reduce_columns)
        reading = tiling.partials_bytes * (rates.workspace_bytes / 1e6)
        total = tiling.split_k_in_workspace * (
            rates.workspace_sum + reading + reducers * rates.workspace_block
        )
        for operand in c.operands if c.repack else ():
            copied = tiling.repack_bytes(operand)
            total += where(copied > 0, rates.launch + 2 * copied * rates.memory / 1e6, 0)
        return total


def wgmma_microseconds(tiling: Tiling, rates: Rates = FITTED) -> Number:
    """The time for that `tiling` on the wgmma mainloop, by the fitted `rates`."""
    costs = _Costs(tiling, rates)
    block = slowest(costs.working(), costs.waiting())
    limit = slowest(block, costs.power(), *costs.cache(), costs.memory())
    return costs.start_and_end() + limit * costs.conditions(limit) + costs.other_kernels()


def crowding_microseconds(tiling: Tiling) -> Number:
    """What a `tiling` for half of the chip loses after a kernel that filled all of it.

    Its blocks take the first SMs that fall free, which share a few GPCs' paths to memory. A GEMM
    that follows itself never shows this, so it is not fitted: in a Llama layer it was 5 to 20%.
    """
    c, p = tiling.c, tiling.p
    to_an_sm = min(c.target.shared_bytes // c.shared_bytes, 2)
    is_half = 2 * tiling.busy_clusters * tiling.cluster <= tiling.run.compute_units * to_an_sm
    megabytes = (p.m + p.n) * p.k * p.batch * (c.a_bytes / 1e6)
    return is_half * maximum(megabytes - _FEW_MEGABYTES, 0) * _CROWDING
