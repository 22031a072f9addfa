"""Which problems a gemm_gemm instance accepts."""

from collections.abc import Iterator

from kerndex.formula import Rule, maximum, minimum
from kerndex.ops.access import MAX_EXTENT, dtype_rule, vector_rules
from kerndex.ops.base import Run
from kerndex.ops.block import grid_rule
from kerndex.ops.gemm_gemm.config import DIMENSIONS, GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import Fields
from kerndex.ops.gemm_gemm.tiling import settings, tiles_of_c
from kerndex.ops.matrices import tma_rule, window_rule


def rules(c: GemmGemmConfig, p: Fields, run: Run) -> Iterator[Rule]:
    yield from _signature(c, p)
    for dimension, tile in c.tiles.items():
        if not c.pads(dimension):
            name, extent = dimension.upper(), getattr(p, dimension)
            yield Rule(
                "padding",
                extent % tile == 0,
                f"{name} = {extent} is not a multiple of the tile's {tile}, and "
                f"{c.specialization} does not pad {name}",
            )
    for name in DIMENSIONS:
        yield from _access(c, p, name)
    yield from _limits(c, p, run)


def _signature(c: GemmGemmConfig, p: Fields) -> Iterator[Rule]:
    yield dtype_rule("the input", p.a_type, c.dtypes.a)
    yield dtype_rule("the output", p.c_type, c.dtypes.c)
    for name, layout in (("b0", p.b0_layout), ("b1", p.b1_layout)):
        shortest = minimum(*(getattr(p, dimension) for dimension in DIMENSIONS[name]))
        yield Rule(
            "layout",
            (layout == int(not c.row_major(name))) | (shortest <= 1),
            f"{name} is {layout:row|column}-major, but the instance is {c.layouts}",
        )


def _access(c: GemmGemmConfig, p: Fields, name: str) -> Iterator[Rule]:
    width = getattr(c.vector, name)
    if width == 1:
        return
    order = 1 if c.row_major(name) else -1
    outer, inner = tuple(DIMENSIONS[name][::order])
    leading, step = (getattr(p, f"{name}_{axis}_stride") for axis in ("row", "column")[::order])
    strides = {"leading": leading, "batch": getattr(p, f"{name}_batch_stride")}
    extent, aligned = (inner.upper(), getattr(p, inner)), getattr(p, f"{name}_alignment")
    empty = getattr(p, inner) * getattr(p, outer) * p.batch == 0
    for rule in vector_rules(name, getattr(c.dtypes, name), width, extent, step, strides, aligned):
        yield rule._replace(holds=rule.holds | empty) if rule.name == "stride" else rule
    if c.is_wgmma:
        yield tma_rule(name, *strides.values())
    elif name != "c":
        yield window_rule(name, c.dtypes.a, leading, c.tiles[outer])


def _limits(c: GemmGemmConfig, p: Fields, run: Run) -> Iterator[Rule]:
    longest = maximum(p.m, p.n, p.k, p.o, p.batch)
    yield Rule("limit", longest <= MAX_EXTENT, f"an extent of {longest} is past {MAX_EXTENT}")
    yield Rule(
        "limit", run.k_batch == 1, f"k_batch is {run.k_batch}, but the activation needs all of K"
    )
    if c.is_wgmma:
        yield Rule("limit", minimum(p.n, p.k) > 0, "the wgmma pipeline needs an N and a K above 0")
    yield grid_rule(c.target, tiles_of_c(settings(c, p, run), p), c.threads)
