"""The candidate search in Python: the problems that an instance accepts, and its best k_batch.

Each step of the instance's program is one NumPy operation over every k_batch and problem, so the
same code serves `explain` for one problem and `coverage` for thousands. registry/registry.cc is
the search inside a library. It computes in the same doubles, and so comes to the same choice.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerndex.dtypes import Array
from kerndex.formula import CONSTANT, INPUT, OPCODES, OUTPUT, REQUIRE, Evaluation, Program, Step
from kerndex.instance import MICROSECONDS, WORTHWHILE, Instance
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.problems import Fields

_CHUNK = 1024
# A failed rule of the signature counts for more than all of the others.
OTHER_SIGNATURE = 1000

_ON_ARRAYS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "add": lambda a, b, _: a + b,
    "subtract": lambda a, b, _: a - b,
    "multiply": lambda a, b, _: a * b,
    "divide": lambda a, b, _: _unless_zero(b, a / b),
    "floor_divide": lambda a, b, _: _unless_zero(b, np.floor(a / b)),
    "modulo": lambda a, b, _: _unless_zero(b, a - np.floor(a / b) * b),
    "minimum": lambda a, b, _: np.minimum(a, b),
    "maximum": lambda a, b, _: np.maximum(a, b),
    "equal": lambda a, b, _: (a == b).astype(np.float64),
    "at_most": lambda a, b, _: (a <= b).astype(np.float64),
    "where": lambda a, b, c: np.where(a, b, c),
    "root": lambda a, *_: np.sqrt(np.maximum(a, 0)),
}
_BY_OPCODE = [_ON_ARRAYS.get(name) for name in OPCODES]


def _unless_zero(divisor: Any, result: Any) -> Any:
    return result if divisor.ndim == 0 and divisor else np.where(divisor, result, 0.0)


def run_on_arrays(steps: Sequence[Step], inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Runs `steps` on `inputs`, which may be arrays. Gives each rule's verdict, and the outputs."""
    values: list[Any] = [None] * len(steps)
    verdicts, outputs = [], []
    last_use = {operand: place for place, step in enumerate(steps) for operand in step[1:4]}
    for place, (opcode, a, b, c, constant) in enumerate(steps):
        if function := _BY_OPCODE[opcode]:
            values[place] = function(values[a], values[b], values[c])
            # Arrays that are freed at once are used again while they are still in the cache.
            for operand in (a, b, c):
                if last_use[operand] == place:
                    values[operand] = None
        elif opcode == CONSTANT:
            values[place] = np.float64(constant)
        elif opcode == INPUT:
            values[place] = inputs[b]
        elif opcode == REQUIRE:
            verdicts.append(values[a])
        elif opcode == OUTPUT:
            outputs.append(values[a])
            if len(outputs) > MICROSECONDS:
                break
    return verdicts, outputs


class _Stages(NamedTuple):
    """A program, and its beginnings up to the last rule of the signature and the last of all."""

    program: Program
    signature: Sequence[Step]
    rules: Sequence[Step]


def _stages(program: Program) -> _Stages:
    ends = [0, *(place + 1 for place, step in enumerate(program.steps) if step[0] == REQUIRE)]
    count = max(
        (index for index, (name, _) in enumerate(program.rules, 1) if name in SIGNATURE_RULES),
        default=0,
    )
    return _Stages(program, program.steps[: ends[count]], program.steps[: ends[-1]])


def _columns(rows: Array) -> list[Any]:
    """A field that every row shares is one number, which spares most of the work."""
    shared = (rows == rows[0]).all(axis=0)
    return [
        column[0] if is_shared else column
        for column, is_shared in zip(np.ascontiguousarray(rows.T), shared, strict=True)
    ]


class Verdicts(NamedTuple):
    """How one instance does on each problem. The time is infinite where it refuses."""

    microseconds: Array
    k_batch: Array
    # 0 where it accepts; else its failed rules, with OTHER_SIGNATURE for each of the signature's.
    distance: Array


class Ranking(NamedTuple):
    """For each problem, the place of an instance: the cost model's choice, or where every instance
    refuses, the one that comes nearest.
    """

    place: Array
    verdicts: Verdicts


