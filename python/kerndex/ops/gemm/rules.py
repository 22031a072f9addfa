"""Which problems a gemm instance accepts."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.dtypes import dtype_code
from kerndex.formula import Rule, ceil_div, maximum, minimum, where
from kerndex.limits import MAX_EXTENT
from kerndex.ops.gemm.config import DS, REDUCE_THREADS, GemmConfig
from kerndex.ops.gemm.gating import gating_rules
from kerndex.ops.gemm.tiling import Tiling, matrix
from kerndex.pipeline.access import dtype_rule, matrix_rules, tma_rule, window_rule
from kerndex.pipeline.functors import FUNCTORS, OPERAND_OPS
from kerndex.pipeline.launch import extent_rule, grid_rule
from kerndex.pipeline.packing import PACKINGS, row_words
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import A_BLOCK_SCALES, SCALE_KINDS

MAX_K_BATCH = 1024
# As in gemm/arguments.h. The gathering kernel has as many threads as the reducing one.
GATHER_ROWS = 8


def rules(c: GemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    yield from _signature(c, p)
    yield from _fusions(c, p)
    yield from _padding(c, p, run)
    yield from _access(c, p)
    yield from _limits(c, p, run)
    if c.gated:
        yield from gating_rules(c, p)


def _signature(c: GemmConfig, p: Any) -> Iterator[Rule]:
    # fp4 comes in pairs, as int8.
    a_type = where(
        (p.a_type == dtype_code("int8")) & (p.microscaled == 1), dtype_code("fp4"), p.a_type
    )
    yield dtype_rule("the input", a_type, c.dtypes.a)
    # A call's A and B differ only where b_dtype says so.
    mixed = p.b_dtype == dtype_code(None if c.packed or c.dtypes.b == c.dtypes.a else c.dtypes.b)
    packing = c.dtypes.b if c.packed else "none"
    yield Rule(
        "data type",
        p.packed == PACKINGS.index(packing),
        f"the packing of b is {p.packed:{'|'.join(PACKINGS)}}, not {packing}",
    )
    yield dtype_rule("b", p.b_type, c.dtypes.b)._replace(
        holds=mixed | (a_type != dtype_code(c.dtypes.a))
    )
    yield dtype_rule("the output", p.c_type, c.dtypes.c)
    for name, letter in zip("abc", c.layouts, strict=True):
        view, layout = matrix(c, p, name), getattr(p, f"{name}_layout")
        yield Rule(
            "layout",
            (layout == "rc".index(letter)) | (minimum(view.inner, view.outer) <= 1),
            f"{name} is {layout:row|column}-major, but the instance is {c.layouts}",
        )
    yield Rule(
        "layout",
        c.packed or p.shuffled == int(c.shuffled),
        f"b is {p.shuffled:not shuffled|shuffled}, unlike the instance's",
    )


def _fusions(c: GemmConfig, p: Any) -> Iterator[Rule]:
    yield Rule(
        "fusion", p.gated == int(c.gated), f"it is {p.gated:not gated|gated}, unlike the instance"
    )
    # Scales that fit in one block are block scales too.
    one_block = (
        (p.scales == 1) & (p.k <= A_BLOCK_SCALES.depth) & (p.b_scale_column_stride == 0)
        if c.scales == "block"
        else False
    )
    takes = (
        (p.scales == SCALE_KINDS.index(c.scales)) | one_block
        if c.scales in ("block", "mx")
        else p.scales <= SCALE_KINDS.index(c.scales)
    )
    yield Rule(
        "fusion", takes, f"the scales are {p.scales:{'|'.join(SCALE_KINDS)}}, not {c.scales}"
    )
    for name, code, declared in (("a_op", p.a_op, c.a_op), ("b_op", p.b_op, c.b_op)):
        yield Rule(
            "fusion",
            code == OPERAND_OPS.index(declared),
            f"{name} is {code:{'|'.join(OPERAND_OPS)}}, not {declared}",
        )
    asked = (
        f"{minimum(p.functor, len(FUNCTORS.shipped)):{'|'.join((*FUNCTORS.shipped, 'another'))}}"
    )
    computes = p.functor == FUNCTORS.code(c.functor)
    if c.functor == "bilinear":
        # add is encoded with an alpha and a beta of 1.
        computes = computes | (p.functor == FUNCTORS.code("add"))
    yield Rule("fusion", computes, f"the epilogue is {asked}, not {c.functor}")
    for name, d in zip(DS, [*c.d_tensors, None], strict=False):
        yield dtype_rule(name, getattr(p, f"{name}_type"), d.dtype if d else "none")
        if d:
            # An instance that writes C by element takes any step whose offsets fit 32 bits.
            step = getattr(p, f"{name}_{'column' if d.layout == 'r' else 'row'}_stride")
            most = MAX_EXTENT // maximum(p.m, p.n, 1) if c.vector.c == 1 else 1
            yield Rule(
                "layout",
                (step >= 0) & (step <= most),
                f"{name} is not {'row' if d.layout == 'r' else 'column'}-major: its elements are "
                f"{step} apart there",
            )
    if not c.has_epilogue:
        plain = (p.bias_type == 0) & (p.activation == 0)
        yield Rule("fusion", plain, "it has epilogue: none, so it takes no bias or activation")


def _padding(c: GemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    for dimension, tile in c.tile._asdict().items():
        if not c.pads(dimension):
            slices = run.k_batch if dimension == "k" else None
            yield c.padding_rule(dimension, getattr(p, dimension), tile, slices)


def _access(c: GemmConfig, p: Any) -> Iterator[Rule]:
    for name in "c" if c.repack else "abc":
        if name == "b" and c.packed:
            yield from _packed_rows(c, p)
            continue
        if name != "c" and c.is_microscaled:
            # The signature has checked the rest, as it does for packed rows.
            lines = c.tile.m if name == "a" else maximum(p.n, 1) if c.gated else c.tile.n
            if getattr(c.vector, name) > 1:
                yield window_rule(name, "int8", maximum(matrix(c, p, name).leading, p.k), lines)
            continue
        view, dtype, width = matrix(c, p, name), getattr(c.dtypes, name), getattr(c.vector, name)
        yield from matrix_rules(name, dtype, width, view, p.batch)
        if width == 1:
            continue
        if c.is_wgmma:
            yield tma_rule(name, view.leading, view.batch_stride)
        elif name != "c":
            operand = c.operands["ab".index(name)]
            rows = operand.lines if operand.k_major else c.tile.k
            yield window_rule(name, dtype, view.leading, rows)


def _packed_rows(c: GemmConfig, p: Any) -> Iterator[Rule]:
    """The signature has checked their strides and their address."""
    if c.is_wgmma:
        yield Rule("layout", p.shuffled == 1, "wgmma takes packed rows only if they are shuffled")
        return
    words = row_words(p.k, c.dtypes.b, p.group_size)
    if c.vector.b > 1:
        # A gated tile picks its rows from all of B. Half a tile starts with its group of rows.
        rows = maximum(p.n, 1) if c.gated else c.tile.n + GROUP_ROWS
        yield window_rule("b", "int32", maximum(p.b_column_stride, words), rows)
    else:
        yield window_rule("b", "int32", words, GROUP_ROWS)
    if c.layouts[0] == "c" and c.vector.a > 1:
        yield Rule("layout", p.k_order == 0, "k_order makes a row-major copy of a")
    elif c.vector.a > 1:
        yield window_rule("a", c.dtypes.a, p.k * p.k_order, c.tile.m)


def _limits(c: GemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    yield extent_rule(p.m, p.n, p.k, p.batch)
    yield Rule("limit", run.k_batch <= MAX_K_BATCH, f"k_batch {run.k_batch} is past {MAX_K_BATCH}")
    tiling = Tiling(c, p, run)
    reducers = tiling.split_k_in_workspace * p.m * p.batch * ceil_div(p.n, tiling.reduce_columns)
    if c.packed:
        gatherers = p.k_order * p.batch * ceil_div(p.m, GATHER_ROWS) * ceil_div(p.k, REDUCE_THREADS)
        reducers = maximum(reducers, gatherers)
    yield grid_rule(c.target, maximum(tiling.items, reducers), max(c.threads, REDUCE_THREADS))
