"""Which instance serves each problem of a workload."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerndex.instance import Instance
from kerndex.ops import op_of
from kerndex.ops.base import SIGNATURE_RULES
from kerndex.problems import Fields
from kerndex.select import Card, Query
from kerndex.select.bulk import OTHER_SIGNATURE, Batch, Verdicts, broken_rules
from kerndex.select.fallbacks import is_fallback

SERVED, ONLY_FALLBACK, NONE = "served", "fallback", "none"


class Service(NamedTuple):
    """What a problem gets. With NONE, `instance` is the one that comes nearest, if there is any."""

    status: str
    instance: Instance | None
    k_batch: int | None = None
    source: str | None = None
    # The cost model's estimate.
    microseconds: float | None = None
    # Why it gets no instance, or none but a fallback.
    reason: str | None = None


def _places_by_op(problems: Sequence[Any]) -> dict[str, list[int]]:
    by_class: dict[type, list[int]] = {}
    for place, problem in enumerate(problems):
        by_class.setdefault(type(problem), []).append(place)
    return {op_of(problems[places[0]]).name: places for places in by_class.values()}


def services(card: Card, problems: Sequence[Any]) -> list[Service]:
    """For each problem, what `select` would give it."""
    found: dict[int, Service] = {}
    for op, places in _places_by_op(problems).items():
        own = [problems[place] for place in places]
        found.update(zip(places, _services(card, op, own), strict=True))
    return [found[place] for place in range(len(problems))]


def _services(card: Card, op: str, problems: list[Any]) -> Iterator[Service]:
    selector, compute_units = card
    instances = [instance for instance in selector.catalog.instances if instance.op == op]
    if not instances:
        lacking = Service(NONE, None, reason=f"{selector.target.name} has no {op} instance")
        yield from [lacking] * len(problems)
        return
    fields = [selector.fields(problem) for problem in problems]
    batch, fallbacks = Batch(fields), set(filter(is_fallback, instances))
    # How near the nearest instance comes that is no fallback, and which it is.
    distance, nearest = np.full(len(problems), np.inf), np.full(len(problems), -1)

    def verdicts() -> Iterator[Verdicts]:
        for place, instance in enumerate(instances):
            own = selector.verdicts(batch, instance, compute_units)
            if instance not in fallbacks:
                nearest[own.distance < distance] = place
                np.minimum(distance, own.distance, out=distance)
            yield own

    places, best = batch.rank(verdicts())
    for index, (problem, rows) in enumerate(zip(problems, fields, strict=True)):
        instance = instances[places[index]]
        if best.distance[index]:
            yield Service(NONE, instance, reason=refusal(card, instance, rows))
            continue
        service = Service(
            SERVED, instance, int(best.k_batch[index]), "model", float(best.microseconds[index])
        )
        if any(selector.records.bearing_on(op, rows)) and (
            choice := selector.choose(Query(problem, compute_units))
        ):
            service = Service(
                SERVED, choice.instance, choice.k_batch, choice.source, choice.microseconds
            )
        if distance[index] >= OTHER_SIGNATURE:
            service = service._replace(
                status=ONLY_FALLBACK, reason="its signature has only fallbacks"
            )
        elif distance[index]:
            reason = refusal(card, instances[nearest[index]], rows)
            service = service._replace(status=ONLY_FALLBACK, reason=reason)
        elif service.instance in fallbacks:
            service = service._replace(reason="this is a fallback, but ranks above the others")
        yield service


def refusal(card: Card, instance: Instance, rows: Fields) -> str:
    """Why `instance` does not serve the problem with the fields `rows` on that `card`."""
    reasons = broken_rules(instance, rows, 1, card.compute_units)
    if not reasons:
        return f"{instance.id} is disqualified: {card.selector.disqualified[instance.id]}"
    if signature := [cause for rule, cause in reasons if rule in SIGNATURE_RULES]:
        return f"no instance has its signature; for the nearest, {', and '.join(signature)}"
    return reasons[0][1]
