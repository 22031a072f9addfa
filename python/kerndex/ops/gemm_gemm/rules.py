"""Which problems a gemm_gemm instance accepts."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.formula import Rule, minimum
from kerndex.ops.gemm_gemm.config import DIMENSIONS, GemmGemmConfig
from kerndex.ops.gemm_gemm.tiling import settings, tiles_of_c
from kerndex.pipeline.access import (
    dtype_rule,
    matrix_rules,
    matrix_view,
    tma_rule,
    window_rule,
)
from kerndex.pipeline.launch import extent_rule, grid_rule, no_split_k_rule


def rules(c: GemmGemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    yield from _signature(c, p)
    for dimension, tile in c.tiles.items():
        if not c.pads(dimension):
            yield c.padding_rule(dimension, getattr(p, dimension), tile)
    for name in DIMENSIONS:
        yield from _access(c, p, name)
    yield from _limits(c, p, run)


def _signature(c: GemmGemmConfig, p: Any) -> Iterator[Rule]:
    yield dtype_rule("the input", p.a_type, c.dtypes.a)
    yield dtype_rule("the output", p.c_type, c.dtypes.c)
    for name, layout in (("b0", p.b0_layout), ("b1", p.b1_layout)):
        shortest = minimum(*(getattr(p, dimension) for dimension in DIMENSIONS[name]))
        yield Rule(
            "layout",
            (layout == int(not c.row_major(name))) | (shortest <= 1),
            f"{name} is {layout:row|column}-major, but the instance is {c.layouts}",
        )


def _access(c: GemmGemmConfig, p: Any, name: str) -> Iterator[Rule]:
    width = getattr(c.vector, name)
    if width == 1:
        return
    view = matrix_view(p, name, DIMENSIONS[name], c.row_major(name))
    dtype = getattr(c.dtypes, name)
    yield from matrix_rules(name, dtype, width, view, p.batch)
    if c.is_wgmma:
        yield tma_rule(name, view.leading, view.batch_stride)
    elif name != "c":
        outer = DIMENSIONS[name][not c.row_major(name)]
        yield window_rule(name, dtype, view.leading, c.tiles[outer])


def _limits(c: GemmGemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    yield extent_rule(p.m, p.n, p.k, p.o, p.batch)
    yield no_split_k_rule(run)
    if c.is_wgmma:
        yield Rule("limit", minimum(p.n, p.k) > 0, "the wgmma pipeline needs an N and a K above 0")
    yield grid_rule(c.target, tiles_of_c(settings(c, p, run), p), c.threads)
