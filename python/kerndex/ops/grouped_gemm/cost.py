"""How long a grouped_gemm instance should take, if rows are dealt to the groups at random."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.formula import Number, ceil_div, maximum, minimum, root, round_up
from kerndex.ops.gemm import cost
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.tiling import typical_batch
from kerndex.pipeline import wgmma_cost
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.launch import resident_clusters

# The next kernel to start is a small one, so leaving half of the chip empty gains nothing.
# And a grouped launch is never serialized.
_BATCH_RATES = wgmma_cost.FITTED._replace(
    crowded_launch=0, serialized_launch=0, serialized_cache=0, serialized_merged=0
)
# In standard deviations, the mean rows of each tenth of the groups.
_TENTHS = (-1.75, -1.04, -0.68, -0.39, -0.13, 0.13, 0.39, 0.68, 1.04, 1.75)


class Rates(NamedTuple):
    """For 16 bits on wgmma, fitted on an H100 by benchmarks/cost_model.py. In microseconds."""

    # The kernel that writes the table, and the main one.
    launch: Number = 8.29
    # An output tile: finding its group, and a megabyte stored by TMA and by element.
    tile: Number = 1.12
    store: Number = 23.6
    swapped_store: Number = 345.0
    # The fraction of that which ping-pong does not hide.
    unhidden: Number = 0.29
    # In a tile of K: a million multiply-adds, and a megabyte that wgmma reads and TMA delivers.
    multiply: Number = 0.253
    shared_read: Number = 0.799
    load: Number = 6.91
    # A load's latency, and what an L2 miss adds to it.
    latency: Number = 0.682
    miss: Number = 1.48
    # A million multiply-adds at the power limit, a megabyte from L2, and one from HBM.
    power: Number = 0.379
    cache: Number = 0.0918
    memory: Number = 0.323
    # The fraction of B that each further row of tiles reads from HBM again; more in a cluster.
    reread: Number = 0.0111
    cluster_reread: Number = 0.205
    # The odds of as many tiles as one standard deviation above the mean.
    overflow: Number = 0.261
    # Split-K's second kernel: a fixed part, and a megabyte of partial sums.
    reduction: Number = 3.09
    partials: Number = 0.957


FITTED = Rates()


def estimate(c: GroupedGemmConfig, p: Any, run: Run, rates: Rates = FITTED) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    Where the `rates` do not apply, it is gemm's for a batch of typical groups.
    """
    typical = typical_batch(p)
    if c.is_wgmma:
        # TMA loads a whole tile of A: past the group's end lie the next group's rows.
        typical = typical._replace(m=round_up(typical.m, c.tile.m))
    batch = cost.estimate(c, typical, run, _BATCH_RATES)
    if c.target.family != "hopper" or c.a_bytes != 2 or c.widens_b:
        return batch
    if not c.is_wgmma:
        return batch._replace(microseconds=batch.microseconds + rates.launch)
    return batch._replace(microseconds=_microseconds(c, p, run, rates))


def _microseconds(c: GroupedGemmConfig, p: Any, run: Run, rates: Rates) -> Number:
    (m, n, k), groups, cluster = c.tile, p.busy_groups, c.cluster.m * c.cluster.n
    sizes = [maximum(p.typical_m + own * root(p.typical_m), 1) for own in _TENTHS]
    down = sum(ceil_div(own, m * c.cluster.m) for own in sizes) / len(sizes)
    across, k_tiles = ceil_div(p.typical_n, n * c.cluster.n), ceil_div(p.typical_k, k)
    tiles, steps = groups * down * across, ceil_div(k_tiles, run.k_batch)
    # Chance decides how many groups need a further row of tiles, and so whether a wave overflows.
    further = down - down // 1
    unlucky = tiles + root(groups * further * (1 - further)) * across
    share = run.k_batch / resident_clusters(run.compute_units, cluster)
    waves, more = (maximum((own * share + 0.999) // 1, 1) for own in (tiles, unlucky))
    waves += rates.overflow * (more - waves)

    multiplies, read = wgmma_cost.step_work(c, m * n, c.wgmma_width)
    waiting = (rates.latency + rates.miss / down) / (c.stages - 1)
    loading = c.stage_bytes / 1e6 * rates.load
    loop = steps * slowest(multiplies * rates.multiply, read * rates.shared_read, loading, waiting)
    store = rates.store if c.stages_results else rates.swapped_store
    finishing = rates.tile + minimum(m, p.typical_m) * (n * c.c_bytes / 1e6) * store
    if c.wave_groups == 1:
        busy = waves * (loop + finishing)
    else:
        busy = waves * (maximum(loop, finishing) + rates.unhidden * finishing) + finishing

    line = p.typical_k * (c.a_bytes / 1e6)
    reads = 1 + (down - 1) * (rates.reread + rates.cluster_reread * (cluster > 1))
    results = groups * p.typical_m * p.typical_n / 1e6
    megabytes = groups * (p.typical_m + p.typical_n * reads) * line + results * c.c_bytes
    limit = slowest(
        busy,
        tiles * cluster * k_tiles * multiplies * rates.power / run.compute_units,
        tiles * (m * c.cluster.m + n * c.cluster.n) * line * rates.cache,
        megabytes * rates.memory,
    )
    reducing = rates.reduction + results * 4 * run.k_batch * rates.partials
    return rates.launch + limit + (run.k_batch > 1) * reducing
