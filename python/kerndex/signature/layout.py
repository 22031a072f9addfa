"""A tensor without its data, and the limits of its extents and strides."""

import math
import operator
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError
from kerndex.limits import MAX_STRIDE, VECTOR_BYTES


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    """A tensor without its data. Strides are in elements, and alignment in bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = VECTOR_BYTES

    @property
    def reach(self) -> tuple[int, int]:
        """How many elements it extends before its first one, and after."""
        spans = [
            stride * max(extent - 1, 0)
            for extent, stride in zip(self.shape, self.strides, strict=True)
        ]
        return -sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return 0 in self.shape or all(
            extent == 1 or found == dense for extent, found, dense in axes
        )

    @property
    def is_column_major(self) -> bool:
        down, across = (0, 0, *self.strides)[-2:]
        # A stride of 0 broadcasts, and is never the contiguous direction.
        return (across == 0, abs(across)) > (down == 0, abs(down))

    def unsqueezed(self, axis: int, extent: int = 1) -> "Layout":
        """With a new axis before that one, along which it repeats."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, extent)
        strides.insert(axis, 0)
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def transposed(self) -> "Layout":
        """With its last two axes exchanged."""
        shape, strides = ((*own[:-2], *own[:-3:-1]) for own in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def first(self) -> "Layout":
        """Its first slice along its first axis."""
        return self._replace(shape=self.shape[1:], strides=self.strides[1:])


class Blank(NamedTuple):
    """A dense output for the dispatcher to allocate, unless the caller gave one."""

    dtype: str
    shape: tuple[int, ...]
    # Whether its last axis is the outermost in memory, and not the innermost.
    is_column_major: bool = False

    @property
    def strides(self) -> tuple[int, ...]:
        if not self.is_column_major:
            return dense_strides(self.shape)
        return (*dense_strides(self.shape[:-1]), math.prod(self.shape[:-1]))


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
