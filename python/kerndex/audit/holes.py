"""Proves that a signature has an instance for every shape, or finds a shape that has none.

A box of shapes is covered if one instance's rules hold on the intervals that its fields span. Those
are taken from the box's least and greatest corner, which is right as long as each of an op's fields
only rises, or only falls, as extents grow. A box that is not covered is split.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from kerndex.audit.direct import Calculated
from kerndex.audit.intervals import Doubt, Interval, doubt, holds
from kerndex.audit.sharing import Shared, Subject
from kerndex.audit.signatures import (
    Point,
    Shape,
    Signature,
    Template,
    awkward_shape,
    extents_of,
    is_of,
    traced_rules,
)
from kerndex.formula import Evaluation, Step
from kerndex.instance import Instance
from kerndex.ops.base import AnyOp
from kerndex.targets import TARGETS

PROVED, HOLE, UNDECIDED = "proved", "hole", "undecided"
_MOST_BOXES = 500
# An instance counts only if it takes the problem on a card of any size.
_UNITS = (1, 2**16)

# The least shape and the greatest.
Box: TypeAlias = tuple[Shape, Shape]
Rules: TypeAlias = tuple[Step, ...]


class Finding(NamedTuple):
    """Whether a signature is PROVED to take every shape, has a HOLE, or is UNDECIDED."""

    verdict: str
    # With HOLE, a problem that has no instance.
    problem: Any = None
    reason: str | None = None


def _with(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _halves(box: Box, suspects: Collection[int], thresholds: Collection[float]) -> list[Box]:
    """Splits one of the suspect extents: at a threshold if it spans one, else the widest."""
    low, high = box
    axes = [axis for axis in range(len(low)) if low[axis] < high[axis]]
    axes = [axis for axis in axes if axis in suspects] or axes
    widest = max(axes, key=lambda axis: high[axis] / low[axis])
    cuts = (
        (axis, int(at))
        for at in sorted(thresholds)
        for axis in axes
        if low[axis] <= at < high[axis]
    )
    axis, middle = next(cuts, (widest, math.isqrt(low[widest] * high[widest])))
    return [(_with(low, axis, middle + 1), high), (low, _with(high, axis, middle))]


def _suspects(template: Template, box: Box, doubts: Sequence[Doubt]) -> set[int]:
    """The extents that the doubts are about, or else those that change a field that they are."""
    fields = {index - 1 for own in doubts for index in own.inputs if index}
    if named := {template.axes[field] for field in fields if field in template.axes}:
        return named

    def values(shape: Shape) -> object:
        point = template.at(shape)
        return point and [row[field] for row in point.rows for field in fields]

    low, high = box
    return {axis for axis, most in enumerate(high) if values(_with(low, axis, most)) != values(low)}


def _fallbacks_first(subject: Subject) -> tuple[bool, int]:
    """What takes more shapes moves single elements, or has more keys set and so a longer id."""
    return "_v1x" not in subject.instance.id, -len(subject.instance.id)


class Prover:
    """For one op. What it has worked out serves all of its targets and signatures."""

    def __init__(self, op: AnyOp) -> None:
        self._op = op
        self._rules = Shared(self._trace)
        self._taker = cache(self._taker_anew)
        self._is_of = cache(lambda signature, template, shape: is_of(signature, template.at(shape)))
        self._numbers: dict[Rules, int] = {}
        self._traced: list[Rules] = []
        self._doubt = cache(self._doubt_anew)

    def _trace(self, config: Any) -> int:
        tracer, rules = traced_rules(self._op, config)
        for rule in rules:
            tracer.require(rule)
        steps = tuple(tracer.steps)
        if steps not in self._numbers:
            self._numbers[steps] = len(self._traced)
            self._traced.append(steps)
        return self._numbers[steps]

    def _taker_anew(self, template: Template, shape: Shape) -> Shared[bool]:
        """Tells whether an instance takes that problem."""
        point = template.at(shape)
        parts = [Calculated(self._op, row, _UNITS[0]) for row in point.rows] if point else []
        return Shared(lambda config: all(part.is_taken_by(config) for part in parts))

    def _doubt_anew(self, rules: int, template: Template, box: Box) -> Doubt | None:
        """None if those rules are sure to hold throughout the box."""
        low, high = map(template.at, box)
        if low is None or high is None:
            return Doubt(set(), set())
        steps = self._traced[rules]
        for rows in zip(low.rows, high.rows, strict=True):
            spans = [(a, b) if a <= b else (b, a) for a, b in zip(*rows, strict=True)]
            values: list[Interval] = []
            if not holds(steps, [_UNITS, *spans], values):
                return doubt(steps, values)
        return None

    def examine(
        self, own: Signature, groups: Mapping[Signature, list[Subject]], template: Template
    ) -> Finding:
        """Whether every shape of `template`, a problem of the signature `own`, has an instance.

        `groups` are all of a target's instances, since those of other signatures may help.
        """
        found: list[int] = []

        def is_covered(box: Box) -> bool:
            return any(self._doubt(rules, template, box) is None for rules in found)

        def hole_at(shape: Shape) -> Point | None:
            """Else an instance that takes the shape joins those found."""
            point = template.at(shape)
            if point is None or point.is_too_large or is_covered((shape, shape)):
                return None
            others = (
                other for other in groups if other != own and self._is_of(other, template, shape)
            )
            takes = self._taker(template, shape)
            for signature in chain([own], others):
                likeliest = sorted(groups[signature], key=_fallbacks_first)
                if subject := next(filter(takes, likeliest), None):
                    found.append(self._rules(subject))
                    return None
            return point

        awkward, most = awkward_shape(self._op), tuple(extents_of(self._op).values())
        if hole := hole_at(awkward):
            return self._hole(hole, groups[own])
        boxes = [((1,) * len(most), most)]
        for _ in range(_MOST_BOXES):
            if not boxes:
                return Finding(PROVED)
            box = boxes.pop()
            corner = template.at(box[0])
            if (corner and corner.is_too_large) or is_covered(box):
                continue
            if hole := next(filter(None, map(hole_at, box)), None):
                return self._hole(hole, groups[own])
            doubts = [each for rules in found if (each := self._doubt(rules, template, box))]
            if box[0] != box[1] and not is_covered(box):
                thresholds = {at for each in doubts for at in each.thresholds}
                boxes += _halves(box, _suspects(template, box, doubts), thresholds)
        return Finding(UNDECIDED)

    @staticmethod
    def _hole(point: Point, members: list[Subject]) -> Finding:
        """With the refusal of the instance that comes nearest, among a few."""
        units = TARGETS[members[0].instance.target].compute_units

        def refusals(instance: Instance) -> list[tuple[str, str]]:
            return max(
                (Evaluation(instance.program, (1, units, *row)).refusals() for row in point.rows),
                key=len,
            )

        few = members[:: -(-len(members) // 4)]
        nearest = min((refusals(subject.instance) for subject in few), key=len)
        return Finding(HOLE, point.problem, nearest[0][1] if nearest else None)
