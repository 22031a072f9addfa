"""How long a gemm instance should take: tile waste, wave fill, memory traffic and split-K."""

from typing import Any

from kerndex.config import Estimate, Run
from kerndex.formula import Number, ceil_div, where
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.fma_cost import FMA, FmaRates, fma_microseconds
from kerndex.ops.gemm.narrow_cost import narrow_microseconds
from kerndex.ops.gemm.tiling import Tiling
from kerndex.ops.gemm.wgmma_cost import SIXTEEN_BIT, crowding_microseconds, wgmma_microseconds
from kerndex.pipeline.cost import (
    LAUNCH_MICROSECONDS,
    MASK_SHARE,
    PORTABLE,
    PortableRates,
    bytes_per_microsecond,
    overlapped,
    portable_busy,
)
from kerndex.pipeline.narrow_cost import NARROW, NarrowRates
from kerndex.pipeline.wgmma_cost import FITTED, Rates


def estimate(
    c: GemmConfig,
    p: Any,
    run: Run,
    rates: Rates | None = None,
    fma: FmaRates = FMA,
    narrow: NarrowRates = NARROW,
) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    `rates` are the wgmma mainloop's, by default those for its type. `fma` are for Hopper's f32,
    and `narrow` for a B that wgmma's loop widens.
    """
    tiling = Tiling(c, p, run)
    if c.is_wgmma and c.widens_b:
        microseconds = narrow_microseconds(tiling, narrow)
    elif c.is_wgmma and c.a_bytes == 2 and rates is None:
        microseconds = wgmma_microseconds(tiling, SIXTEEN_BIT) + crowding_microseconds(tiling)
    elif c.is_wgmma:
        microseconds = wgmma_microseconds(tiling, rates or FITTED)
    elif c.is_hopper_fma:
        microseconds = fma_microseconds(tiling, fma)
    else:
        microseconds = portable_microseconds(tiling)
    masks = sum(c.pads(dimension) for dimension in "mnk") + 10 * (c.scales == "block")
    # Several FMA blocks share an SM, so it takes more of them to even out the last wave.
    enough = 8 if c.is_hopper_fma else 3
    idle_units = tiling.items * tiling.cluster <= enough * run.compute_units
    # An FMA tile of K is slow enough that one for each slice is worth some empty slices.
    most_slices = 2 * tiling.k_tiles - 1 if c.is_hopper_fma else tiling.k_tiles
    return Estimate(
        microseconds * (1 + MASK_SHARE * masks), idle_units & (run.k_batch <= most_slices)
    )


def portable_microseconds(tiling: Tiling, rates: PortableRates = PORTABLE) -> Number:
    """The time for that `tiling` on the portable mainloop, by the fitted `rates`."""
    c, p, run, rate = tiling.c, tiling.p, tiling.run, bytes_per_microsecond(tiling.c.target)
    k_tiles = ceil_div(tiling.k_tiles, run.k_batch)
    busy = portable_busy(c, tiling.items, k_tiles, run.compute_units, rates)
    # Non-temporal loads leave no B in cache for the next row of tiles.
    b_lines = p.n * tiling.tile_rows if c.is_skinny else p.n
    written = p.m * p.n * (c.c_bytes / c.b_parts)
    memory = (c.as_a_lines(p.m, b_lines) * p.k * c.a_bytes + written) * p.batch / rate
    reduction = LAUNCH_MICROSECONDS + 2 * tiling.partials_bytes / rate
    return (
        LAUNCH_MICROSECONDS
        + overlapped(busy, memory)
        + where(tiling.split_k_in_workspace, reduction, 0)
    )
