"""The problems and inputs on which `kerndex verify` holds an instance to the reference."""

from collections.abc import Iterator
from math import lcm
from typing import Any

import numpy as np

from kerndex.dtypes import FLOATS, Array, bits_of, bytes_of
from kerndex.ops.base import Case
from kerndex.ops.fused_moe.config import ANY, FusedMoeConfig
from kerndex.ops.fused_moe.packed_rows import random_weights
from kerndex.ops.fused_moe.problem import MATRICES, SCALES, FusedMoe
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.pipeline.instruction import WGMMA_LINES
from kerndex.pipeline.packing import GROUP_SIZES, RUN
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.signature import replace

# An H that is wide enough to take several passes.
_WIDE_HIDDEN = 1100


def structure(problem: FusedMoe) -> dict[str, Array]:
    """Each token picks different experts at random, and a mask or map keeps some at random."""
    random, experts = np.random.default_rng(0), max(problem.experts, 1)
    picks = random.random((problem.tokens, experts), np.float32).argsort(axis=1)
    ids = picks.take(np.arange(problem.topk) % experts, axis=1)
    order = random.permutation(problem.experts)
    kept = order < problem.held
    values = {
        "topk_ids": ids.astype(problem.index_dtype),
        "expert_mask": kept,
        "expert_map": np.where(kept, order, -1),
    }
    values |= random_weights(problem) if problem.packed else {}
    return {name: own for name, own in values.items() if name in problem.layouts()}


