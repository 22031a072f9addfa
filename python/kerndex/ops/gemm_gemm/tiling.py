"""How an instance divides a problem: shared by its rules, its cost and its launcher."""

from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.formula import Number, ceil_div, maximum, minimum
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.pipeline.instruction import WGMMA_LINES


class Settings(NamedTuple):
    """What gemm_gemm/launch.cc needs. Without TMA the boxes are 0."""

    blocks: Number
    threads: Number
    shared_bytes: Number
    cluster: Number
    tile_rows: Number
    tile_columns: Number
    n_tiles: Number
    k_tiles: Number
    b0_row_major: Number
    b1_row_major: Number
    a_box_rows: Number
    b0_box_rows: Number
    b1_box_rows: Number


def settings(c: GemmGemmConfig, p: Any, run: Run) -> Settings:
    """The launcher's settings for the instance `c`, the problem's fields `p` and that `run`."""
    # A tile here is what a whole cluster covers.
    rows, columns = ceil_div(p.m, c.tile.m * c.cluster.m), ceil_div(p.o, c.tile_o)
    blocks = rows * columns * p.batch
    if c.is_wgmma:
        blocks = minimum(blocks, maximum(run.compute_units // c.cluster.m, 1)) * c.cluster.m
    a_box, b0_box, b1_box = (
        (c.tiles[o.lines] if o.k_major else WGMMA_LINES) // o.sharers * c.is_wgmma
        for o in c.operands
    )
    return Settings(
        blocks=blocks,
        threads=c.threads,
        shared_bytes=c.shared_bytes,
        cluster=c.cluster.m,
        tile_rows=rows,
        tile_columns=columns,
        n_tiles=ceil_div(p.n, c.tile.n),
        k_tiles=ceil_div(p.k, c.tile.k),
        b0_row_major=c.row_major("b0"),
        b1_row_major=c.row_major("b1"),
        a_box_rows=a_box,
        b0_box_rows=b0_box,
        b1_box_rows=b1_box,
    )


def arrange(c: GemmGemmConfig, p: Any, run: Run) -> tuple[Number, Settings]:
    """No workspace, and the settings for the instance `c`, the fields `p` and that `run`."""
    return 0, settings(c, p, run)


def tiles_of_c(s: Settings, p: Any) -> Number:
    """The block tiles of C that the settings `s` give the problem's fields `p`."""
    return s.tile_rows * s.cluster * s.tile_columns * p.batch
