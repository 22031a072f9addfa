"""The problem that the tensors of a fused_moe call pose."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.access import expect_shape, output_dtype, required
from kerndex.ops.base import Blank, Layout
from kerndex.ops.fused_moe.problem import SCALES, FusedMoe, blocks


def _of_rank(tensors: Mapping[str, Layout], name: str, axes: str) -> Layout:
    tensor = required(tensors, name)
    if len(tensor.shape) != len(axes.split(",")):
        raise ArgumentError(f"{name} must be [{axes}], not {list(tensor.shape)}")
    return tensor


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _has_block_scales(tensors: Mapping[str, Layout], y_span: Any) -> bool:
    by_block = {"a_scale": (tensors["x"].shape[0], blocks(tensors["x"].shape[1]))} | {
        f"{name}_scale": (tensors[name].shape[0], *map(blocks, tensors[name].shape[1:]))
        for name in "gd"
    }
    given = {name: tensors[name].shape for name in by_block if name in tensors}
    fitting = {name for name, shape in given.items() if shape == by_block[name]}
    if any(math.prod(given[name][1:]) > 1 for name in fitting):
        return True
    # [T,1] is a scale for each token either way. [E,1,1] is one block, or one value an expert,
    # which comes to the same. It is taken for the block unless the rest of the call rules that out.
    return (
        bool(fitting - {"a_scale"})
        and str(y_span).strip().lower() != "row"
        and all(_long_axes(given[name]) in ([], _long_axes(by_block[name])) for name in given)
    )


def _scale_strides(name: str, scale: Layout, problem: FusedMoe) -> tuple[int, ...]:
    """A scale for each line may also be one for each expert, or one for all."""
    shape = problem.layouts()[name].shape
    if _long_axes(scale.shape) == _long_axes(shape):
        steps = (
            step for extent, step in zip(scale.shape, scale.strides, strict=True) if extent != 1
        )
        return tuple(0 if extent == 1 else next(steps) for extent in shape)
    if math.prod(scale.shape) == 1:
        return (0,) * len(shape)
    given = (*scale.shape, 1)[: len(shape)]
    fits = all(extent in (1, needed) for extent, needed in zip(given, shape, strict=False))
    blocked = problem.block_scales and name != "y_smooth_scale"
    if blocked or not fits or math.prod(given) != math.prod(scale.shape):
        by_block = replace(problem, block_scales=True, y_span=None).layouts()[name].shape
        other = f", or {list(by_block)} by block" * (by_block != shape)
        reason = ", as the other scales are by block" if blocked else other
        raise ArgumentError(f"{name} must be {list(shape)}{reason}; it is {list(scale.shape)}")
    return tuple(
        step * (extent > 1) for extent, step in zip(given, (*scale.strides, 0), strict=False)
    )


def describe(
    tensors: Mapping[str, Layout],
    activation: Any,
    out_dtype: Any,
    y_span: Any,
    shuffled: Any,
    atomic: Any,
) -> tuple[FusedMoe, dict[str, Blank]]:
    x, ids = _of_rank(tensors, "x", "T,H"), _of_rank(tensors, "topk_ids", "T,k")
    g, d = _of_rank(tensors, "g", "E,I or 2I,H"), _of_rank(tensors, "d", "E,H,I")
    (tokens, hidden), (held, _, intermediate) = x.shape, d.shape
    expect_shape("d", d, (held, hidden, intermediate))
    if g.shape not in ((held, intermediate, hidden), (held, 2 * intermediate, hidden)):
        raise ArgumentError(
            f"d is {list(d.shape)}, so g must be {[held, 2 * intermediate, hidden]}, or "
            f"{[held, intermediate, hidden]} for a gate alone; it is {list(g.shape)}"
        )
    arguments: dict[str, Any] = {name: tensors[name].dtype for name in SCALES if name in tensors}
    experts = held
    if "expert_mask" in tensors:
        mask = _of_rank(tensors, "expert_mask", "E")
        experts = mask.shape[0]
        if held > experts:
            raise ArgumentError(f"g holds {held} experts, but expert_mask has only {experts}")
        arguments |= {"local_experts": held, "mask_dtype": mask.dtype}

    dense = FusedMoe(
        tokens,
        hidden,
        intermediate,
        experts,
        ids.shape[1],
        x.dtype,
        g.dtype,
        d.dtype,
        output_dtype(tensors, out_dtype),
        activation,
        gate_only=g.shape[1] != 2 * intermediate,
        block_scales=_has_block_scales(tensors, y_span),
        y_span=y_span,
        shuffled=shuffled,
        atomic=atomic,
        index_dtype=ids.dtype,
        topk_weight_dtype=required(tensors, "topk_weights").dtype,
        **arguments,
    )
    needed, storage = dense.layouts(), []
    for name, tensor in tensors.items():
        strides = tensor.strides
        if name in SCALES:
            strides = _scale_strides(name, tensor, dense)
        else:
            expect_shape(name, tensor, needed[name].shape)
        storage.append((name, strides, tensor.alignment))
    return replace(dense, storage=tuple(storage)), {"out": Blank(str(dense.out_dtype), x.shape)}
