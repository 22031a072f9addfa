"""Which problems a fused_moe instance accepts."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.dtypes import bytes_of, dtype_code, elements_in
from kerndex.formula import Number, Rule, ceil_div, maximum, minimum
from kerndex.limits import MAX_EXTENT, VECTOR_BYTES, WINDOW_BYTES
from kerndex.ops.fused_moe.config import ANY, HELPER_THREADS, FusedMoeConfig
from kerndex.ops.fused_moe.problem import AXES, MATRICES, SCALES, SPANS
from kerndex.ops.fused_moe.tiling import MAX_EXPERTS, MOST_SLICES, Tiling
from kerndex.pipeline.access import dtype_rule, tma_rule, vector_rules
from kerndex.pipeline.activations import GATE_ACTIVATIONS, SWIGLU_OAI, activation_code
from kerndex.pipeline.instruction import WGMMA_LINES
from kerndex.pipeline.launch import extent_rule, grid_rule, no_split_k_rule
from kerndex.pipeline.packing import PACKINGS, row_words
from kerndex.pipeline.shuffling import GROUP_ROWS

_SMALL = {name: name for name in SCALES} | {"topk_weights": "topk_weight", "topk_ids": "index"}


def rules(c: FusedMoeConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    yield from _signature(c, p)
    yield from _padding(c, p)
    for name in MATRICES:
        yield from (_packed_rows if c.packed and name in ("g", "d") else _access)(c, p, name)
    yield from _limits(c, p, run)


def _signature(c: FusedMoeConfig, p: Any) -> Iterator[Rule]:
    packing = c.dtypes.g if c.packed else "none"
    yield Rule(
        "data type",
        p.packed == PACKINGS.index(packing),
        f"the packing of g and d is {p.packed:{'|'.join(PACKINGS)}}, not {packing}",
    )
    for name, key in MATRICES.items():
        if not (c.packed and name in ("g", "d")):
            yield dtype_rule(name, getattr(p, f"{name}_type"), getattr(c.dtypes, key))
    for name, key in _SMALL.items():
        dtype, code = getattr(c.dtypes, key), getattr(p, f"{name}_type")
        if c.is_wgmma and c.scales == "block" and name in SCALES[:3]:
            dtype = "f32"
        if dtype != ANY:
            rule = dtype_rule(name, code, dtype)
            yield rule._replace(holds=rule.holds | (code == dtype_code(None)))
    gates = ("a gate with an up projection", "a gate alone")
    # A g without rows is both, and a call cannot say which.
    yield Rule(
        "fusion",
        (p.gate_only == int(c.gate_only)) | (p.intermediate == 0),
        f"g is {p.gate_only:{'|'.join(gates)}}, not {gates[c.gate_only]}",
    )
    traits = (
        ("the scales are by", p.block_scales, SPANS, c.scales == "block"),
        ("y's scales are by", p.y_span, SPANS, c.y_span == "block"),
    )
    for what, code, names, declared in traits:
        yield Rule(
            "fusion",
            code == int(declared),
            f"{what} {code:{'|'.join(names)}}, not {names[declared]}",
        )
    if c.activation != ANY:
        yield Rule(
            "fusion",
            p.activation == activation_code(c.activation),
            f"the activation is {p.activation:{'|'.join(GATE_ACTIVATIONS)}}, not {c.activation}",
        )
    if not c.gpt_oss:
        is_swiglu = p.activation == activation_code(SWIGLU_OAI)
        yield Rule(
            "fusion",
            p.g_bias_type + p.d_bias_type + p.interleaved + is_swiglu == 0,
            f"it has gpt_oss: false, so it takes no bias, interleaved rows or {SWIGLU_OAI}",
        )
    yield Rule(
        "layout",
        p.shuffled == int(c.shuffled),
        f"the weights are {p.shuffled:not shuffled|shuffled}, unlike the instance's",
    )
    if c.atomic:
        yield Rule("fusion", p.atomic == 1, "it adds by atomics, which takes atomic=True")


def _padding(c: FusedMoeConfig, p: Any) -> Iterator[Rule]:
    dimensions = (
        ("H", p.hidden, c.pad_h, (c.tile.k, c.down.columns)),
        ("I", p.intermediate, c.pad_i, (c.up.columns, c.down_tile.k)),
    )
    for name, extent, padded, tiles in dimensions:
        for tile in () if padded else sorted(set(tiles)):
            yield Rule(
                "padding",
                extent % tile == 0,
                f"{name} = {extent} is not a multiple of a tile's {tile}, and pad_{name.lower()} "
                "is off",
            )


def _packed_rows(c: FusedMoeConfig, p: Any, name: str) -> Iterator[Rule]:
    """The signature has checked their strides and their address."""
    rows, k, group = {
        "g": (p.intermediate * c.projections, p.hidden, p.group_size),
        "d": (p.hidden, p.intermediate, p.d_group_size),
    }[name]
    if name == "d" and (width := c.vector.d) > 1:
        yield Rule("vector", k % width == 0, f"y moves in vectors of {width} along I = {k}")
    if c.is_wgmma:
        extent, letter = (p.intermediate, "I") if name == "g" else (p.hidden, "H")
        yield Rule(
            "vector",
            extent % GROUP_ROWS == 0,
            f"packed rows move {GROUP_ROWS} at a time, which does not divide {letter} = {extent}",
        )
    row_bytes = bytes_of(row_words(k, c.dtypes.g, group), "int32")
    if getattr(c.vector, name) > 1:
        leading = bytes_of(getattr(p, f"{name}_second_stride"), "int32")
        yield _reach_rule(f"an expert of {name}", rows * maximum(leading, row_bytes))
    else:
        yield _reach_rule(f"a group of shuffled rows of {name}", GROUP_ROWS * row_bytes)
    if name == "g" and c.vector.a > 1:
        copied = (p.g_order_type > 0) * p.tokens * p.topk * p.hidden
        yield _reach_rule("the copy of x in g_order", bytes_of(copied, c.dtypes.a))


def _reach_rule(what: str, reach: Number, most: int = WINDOW_BYTES) -> Rule:
    return Rule(
        "limit",
        reach <= most,
        f"{what} spans {reach} bytes, more than 32-bit offsets reach",
    )


def _access(c: FusedMoeConfig, p: Any, name: str) -> Iterator[Rule]:
    width, dtype = getattr(c.vector, MATRICES[name]), getattr(c.dtypes, MATRICES[name])
    if width == 1:
        return
    is_weights = name in ("g", "d")
    *outer, step = (getattr(p, f"{name}_{axis}_stride") for axis in AXES[: 2 + is_weights])
    extents = [("H", p.hidden), ("I", p.intermediate)]
    extent, other = extents[::-1] if name == "d" else extents
    rows = {"x": p.tokens, "g": p.intermediate * c.projections}.get(name, p.hidden)
    if is_weights and c.transposed:
        (outer[1], step), (extent, other), rows = (step, outer[1]), (other, extent), extent[1]
        if name == "d":
            yield Rule("vector", other[1] % width == 0, f"y moves in vectors of {width} along I")
    strides = dict(zip(("expert", "leading")[not is_weights :], outer, strict=True))
    # The strides of empty weights are the usual ones, whichever way the weights lie.
    is_empty = is_weights and c.transposed and p.hidden * p.intermediate * p.local_experts == 0
    address = getattr(p, f"{name}_alignment")
    for rule in vector_rules(name, dtype, width, extent, step, strides, address):
        yield rule._replace(holds=rule.holds | is_empty) if rule.name == "stride" else rule
    if name == "out":
        return
    reach = bytes_of(rows * strides["leading"], dtype)
    if not c.is_wgmma:
        yield _reach_rule("an expert of " * is_weights + name, reach)
    elif is_weights:
        yield tma_rule(name, 0, *outer, *[2 * outer[-1]] * c.gpt_oss)
    else:
        yield _reach_rule(name, reach, WINDOW_BYTES * VECTOR_BYTES)


def _limits(c: FusedMoeConfig, p: Any, run: Run) -> Iterator[Rule]:
    tiling = Tiling(c, p, run)
    yield extent_rule(p.tokens, tiling.pairs, p.hidden, 2 * p.intermediate)
    yield Rule("limit", p.experts <= MAX_EXPERTS, f"{p.experts} experts are past {MAX_EXPERTS}")
    if c.splits_k:
        most = minimum(maximum(ceil_div(p.intermediate, c.down_tile.k), 1), MOST_SLICES)
        yield Rule("limit", run.k_batch <= most, f"k_batch is {run.k_batch}, past {most}")
    else:
        yield no_split_k_rule(run)
    if c.on_chip and c.qmax and c.y_span == "row":
        yield Rule(
            "limit",
            p.intermediate <= c.up.columns,
            f"a row's scale needs all of I = {p.intermediate} on chip, which holds {c.up.columns}",
        )
    if not c.is_wgmma and not c.on_chip and c.vector.d > 1:
        most = elements_in(WINDOW_BYTES // (2 * c.tile.m), c.dtypes.a)
        yield Rule("limit", p.intermediate <= most, f"I = {p.intermediate} is past {most}")
    if c.is_wgmma and c.scales == "block" and not c.gate_only:
        yield Rule(
            "limit",
            p.intermediate % WGMMA_LINES == 0,
            f"I = {p.intermediate} is not a multiple of 64, so a panel of the up projection would "
            "lie in two blocks of scales",
        )
    if c.is_wgmma and c.scales == "block":
        yield Rule(
            "limit",
            p.apply_router_weight_on_input == 0,
            "with block scales, wgmma applies the router's weights only to the output",
        )
    if c.packed:
        gatherers = (p.g_order_type + p.d_order_type > 0) * tiling.row_tiles
        yield grid_rule(c.target, gatherers, HELPER_THREADS)
    items = maximum(*map(tiling.most_items, c.products))
    yield Rule("limit", items <= MAX_EXTENT, f"it may have {items} tiles, past {MAX_EXTENT}")
    yield grid_rule(c.target, p.tokens * tiling.combine_blocks_per_token, HELPER_THREADS)
