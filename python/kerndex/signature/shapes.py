"""A tensor's shape as a signature writes it, such as "batch? m 2*n"."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError
from kerndex.formula import Number, ceil_div, maximum, minimum, round_up, where

_FUNCTIONS = {
    function.__name__: function for function in (ceil_div, round_up, minimum, maximum, where)
}
_NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")
# n/128 counts the blocks of 128 in n, a partial one included.
_BLOCKS = re.compile(r"^([^/]+)/(\w+)$")
_MULTIPLE = re.compile(r"(?:([1-9][0-9]*)\*)?([A-Za-z_]\w*)")


class Axis(NamedTuple):
    text: str
    # Written n?: a call may leave it out. An input may also have 1 there, and is then broadcast.
    is_optional: bool
    # Written *n: a call may have any number of leading dimensions, which merge into such axes.
    is_merged: bool
    # The extent that it shows, if it is n or a multiple such as 2*n.
    extent: str | None
    factor: int


class Shape:
    def __init__(self, text: str) -> None:
        self.axes = [_axis(word) for word in text.split()]
        self.names = list(dict.fromkeys(_NAME.findall(text)))
        self.merged = sum(axis.is_merged for axis in self.axes)
        if any(axis.is_merged for axis in self.axes[self.merged :]):
            raise ArgumentError(f"in the shape {text!r}, only the first axes may have a *")
        texts = (_BLOCKS.sub(r"ceil_div(\1,\2)", axis.text) for axis in self.axes)
        extents = "".join(_NAME.sub(r"p.\g<0>", text) + ", " for text in texts)
        try:
            # A signature is code, and this is one of its expressions.
            self.of: Callable[[Any], tuple[Number, ...]] = eval(
                f"lambda p: ({extents})", _FUNCTIONS
            )
        except SyntaxError:
            raise ArgumentError(f"{text!r} is not a shape such as 'm 2*n'") from None

    def __str__(self) -> str:
        own = [axis.text for axis in self.axes[self.merged :]]
        return f"[{', '.join(['...'] * bool(self.merged) + own)}]"


def _axis(word: str) -> Axis:
    text = word.removeprefix("*").removesuffix("?")
    multiple = _MULTIPLE.fullmatch(text)
    factor, extent = multiple.groups() if multiple else (1, None)
    return Axis(text, word.endswith("?"), word.startswith("*"), extent, int(factor or 1))
