from kerndex.formula import Number, ceil_div, maximum, where
from kerndex.ops.gemm.tiling import Tiling


def wgmma_microseconds(tiling: Tiling) -> Number:
    c, p, run = tiling.c, tiling.p, tiling.run
    m, n, k = c.tile
    step = max(2 * m * n * k / 5.7e6, (m + n) * k * 2 / 60e3)
    busy = ceil_div(tiling.items, tiling.clusters_at_once) * (ceil_div(tiling.k_tiles, run.k_batch) * step + 1)
    return maximum(busy, (p.m + p.n) * p.k * 2 / 3e6) + where(run.k_batch > 1, 1.5, 0) + c.repack + (c.vector.c == 1) * m * n / 1e4
