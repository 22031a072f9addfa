"""One target's instances: filtered by their rules, then chosen by a record or the cost model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerndex.catalog import Catalog
from kerndex.errors import ArgumentError, LibraryError, unknown
from kerndex.formula import Evaluation
from kerndex.instance import MICROSECONDS, WORKSPACE_BYTES, Instance
from kerndex.ops import op_of
from kerndex.problems import Fields, fields_of
from kerndex.select.bulk import Batch, Verdicts, broken_rules
from kerndex.select.invariance import BATCH_INVARIANCE, FixedOrder
from kerndex.select.records import REACH, Record, Records
from kerndex.select.store import Timing

# Stands for the name of a rule, in the refusal of an instance that kerndex tune found wrong.
DISQUALIFIED = "disqualified"
# As a Verdicts.distance: nearer to accepting than an instance that breaks a rule.
_ONLY_DISQUALIFIED = 0.5
_ORDERS_REMEMBERED = 1024


class Query(NamedTuple):
    """All that a choice depends on. An instance or a k_batch that is given is kept."""

    problem: Any
    compute_units: int
    instance: str | None = None
    k_batch: int | None = None
    batch_invariant: bool = False


@dataclass(frozen=True)
class Choice:
    """An instance for a problem, and how to run it.

    Attributes:
        instance: The instance.
        k_batch: Into how many slices the op splits its work. For a GEMM this is split-K.
        workspace_bytes: The scratch memory that a launch needs.
        microseconds: The cost model's estimate, never a measurement.
        source: "tuned" (the problem's own record), "nearest" (a neighbour's) or "model".
    """

    instance: Instance
    k_batch: int
    workspace_bytes: int
    microseconds: float
    source: str = "model"

    def to_json(self) -> dict[str, Any]:
        """What `kerndex select --json` prints."""
        return self.instance.to_json() | {
            name: value for name, value in vars(self).items() if name != "instance"
        }


class Refusal(NamedTuple):
    """An instance that does not take a problem."""

    instance: Instance
    # Each failed rule's name, and how it failed.
    reasons: list[tuple[str, str]]


class Selector:
    """Chooses among the instances of a `catalog`, with the tuning file at `store` if it exists."""

    def __init__(self, catalog: Catalog, store: Path | None = None) -> None:
        self.catalog, self.target = catalog, catalog.target
        self.places = {instance.id: place for place, instance in enumerate(catalog.instances)}
        self.records = Records(catalog, store)
        # For the id of each instance that kerndex tune found wrong, a sentence that says how.
        self.disqualified = {
            name: _failure_text(row) for name, row in self.records.disqualified.items()
        }
        self._has_warned = False
        self._fixed_order = lru_cache(_ORDERS_REMEMBERED)(self._fix_order)

    def place_of(self, instance_id: str) -> int:
        """The index in the catalog of `instance_id`. Raises ArgumentError if it is not there."""
        if instance_id not in self.places:
            raise ArgumentError(
                unknown(f"{self.target.name} instance", instance_id, ())
                + "; kerndex list prints the ids"
            )
        return self.places[instance_id]

    def fields(self, problem: Any) -> Fields:
        """The `problem` and then each of its parts, as the catalog's programs number them."""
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

    def fixed_order(self, query: Query) -> FixedOrder | None:
        """How the problem of `query` is added in any batch; None if it need not be invariant."""
        if not query.batch_invariant:
            return None
        op = op_of(query.problem)
        return self._fixed_order(op.name, op.typical_batches(query.problem))

    def _fix_order(self, op: str, batches: tuple[Any, ...]) -> FixedOrder:
        return FixedOrder(self.catalog, op, batches, self.fields, self.disqualified)

    def verdicts(self, batch: Batch, instance: Instance, compute_units: int) -> Verdicts:
        """How `instance` does on each problem of `batch`, on a GPU of so many `compute_units`.

        A disqualified instance takes none of them.
        """
        own = batch.judge(instance, self.catalog.splits, compute_units)
        if instance.id not in self.disqualified:
            return own
        return own._replace(
            microseconds=np.full_like(own.microseconds, np.inf),
            distance=np.maximum(own.distance, _ONLY_DISQUALIFIED),
        )

    def _search(self, query: Query, fields: Fields) -> Iterator[tuple[float, Instance, int]]:
        """Each instance that the query allows, between its best time and the k_batch of that."""
        op, instances = op_of(query.problem).name, self.catalog.instances
        if query.instance is not None:
            instances = [instances[self.place_of(query.instance)]]
        batch, splits = Batch([fields]), [query.k_batch] if query.k_batch else self.catalog.splits
        for instance in (own for own in instances if own.op == op):
            microseconds, k_batch, _ = batch.judge(instance, splits, query.compute_units)
            yield microseconds.item(), instance, int(k_batch.item())

    def judge(self, query: Query) -> Iterator[Choice | Refusal]:
        """For each instance that `query` allows, its best k_batch or why it refuses."""
        fields, units = self.fields(query.problem), query.compute_units
        if fixed := self.fixed_order(query):
            query = query._replace(k_batch=query.k_batch or fixed.k_batch)
        for microseconds, instance, k_batch in self._search(query, fields):
            if microseconds == np.inf:
                yield Refusal(instance, broken_rules(instance, fields, query.k_batch or 1, units))
            elif instance.id in self.disqualified and query.instance is None:
                yield Refusal(instance, [(DISQUALIFIED, self.disqualified[instance.id])])
            elif fixed and (objection := fixed.objection(instance, k_batch)):
                yield Refusal(instance, [(BATCH_INVARIANCE, objection)])
            else:
                yield _choice(instance, k_batch, units, fields)

    def best(self, query: Query, fields: Fields) -> Choice | None:
        """The cost model's choice for `query`, whose problem has those `fields`.

        It knows nothing of the tuning file or of batch invariance. A built library does this in C.
        """
        accepting = (found for found in self._search(query, fields) if found[0] < np.inf)
        best = min(accepting, key=lambda found: found[0], default=None)
        return _choice(*best[1:], query.compute_units, fields) if best else None

    def choose(self, query: Query) -> Choice | None:
        """What runs `query`: a record's choice, or else the cost model's; or None.

        A disqualified instance is given only if the query names it, and then with a warning.
        """
        fields = self.fields(query.problem)
        for record, verdict in self.consult(query, fields) if self.records.all else ():
            if isinstance(verdict, Choice):
                return verdict
            self._warn_if_stale(record.row, query)
        fixed = self.fixed_order(query)
        choice = self._best_in(fixed, query, fields) if fixed else self.best(query, fields)
        if choice is None or choice.instance.id not in self.disqualified:
            return choice
        if query.instance is not None:
            cause = self.disqualified[query.instance]
            warnings.warn(f"{query.instance} is disqualified: {cause}", stacklevel=4)
            return choice
        query = query._replace(k_batch=fixed.k_batch) if fixed else query
        others = (
            self.best(query._replace(instance=other.id), fields)
            for other in (fixed.members if fixed else self.catalog.instances)
            if other.op == choice.instance.op and other.id not in self.disqualified
        )
        return min(filter(None, others), key=estimated_time, default=None)

    def _best_in(self, fixed: FixedOrder, query: Query, fields: Fields) -> Choice | None:
        if query.k_batch not in (None, fixed.k_batch):
            return None
        query = query._replace(k_batch=fixed.k_batch)
        best = self.best(query, fields)
        if best is None or best.instance in fixed.members:
            return best
        others = fixed.members if query.instance is None else ()
        choices = (self.best(query._replace(instance=own.id), fields) for own in others)
        return min(filter(None, choices), key=estimated_time, default=None)

    def consult(self, query: Query, fields: Fields) -> Iterator[tuple[Record, Choice | str]]:
        """Each record that bears on `query`, whose problem has those `fields`, best first.

        With it comes the choice that it makes, or why it makes none.
        """
        fixed = self.fixed_order(query)
        for record, is_near in self.records.bearing_on(op_of(query.problem).name, fields):
            row = record.row
            if objection := self._objection(row, query, fixed):
                yield record, objection
            elif not is_near:
                yield record, f"a size is more than {REACH} times off"
            elif choice := self.best(
                query._replace(instance=row.instance, k_batch=row.k_batch), fields
            ):
                source = "tuned" if record.fields == fields else "nearest"
                yield record, replace(choice, source=source)
            else:
                yield record, "that instance refuses this problem with that k_batch"

    def _objection(self, row: Timing, query: Query, fixed: FixedOrder | None) -> str | None:
        if row.target != self.target.name:
            return f"it was timed on {row.target}, and emulators and cards never share timings"
        if row.compute_units != query.compute_units:
            return f"it was timed with {row.compute_units} compute units, not {query.compute_units}"
        if query.instance not in (None, row.instance) or query.k_batch not in (None, row.k_batch):
            return "another instance or k_batch was asked for"
        if row.instance in self.disqualified:
            return "that instance is disqualified"
        if (cause := self.staleness(row)) or not fixed:
            return cause
        cause = fixed.objection(self.catalog.instances[self.places[row.instance]], row.k_batch)
        return cause and f"{BATCH_INVARIANCE}: {cause}"

    def staleness(self, timing: Timing) -> str | None:
        """Why `timing` says nothing of these instances, or None if it does."""
        if timing.instance not in self.places:
            return "that instance is no longer in the library"
        if self.catalog.instances[self.places[timing.instance]].code != timing.code:
            return "that instance's code has changed since"
        return None

    def _warn_if_stale(self, row: Timing, query: Query) -> None:
        is_for_here = (row.target, row.compute_units) == (self.target.name, query.compute_units)
        if is_for_here and not self._has_warned and (cause := self.staleness(row)):
            self._has_warned = True
            warnings.warn(
                f"{self.records.path}: a record names {row.instance}, but {cause}. Such records "
                "are kept and not used. Run kerndex tune again: it times only what is new",
                stacklevel=5,
            )


def estimated_time(choice: Choice) -> float:
    """The key by which the cost model ranks a `choice`."""
    return choice.microseconds


def _choice(instance: Instance, k_batch: int, compute_units: int, fields: Fields) -> Choice:
    outputs = Evaluation(instance.program, (k_batch, compute_units, *fields[0])).outputs
    return Choice(instance, k_batch, int(outputs[WORKSPACE_BYTES]), outputs[MICROSECONDS])


def _failure_text(row: Timing) -> str:
    return (
        f"kerndex tune ran it on {row.problem.stated} with k_batch={row.k_batch}, and found: "
        f"{row.failure}"
    )
