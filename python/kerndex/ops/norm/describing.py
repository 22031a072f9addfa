"""From the tensors of a call to the norm problem that they pose."""

import math
from collections.abc import Mapping
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.access import expect_shape, output_dtype, required
from kerndex.ops.base import Blank, Layout
from kerndex.ops.norm.problem import MATRICES, PER_ROW, WEIGHTS, RmsNorm2d, Storage


def _merged_axes(matrices: Mapping[str, Layout]) -> list[tuple[int, dict[str, int]]]:
    """The leading dimensions, merged where every matrix allows: each extent, with its strides."""
    axes: list[tuple[int, dict[str, int]]] = []
    for axis, extent in enumerate(matrices["x"].shape[:-1]):
        strides = {name: matrix.strides[axis] for name, matrix in matrices.items()}
        if axes and all(axes[-1][1][name] == step * extent for name, step in strides.items()):
            axes[-1] = axes[-1][0] * extent, strides
        elif extent != 1:
            axes.append((extent, strides))
    return axes


def _storage(tensors: Mapping[str, Layout]) -> tuple[int, dict[str, Storage]]:
    """The number of groups of rows, and how each tensor lies."""
    shape = tensors["x"].shape
    matrices = {name: tensors[name] for name in MATRICES if name in tensors}
    axes = [] if 0 in shape else _merged_axes(matrices)
    if len(axes) > 2:
        strides = ", ".join(f"{name} {list(matrix.strides)}" for name, matrix in matrices.items())
        raise ArgumentError(
            "the leading dimensions of x must merge into two or fewer, but the strides are "
            f"{strides}; make them contiguous"
        )
    (groups, apart), (_, leading) = [(1, {})] * (2 - len(axes)) + axes
    storage = {}
    for name in tensors.keys() & {*MATRICES, *WEIGHTS}:
        step = tensors[name].strides[-1] if shape[-1] > 1 else 1
        dense = leading.get(name) == shape[-1] * abs(step)
        storage[name] = Storage(
            None if dense else leading.get(name), step, apart.get(name), tensors[name].alignment
        )
    return groups, storage


def _check_shapes(tensors: Mapping[str, Layout]) -> None:
    x = required(tensors, "x")
    if not x.shape:
        raise ArgumentError("x must have at least one dimension")
    for name, tensor in tensors.items():
        expect_shape(
            name,
            tensor,
            x.shape if name in MATRICES else x.shape[-1:] if name in WEIGHTS else x.shape[:-1],
        )
        if name.startswith("residual") and tensor.dtype != x.dtype:
            raise ArgumentError(f"x is {x.dtype}, but {name} is {tensor.dtype}")
        if name in PER_ROW and not tensor.is_dense:
            raise ArgumentError(f"{name} must be contiguous")


def describe(
    kind: type[RmsNorm2d],
    tensors: Mapping[str, Layout],
    eps: Any,
    store_residual: Any,
    quant: Any,
    save_stats: Any,
    out_dtype: Any,
    per_row_dtypes: tuple[str, ...] = ("f32",) * len(PER_ROW),
) -> tuple[RmsNorm2d, dict[str, Blank]]:
    _check_shapes(tensors)
    x, types = tensors["x"], {name: tensor.dtype for name, tensor in tensors.items()}
    groups, storage = _storage(tensors)
    arguments: dict[str, Any] = {name: types.get(name) for name in WEIGHTS}
    for name, usual in zip(PER_ROW, per_row_dtypes, strict=True):
        arguments[name.replace("_out", "_dtype")] = types.get(name, usual)
    problem = kind(
        math.prod(x.shape[:-1]),
        x.shape[-1],
        x.dtype,
        eps,
        residual="residual" in types,
        store_residual=store_residual or "residual_out" in types,
        quant=quant,
        save_stats=save_stats or "mean_out" in types or "inv_std_out" in types,
        out_dtype=output_dtype(tensors, out_dtype),
        groups=groups,
        storage=storage,
        **arguments,
    )
    needed = problem.types()
    for name in types.keys() - needed.keys():
        raise ArgumentError(f"{name} is given, but {problem} has no such output")
    outputs = (name for name in needed if name.endswith("out"))
    return problem, {
        name: Blank(needed[name], x.shape[:-1] if name in PER_ROW else x.shape) for name in outputs
    }
