"""The options of attention that are not plain numbers or switches."""

import re
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.formula import Number
from kerndex.signature import Extent, given
from kerndex.signature.layout import whole
from kerndex.signature.parameters import Parameter
from kerndex.signature.symbols import otherwise
from kerndex.signature.words import Words

UNBOUNDED = -1
_LARGEST = 2**31 - 1
_PAIR = re.compile(r"\s*[(\[]?\s*(-?[0-9]{1,12})\s*,\s*(-?[0-9]{1,12})\s*[)\]]?\s*")


class Window(Parameter):
    """A pair (left, right). As text, which is how C and custom ops pass it, it is left,right."""

    def __init__(self, doc: str) -> None:
        super().__init__(doc, (UNBOUNDED, UNBOUNDED), option=True)

    @property
    def usual_in_call(self) -> None:
        return None

    def clean(self, value: Any) -> tuple[int, ...]:
        if isinstance(value, str) and (pair := _PAIR.fullmatch(value)):
            value = tuple(map(int, pair.groups()))
        sides = self.usual if value is None else value
        if not isinstance(sides, tuple | list) or len(sides) != 2:
            raise ArgumentError(
                f"{self.name} must be (left, right), not {value!r}; a model's window of W keys is "
                "(W - 1, 0)"
            )
        return tuple(whole(f"each side of {self.name}", own, UNBOUNDED, _LARGEST) for own in sides)

    def read(self, words: Words) -> Any:
        left, right = (
            words.read(self.name, "integer", None, least=UNBOUNDED, most=_LARGEST, piece=piece)
            for piece in (("item", 0, 2), ("item", 1, 2))
        )
        words.check(given(left) == given(right), f"{self.name} must be left,right")
        return otherwise(left, UNBOUNDED), otherwise(right, UNBOUNDED)

    def fields(self, value: Any) -> dict[str, Number]:
        return dict(zip((f"{self.name}_left", f"{self.name}_right"), value, strict=True))


class LongestLength(Extent):
    """Every problem states it. A call leaves it out in the dense form, whose shapes show it."""

    def __init__(self, doc: str) -> None:
        super().__init__(doc, tuned=True, option=True)

    @property
    def usual_in_call(self) -> None:
        return None
