"""Helpers that work both on a problem's own values and on traced ones.

A signature's defaults, shapes and checks run in two ways: in Python on a problem, and once at build
time on traced values, to make the program that C callers use. In that program None, names and data
types are symbols: numbers past any extent or stride.
"""

import struct
from collections.abc import Callable, Iterable
from typing import Any

from kerndex.dtypes import NUMBERED, dtype_code
from kerndex.formula import Number, Value, where

# The symbols begin with None and the data types, in the order of their codes.
FIRST_SYMBOL = 2**52
TYPE_SYMBOLS = (None, *NUMBERED[1:])
# The bits of a scalar that is None: a NaN, which no call may give.
NO_SCALAR = 0x7FC00000


def given(value: Any) -> Number:
    """Whether a parameter's `value` is not None."""
    return value != None  # noqa: E711 (a traced value overloads it)


def otherwise(value: Any, usual: Any) -> Any:
    """The value, or `usual` if it is None."""
    if isinstance(value, Value):
        return where(given(value), value, usual)
    return usual if value is None else value


def lookup(value: Any, among: Iterable[Any], function: Callable[[Any], Any]) -> Any:
    """function(value), for a value that is one of those `among`."""
    if not isinstance(value, Value):
        return function(value)
    first, *others = among
    found = function(first)
    for other in others:
        found = where(value == other, function(other), found)
    return found


def type_code(dtype: Any) -> Number:
    return dtype - FIRST_SYMBOL if isinstance(dtype, Value) else dtype_code(dtype)


def float_bits(value: Any) -> Number:
    """An f32 as a problem's field. A traced scalar is its bits already."""
    if isinstance(value, Value):
        return value
    return NO_SCALAR if value is None else int.from_bytes(struct.pack("<f", value), "little")
