"""From the tensors of a call to the GEMM problem that they pose."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.access import expect_shape, output_dtype, required
from kerndex.ops.base import Blank, Layout
from kerndex.ops.gemm.config import DS
from kerndex.ops.gemm.problem import SIDES, USUAL_LAYOUT, Gemm, steps_of
from kerndex.ops.matrices import letter_of, storage_arguments


def _three_dimensional(name: str, tensor: Layout) -> Layout:
    """A side tensor as [batch, rows, columns], with 1 for what it lacks."""
    axes = list(zip(tensor.shape, tensor.strides, strict=True))
    if name == "a_scale" and len(axes) == 1:
        axes.append((1, 0))
    if name == "bias" and len(axes) == 2:
        axes.insert(1, (1, 0))
    if len(axes) > 3:
        raise ArgumentError(f"{name} has {len(axes)} dimensions, and 3 is the most")
    shape, strides = zip(*[(1, 0)] * (3 - len(axes)), *axes, strict=True)
    return Layout(tensor.dtype, shape, strides)


def _side_arguments(sides: Mapping[str, Layout], n: int) -> dict[str, Any]:
    arguments: dict[str, Any] = {"ds": []}
    for name, tensor in sides.items():
        _, rows, columns = tensor.shape
        if name == "bias":
            arguments[name] = tensor.dtype
        elif name in DS:
            _, down, across = steps_of(tensor)
            arguments["ds"].append((tensor.dtype, "c" if down == 1 and across > 1 else "r"))
        elif tensor.dtype != "f32":
            raise ArgumentError(f"{name} must be f32, not {tensor.dtype}")
        elif name == "a_scale":
            arguments[name] = "block" if columns != 1 else "row" if rows != 1 else "tensor"
        else:
            by_block = rows != 1 or columns not in (1, n)
            arguments[name] = "block" if by_block else "column" if columns != 1 else "tensor"
    return arguments


def _with_sides(problem: Gemm, sides: Mapping[str, Layout], given: Mapping[str, Layout]) -> Gemm:
    """Checks that each side tensor broadcasts to its shape, and notes any unusual strides."""
    strides = {}
    for (name, tensor), wanted in ((item, problem.sides().get(item[0])) for item in sides.items()):
        if wanted is None:
            raise ArgumentError(f"{name} is given without the Ds before it")
        # A bias or a block scale that is too short is far likelier a mistake than a broadcast.
        exact = name == "bias" or getattr(problem, name, None) == "block"
        fits = (
            found == full or (found == 1 and not (exact and axis))
            for axis, (found, full) in enumerate(zip(tensor.shape, wanted.shape, strict=True))
        )
        if not all(fits):
            shape = wanted.shape[2 if name == "bias" else 1 :]
            raise ArgumentError(
                f"{name} must have shape {list(shape)}, with or without the batch, not "
                f"{list(given[name].shape)}"
            )
        if steps_of(tensor) != steps_of(wanted) and 0 not in wanted.shape:
            strides[name] = steps_of(tensor)
    return replace(problem, strides=strides) if strides else problem


def describe(
    tensors: Mapping[str, Layout],
    activation: Any,
    out_dtype: Any,
    a_op: Any,
    b_op: Any,
    epilogue: Any,
) -> tuple[Gemm, dict[str, Blank]]:
    a, b = required(tensors, "a"), required(tensors, "b")
    if len(a.shape) not in (2, 3) or a.shape[:-2] != b.shape[:-2] or len(b.shape) != len(a.shape):
        raise ArgumentError(
            "a and b must be [M,K] and [K,N], or both have the same leading batch; "
            f"they are {list(a.shape)} and {list(b.shape)}"
        )
    *batch, m, k = a.shape
    n = b.shape[-1]
    if b.shape[-2] != k:
        raise ArgumentError(
            f"a is {list(a.shape)}, so b must have K = {k} rows; it is {list(b.shape)}"
        )
    if b.dtype != a.dtype:
        raise ArgumentError(f"a is {a.dtype}, but b is {b.dtype}")

    matrices = {"a": a, "b": b}
    arguments: dict[str, Any] = {"out_dtype": output_dtype(tensors, out_dtype)}
    arguments |= {"activation": activation, "a_op": a_op, "b_op": b_op, "epilogue": epilogue}
    if out := tensors.get("out"):
        expect_shape("out", out, (*batch, m, n))
        matrices["c"] = out
    letters = dict(USUAL_LAYOUT)
    for name, tensor in matrices.items():
        letters[name] = letter_of(tensor, USUAL_LAYOUT[name])
        arguments |= storage_arguments(name, tensor, letters[name], math.prod(batch))
    sides = {name: _three_dimensional(name, tensors[name]) for name in SIDES if name in tensors}
    arguments |= _side_arguments(sides, n)
    problem = Gemm(m, n, k, a.dtype, "".join(letters.values()), math.prod(batch), **arguments)
    return _with_sides(problem, sides, tensors), {
        "out": Blank(str(problem.out_dtype), (*batch, m, n))
    }
