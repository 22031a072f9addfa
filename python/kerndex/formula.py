"""Arithmetic as data.

An op writes its rules, cost and launch settings as plain Python over `Value`s. Running that once
for an instance records a `Program`, which a built library embeds. Python and the native runtime
(registry/formula.h) evaluate the same steps in the same doubles, so they make the same choice.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from kerndex.dtypes import NUMBERED

ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if b else 0.0,
    "floor_divide": lambda a, b: float(math.floor(a / b)) if b else 0.0,
    "modulo": lambda a, b: a - math.floor(a / b) * b if b else 0.0,
    "minimum": min,
    "maximum": max,
    "equal": lambda a, b: float(a == b),
    "at_most": lambda a, b: float(a <= b),
}
# Libraries hold an opcode as its index here, so new ones go last.
OPCODES = ("input", "constant", "require", "output", *ARITHMETIC, "where", "root")
INPUT, CONSTANT, REQUIRE, OUTPUT = range(4)
WHERE, ROOT = OPCODES.index("where"), OPCODES.index("root")
_BY_OPCODE = {OPCODES.index(name): function for name, function in ARITHMETIC.items()}
_OPERANDS = {INPUT: 0, CONSTANT: 0, REQUIRE: 1, OUTPUT: 1, ROOT: 1, WHERE: 3}
MAX_STEPS = 2048
# A program's outputs, in order. The launcher's settings follow them.
OUTPUTS = ("worthwhile", "microseconds", "workspace_bytes")

# opcode, the places of up to three earlier steps, and a constant
Step: TypeAlias = tuple[int, int, int, int, float]


def operands_of(step: Step) -> tuple[int, ...]:
    """The places of the earlier steps that a `step` reads."""
    return step[1:4][: _OPERANDS.get(step[0], 2)]


class Value:
    """A number that is not known yet. In an f-string it leaves a slot for `Evaluation` to fill."""

    __slots__ = ("_place", "tracer")

    def __init__(self, tracer: "Tracer", place: int) -> None:
        self.tracer, self._place = tracer, place

    @property
    def place(self) -> int:
        """The index of the step that computes it."""
        return self._place

    def __add__(self, other: "Number") -> "Value":
        return self.tracer.apply("add", self, other)

    def __sub__(self, other: "Number") -> "Value":
        return self.tracer.apply("subtract", self, other)

    def __rsub__(self, other: "Number") -> "Value":
        return self.tracer.apply("subtract", other, self)

    def __mul__(self, other: "Number") -> "Value":
        if not isinstance(other, Value) and other == 1:
            return self
        return self.tracer.apply("multiply", self, other)

    def __truediv__(self, other: "Number") -> "Value":
        return self.tracer.apply("divide", self, other)

    def __rtruediv__(self, other: "Number") -> "Value":
        return self.tracer.apply("divide", other, self)

    def __floordiv__(self, other: "Number") -> "Value":
        return self.tracer.apply("floor_divide", self, other)

    def __rfloordiv__(self, other: "Number") -> "Value":
        return self.tracer.apply("floor_divide", other, self)

    def __mod__(self, other: "Number") -> "Value":
        return self.tracer.apply("modulo", self, other)

    def __eq__(self, other: "Number") -> "Value":  # type: ignore[override]
        return self.tracer.apply("equal", self, other)

    def __ne__(self, other: "Number") -> "Value":  # type: ignore[override]
        return self.tracer.apply("equal", self == other, 0)

    def __le__(self, other: "Number") -> "Value":
        return self.tracer.apply("at_most", self, other)

    def __ge__(self, other: "Number") -> "Value":
        return self.tracer.apply("at_most", other, self)

    def __lt__(self, other: "Number") -> "Value":
        return self.tracer.apply("equal", self >= other, 0)

    def __gt__(self, other: "Number") -> "Value":
        return self.tracer.apply("equal", self <= other, 0)

    def __abs__(self) -> "Value":
        return self.tracer.apply("maximum", self, 0 - self)

    def __invert__(self) -> "Value":
        return self == 0

    def __or__(self, other: "Number") -> "Value":
        return self.tracer.apply("maximum", self, other)

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__
    __ror__ = __or__

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth yet: use &, |, ~ and where()")

    def __format__(self, names: str) -> str:
        return f"{{{self.place}:{names}}}"


class _Input(Value):
    """Recorded when first used, so that a program reads no field before a rule needs it."""

    @property
    def place(self) -> int:
        return self.tracer.record((INPUT, 0, self._place, 0, 0.0))


# A traced Value, or a plain number where everything is known. Any, since the two mix freely.
Number: TypeAlias = Any


def _fold(name: str, a: Number, b: Number) -> Number:
    for operand in (a, b):
        if isinstance(operand, Value):
            return operand.tracer.apply(name, a, b)
    return ARITHMETIC[name](a, b)


def minimum(*values: Number) -> Number:
    """The least of the `values`, which may be traced."""
    return reduce(lambda a, b: _fold("minimum", a, b), values)


def maximum(*values: Number) -> Number:
    """The greatest of the `values`, which may be traced."""
    return reduce(lambda a, b: _fold("maximum", a, b), values)


def where(condition: Number, then: Number, otherwise: Number) -> Number:
    """`then` if the `condition` holds, else `otherwise`. Use it for `if` on a traced value."""
    if isinstance(condition, Value):
        return condition.tracer.apply("where", condition, then, otherwise)
    return then if condition else otherwise


def root(value: Number) -> Number:
    """The square root of a `value`, which may be traced."""
    return value.tracer.apply("root", value) if isinstance(value, Value) else math.sqrt(value)


def ceil_div(a: Number, b: Number) -> Number:
    """`a` / `b`, rounded up."""
    return (a + (b - 1)) // b


def round_up(a: Number, step: Number) -> Number:
    """The least multiple of `step` that is at least `a`."""
    return ceil_div(a, step) * step


class Rule(NamedTuple):
    """Something that an instance asks of a problem.

    Args:
        name: Its kind, such as "limit" or "padding". `explain` groups refusals by it.
        holds: The condition, on the problem's fields.
        refusal: An f-string that says how it failed. The fields' values are filled in then.
    """

    name: str
    holds: Number
    refusal: str


@dataclass(frozen=True)
class Program:
    """An instance's rules, cost and launch settings, as a list of steps."""

    steps: Sequence[Step]
    # The name and the refusal of each rule, in the order of the `require` steps.
    rules: Sequence[tuple[str, str]]

    def varying(self, last_output: int) -> list[int]:
        """The steps to run again when k_batch changes, up to the output numbered `last_output`."""
        places: dict[int, None] = {}
        for place, step in enumerate(self.steps):
            opcode, b = step[0], step[2]
            if opcode == OUTPUT and b == last_output:
                return [*places, place]
            if (opcode, b) == (INPUT, 0) or not places.keys().isdisjoint(operands_of(step)):
                places[place] = None
        raise IndexError(f"the program has no output {last_output}")


