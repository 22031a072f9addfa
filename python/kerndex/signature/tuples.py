"""An argument that is a tuple of inputs, each of its own type and layout, such as GEMM's Ds."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from kerndex.dtypes import SPELLINGS, TENSOR_TYPES, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number
from kerndex.signature.layout import Layout
from kerndex.signature.parameters import Parameter
from kerndex.signature.storage import Storage
from kerndex.signature.symbols import given
from kerndex.signature.tensors import In
from kerndex.signature.words import Words


class InTuple(Parameter):
    """A problem lists each one's type and layout: [("bf16", "r")], ["bf16"] or "bf16,f32:c"."""

    def __init__(self, names: Sequence[str], shape: str, doc: str, *, strides: Storage) -> None:
        """`names` are the tensors', and `shape`, `doc` and `strides` are as for In."""
        super().__init__(f"The type of each of {names[0]} and on, or its type and layout.", ())
        self.tensors = {
            name: In(
                shape,
                partial(self._part, index, 0),
                doc,
                strides=strides,
                when=partial(self.has, index=index),
                column_major=partial(self._is_column_major, index),
            )
            for index, name in enumerate(names)
        }

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        for own_name, tensor in self.tensors.items():
            tensor.name, tensor.argument = own_name, name

    def _part(self, index: int, part: int, p: Any) -> Any:
        return getattr(p, self.name)[index][part]

    def _is_column_major(self, index: int, p: Any) -> Number:
        return self._part(index, 1, p) == "c"

    def has(self, p: Any, index: int = 0) -> Number:
        """Whether the problem `p` has the tensor of that `index`."""
        items = getattr(p, self.name)
        return index < len(items) and given(items[index][0])

    def clean(self, value: Any) -> tuple[tuple[str, str], ...]:
        listed = value.split(",") if isinstance(value, str) else value or ()
        if not isinstance(listed, Sequence) or len(listed) > len(self.tensors):
            raise ArgumentError(
                f"{self.name} must be a sequence of at most {len(self.tensors)}, not {value!r}"
            )
        items = [
            x if isinstance(x, tuple | list) else [*str(x).split(":"), "r"][:2] for x in listed
        ]
        for letter in {letter for _, letter in items} - {"r", "c"}:
            raise ArgumentError(unknown(f"layout in {self.name}", letter, "rc"))
        return tuple((dtype_name(dtype, f"type in {self.name}"), letter) for dtype, letter in items)

    def read(self, words: Words) -> Any:
        types = (text for text, dtype in SPELLINGS.items() if dtype in TENSOR_TYPES)
        spellings = [text + end for text in types for end in ("", ":r", ":c")]
        tables = [{text: self.clean(text)[0][part] for text in spellings} for part in (0, 1)]
        listing = [*TENSOR_TYPES, "each with :c or not"]
        read = partial(words.read, self.name, "choice", None, listing=listing)
        items = (("item", index, len(self.tensors)) for index in range(len(self.tensors)))
        return [[read(spellings=table, piece=item) for table in tables] for item in items]

    def shown_by(self, tensors: Mapping[str, Layout]) -> list[tuple[str, str]]:
        """Its value for a call of those `tensors`."""
        names = list(self.tensors)
        own = [tensors[name] for name in takewhile(tensors.__contains__, names)]
        if later := tensors.keys() & names[len(own) :]:
            raise ArgumentError(f"{min(later)} is given without those before it")
        # One that is broadcast has no layout of its own.
        return [(x.dtype, "rc"[x.is_column_major and 0 not in x.strides[-2:]]) for x in own]
