"""Rules on a problem's types, strides and alignment, for vector loads, buffer loads and TMA."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from kerndex.dtypes import bytes_of, dtype_code, elements_in
from kerndex.formula import Number, Rule, maximum
from kerndex.limits import TMA_STRIDE, VECTOR_BYTES, WINDOW_BYTES


def full_vector(dtype: str) -> int:
    """The elements of `dtype` in the widest access."""
    return elements_in(VECTOR_BYTES, dtype)


@cache
def legal_vectors(dtype: str) -> list[int]:
    """The numbers of elements of `dtype` that one access can move. Each is whole bytes."""
    sizes = (2**power for power in range(VECTOR_BYTES.bit_length()))
    return [width for size in sizes if (width := elements_in(size, dtype))]


def dtype_rule(name: str, code: Number, dtype: str) -> Rule:
    """The tensor `name`, whose type has that `code` in the problem, must be of `dtype`."""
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
    """What it takes to move the tensor `name`, of `dtype`, `width` elements at a time.

    `extent` is the name and length of its contiguous dimension, and `step` the stride along that.
    `strides` has its other strides by name. `address` is its alignment in bytes.
    """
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
    needed = min(bytes_of(width, dtype), VECTOR_BYTES)
    yield Rule(
        "address", address >= needed, f"{name} is aligned to {address} bytes, not to {needed}"
    )


def tma_rule(name: str, *strides: Number) -> Rule:
    """The `strides` of the tensor `name` must fit a TMA tensor map."""
    within = maximum(*strides) < TMA_STRIDE
    return Rule("limit", within, f"a stride of {name} is past what TMA takes, 2^38")


def window_rule(name: str, dtype: str, leading: Number, rows: Number) -> Rule:
    """A buffer load's 32-bit offsets must span a tile of the tensor `name`.

    The tile has `rows` rows of `dtype`, which are `leading` elements apart.
    """
    most = elements_in(WINDOW_BYTES // rows, dtype)
    return Rule(
        "limit",
        leading <= most,
        f"the leading stride of {name}, {leading}, is past {most}, where a tile spans more than "
        "32-bit offsets reach",
    )


class MatrixView(NamedTuple):
    """A problem's matrix in the layout that an instance declares. Strides are in elements."""

    # The dimension that should be contiguous, as in "K"; its extent, and the other's.
    inner_name: str
    inner: Number
    outer: Number
    # The strides along `inner` and `outer`.
    step: Number
    leading: Number
    batch_stride: Number
    alignment: Number


def matrix_view(fields: Any, name: str, dimensions: Iterable[str], row_major: bool) -> MatrixView:
    """The matrix `name` of a problem's `fields`, read as `row_major` or as column-major.

    `dimensions` names the fields that count its rows and its columns.
    """
    axes = list(zip(dimensions, ("row_stride", "column_stride"), strict=True))
    (outer, leading), (inner, step) = axes if row_major else axes[::-1]
    own = (getattr(fields, f"{name}_{f}") for f in (step, leading, "batch_stride", "alignment"))
    return MatrixView(inner.upper(), getattr(fields, inner), getattr(fields, outer), *own)


def matrix_rules(
    name: str, dtype: str, width: int, view: MatrixView, batch: Number
) -> Iterator[Rule]:
    """`vector_rules` for the tensor `name`: `batch` matrices of `dtype` like `view`.

    `width` is the vector's. An empty tensor may have any strides.
    """
    strides = {"leading": view.leading, "batch": view.batch_stride}
    extent = (view.inner_name, view.inner)
    empty = view.inner * view.outer * batch == 0
    for rule in vector_rules(name, dtype, width, extent, view.step, strides, view.alignment):
        yield rule._replace(holds=rule.holds | empty) if rule.name == "stride" else rule
