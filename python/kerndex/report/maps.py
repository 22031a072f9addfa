"""Which instance wins over two of a problem's extents, for each signature that has a choice.

The two are the op's `sizes`, followed by its other extents. Any further ones make the layers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from kerndex.audit.sharing import Subject
from kerndex.audit.signatures import (
    Shape,
    Signature,
    Template,
    by_signature,
    extents_of,
    is_of,
    point_of,
    templates_of,
)
from kerndex.ops import op_named, op_of
from kerndex.ops.base import AnyOp
from kerndex.select import Card
from kerndex.select.fallbacks import is_fallback
from kerndex.workload.coverage import NONE, services

_ROWS = tuple(2**power for power in range(15))
_COLUMNS = tuple(2**power for power in range(6, 16))
_LAYERS = (128, 4096)
# Of the extents that were measured, so many join each of those.
_MOST_MEASURED = 8
_MOST_MAPS = 40


def _worth_mapping(groups: dict[Signature, list[Subject]]) -> list[Signature]:
    """Those with the most instances to choose among; the others only if there are none."""
    counts = {
        signature: sum(not is_fallback(subject.instance) for subject in group)
        for signature, group in groups.items()
    }
    several = [signature for signature in groups if counts[signature] > 1] or list(groups)
    return sorted(several, key=lambda signature: -counts[signature])[:_MOST_MAPS]


def _with_measured(usual: Sequence[Any], measured: Iterator[Any]) -> list[Any]:
    others = [each for each in dict.fromkeys(measured) if each not in usual]
    return sorted({*usual, *others[:_MOST_MEASURED]})


class Mapper:
    """The targets of one report share its problems."""

    def __init__(self) -> None:
        self._templates: dict[tuple[str, Signature], list[Template]] = {}

    def maps(self, card: Card, measured: Sequence[Any]) -> Iterator[dict[str, Any]]:
        """The maps of `card`, whose axes include the extents of the `measured` problems.

        An instance is given as its place in the catalog.
        """
        instances = card.selector.catalog.instances
        for name, _ in Counter(instance.op for instance in instances).most_common():
            op = op_named(name)
            if len(extents_of(op)) < 2:
                continue
            (groups,) = by_signature(op, (i for i in instances if i.op == name)).values()
            points = [point_of(op, problem) for problem in measured if op_of(problem) is op]
            for signature in _worth_mapping(groups):
                if (name, signature) not in self._templates:
                    self._templates[name, signature] = templates_of(
                        op, signature, groups[signature][0].instance
                    )
                for template in self._templates[name, signature][:1]:
                    shapes = [
                        tuple(getattr(point.problem, extent, 0) for extent in _axes(op))
                        for point in points
                        if is_of(signature, point)
                    ]
                    yield _map(card, op, template, [shape for shape in shapes if all(shape)])


def _axes(op: AnyOp) -> list[str]:
    return sorted(extents_of(op), key=lambda name: name not in op.sizes)


def _map(card: Card, op: AnyOp, template: Template, measured: list[Shape]) -> dict[str, Any]:
    extents, names = extents_of(op), _axes(op)
    limits = [extents[name] for name in names]
    rows = _with_measured(
        [row for row in _ROWS if row <= limits[0]], (shape[0] for shape in measured)
    )
    columns = _with_measured(
        [n for n in _COLUMNS if n <= limits[1]], (shape[1] for shape in measured)
    )
    usual = [tuple(min(size, max(most // 8, 1)) for most in limits[2:]) for size in _LAYERS]
    layers = _with_measured([*dict.fromkeys(usual)], (shape[2:] for shape in measured))[::-1]
    shapes = ((row, column, *rest) for rest, row, column in product(layers, rows, columns))
    points = [template.at(tuple(shape[names.index(name)] for name in extents)) for shape in shapes]
    got = iter(services(card, [point.problem for point in points if point]))
    cells = [
        service
        and service.status != NONE
        and service.instance
        and [
            card.selector.places[service.instance.id],
            service.k_batch,
            service.source,
            round(service.microseconds or 0, 1),
        ]
        for service in (point and next(got) for point in points)
    ]
    sources = [cell[2] if cell else None for cell in cells]
    area = len(rows) * len(columns)
    by_layer = (sources[start : start + area] for start in range(0, len(sources), area))
    tuned = [(own.count("tuned"), own.count("nearest")) for own in by_layer]
    return {
        "title": template.title,
        "axes": names[:2],
        "rows": rows,
        "columns": columns,
        "layers": [", ".join(map("{} = {}".format, names[2:], rest)) for rest in layers],
        # The layer to open at, and its cells that have their own record and a neighbour's.
        "opening": tuned.index(max(tuned)),
        "tuned": max(tuned),
        # By layer, row and column. False where there is no instance.
        "cells": cells,
    }
