"""A program's steps on ranges of numbers. A rule that holds here holds for each value in them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from kerndex.formula import CONSTANT, INPUT, OPCODES, REQUIRE, Step

# The least value and the greatest.
Interval: TypeAlias = tuple[float, float]
_ANY = (-math.inf, math.inf)
_TRUE, _FALSE, _EITHER = (1.0, 1.0), (0.0, 0.0), (0.0, 1.0)


def is_true(value: Interval) -> bool:
    """Whether every number in `value` is true, which is to say not 0."""
    return value[0] > 0 or value[1] < 0


def _hull(*values: float) -> Interval:
    return _ANY if math.isnan(sum(values)) else (min(values), max(values))


def _multiply(a: Interval, b: Interval) -> Interval:
    return _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


def _divide(a: Interval, b: Interval) -> Interval:
    if is_true(b):
        return _hull(a[0] / b[0], a[0] / b[1], a[1] / b[0], a[1] / b[1])
    return _FALSE if b == _FALSE else _ANY


def _floor_divide(a: Interval, b: Interval) -> Interval:
    low, high = _divide(a, b)
    return (low // 1, high // 1) if math.isfinite(high - low) else _ANY


def _modulo(a: Interval, b: Interval) -> Interval:
    if b == _FALSE:
        return _FALSE
    low, high = _floor_divide(a, b)
    if low == high and b[0] == b[1]:
        return a[0] - low * b[0], a[1] - low * b[0]
    return (0.0, b[1]) if b[0] > 0 else _ANY


def _equal(a: Interval, b: Interval) -> Interval:
    if a[1] < b[0] or b[1] < a[0]:
        return _FALSE
    return _TRUE if a[0] == a[1] == b[0] == b[1] else _EITHER


def _where(condition: Interval, then: Interval, otherwise: Interval) -> Interval:
    if is_true(condition):
        return then
    return otherwise if condition == _FALSE else _hull(*then, *otherwise)


_OF_TWO: dict[str, Callable[[Interval, Interval], Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": _multiply,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "modulo": _modulo,
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "equal": _equal,
    "at_most": lambda a, b: _TRUE if a[1] <= b[0] else _FALSE if a[0] > b[1] else _EITHER,
    "root": lambda a, _: (math.sqrt(max(a[0], 0)), math.sqrt(max(a[1], 0))),
}
_BY_OPCODE = [_OF_TWO.get(name) for name in OPCODES]
_WHERE, _AT_MOST = OPCODES.index("where"), OPCODES.index("at_most")


def holds(steps: Sequence[Step], inputs: Sequence[Interval], values: list[Interval]) -> bool:
    """Whether each rule among `steps` is sure to hold, for any numbers within the `inputs`.

    It goes on from the steps that `values` already has, adds to it, and stops at the first rule in
    doubt.
    """
    for opcode, a, b, c, constant in steps[len(values) :]:
        if function := _BY_OPCODE[opcode]:
            values.append(function(values[a], values[b]))
        elif opcode == CONSTANT:
            values.append((constant, constant))
        elif opcode == INPUT:
            values.append(inputs[b])
        elif opcode == _WHERE:
            values.append(_where(values[a], values[b], values[c]))
        elif opcode == REQUIRE and not is_true(values[a]):
            return False
        else:
            values.append(values[a])
    return True


class Doubt(NamedTuple):
    """What keeps a rule from being sure."""

    # The inputs that it rests on and that are not one number.
    inputs: set[int]
    # The numbers with which they, or what follows from them, are compared.
    thresholds: set[float]


def doubt(steps: Sequence[Step], values: Sequence[Interval]) -> Doubt:
    """What is unsure in the rule at which `holds` stopped, given its `steps` and `values`."""
    found, waiting, seen = Doubt(set(), set()), [steps[len(values)][1]], set()
    while waiting:
        place = waiting.pop()
        if place in seen or values[place][0] == values[place][1]:
            continue
        seen.add(place)
        opcode, a, b, c, _ = steps[place]
        if opcode == INPUT:
            found.inputs.add(b)
            continue
        if opcode == _AT_MOST:
            # As the greatest value on the lower side.
            ends = ((values[b], 0), (values[a], 1))
            found.thresholds.update(low - less for (low, high), less in ends if low == high)
        waiting += (a, b, c) if opcode == _WHERE else (a, b)
    return found
