"""Checks of a call's extents, strides and tensors."""

import operator
import struct
from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError
from kerndex.limits import MAX_STRIDE, VECTOR_BYTES
from kerndex.ops.base import Layout


def whole(name: str, value: Any, least: int = 0, most: int = MAX_STRIDE) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be a whole number, not {value!r}") from None
    if not least <= number <= most:
        raise ArgumentError(f"{name} must be from {least} to {most}, not {number}")
    return number


def stride(name: str, value: Any) -> int:
    return whole(name, value, -MAX_STRIDE)


def alignment(name: str, value: Any) -> int:
    """The largest power of two, up to the widest access, that divides an address."""
    number = whole(name, value, 1) | VECTOR_BYTES
    return number & -number


def float_bits(value: float) -> int:
    """An f32 as a problem's field."""
    return int.from_bytes(struct.pack("<f", value), "little")


def required(tensors: Mapping[str, Layout], name: str) -> Layout:
    if name not in tensors:
        raise ArgumentError(f"{name} must be a tensor, not None")
    return tensors[name]


def expect_shape(name: str, tensor: Layout, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ArgumentError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")


def output_dtype(tensors: Mapping[str, Layout], out_dtype: Any) -> Any:
    """That of `out` if the call has one, which `out_dtype` may only repeat."""
    if "out" not in tensors:
        return out_dtype
    given = tensors["out"].dtype
    if out_dtype is not None and dtype_name(out_dtype, "out_dtype") != given:
        raise ArgumentError(f"out is {given}, but out_dtype is {out_dtype}")
    return given
