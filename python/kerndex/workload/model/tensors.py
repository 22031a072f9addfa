"""Views of tensors that have no data, and the weights of a layer as a call is given them."""

from typing import Any

from kerndex.dtypes import bits_of, bytes_of
from kerndex.pipeline.packing import row_words
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import Layout, dense_strides
from kerndex.signature.layout import alignment
from kerndex.weights.layout import SHUFFLED_ROWS, rows_layout
from kerndex.workload.model.quantization import Scheme


def dense(dtype: str, *shape: int) -> Layout:
    """A new tensor of that `dtype` and `shape`."""
    return Layout(dtype, shape, dense_strides(shape))


def split(x: Layout, *widths: int) -> list[Layout]:
    """The runs of `x`'s columns that have these `widths`."""
    starts = (bytes_of(sum(widths[:at]), x.dtype) + x.alignment for at in range(len(widths)))
    return [
        x._replace(shape=(*x.shape[:-1], width), alignment=min(alignment("x", start), x.alignment))
        for start, width in zip(starts, widths, strict=True)
    ]


def by_head(x: Layout, size: int) -> Layout:
    """The matrix `x` as [tokens, heads, `size`]."""
    return x._replace(shape=(x.shape[0], x.shape[1] // size, size), strides=(x.strides[0], size, 1))


def swapped(x: Layout, axis: int) -> Layout:
    """`x` with that `axis` and the next exchanged."""
    shape, strides = (
        (*own[:axis], own[axis + 1], own[axis], *own[axis + 2 :]) for own in (x.shape, x.strides)
    )
    return x._replace(shape=shape, strides=strides)


def _weight(scheme: Scheme, dtype: str, *shape: int) -> tuple[Layout, Layout | None, int | None]:
    """What pack_weight makes of that `shape`: values, scales, and for packed rows their group."""
    *experts, n, k = shape
    if scheme.weights is None:
        return dense(dtype, *shape), None, None
    if bits_of(scheme.weights) == 8:
        scales = B_BLOCK_SCALES.shape(n, k) if scheme.group else (n, 1)
        return dense(scheme.weights, *shape), dense("f32", *experts, *scales), None
    group = scheme.group * (k > scheme.group or scheme.weights == "fp4")
    return dense("int32", *experts, n, int(row_words(k, scheme.weights, group))), None, group


def linear_weights(scheme: Scheme, dtype: str, n: int, k: int) -> dict[str, Any]:
    """gemm's arguments for a layer of `n` outputs and `k` inputs, in that `scheme` or `dtype`."""
    values, scales, group = _weight(scheme, dtype, n, k)
    found: dict[str, Any] = {"b": values.transposed(), "b_scale": scales and scales.transposed()}
    if group is not None:
        found |= {"packed": scheme.weights, "group_size": group}
        found["shuffled"] = rows_layout(n) == SHUFFLED_ROWS
        found["k_order"] = dense("int32", k) if scheme.is_reordered else None
    return found


def experts_weights(
    scheme: Scheme, dtype: str, experts: int, hidden: int, width: int
) -> dict[str, Any]:
    """The same for fused_moe, with so many `experts` of that `hidden` size and inner `width`."""
    found: dict[str, Any] = {}
    for name, n, k in (("g", 2 * width, hidden), ("d", hidden, width)):
        found[name], scales, group = _weight(scheme, dtype, experts, n, k)
        found[f"{name}_scale"] = scales if scheme.group else scales and dense("f32", experts, n)
        if group is not None:
            found |= {"packed": scheme.weights, "d_" * (name == "d") + "group_size": group}
            found[f"{name}_order"] = dense("int32", experts, k) if scheme.is_reordered else None
    return found