@dataclass
class Tracer:
    """Records a Program from the arithmetic that is done on its Values."""

    steps: list[Step] = field(default_factory=list)
    rules: list[tuple[str, str]] = field(default_factory=list)
    _places: dict[Step, int] = field(default_factory=dict)
    _outputs: int = 0

    def _place_of(self, value: Number) -> int:
        if isinstance(value, Value):
            return value.place
        return self.record((CONSTANT, 0, 0, 0, float(value)))

    def record(self, step: Step) -> int:
        """The place of that `step`, which is added unless an equal one is there."""
        place = self._places.setdefault(step, len(self.steps))
        if place == len(self.steps):
            self.steps.append(step)
        return place

    def input(self, index: int) -> Value:
        """The program's input of that `index`."""
        return _Input(self, index)

    def apply(self, name: str, *operands: Number) -> Value:
        """The result of the opcode of that `name` on the `operands`."""
        a, b, c = (*map(self._place_of, operands), 0, 0)[:3]
        return Value(self, self.record((OPCODES.index(name), a, b, c, 0.0)))

    def require(self, rule: Rule) -> None:
        """Adds a `rule` that a problem must meet."""
        self.steps.append((REQUIRE, self._place_of(rule.holds), 0, 0, 0.0))
        self.rules.append((rule.name, rule.refusal))

    def output(self, value: Number) -> None:
        """Makes the `value` the program's next output."""
        self.steps.append((OUTPUT, self._place_of(value), self._outputs, 0, 0.0))
        self._outputs += 1

    def finish(self) -> Program:
        """The program. Raises OverflowError if it is too long for the native runtime."""
        if len(self.steps) > MAX_STEPS:
            raise OverflowError(f"formulas take {len(self.steps)} steps; the limit is {MAX_STEPS}")
        return Program(self.steps, self.rules)


class _Shown(float):
    """A value in a refusal: a number, or with `:dtype` or `:this|that` its name."""

    def __format__(self, names: str) -> str:
        if not names:
            return str(int(self))
        return (NUMBERED if names == "dtype" else names.split("|"))[int(self)]


class Evaluation:
    """A program run to its end, past any rule that fails."""

    def __init__(self, program: Program, inputs: Sequence[float]) -> None:
        self.outputs: list[float] = []
        self._program = program
        self._verdicts: list[float] = []
        self._values = values = [0.0] * len(program.steps)
        for place, (opcode, a, b, c, constant) in enumerate(program.steps):
            if opcode in _BY_OPCODE:
                values[place] = _BY_OPCODE[opcode](values[a], values[b])
            elif opcode == CONSTANT:
                values[place] = constant
            elif opcode == INPUT:
                values[place] = float(inputs[b])
            elif opcode == WHERE:
                values[place] = values[b] if values[a] else values[c]
            elif opcode == ROOT:
                values[place] = math.sqrt(max(values[a], 0.0))
            else:
                (self._verdicts if opcode == REQUIRE else self.outputs).append(values[a])

    @property
    def accepted(self) -> bool:
        """Whether every rule held."""
        return all(self._verdicts)

    def refusals(self) -> list[tuple[str, str]]:
        """The name of each rule that failed, and how, with the numbers."""
        shown = [_Shown(value) for value in self._values]
        return [
            (name, refusal.format(*shown))
            for (name, refusal), verdict in zip(self._program.rules, self._verdicts, strict=True)
            if not verdict
        ]
