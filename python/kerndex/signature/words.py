"""How C reads a problem such as "gemm m=16 n=1280 k=8192 dtype=bf16".

The build traces an op's signature into a table of words and a program over their values.
registry/c/parser.cc reads the words and runs the program, in the same way for every op.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kerndex.formula import Number, Rule, Tracer, Value
from kerndex.limits import MAX_STRIDE
from kerndex.signature.symbols import FIRST_SYMBOL, TYPE_SYMBOLS

# The most sums over an op's parts, as in registry/c/parser.h.
MAX_TOTALS = 8
# The program's first inputs: which part is being read, how many there are, and the sums.
_FIRST_WORD = 2 + MAX_TOTALS
REQUIRED: Any = object()


class Word(NamedTuple):
    """One input of the program. Several may read the same word, each in its own way."""

    name: str
    # integer, alignment, scalar or choice
    kind: str
    # What is read of the value: the whole; an item of a,b,c; or of f(a, b) the head or an argument.
    piece: str
    # Which item or argument, and the most that there may be.
    place: int
    places: int
    least: float
    most: float
    # The value if it is not given. None if it must be.
    usual: float | None
    spellings: Mapping[str, float]
    # The choices as an error lists them.
    listing: str


class Need(NamedTuple):
    """What a launch must be given for a tensor. A type code of 0 means none."""

    type_code: Number
    is_empty: Number
    alignment: Number


class Parsed(NamedTuple):
    """The program's outputs. The last three are for an op with parts, such as groups."""

    fields: Sequence[Number]
    needs: Sequence[Need]
    has_parts: Number = 0
    # The parts are run in rising order of this.
    order: Number = 0
    # What this part adds to each of `Words.totals`.
    terms: Sequence[Number] = ()


class Words(Tracer):
    """Gives a traced value for each word that a signature asks for."""

    def __init__(self) -> None:
        super().__init__()
        self.table: list[Word] = []
        self.symbols: list[Any] = list(TYPE_SYMBOLS)
        self.part, self.parts, *self.totals = map(self.input, range(_FIRST_WORD))

    def number_of(self, value: Any) -> float:
        if isinstance(value, numbers.Real):
            return float(value)
        if value not in self.symbols:
            self.symbols.append(value)
        return FIRST_SYMBOL + self.symbols.index(value)

    def _place_of(self, value: Number) -> int:
        return super()._place_of(value if isinstance(value, Value) else self.number_of(value))

    def read(
        self,
        name: str,
        kind: str,
        usual: Any,
        *,
        least: float = -MAX_STRIDE,
        most: float = MAX_STRIDE,
        spellings: Mapping[str, Any] = {},
        listing: Sequence[str] = (),
        piece: tuple[str, int, int] = ("whole", 0, 0),
    ) -> Value:
        absent = None if usual is REQUIRED else self.number_of(usual)
        numbered = {text: self.number_of(value) for text, value in spellings.items()}
        self.table.append(
            Word(name, kind, *piece, least, most, absent, numbered, ", ".join(listing))
        )
        return self.input(_FIRST_WORD + len(self.table) - 1)

    def check(self, holds: Number, message: str) -> None:
        self.require(Rule("", holds, message))

    def conclude(self, parsed: Parsed) -> None:
        terms = (*parsed.terms, *[0] * MAX_TOTALS)[:MAX_TOTALS]
        needs = (value for need in parsed.needs for value in need)
        for value in (parsed.has_parts, parsed.order, *terms, *parsed.fields, *needs):
            self.output(value)
