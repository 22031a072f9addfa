"""How a tensor lies in memory, as a problem states it. What is not stated is dense and aligned."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number, where
from kerndex.signature.layout import alignment, dense_strides, stride
from kerndex.signature.parameters import Parameter
from kerndex.signature.symbols import otherwise

ALIGN = "align"


class StorageMap(Parameter):
    """One argument for the storage of several tensors, as in {"x": {"ld": 4096}}.

    A tensor's entry is a map, or a sequence in the order of `keys`. C has a word for each number.
    """

    keyword_only = True

    def __init__(self, doc: str, keys: Sequence[str]) -> None:
        super().__init__(doc, ())
        self.keys = tuple(keys)
        self.tensors: list[str] = []

    def clean(self, value: Any) -> tuple[tuple[str, tuple[Any, ...]], ...]:
        try:
            entries = value.items() if isinstance(value, Mapping) else value
            return tuple((name, self._numbers(name, *rest)) for name, *rest in entries)
        except (TypeError, ValueError) as error:
            if isinstance(error, ArgumentError):
                raise
            raise ArgumentError(
                f"{self.name} must give tensors' {', '.join(self.keys)} by their names, not be "
                f"{value!r}"
            ) from None

    def _numbers(self, name: str, numbers: Any, *aligned: Any) -> tuple[Any, ...]:
        """An entry may also be (name, strides, alignment)."""
        if name not in self.tensors:
            raise ArgumentError(unknown(f"tensor in {self.name}", name, self.tensors))
        if not isinstance(numbers, Mapping):
            keys = self.keys[: len(numbers)] if aligned else self.keys
            numbers = dict(zip(keys, numbers, strict=True)) | dict(
                zip([ALIGN], aligned, strict=False)
            )
        for key in numbers.keys() - self.keys:
            raise ArgumentError(unknown(f"key of {name} in {self.name}", key, self.keys))
        return tuple(
            None
            if numbers.get(key) is None
            else (alignment if key == ALIGN else stride)(f"the {key} of {name}", numbers[key])
            for key in self.keys
        )

    def read(self, words: Any) -> Any:
        return ()


@dataclass(frozen=True)
class Storage:
    """The names of a tensor's strides and alignment. In each, {} stands for the tensor's label."""

    # The axes, outermost first. These are the keys of a StorageMap.
    axes: Sequence[str] = ()
    # Each stride's parameter, or None where it must be dense. By default as the fields.
    words: Sequence[str | None] | None = None
    # Each stride's field, after the label. By default <axis>_stride.
    fields: Sequence[str] | None = None
    align: str | None = "align_{}"
    # The argument that holds these parameters, if they are not arguments of their own.
    within: StorageMap | None = None
    # As in BLAS: the words run from the outermost axis in memory to the innermost, and a stride
    # that is not given spans the axis inside it. If false, it is that of a dense tensor.
    nested: bool = True
    # The strides' fields for a tensor that is absent or empty. By default 0 and dense.
    unused: Sequence[int] | None = None
    # For a tensor that an op gained after libraries were built: all its fields are 0 without it.
    zero_if_absent: bool = False
    # Whether column-major makes the last axis the outermost of all, as in a Blank, and not just of
    # the last two. Such a tensor is not `nested`. Where it is not column-major it must be dense,
    # and its strides' fields are 0.
    rotates: bool = False

    @property
    def suffixes(self) -> list[str]:
        return list(self.fields or [f"{axis}_stride" for axis in self.axes])

    def field_names(self, label: str) -> list[str]:
        return [f"{label}_{suffix}" for suffix in self.suffixes]

    def word_names(self, label: str) -> list[str | None]:
        names = self.field_names(label) if self.words is None else self.words
        return [name and name.format(label) for name in names]

    def strides(
        self, shape: Sequence[Number], column_major: Number, shared: Number, stated: Sequence[Any]
    ) -> tuple[Number, ...]:
        """Each axis's stride, from its word if that is `stated`. `shared` makes the first one 0."""
        if self.rotates:
            rotated = (*dense_strides(tuple(shape[:-1])), math.prod(shape[:-1]))
            usual = map(partial(where, column_major), rotated, dense_strides(tuple(shape)))
            return tuple(map(otherwise, stated, usual))
        extents, axis, dense = swapped(shape, column_major), len(shape), 1
        strides: list[Number] = [0] * axis
        while axis:
            axis -= 1
            own = dense if axis or shared is False else where(shared, 0, dense)
            if self.nested and stated[axis] is not None:
                own = otherwise(stated[axis], own)
            strides[axis], dense = own, extents[axis] * abs(own)
        found = swapped(strides, column_major)
        return tuple(found if self.nested else map(otherwise, stated, found))


def swapped(values: Sequence[Number], swap: Number) -> Sequence[Number]:
    """With the last two exchanged, if `swap`."""
    if swap is False:
        return values
    *outer, rows, columns = values
    return [*outer, where(swap, columns, rows), where(swap, rows, columns)]


# A batch of matrices, with lda, inc_a, stride_a and align_a.
BLAS = Storage(("batch", "row", "column"), ("stride_{}", "ld{}", "inc_{}"), unused=(0, 0, 0))
