"""One target's instances: filtered by their rules, then chosen by a record or the cost model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from kerndex.catalog import Catalog
from kerndex.errors import ArgumentError, LibraryError, unknown
from kerndex.formula import Evaluation
from kerndex.instance import MICROSECONDS, WORKSPACE_BYTES, WORTHWHILE, Instance
from kerndex.ops import op_of
from kerndex.problems import Fields, fields_of
from kerndex.select.records import REACH, Record, Records
from kerndex.select.store import Timing


class Query(NamedTuple):
    """All that a choice depends on. An instance or a k_batch that is given is kept."""

    problem: Any
    compute_units: int
    instance: str | None = None
    k_batch: int | None = None


@dataclass(frozen=True)
class Choice:
    instance: Instance
    k_batch: int
    workspace_bytes: int
    # The cost model's estimate, not a measurement.
    microseconds: float
    # "tuned", "nearest" (tuned at another size) or "model".
    source: str = "model"

    def to_json(self) -> dict[str, Any]:
        return self.instance.to_json() | {
            name: value for name, value in vars(self).items() if name != "instance"
        }


class Refusal(NamedTuple):
    instance: Instance
    # Each failed rule's name, and how it failed.
    reasons: list[tuple[str, str]]


class Selector:
    def __init__(self, catalog: Catalog, store: Path | None = None) -> None:
        self.catalog, self.target = catalog, catalog.target
        self.places = {instance.id: place for place, instance in enumerate(catalog.instances)}
        self.records = Records(catalog, store)
        self._has_warned = False

    def place_of(self, instance_id: str) -> int:
        if instance_id not in self.places:
            raise ArgumentError(unknown(f"{self.target.name} instance", instance_id, self.places))
        return self.places[instance_id]

    def fields(self, problem: Any) -> Fields:
        """The problem and then each of its parts, as the catalog's programs number them."""
        rows = fields_of(problem)
        known = len(self.catalog.fields.get(op_of(problem).name, rows[0]))
        if known == len(rows[0]):
            return rows
        if any(any(row[known:]) for row in rows):
            raise LibraryError(
                f"the {self.target.name} library is older than a feature of {problem}; build it "
                "again"
            )
        return tuple([row[:known] + (0,) * (known - len(row)) for row in rows])

    def judge(self, query: Query) -> Iterator[Choice | Refusal]:
        """Each instance's best choice of k_batch, or why it refuses. registry.cc does the same."""
        op, (fields, *parts) = op_of(query.problem).name, self.fields(query.problem)
        instances = self.catalog.instances
        splits = self.catalog.splits if query.k_batch is None else [query.k_batch]
        for instance in (
            instances if query.instance is None else [instances[self.place_of(query.instance)]]
        ):
            if instance.op != op:
                continue
            choices: list[Choice] = []
            for k_batch in splits:
                evaluation = Evaluation(instance.program, (k_batch, query.compute_units, *fields))
                outputs = evaluation.outputs
                for part in parts:
                    if evaluation.accepted:
                        evaluation = Evaluation(
                            instance.program, (k_batch, query.compute_units, *part)
                        )
                if evaluation.accepted and (not choices or outputs[WORTHWHILE]):
                    choices.append(
                        Choice(
                            instance, k_batch, int(outputs[WORKSPACE_BYTES]), outputs[MICROSECONDS]
                        )
                    )
                elif evaluation.accepted or not choices:
                    break
            yield (
                min(choices, key=estimated_time)
                if choices
                else Refusal(instance, evaluation.refusals())
            )

    def best(self, query: Query, fields: Fields) -> Choice | None:
        """By the cost model alone."""
        choices = (verdict for verdict in self.judge(query) if isinstance(verdict, Choice))
        return min(choices, key=estimated_time, default=None)

    def choose(self, query: Query) -> Choice | None:
        fields = self.fields(query.problem)
        for record, verdict in self.consult(query, fields) if self.records.all else ():
            if isinstance(verdict, Choice):
                return verdict
            if (
                not self._has_warned
                and self._is_for_here(record, query)
                and self.staleness(record.row)
            ):
                self._has_warned = True
                warnings.warn(self._stale_records(record), stacklevel=4)
        return self.best(query, fields)

    def consult(self, query: Query, fields: Fields) -> Iterator[tuple[Record, Choice | str]]:
        """Each record that bears on the problem, with the choice it makes or why it makes none."""
        for record in self.records.bearing_on(op_of(query.problem).name, fields):
            row, is_own = record.row, record.fields == fields
            if objection := self._objection(record, query):
                yield record, objection
            elif not is_own and record.distance(fields[0][0]) > REACH:
                yield record, f"its size is more than {REACH} times off"
                return
            elif choice := self.best(
                query._replace(instance=row.instance, k_batch=row.k_batch), fields
            ):
                yield record, replace(choice, source="tuned" if is_own else "nearest")
            else:
                yield record, "that instance refuses this problem with that k_batch"

    def _is_for_here(self, record: Record, query: Query) -> bool:
        row = record.row
        return (row.target, row.compute_units) == (self.target.name, query.compute_units)

    def _objection(self, record: Record, query: Query) -> str | None:
        row = record.row
        if row.target != self.target.name:
            return f"it was timed on {row.target}, and emulators and cards never share timings"
        if row.compute_units != query.compute_units:
            return f"it was timed with {row.compute_units} compute units, not {query.compute_units}"
        if query.instance not in (None, row.instance) or query.k_batch not in (None, row.k_batch):
            return "another instance or k_batch was asked for"
        return self.staleness(record.row)

    def staleness(self, timing: Timing) -> str | None:
        """Why it says nothing of these instances, if it does not."""
        if timing.instance not in self.places:
            return "that instance is no longer in the library"
        if self.catalog.instances[self.places[timing.instance]].code != timing.code:
            return "that instance's code has changed since"
        return None

    def _stale_records(self, met: Record) -> str:
        return (
            f"{self.records.path}: a record names {met.row.instance}, but "
            f"{self.staleness(met.row)}. "
            "Such records are kept and not used. Run kerndex tune again: it times only what is new"
        )


def estimated_time(choice: Choice) -> float:
    return choice.microseconds