def _extent(tiles: tuple[int, ...], count: int, padded: bool, unit: int, tail: int) -> int:
    """So many of the largest tile; if it is padded, the last holds only `tail` units."""
    if not padded:
        return count * lcm(*tiles)
    return (
        count
        and -(-((count - 1) * max(tiles) + (tail * unit % max(tiles) or max(tiles))) // unit) * unit
    )


def _problem(
    c: FusedMoeConfig, tokens: int, tiles: tuple[int, int], tail: int, choices: int = 0, **more: Any
) -> FusedMoe:
    """`choices` picks among the types and activations that the instance leaves open."""

    def chosen(declared: str, open_to: tuple[str, ...]) -> str:
        return open_to[choices % len(open_to)] if declared == ANY else declared

    types, vector = c.dtypes, c.vector
    group = GROUP_ROWS if c.shuffled or (c.packed and c.is_wgmma) else 1
    wgmma_blocks = c.is_wgmma and c.scales == "block"
    h_unit = max(vector.a, vector.g, vector.o, group, vector.d * c.transposed)
    i_unit = max(
        vector.d,
        vector.g * c.transposed,
        group,
        WGMMA_LINES if wgmma_blocks else 1,
    )
    intermediate = _extent((c.up.columns, c.down_tile.k), tiles[1], c.pad_i, i_unit, tail)
    if c.on_chip and c.qmax and c.y_span == "row" and intermediate > c.up.columns:
        intermediate = c.up.columns
    if c.packed and c.gate_only and intermediate:
        intermediate *= RUN // intermediate + 1
    factors = ("f32",) if wgmma_blocks else ("f32", "bf16", "f16")
    # Sums of 8-bit products overflow f16 unless they are scaled.
    is_narrow = 8 in (bits_of(types.g), bits_of(types.d)) and not c.packed
    scaled = choices or c.scales == "block" or is_narrow
    scales = {name: chosen(getattr(types, name), factors) for name in SCALES if scaled}
    arguments: dict[str, Any] = {"experts": 3, "topk": 2} | scales
    arguments["activation"] = chosen(c.activation, ("silu", "gelu", "relu", "gelu_tanh"))
    arguments["g_scale_by_projection"] = choices == 3 and c.scales == "row" and not c.gate_only
    arguments["apply_router_weight_on_input"] = choices == 3 and not wgmma_blocks
    if c.gpt_oss and choices:
        arguments |= {"g_bias": chosen(ANY, FLOATS), "d_bias": chosen(ANY, FLOATS[::-1])}
    if c.gpt_oss and choices == 1 and not c.gate_only:
        arguments |= {"interleaved": True, "activation": chosen(c.activation, (SWIGLU_OAI,))}
    if c.packed:
        arguments |= {"packed": types.g, "group_size": (*GROUP_SIZES, 0)[choices]}
    else:
        arguments |= {"g_dtype": types.g, "d_dtype": types.d}
    problem = FusedMoe(
        tokens,
        _extent((c.tile.k, c.down.columns), tiles[0], c.pad_h, h_unit, tail),
        intermediate,
        dtype=types.a,
        out_dtype=types.o,
        gate_only=c.gate_only,
        block_scales=c.scales == "block",
        y_span=c.y_span if c.qmax else None,
        shuffled=c.shuffled,
        atomic=c.atomic,
        index_dtype=chosen(types.index, ("int32", "int64")),
        topk_weight_dtype=chosen(types.topk_weight, ("f32", "bf16", "f16")),
        **arguments | more,
    )
    weights = {name: problem.tensor(name).transposed().shape for name in "gd" if c.transposed}
    storage = [(name, (rows * pitch, 1, pitch), 16) for name, (_, rows, pitch) in weights.items()]
    return replace(problem, storage=storage)


def _strided(c: FusedMoeConfig, problem: FusedMoe) -> FusedMoe:
    """With gaps in every tensor, at the least alignment that the instance takes."""
    storage = []
    for name, (dtype, shape, *_) in problem.layouts().items():
        width = getattr(c.vector, MATRICES[name]) if name in MATRICES else 1
        dense = (problem.shuffled or c.packed) and name in ("g", "d")
        width = full_vector(dtype) if dense and c.packed else width
        is_transposed = c.transposed and name in ("g", "d")
        shape = (shape[0], shape[2], shape[1]) if is_transposed else shape
        strides = [1 if width > 1 or dense else -2]
        for axis, extent in enumerate(shape[:0:-1]):
            gap = 0 if dense and axis == 0 else 3 * width
            strides.insert(0, abs(strides[0]) * extent + gap)
        strides[1:] = strides[:0:-1] if is_transposed else strides[1:]
        storage.append((name, tuple(strides), bytes_of(width, dtype)))
    return replace(problem, storage=tuple(storage))


def normalize_input(problem: FusedMoe, name: str, values: Array) -> None:
    """Scales the random `values` of the input `name` of `problem`, in place.

    Every stage then sees values near 1, where the activations are not linear.
    """
    matrix = "x" if name == "a_scale" else name.removesuffix("_scale")
    if matrix not in ("x", "g", "d") or (problem.packed and matrix != "x"):
        return
    layouts, scale = problem.layouts(), "a_scale" if matrix == "x" else f"{matrix}_scale"
    # The matrix's scale does it if there is one. 8 bits have no range to spare.
    if name == scale or (scale not in layouts and bits_of(layouts[name].dtype) > 8):
        size = 64 if layouts[matrix].dtype == "int8" else 1
        depth = {"x": 1, "g": problem.hidden, "d": problem.intermediate}[matrix]
        values[...] = values.astype(np.float32) / (size * max(depth, 1) ** 0.5)


def _case(
    name: str, problem: FusedMoe, routing: Array | None = None, **more: Any
) -> Case[FusedMoe]:
    def adjust(tensor: str, values: Array) -> None:
        if tensor == "topk_ids" and routing is not None:
            values[...] = routing
        if tensor == "g_bias" and problem.activation == SWIGLU_OAI:
            # Some then reach its clamps.
            values[...] = 5 * values.astype(np.float32)
        normalize_input(problem, tensor, values)

    return Case(name, problem, adjust=adjust, **more)


def cases(c: FusedMoeConfig) -> Iterator[Case[FusedMoe]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""
    rows = c.tile.m
    yield _case("whole tiles", _problem(c, rows, (2, 2), 0, experts=1, topk=1))
    yield _case("the smallest problem", _problem(c, 1, (1, 1), 1, 2, topk=5, experts=7))

    # One expert takes over a tile, one gets nothing, and some tokens have no expert or one twice.
    tails = _problem(c, rows + 3, (2, 2), 3, 1, experts=4, topk=3)
    skewed = np.tile([3, -1, 4], (tails.tokens, 1))
    skewed[1::5, 1], skewed[2::7, 2], skewed[0] = 0, 0, (-7, 2**31 - 1, 4)
    yield _case("tails, strides and any routing", _strided(c, tails), skewed)
    masked = _problem(c, 9, (1, 1), -1, 3, experts=5, topk=4, local_experts=2, mask_dtype="int8")
    yield _case("an expert mask", masked)
    yield _case("an expert map", replace(masked, local_experts=3, expert_map="int64"))
    yield _case("I of 0", _problem(c, 2, (1, 0), 1, int(c.gpt_oss)))
    # Two blocks sort so many pairs, and one compute unit's blocks take several tiles each.
    crowd = _problem(c, 40, (1, 1), 1, experts=35, topk=27)
    yield _case("many experts", crowd, compute_units=1)
    if c.packed:
        sizes = {"group_size": 64, "d_group_size": 32, "g_order": True, "d_order": True}
        ordered = _problem(c, rows + 3, (3, 2), -1, 1, **sizes)
        yield _case("each expert's inputs in its own order", _strided(c, ordered))
    if c.splits_k:
        for choices in range(3):
            sliced = _problem(c, 5, (1, 7), -1, choices)
            yield _case("split K", sliced, k_batch=2 + choices, compute_units=3)
    if c.is_wgmma:
        # Too many pairs for the one block that sorts few.
        yield _case("many pairs", _problem(c, 80, (1, 1), 1, experts=35, topk=27))
        # An expert for each width of instruction, and few blocks that each take many tiles.
        counts = [width * c.cluster.m - index % 3 for index, width in enumerate(c.widths)]
        counts.append(13 * c.tile_rows + 5)
        routing = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
        many = _problem(c, len(routing), (3, 3), 3, 1, experts=len(counts), topk=1)
        yield _case("every width", many, routing[:, None], compute_units=5)
        if c.takes_passes:
            # For one compute unit, the terms of so many pairs take several passes over H.
            count = -(-_WIDE_HIDDEN // max(c.tile.k, c.down.columns))
            yield _case("passes", _problem(c, 11, (count, 1), 3, 1, topk=9), compute_units=1)
        # Each product in turn goes round its ring of stages within one tile.
        for name, tiles in (("H", (c.stages + 2, 1)), ("I", (1, c.down_stages + 2))):
            yield _case(f"a long {name}", _problem(c, 5, tiles, -1, 1, experts=2))
