"""Quantising an op's result to 8 bits: the declarations for its signature, and the reference.

templates/tile/quantize.h has the same for the device.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, Array
from kerndex.formula import Number
from kerndex.signature import Option, Out, Storage

EIGHT_BIT = ("int8", "fp8", "fp8_fnuz")
# What one scale covers. An index here is a code in problems.
SPANS = ("row", "128", "32", "tensor")
# The roundings of a scale, and of a division by it.
_ERROR = 2.0**-22
_STRIDES = Storage(("m", "span"), align=None, nested=False)


def span_option(spans: Iterable[str] = SPANS, default: Any = "row") -> Option:
    """An op's `span`, which may be any of those `spans`. `default` is as for an Option."""
    return Option("What a scale covers: a row, 128 or 32 columns, or the tensor.", spans, default)


def is_by_block(p: Any) -> Number:
    """Whether a row of the problem `p` has a scale for each 128 or 32 columns."""
    return (p.span == "128") | (p.span == "32")


def scales_output(
    span: Option,
    when: Any,
    rows: str = "*m",
    dtype: Any = "f32",
    strides: Storage = _STRIDES,
    column_major: Any = is_by_block,
) -> Out:
    """The scales of a result with those `rows` and n columns, by `span`, `when` there are any.

    `dtype`, `strides` and `column_major` are as for Out. Scales by block are column-major by
    default: a GEMM's tile reads one for each of its rows at a time.
    """
    return Out(
        {"row": rows, "128": f"{rows} n/128", "32": f"{rows} n/32", "tensor": "1"},
        dtype,
        "Takes the scales: [...] by row, [..., n/span] by 128 or 32, or [1] by tensor.",
        by=span,
        when=when,
        strides=strides,
        column_major=column_major,
    )


def _span_maxima(values: Array, span: str) -> Array:
    """In the shape of the scales."""
    if span == "tensor":
        return np.asarray(values.max(initial=0)).reshape(1)
    if span == "row":
        return np.asarray(values.max(axis=-1, initial=0))
    starts = np.arange(0, values.shape[-1], int(span))
    return np.maximum.reduceat(values, starts, axis=-1) if starts.size else values


def divided(values: Array, error: Array | float, scale: Array) -> tuple[Array, Array]:
    """`values` / `scale`, and its tolerance if the kernel's values are off by `error`."""
    return values / scale, (error + _ERROR * np.abs(values)) / np.abs(scale)


def quantized(
    values: Array, error: Array, dtype: str, span: str
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The result before it is rounded, and the scales, each with its tolerance.

    Args:
        values: What is quantised.
        error: How far the kernel's own values may be from those.
        dtype: The 8-bit type.
        span: One of SPANS.
    """
    qmax = DTYPES[dtype].qmax or 1
    largest, largest_error = _span_maxima(np.abs(values), span), _span_maxima(error, span)
    scale = np.where(largest == 0, 1, np.maximum(largest / qmax, 2.0**-126))

    def spread(own: Array) -> Array:
        if span.isdigit():
            return own.take(np.arange(values.shape[-1]) // int(span), axis=-1)
        return own[..., None]

    result = divided(values, error + spread(largest_error), spread(scale))
    return result, (scale, (largest_error + _ERROR * largest) / qmax)


def microscaled(values: Array) -> tuple[Array, Array]:
    """`values` as int8 pairs of fp4, and their scales: max|x| / 6 up to a power of two."""
    largest = _span_maxima(np.abs(values), "32")
    with np.errstate(divide="ignore"):
        powers = 2 ** np.maximum(np.ceil(np.log2(largest / 6)), -126)
    scales = np.where(largest == 0, 1, np.where(np.isfinite(largest), powers, np.nan))
    quotients = values / scales.take(np.arange(values.shape[-1]) // 32, axis=-1)
    codes = np.nan_to_num(quotients).astype(DTYPES["fp4"].numpy).view(np.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(np.int8), scales
