"""What the formats share: numbers, flags and types as logs spell them."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, get_args

from kerndex.dtypes import SPELLINGS, dtype_name
from kerndex.errors import ArgumentError
from kerndex.problems import parameters_of

# Types that exist, but not in kerndex. Any other unknown name is a mistake in the file.
_FOREIGN_TYPE = re.compile(
    r"double|d|c|z|(f|fp|float)(64|6|4)(_.*|x2)?|bf(8|6)(_fnuz)?|(float8_|fp8_)?e(5m2|8m0).*"
    r"|(c10::)?complex.*|\w+_c|(u|uint)(4|8|16|32|64)|(i|int)(4|16)(x2)?|[ui]8x4"
)
# A spreadsheet may add a decimal or two. Three may as well be a group of thousands.
_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,18})(?:[.,]00?)?")
_MORE_SPELLINGS = {"h": "f16", "s": "f32", "tf32": "f32", "xf32": "f32", "fp8_e4m3": "fp8"}
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0"), False
)


class CannotExpress(Exception):
    """The line states a problem, but not one of kerndex's."""


@dataclass
class Assumed:
    """What the user says of the lines that do not say it themselves."""

    dtype: str | None = None
    out_dtype: str | None = None
    scales: str | None = None
    # What a reader had to settle by itself, for the user to see.
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def input_type(self, spelled: str | None) -> str:
        if spelled:
            return data_type(spelled)
        if self.dtype is None:
            raise ArgumentError("this names no data type; give it with --dtype")
        return self.dtype


class Foreign(NamedTuple):
    """Stands in for a problem that kerndex cannot express."""

    text: str
    reason: str


# A problem or a Foreign, and its weight.
Stated: TypeAlias = tuple[Any, float]
# Raises ArgumentError for a text that it cannot read.
Reading: TypeAlias = Callable[[str, Assumed], Stated]


def stated(text: str, weight: float, make: Callable[..., Any], *arguments: Any) -> Stated:
    try:
        return make(*arguments), weight
    except CannotExpress as error:
        return Foreign(" ".join(text.split()), str(error)), weight


@lru_cache(256)
def data_type(spelled: str) -> str:
    word = spelled.strip().lower().removeprefix("torch.").removeprefix("dtypes.")
    word = word.removesuffix("_r")
    word = _MORE_SPELLINGS.get(word, word)
    if word not in SPELLINGS and _FOREIGN_TYPE.fullmatch(word):
        raise CannotExpress(f"kerndex has no type {spelled.strip()[:40]!a}")
    return SPELLINGS.get(word) or dtype_name(spelled)


@lru_cache(2**14)
def whole_number(name: str, text: str) -> int:
    match = _WHOLE_NUMBER.fullmatch(text)
    if match is None:
        raise ArgumentError(f"{name} must be a whole number in plain digits, not {text[:40]!a}")
    return int(match[1])


def real_number(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ArgumentError(f"{name} must be a number, not {text[:40]!a}")
    return number


def flag(name: str, text: str | None) -> bool:
    value = _FLAGS.get((text or "false").strip().lower())
    if value is None:
        raise ArgumentError(f"{name} must be true or false, not {str(text)[:40]!a}")
    return value


def _argument(name: str, text: str, annotation: Any) -> Any:
    word = text.lower()
    may_be_a_flag = word in _FLAGS and bool in get_args(annotation)
    if annotation is bool or may_be_a_flag or word in ("true", "false", "yes", "no"):
        return flag(name, text)
    if whole := re.fullmatch(r"([-+]?[0-9]{1,30})(\.00?)?", word):
        return int(whole[1])
    if re.fullmatch(r"[0-9]+([,\s]+[0-9]+)+", word):
        return tuple(whole_number(name, part) for part in re.findall("[0-9]+", word))
    if re.fullmatch(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?", word):
        return real_number(name, text)
    return None if word == "none" else text


def arguments_of(kind: Any, texts: Mapping[str, str]) -> dict[str, Any]:
    """A row's cells or a command's words, as far as that class of problem has their names."""
    parameters = parameters_of(kind)
    return {
        name: _argument(name, text, parameters[name].annotation)
        for name, text in texts.items()
        if name in parameters
    }
