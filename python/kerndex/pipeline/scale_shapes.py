"""The shapes of products' scales: the declared ones, and the others that checkpoints have.

A shape with two readings that compute different things is refused.
"""

import math
from collections.abc import Mapping
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, MX_SCALES
from kerndex.signature import DataType, In, Layout, Storage

_FORMS = {
    "a": {"row": "m 1", "block": f"m k/{A_BLOCK_SCALES.depth}", "mx": f"m k/{MX_SCALES.depth}"},
    "b": {
        "column": "1 n",
        "block": f"k/{B_BLOCK_SCALES.depth} n/{B_BLOCK_SCALES.lines}",
        "mx": f"k/{MX_SCALES.depth} n",
    },
}
_DOCS = {
    "a": "Scales of A: a number, one value, [m] or [m, 1], by block [m, k/128], "
    "or in e8m0 [m, k/32].",
    "b": "Scales of B: a number, one value, [n], [1, n] or [n, 1], by block [k/128, n/128], "
    "or in e8m0 [k/32, n].",
}


def scale_input(operand: str, dtype: DataType, strides: Storage) -> In:
    """The a_scale or b_scale of a product's `operand`. `dtype` and `strides` are as for In."""
    forms = {"tensor": "1 1"} | _FORMS[operand]
    return In(
        {kind: f"batch? {shape}" for kind, shape in forms.items()},
        dtype,
        _DOCS[operand],
        optional=True,
        strides=strides,
        shared=lambda p: getattr(p, f"{operand}_scale") == "tensor",
        number=True,
    )


def matrix_scales(extents: Mapping[str, Any], tensors: Mapping[str, Layout]) -> dict[str, Layout]:
    """The a_scale and b_scale among a product's `tensors`, each as [..., rows, columns].

    `extents` has its m, n, k and batch_shape.
    """
    m, n, k = (extents[name] for name in "mnk")
    tensors = {name: own for name, own in tensors.items() if own.dtype != "e8m0"}
    found, a_blocks = {}, A_BLOCK_SCALES.shape(m, k)
    if a_scale := tensors.get("a_scale"):
        rows, shape = tensors["a"].shape[:-1], a_scale.shape
        if shape == rows and shape[-2:] == a_blocks and m > 1:
            raise ArgumentError(
                f"an a_scale of {list(shape)} may be by row or by block; give it as "
                f"{[*shape, 1]} or as {[1, *shape]}"
            )
        by_row = rows and (shape == rows or len(shape) == 1)
        found["a_scale"] = a_scale.unsqueezed(len(shape)) if by_row else a_scale
    if (b_scale := tensors.get("b_scale")) and n > 1:
        shape = b_scale.shape
        if shape == (*extents["batch_shape"], n):
            found["b_scale"] = b_scale.unsqueezed(len(shape) - 1)
        elif shape[-2:] == (n, 1) and (n, 1) != B_BLOCK_SCALES.shape(n, k)[::-1]:
            found["b_scale"] = b_scale.transposed()
        # Beside an a_scale by block, it cannot be by column.
        elif shape[-2:] == (n, 1) and not (a_scale and found["a_scale"].shape[-1:] == (n,)):
            raise ArgumentError(
                f"a b_scale of {list(shape)} may be by column or by block; give one by column as "
                f"{[*shape[:-2], 1, n]}, and one by block with an a_scale of {list(a_blocks)}"
            )
    return found


def _long(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def are_by_block(by_block: Mapping[str, Any], tensors: Mapping[str, Layout], y_span: Any) -> bool:
    """Whether the scales among a mixture's `tensors` are by block, with the call's `y_span`.

    `by_block` has the shape that each would then have.
    """
    fitting = {name for name, shape in by_block.items() if tensors[name].shape == shape}
    # [T,1] is a scale for each token either way. [E,1,1] is one block, or one value an expert,
    # which comes to the same. It is taken for the block unless the rest of the call rules that out.
    return any(math.prod(by_block[name][1:]) > 1 for name in fitting) or (
        bool(fitting - {"a_scale"})
        and y_span != "row"
        and all(_long(tensors[name].shape) in ([], _long(own)) for name, own in by_block.items())
    )


def reshaped(scale: Layout, shape: tuple[int, ...]) -> Layout:
    """A `scale` in that `shape`. It may have more axes of 1, or one value an expert or in all."""
    if _long(scale.shape) in ([], _long(shape)):
        steps = (step for extent, step in zip(*scale[1:3], strict=True) if extent != 1)
        return Layout(scale.dtype, shape, tuple(0 if own == 1 else next(steps, 0) for own in shape))
    kept = (*scale.shape, 1)[: len(shape)]
    is_whole = math.prod(kept) == math.prod(scale.shape)
    return Layout(scale.dtype, kept, (*scale.strides, 0)[: len(kept)]) if is_whole else scale
