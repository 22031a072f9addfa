"""An op's rules on one problem, worked out as they are stated: quicker than tracing them first."""

from collections.abc import Iterator, Sequence
from typing import Any

from kerndex.config import Run
from kerndex.formula import ARITHMETIC, Number, Rule, Tracer, Value, root
from kerndex.ops.base import AnyOp

_OPERATIONS: dict[str, Any] = ARITHMETIC | {
    "where": lambda condition, then, otherwise: then if condition else otherwise,
    "root": lambda value: root(max(value, 0)),
}


class _Calculator(Tracer):
    """Where a traced Value has its place among the steps, one of these has its number."""

    def apply(self, name: str, *operands: Number) -> Value:
        return Value(self, _OPERATIONS[name](*map(number_in, operands)))


def number_in(value: Number) -> Number:
    """The plain number in a `value` that a rule has worked out."""
    return value.place if isinstance(value, Value) else value


class Calculated:
    """The problem of `op` with the fields `row`, at a k_batch of 1, on so many `compute_units`."""

    def __init__(self, op: AnyOp, row: Sequence[int], compute_units: int) -> None:
        calculator = _Calculator()
        self._op, self._run = op, Run(1, compute_units)
        numbers: Iterator[Any] = map(float, row)
        self._fields = op.fields._make(Value(calculator, number) for number in numbers)

    def rules(self, config: Any) -> Iterator[Rule]:
        """The rules of the instance with that `config`, each worked out for this problem."""
        return self._op.rules(config, self._fields, self._run)

    def is_taken_by(self, config: Any) -> bool:
        """Whether the instance with that `config` accepts it. It stops at a rule that fails."""
        return all(number_in(rule.holds) for rule in self.rules(config))
