"""What the tuning file says about one library: its records, and its disqualified instances.

A record serves the problem that was tuned, and its neighbours: the problems that differ from it
only in their op's `sizes`, each by at most REACH times. registry/c/records.cc applies the same
rule for C callers, from the roles, the reach and the queries that the build takes from here.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kerndex.catalog import Catalog
from kerndex.errors import ArgumentError, unknown
from kerndex.ops import op_named
from kerndex.problems import Fields
from kerndex.select.store import Store, Timing

REACH = 2
# How a field must compare with a neighbour's: equal, equally aligned, within REACH, or in any way.
SAME, SAME_ALIGNMENT, SIZE, FREE = "=", "%", "~", "*"
_WIDEST_VECTOR = 16


def field_roles(op: str, names: Sequence[str]) -> str:
    """One role for each of `names`, the fields that a library has for the op named `op`.

    Strides may grow with the sizes, and a scalar's value does not change the speed.
    """
    known = op_named(op)
    for name in set(known.sizes) - set(known.fields._fields):
        raise ArgumentError(unknown(f"field among the sizes of {op}", name, known.fields._fields))

    def role(name: str) -> str:
        if name in known.sizes:
            return SIZE
        if name in known.follows_size or name.endswith("_bits"):
            return FREE
        return SAME_ALIGNMENT if name.endswith("_stride") else SAME

    return "".join(map(role, names))


class Record(NamedTuple):
    """A row of the table `records`, with its problem's fields, and those that are sizes by name."""

    row: Timing
    fields: Fields
    sizes: dict[str, int]


def _distance(one: dict[str, int], other: dict[str, int]) -> float:
    """The product of the ratios of two problems' sizes. Infinite if any is past REACH."""
    distance = 1.0
    for pair in zip(one.values(), other.values(), strict=True):
        small, large = sorted(pair)
        if small != large:
            distance *= large / small if small > 0 and large <= REACH * small else math.inf
    return distance


class Records:
    """Reads the tuning file at `path`, if there is one, for the library that has that `catalog`.

    The records of a card's emulator, or of an emulator's card, are kept too, for `explain`.
    """

    def __init__(self, catalog: Catalog, path: Path | None = None) -> None:
        self.path = path
        self.all: list[Record] = []
        # By instance id, the latest failure that disqualifies it.
        self.disqualified: dict[str, Timing] = {}
        self._names = catalog.fields
        self._roles = {op: field_roles(op, names) for op, names in catalog.fields.items()}
        self._exact: dict[tuple[str, Fields], list[Record]] = {}
        self._families: dict[tuple[str | int, ...], list[Record]] = {}
        if path is None or not path.exists():
            return
        with Store(path) as store:
            rows, self.disqualified = store.rows("records"), store.disqualified(catalog)
        for row in rows:
            if row.problem.op in self._roles and row.target.endswith(catalog.target.real.name):
                self._add(row)

    def _add(self, row: Timing) -> None:
        op, text, _ = row.problem
        width = len(self._roles[op])
        parsed = [tuple(map(int, part.split(","))) for part in text.split(";")]
        # Longer ones use a feature that this library lacks.
        if max(map(len, parsed)) > width:
            return
        fields = tuple(part + (0,) * (width - len(part)) for part in parsed)
        record = Record(row, fields, self._sizes(op, fields[0]))
        self.all.append(record)
        self._exact.setdefault((op, fields), []).append(record)
        if len(fields) == 1:
            self._families.setdefault(self._family(op, fields[0]), []).append(record)

    def _sizes(self, op: str, fields: tuple[int, ...]) -> dict[str, int]:
        named = zip(self._names[op], self._roles[op], fields, strict=True)
        return {name: value for name, role, value in named if role == SIZE}

    def _family(self, op: str, fields: tuple[int, ...]) -> tuple[str | int, ...]:
        """What neighbours have in common."""
        shared = [
            value if role == SAME else math.gcd(value, _WIDEST_VECTOR)
            for role, value in zip(self._roles[op], fields, strict=True)
            if role in (SAME, SAME_ALIGNMENT)
        ]
        return op, *shared

    def bearing_on(self, op: str, fields: Fields) -> Iterator[tuple[Record, bool]]:
        """The records for the problem with those `fields` of the op named `op`, best first.

        Its own come first, then its neighbours' by distance. Of two that are equally near, the
        larger is first, and then the newer. Each comes with whether it is within reach: if any is
        not, one such ends the list, so that `explain` can mention it.
        """
        if op not in self._roles or not self.all:
            return
        yield from ((record, True) for record in self._exact.get((op, fields), ()))
        if len(fields) > 1:
            return
        sizes = self._sizes(op, fields[0])
        family = self._families.get(self._family(op, fields[0]), ())
        others = [(_distance(own.sizes, sizes), own) for own in family if own.fields != fields]
        near = [pair for pair in others if pair[0] < math.inf]
        near.sort(key=lambda pair: (pair[0], [-size for size in pair[1].sizes.values()]))
        yield from ((record, True) for _, record in near)
        if far := [record for distance, record in others if distance == math.inf]:
            yield min(far, key=lambda own: math.dist(own.sizes.values(), sizes.values())), False
