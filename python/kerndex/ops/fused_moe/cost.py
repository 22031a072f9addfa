"""How long a fused_moe instance should take, if tokens choose their experts at random."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root
from kerndex.ops.fused_moe.config import FusedMoeConfig
from kerndex.ops.fused_moe.tiling import MOST_SLICES, Tiling
from kerndex.ops.fused_moe.wgmma_cost import FITTED, Rates, wgmma_microseconds
from kerndex.pipeline.cost import (
    LAUNCH_MICROSECONDS,
    MASK_SHARE,
    bytes_per_microsecond,
    portable_busy,
    slowest,
)

# An atomic addition moves its bytes both ways, one element at a time.
_ATOMIC_WEIGHT = 3


class _Load(NamedTuple):
    rows: Number
    busy_experts: Number
    row_tiles: Number


def _load(c: FusedMoeConfig, p: Any) -> _Load:
    rows = maximum(p.tokens * p.topk * p.local_experts / maximum(p.experts, 1), 1)
    experts = maximum(p.local_experts, 1)
    busy = rows * experts / root(rows * rows + experts * experts)
    # Half of the experts are taken to be one standard deviation above the mean, and half below.
    mean = rows / busy
    fewer, more = maximum(mean - root(mean), 1), minimum(mean + root(mean), maximum(p.tokens, 1))
    return _Load(
        rows,
        busy,
        busy * (ceil_div(fewer, c.tile_rows) + ceil_div(more, c.tile_rows)) * c.cluster.m / 2,
    )


def estimate(c: FusedMoeConfig, p: Any, run: Run, rates: Rates = FITTED) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    `rates` are the wgmma pipeline's.
    """
    tiling = Tiling(c, p, run)
    total = wgmma_microseconds(tiling, rates) if c.is_wgmma else _portable_microseconds(tiling)
    general = c.pad_h + c.pad_i + (c.activation == "any") + c.gpt_oss
    # The portable loop has to convert block scales whose type it does not know.
    general += c.scales == "block" and not c.is_wgmma and c.dtypes.g_scale == "any"
    return Estimate(total * (1 + MASK_SHARE * general), c.splits_k and run.k_batch <= MOST_SLICES)


def _portable_microseconds(tiling: Tiling) -> Number:
    c, p, run = tiling.c, tiling.p, tiling.run
    load, rate = _load(c, p), bytes_per_microsecond(c.target)
    slices = tiling.column_tiles(c.up) if c.on_chip else 1
    terms_bytes = load.rows * slices * p.hidden * 4 * (_ATOMIC_WEIGHT if c.atomic else 1)
    y_bytes = 0 if c.on_chip else load.rows * p.intermediate * (5 if c.qmax else c.up.gemm.a_bytes)
    combining = (p.tokens * p.hidden * 8 if c.atomic else terms_bytes) / rate
    launches = 3 + c.atomic + (0 if c.on_chip else 1 + bool(c.qmax))
    total = launches * LAUNCH_MICROSECONDS + combining + y_bytes / rate
    if c.packed:
        total += LAUNCH_MICROSECONDS * ((p.g_order_type > 0) + (p.d_order_type > 0))
    for product, written in ((c.up, y_bytes), (c.down, terms_bytes)):
        gemm, (columns, depth) = product.gemm, tiling.extents(product)
        items, k_tiles = load.row_tiles * tiling.column_tiles(product), ceil_div(depth, gemm.tile.k)
        if c.on_chip and product is c.down:
            # The same blocks go on through every tile of H.
            passes = c.up.columns // gemm.tile.k
            busy = tiling.column_tiles(product) * portable_busy(
                gemm, load.row_tiles * slices, passes, run.compute_units
            )
        else:
            busy = portable_busy(gemm, items, k_tiles, run.compute_units)
        # Non-temporal loads leave no weights in cache for an expert's next tile of rows.
        readers = load.row_tiles if gemm.is_skinny else load.busy_experts
        weights = readers * columns * product.parts * depth
        total += slowest(busy, (bytes_of(weights, product.operands[1].dtype) + written) / rate)
    return total
