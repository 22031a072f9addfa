"""Which wgmma blocks `kerndex search` should try: those that fill waves and do not spill."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from kerndex.dtypes import bytes_of
from kerndex.formula import ceil_div, round_up
from kerndex.keys import Params
from kerndex.ops.gemm.config import GemmConfig
from kerndex.pipeline.block_gemm import MAX_STAGES
from kerndex.pipeline.instruction import MAX_WGMMA_WIDTH, WGMMA_LINES, WIDTH_STEP
from kerndex.pipeline.launch import resident_clusters

# Along the operand that has wgmma's 64 lines: warpgroups, instructions of each, and wave groups.
_ARRANGEMENTS = ((1, 1, 1), (1, 1, 2), (2, 1, 1), (1, 2, 2), (2, 2, 1))
# The blocks of a cluster along that operand and along the other; or else the split-K slices.
_SHARING = (
    *((*cluster, 1) for cluster in product((1, 2, 4, 8), repeat=2) if math.prod(cluster) <= 8),
    *((1, 1, slices) for slices in (2, 3, 4, 6, 8)),
)
# A stage of fewer lines may be twice as deep.
_FEW_LINES = 208
# What the stages leave for each warpgroup's store buffers, and for the barriers.
_STORE_BYTES, _BARRIER_BYTES = 16 * 1024, 1024
# Roughly, a block loads a line of K in the time that it multiplies for so many sums.
_SUMS_A_LINE = 64
# A cluster's sum of split-K slices takes as long as so many multiply-adds, and more for each sum.
_CLUSTER_SUM, _CLUSTER_SUM_EACH = 4e6, 600
# Blocks that are rougher by more than this are not worth the cost model's time.
_REACH = 1.25
# A thread's. With 208, ptxas spills kilobytes, and takes several times as long.
_MOST_ACCUMULATORS = 192


def would_spill(c: GemmConfig) -> bool:
    """Whether the instance `c` has more accumulators than a wgmma kernel has room for."""
    if not c.is_wgmma:
        return False
    # Promotion keeps one instruction's sums beside the tile's.
    return c.accumulators_per_lane + c.promotes * c.wgmma_width // 2 > _MOST_ACCUMULATORS


def fitted_blocks(c: GemmConfig, p: Any, compute_units: int) -> Iterator[Params]:
    """Blocks for an instance like `c`, on the problem's fields `p` and so many `compute_units`."""
    if not c.is_wgmma or c.widens_b or not p.m * p.n * p.batch:
        return
    depth, found = c.operands[0].slab_depth, []
    for swapped, arrangement, sharing in product((False, True), _ARRANGEMENTS, _SHARING):
        (waves, repeats, groups), (along, across, slices) = arrangement, sharing
        lines, (extent, other) = WGMMA_LINES * waves * repeats, (p.m, p.n)[:: 1 - 2 * swapped]
        if lines * (along - 0.5) > max(extent, WGMMA_LINES) or (slices > 1 and groups > 1):
            continue
        at_once = int(resident_clusters(compute_units, along * across * slices))
        strips = ceil_div(extent, lines * along) * p.batch
        widest = min(MAX_WGMMA_WIDTH, 2 * _MOST_ACCUMULATORS // repeats)
        rounds = ceil_div(strips * ceil_div(other, widest * across), at_once)
        # TMA gives each block that shares a tile 8 lines of it, and stores 16 at least.
        step = max(WIDTH_STEP * along, WIDTH_STEP if swapped and other <= WGMMA_LINES else 16)
        width = round_up(ceil_div(other, rounds * at_once // strips * across), step)
        work = max(lines * width, _SUMS_A_LINE * (min(lines, extent) + width)) * p.k / slices
        work = rounds * (work + (slices > 1) * (_CLUSTER_SUM + _CLUSTER_SUM_EACH * lines * width))
        room = c.target.shared_bytes - waves * groups * _STORE_BYTES - _BARRIER_BYTES
        for k in (depth, 2 * depth)[: 1 + (lines + width <= _FEW_LINES)]:
            shapes = {
                "tile": (lines, width, k),
                "waves": (waves, 1),
                "wave_tile": (WGMMA_LINES, width, c.wave_tile.k),
                "cluster": (along, across),
            }
            block = {name: _text(shape, swapped) for name, shape in shapes.items()}
            stages = min(room // bytes_of((lines + width) * k, c.operand_type), MAX_STAGES)
            found.append((work, block | {"wave_groups": groups, "stages": stages}))
    least = min(work for work, _ in found)
    yield from (block for work, block in found if work <= least * _REACH)


def _text(shape: tuple[int, ...], swapped: bool) -> str:
    return "x".join(map(str, (*shape[1::-1], *shape[2:]) if swapped else shape))
