"""The cost of the wgmma pipeline for a narrow B, which its consumers widen as they multiply."""

from kerndex.formula import Number, ceil_div, maximum, minimum
from kerndex.ops.gemm.tiling import Tiling
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.narrow_cost import NARROW, NarrowRates, delivered_megabytes, narrow_step


def narrow_microseconds(tiling: Tiling, rates: NarrowRates = NARROW) -> Number:
    """The time for that `tiling`, by the fitted `rates`."""
    c, p, slices = tiling.c, tiling.p, tiling.run.k_batch
    rows, multiplies = minimum(c.tile.m, p.m), c.tile.m * c.tile.n * c.tile.k / 1e6
    step = narrow_step(c, c.tile.m, rows, rates)
    rounds, steps = ceil_div(tiling.items, tiling.items_per_wave), ceil_div(tiling.k_tiles, slices)
    all_steps = tiling.tiles * tiling.cluster * tiling.k_tiles
    megabytes = (c.as_a_lines(p.m, p.n) * p.k * c.a_bytes + p.m * p.n * c.c_bytes) * p.batch / 1e6
    finishing = _finishing(tiling, rows * c.tile.n / 1e6, rates)
    limit = slowest(
        rounds * steps * step + maximum(rounds - 1, 0) * finishing,
        megabytes * rates.memory,
        all_steps * delivered_megabytes(c, rows) * rates.cache,
        all_steps * multiplies * rates.power,
    )
    adding = rates.workspace_sum + tiling.partials_bytes * (rates.workspace_bytes / 1e6)
    return rates.launch + limit + finishing + tiling.split_k_in_workspace * adding


def _finishing(tiling: Tiling, millions: Number, rates: NarrowRates) -> Number:
    """The epilogue of a tile that has so many `millions` of sums."""
    store = rates.store if tiling.c.stages_results else rates.element_store / tiling.c.b_parts
    adding = rates.cluster_sum + tiling.run.k_batch * rates.cluster_slice
    adding += millions * rates.cluster_sums
    return rates.tile + millions * store + tiling.split_k_in_cluster * adding