class _Chunk:
    def __init__(self, problems: Sequence[Fields]) -> None:
        rows = np.array([row for problem in problems for row in problem], np.float64)
        self._count, self._row_count = len(problems), len(rows)
        self._starts = np.cumsum([0, *map(len, problems[:-1])])
        self._wholes, self._rows = _columns(rows[self._starts]), _columns(rows)

    def _failures(
        self, program: Program, steps: Sequence[Step], splits: Array, compute_units: Any
    ) -> Array:
        """By k_batch and problem, of the worst of the problem's parts."""
        verdicts, _ = run_on_arrays(steps, [splits, compute_units, *self._rows])
        shared, by_row = 0, np.zeros((len(splits), self._row_count))
        for (name, _), verdict in zip(program.rules, verdicts, strict=False):
            weight = OTHER_SIGNATURE if name in SIGNATURE_RULES else 1
            if verdict.ndim:
                by_row += weight * (verdict == 0)
            elif not verdict:
                shared += weight
        if self._row_count > self._count:
            by_row = np.maximum.reduceat(by_row, self._starts, axis=1)
        return by_row + shared

    def _run(self, stages: _Stages, splits: Array, compute_units: Any) -> tuple[Array, list[Any]]:
        """The failures, and the outputs unless every problem is refused."""
        program = stages.program
        for steps, own_splits in ((stages.signature, splits[:1]), (stages.rules, splits)):
            failures = self._failures(program, steps, own_splits, compute_units)
            if failures[0].all():
                return failures, []
        return failures, run_on_arrays(program.steps, [splits, compute_units, *self._wholes])[1]

    def times(self, stages: _Stages, splits: Array, compute_units: Any) -> Array:
        failures, outputs = self._run(stages, splits, compute_units)
        if not outputs:
            return np.full((len(splits), self._count), np.inf)
        return np.where(failures == 0, outputs[MICROSECONDS], np.inf)

    def judge(self, stages: _Stages, splits: Array, compute_units: Any) -> Verdicts:
        failures, outputs = self._run(stages, splits, compute_units)
        if not outputs:
            return Verdicts(np.full(self._count, np.inf), np.ones(self._count), failures[0])
        accepted = failures == 0
        # The search ends at the first accepted k_batch that is not worth trying. The first counts
        # even so, and what it cannot take, none can.
        ended = np.logical_or.accumulate(accepted & (outputs[WORTHWHILE] == 0))
        ended[0] = False
        tried = accepted & accepted[0] & ~ended
        times = np.where(tried, outputs[MICROSECONDS], np.inf)
        return Verdicts(times.min(axis=0), splits[times.argmin(axis=0), 0], failures[0])


class Batch:
    """The `problems` of one op, each as `Selector.fields` gives it."""

    def __init__(self, problems: Sequence[Fields]) -> None:
        self._count = len(problems)
        self._chunks = [
            _Chunk(problems[start : start + _CHUNK]) for start in range(0, self._count, _CHUNK)
        ]

    def judge(self, instance: Instance, splits: Sequence[int], compute_units: int) -> Verdicts:
        """How `instance` does with the best k_batch among `splits`, on so many `compute_units`."""
        parts = self._by_chunk(_Chunk.judge, instance, splits, compute_units)
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))

    def times(self, instance: Instance, splits: Sequence[int], compute_units: int) -> Array:
        """The time of `instance` on so many `compute_units`, by each of `splits` and by problem.

        It is infinite for a refusal. A split that is not worth trying has its time too.
        """
        return np.hstack(self._by_chunk(_Chunk.times, instance, splits, compute_units))

    def _by_chunk(
        self, method: Any, instance: Instance, splits: Sequence[int], compute_units: int
    ) -> list[Any]:
        column, units = np.array(splits, np.float64)[:, None], np.float64(compute_units)
        stages = _stages(instance.program)
        with np.errstate(all="ignore"):
            return [method(chunk, stages, column, units) for chunk in self._chunks]

    def rank(self, each_instance: Iterator[Verdicts]) -> Ranking:
        """The best of the verdicts of `each_instance`. The first wins a tie; -1 stands for none."""
        place = np.full(self._count, -1)
        best = Verdicts(*np.full((3, self._count), np.inf))
        for index, own in enumerate(each_instance):
            better = (own.microseconds < best.microseconds) | (own.distance < best.distance)
            place[better] = index
            for kept, new in zip(best, own, strict=True):
                kept[better] = new[better]
        return Ranking(place, best)


def broken_rules(
    instance: Instance, fields: Fields, k_batch: int, compute_units: int
) -> list[tuple[str, str]]:
    """The name of each rule of `instance` that fails, and how, with the numbers.

    They are those of the first part of the problem's `fields` that it refuses, at that `k_batch`
    and on so many `compute_units`.
    """
    evaluations = (Evaluation(instance.program, (k_batch, compute_units, *row)) for row in fields)
    return next((each.refusals() for each in evaluations if not each.accepted), [])
