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
_UNSUPPORTED_TYPE = re.compile(
    r"double|d|c|z|(f|fp|float)(64|6|4)(_.*|x2)?|bf(8|6)(_fnuz)?|(float8_|fp8_)?e(5m2|8m0).*"
    r"|(c10::)?complex.*|\w+_c|(u|uint)(4|8|16|32|64)|(i|int)(4|16)(x2)?|[ui]8x4|e8"
)
# A spreadsheet may add a decimal or two. Three may as well be a group of thousands.
_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,18})(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"([1-9])[.,]?([0-9]{0,17})[eE]\+?([0-9]{1,2})")
_MAY_BE_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MORE_SPELLINGS = {"h": "f16", "s": "f32", "tf32": "f32", "xf32": "f32", "fp8_e4m3": "fp8"}
_MORE_SPELLINGS |= {"float4_e2m1fn_x2": "fp4", "fp4x2": "fp4", "i4x2": "int4"}
_MODULES = ("torch", "dtypes")
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0", "0.0"), False
)


class CannotExpress(Exception):
    """The line holds a problem, but not one of kerndex's."""


@dataclass
class Defaults:
    """What the user says of the lines that do not say it themselves."""

    dtype: str | None = None
    out_dtype: str | None = None
    scales: str | None = None
    # The kind of fp8 that the card multiplies, for lines that do not tell the two apart.
    fp8: str = "fp8"
    # What a reader had to settle by itself, for the user to see.
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Tells the user `text`, once."""
        self.notes[text] = None

    def input_type(self, spelled: str | None) -> str:
        """The type that is `spelled`, or else the user's."""
        if spelled:
            return data_type(spelled)
        if self.dtype is None:
            raise ArgumentError("this names no data type; give it with --dtype")
        return self.dtype


class Unsupported(NamedTuple):
    """Stands in for a problem that kerndex cannot express."""

    text: str
    reason: str


# A problem or a Unsupported, and its weight.
Parsed: TypeAlias = tuple[Any, float]
# Raises ArgumentError for a text that it cannot read.
Parser: TypeAlias = Callable[[str, Defaults], Parsed]


def parsed(text: str, weight: float, make: Callable[..., Any], *arguments: Any) -> Parsed:
    """make(*arguments), or an Unsupported with the `text` of the line; and its `weight`."""
    try:
        return make(*arguments), weight
    except CannotExpress as error:
        return Unsupported(" ".join(text.split()), str(error)), weight


@lru_cache(256)
def data_type(spelled: str, may_be_packed: bool = False) -> str:
    """kerndex's name for a type as a log has `spelled` it; of 4 bits only if it `may_be_packed`."""
    prefix, _, word = spelled.strip().lower().rpartition(".")
    word = word.removesuffix("_r")
    word = _MORE_SPELLINGS.get(word, word)
    # A program printed a name with its module, so it is no typing mistake.
    if word not in SPELLINGS and (prefix in _MODULES or _UNSUPPORTED_TYPE.fullmatch(word)):
        raise CannotExpress(f"kerndex has no type {spelled.strip()[:40]!a}")
    if SPELLINGS.get(word) in ("int4", "fp4", "e8m0") and not may_be_packed:
        raise CannotExpress(f"kerndex has {SPELLINGS[word]} only within packed weights")
    return SPELLINGS.get(word) or dtype_name(spelled)


@lru_cache(2**14)
def whole_number(name: str, text: str) -> int:
    """The integer in `text`. An error calls it `name`."""
    match = _WHOLE_NUMBER.fullmatch(text)
    if short := _SCIENTIFIC.fullmatch(text):
        digits, length = short[1] + short[2], int(short[3]) + 1
        # With fewer digits, as in 2.87E+04, the number may have been rounded.
        if len(digits) >= length and not digits[length:].strip("0"):
            return int(digits[:length])
    if match is None:
        raise ArgumentError(f"{name} must be a whole number in plain digits, not {text[:40]!a}")
    return int(match[1])


def real_number(name: str, text: str) -> float:
    """The finite number in `text`. An error calls it `name`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ArgumentError(f"{name} must be a number, not {text[:40]!a}")
    return number


def weight_of(text: str) -> float:
    """The `text` of a table's count, which may have a decimal point or a decimal comma."""
    if _MAY_BE_THOUSANDS.fullmatch(text):
        whole = re.sub("[.,]", "", text)
        raise ArgumentError(
            f"the weight {text!a} is ambiguous; write {whole} for thousands, or else leave out the "
            "third decimal"
        )
    weight = real_number("the weight", re.sub(r"^([0-9]+),([0-9]+)$", r"\1.\2", text))
    if weight < 0:
        raise ArgumentError(f"the weight must be 0 or more, not {weight}")
    return int(weight) if weight.is_integer() else weight


def flag(name: str, text: str | None) -> bool:
    """Whether `text` says yes. An error calls it `name`."""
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
    """Those `texts`, a row's cells or a command's words, that the problem class `kind` takes."""
    parameters = parameters_of(kind)
    return {
        name: _argument(name, text, parameters[name].annotation)
        for name, text in texts.items()
        if name in parameters
    }
