"""What ops share about extents, strides and vector accesses."""

import operator
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from kerndex.dtypes import dtype_code, dtype_name, size_of
from kerndex.errors import ArgumentError
from kerndex.formula import Number, Rule
from kerndex.ops.base import VECTOR_BYTES, Layout

# Kernels index in 32 bits, and round an extent up to a tile first.
MAX_EXTENT = 2**31 - 2**21
# Formulas compute in doubles, which hold products of these with an element size exactly.
MAX_STRIDE = 2**48
# What the 32-bit offsets of a buffer load reach, less room for the length of a row.
WINDOW_BYTES = 2**31 - 2**16
# A tensor map holds 40 bits of bytes, and an element has up to 4.
TMA_STRIDE = 2**38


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


@cache
def legal_vectors(dtype: str) -> list[int]:
    return [width for width in (1, 2, 4, 8, 16) if width * size_of(dtype) <= VECTOR_BYTES]


def dtype_rule(name: str, code: Number, dtype: str) -> Rule:
    return Rule("data type", code == dtype_code(dtype), f"{name} is {code:dtype}, not {dtype}")


def vector_rules(
    name: str,
    dtype: str,
    width: int,
    extent: tuple[str, Number],
    step: Number,
    strides: Mapping[str, Number],
    address: Number,
) -> Iterator[Rule]:
    """What it takes to move a tensor `width` elements at a time along its contiguous extent."""
    if width == 1:
        return
    dimension, length = extent
    vector = f"the vector width of {name}, {width}"
    yield Rule(
        "vector", length % width == 0, f"{dimension} = {length} is not a multiple of {vector}"
    )
    yield Rule(
        "stride",
        (step == 1) | (length <= 1),
        f"the elements of {name} are {step} apart along {dimension}, where vectors need 1",
    )
    for which, distance in strides.items():
        yield Rule(
            "stride",
            (distance % width == 0) & (distance >= 0),
            f"the {which} stride of {name}, {distance}, is negative or not a multiple of {vector}",
        )
    needed = min(width * size_of(dtype), VECTOR_BYTES)
    yield Rule(
        "address", address >= needed, f"{name} is aligned to {address} bytes, not to {needed}"
    )
