"""Instances that the cost model never chooses. Tuning may still choose them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kerndex.audit.sharing import Subject
from kerndex.audit.signatures import Point, Shape, Signature, Template, extents_of, point_of
from kerndex.catalog import SPLITS
from kerndex.formula import OUTPUT
from kerndex.instance import MICROSECONDS, Instance
from kerndex.ops.base import AnyOp
from kerndex.select.bulk import OTHER_SIGNATURE, Batch
from kerndex.targets import TARGETS

# The search ends as soon as each instance of the signature has won.
_ROUNDS = (96, 384, 1536)
_LARGEST_SEARCHED = 2**17
_GRANULES = (1, 8, 32, 64, 128, 256)


class Unchosen(NamedTuple):
    """An instance that the cost model chose for no problem."""

    instance: Instance
    # If it is proved: the instance with the same rules and cost, which wins each tie.
    twin: Instance | None
    # Else how many problems were searched.
    searched: int = 0


def _twins(instances: Sequence[Instance]) -> Iterator[Unchosen]:
    first: dict[object, Instance] = {}
    for instance in instances:
        steps = instance.program.steps
        ends = [place for place, step in enumerate(steps) if step[0] == OUTPUT]
        twin = first.setdefault(tuple(steps[: ends[MICROSECONDS] + 1]), instance)
        if twin is not instance:
            yield Unchosen(instance, twin)


def _shapes(op: AnyOp, count: int) -> list[Shape]:
    """Evenly over the orders of magnitude, and mostly round numbers, as in real models."""
    draw = random.Random(count)

    def extent(most: int, granule: int) -> int:
        value: int = round(min(most, _LARGEST_SEARCHED) ** draw.random())
        if draw.random() < 0.25:
            return 1 << value.bit_length() - 1
        return value if draw.random() < 0.1 else min(-(-value // granule) * granule, most)

    granules = draw.choices(_GRANULES, k=count)
    return [
        tuple(extent(most, granule) for most in extents_of(op).values()) for granule in granules
    ]


def unchosen(
    op: AnyOp,
    groups: Mapping[Signature, list[Subject]],
    templates: Mapping[Signature, list[Template]],
) -> list[Unchosen]:
    """Those of one target's instances of `op` that the cost model never chooses.

    `groups` has the instances of each signature, and `templates` the problems to search.
    """
    members = [[subject.instance for subject in group] for group in groups.values()]
    units = TARGETS[members[0][0].target].compute_units
    idle = {found.instance: found for group in members for found in _twins(group)}
    chosen: set[Instance] = set()

    def play(points: Sequence[Point]) -> None:
        batch = Batch([point.rows for point in points])
        rivals = sorted(
            (
                instance
                for group in members
                if (batch.judge(group[0], [1], units).distance < OTHER_SIGNATURE).any()
                for instance in group
            ),
            key=lambda instance: instance.id,
        )
        places, best = batch.rank(batch.judge(rival, SPLITS, units) for rival in rivals)
        chosen.update(rivals[place] for place in set(places[best.distance == 0]))

    def waiting(group: list[Instance]) -> list[Instance]:
        return [instance for instance in group if instance not in chosen and instance not in idle]

    for signature, group in zip(groups, members, strict=True):
        searched = 0
        for count in _ROUNDS:
            if not waiting(group):
                break
            own = templates[signature]
            drawn = (
                template.at(shape)
                for index, template in enumerate(own)
                for shape in _shapes(op, count)[index :: len(own)]
            )
            points = [point for point in drawn if point and not point.is_too_large]
            # An instance's own cases have the strides and addresses that only it may take.
            if searched:
                points += [
                    point_of(op, case.problem)
                    for instance in waiting(group)
                    for case in op.cases(instance.config)
                ]
            if points:
                play(points)
            searched += len(points) or 1
        idle |= {instance: Unchosen(instance, None, searched) for instance in waiting(group)}
    return [found for instance, found in idle.items() if instance not in chosen]
