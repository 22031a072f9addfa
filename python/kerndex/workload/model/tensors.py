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


def weight(scheme: Scheme, dtype: str, *shape: int) -> tuple[Layout, Layout | None, dict[str, Any]]:
    """The values, the scales and the call's options for a weight of that `shape`, [..., N, K].

    They are what pack_weight gives for the `scheme`, or with none a tensor of that `dtype`.
    """
    *experts, n, k = shape
    if scheme.weights is None:
        return dense(dtype, *shape), None, {}
    if bits_of(scheme.weights) == 8:
        scales = B_BLOCK_SCALES.shape(n, k) if scheme.group else (n, 1)
        return dense(scheme.weights, *shape), dense("f32", *experts, *scales), {}
    group = scheme.group * (k > scheme.group or scheme.weights == "fp4")
    options = {"packed": scheme.weights, "group_size": group}
    rows = dense("int32", *experts, n, int(row_words(k, scheme.weights, group)))
    return rows, None, options | {"shuffled": rows_layout(n) == SHUFFLED_ROWS}
