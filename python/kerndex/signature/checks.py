"""The usual kinds of condition, for a Problem's `checks`."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from kerndex.formula import Number
from kerndex.signature.parameters import Scalar, Switch
from kerndex.signature.symbols import float_bits, given

# Each thing that must hold, with the error's text.
Checks: TypeAlias = Iterator[tuple[Number, str]]


def needs(p: Any, needed: str, *names: str) -> Checks:
    """Each of the `names` keeps its default in the problem `p`, unless that has the `needed`."""
    has = given(getattr(p, needed))
    if isinstance(p.signature.parameters[needed], Switch):
        has = getattr(p, needed)
    for name in names if has is not True else ():
        own, value = p.signature.parameters[name], getattr(p, name)
        if isinstance(own, Scalar):
            is_usual = float_bits(value) == float_bits(own.usual)
        else:
            is_usual = value == (0 if isinstance(own, Switch) else own.usual)
        yield is_usual | has, f"{name} needs {needed}"


def provided(applies: Number, heading: str, conditions: Mapping[str, Number]) -> Checks:
    """The `conditions`, by their texts, if it `applies`. Each error begins with the `heading`."""
    for text, holds in conditions.items():
        yield holds >= applies, f"{heading}, {text}"
