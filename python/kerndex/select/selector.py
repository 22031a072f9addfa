"""One target's instances: filtered by their rules, then ranked by the cost model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kerndex.catalog import Catalog
from kerndex.errors import ArgumentError, LibraryError, unknown
from kerndex.formula import Evaluation
from kerndex.instance import MICROSECONDS, WORKSPACE_BYTES, WORTHWHILE, Instance
from kerndex.ops import op_of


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
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.target = catalog, catalog.target
        self.places = {instance.id: place for place, instance in enumerate(catalog.instances)}

    def place_of(self, instance_id: str) -> int:
        if instance_id not in self.places:
            raise ArgumentError(unknown(f"{self.target.name} instance", instance_id, self.places))
        return self.places[instance_id]

    def fields(self, problem: Any) -> list[tuple[int, ...]]:
        """The problem and then each of its parts, as the catalog's programs number them."""
        op = op_of(problem)
        rows = [op.encode(problem), *op.parts(problem)]
        known = len(self.catalog.fields.get(op.name, rows[0]))
        if any(any(row[known:]) for row in rows):
            raise LibraryError(
                f"the {self.target.name} library is older than a feature of {problem}; build it "
                "again"
            )
        return [tuple(row[:known]) + (0,) * (known - len(row)) for row in rows]

    def judge(self, query: Query) -> Iterator[Choice | Refusal]:
        """Each instance's best choice of k_batch, or why it refuses. kdx_select does the same."""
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

    def best(self, query: Query) -> Choice | None:
        choices = (verdict for verdict in self.judge(query) if isinstance(verdict, Choice))
        return min(choices, key=estimated_time, default=None)


def estimated_time(choice: Choice) -> float:
    return choice.microseconds
