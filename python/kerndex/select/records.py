"""Which tuning records bear on a problem. registry/c/records.cc does the same for C callers."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kerndex.catalog import Catalog
from kerndex.ops import op_named
from kerndex.problems import Fields
from kerndex.select.store import Store, Timing

# A neighbour's size is within this factor.
REACH = 2
# What a field must share with a neighbour's: its value, its alignment, or nothing.
SAME, SAME_ALIGNMENT, FREE = "=", "%", "*"
_WIDEST_VECTOR = 16


def field_roles(op: str, names: Sequence[str]) -> str:
    """Strides may grow with the size, and a scalar's value does not change the speed."""
    free = (names[0], *op_named(op).follows_size)
    return "".join(
        FREE
        if name in free or name.endswith("_bits")
        else SAME_ALIGNMENT
        if name.endswith("_stride")
        else SAME
        for name in names
    )


class Record(NamedTuple):
    row: Timing
    fields: Fields

    @property
    def size(self) -> int:
        return self.fields[0][0]

    def distance(self, size: int) -> float:
        return max(self.size, size) / min(self.size, size)


class Records:
    """Those of one target, and of its emulator or its card so that `explain` can speak of them."""

    def __init__(self, catalog: Catalog, path: Path | None = None) -> None:
        self.path = path
        self.all: list[Record] = []
        self._roles = {op: field_roles(op, names) for op, names in catalog.fields.items()}
        self._exact: dict[tuple[str, Fields], list[Record]] = {}
        self._families: dict[tuple[str | int, ...], list[Record]] = {}
        if path is None or not path.exists():
            return
        with Store(path) as store:
            rows = store.rows("records")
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
        record = Record(row, tuple(part + (0,) * (width - len(part)) for part in parsed))
        self.all.append(record)
        self._exact.setdefault((op, record.fields), []).append(record)
        if len(parsed) == 1 and record.size > 0:
            self._families.setdefault(self._family(op, record.fields[0]), []).append(record)

    def _family(self, op: str, fields: tuple[int, ...]) -> tuple[str | int, ...]:
        shared = [
            value if role == SAME else math.gcd(value, _WIDEST_VECTOR)
            for role, value in zip(self._roles[op], fields, strict=True)
            if role != FREE
        ]
        return op, *shared

    def bearing_on(self, op: str, fields: Fields) -> Iterator[Record]:
        """The problem's own, newest first; then those that differ in size alone, nearest first."""
        if op not in self._roles or not self.all:
            return
        yield from self._exact.get((op, fields), ())
        size = fields[0][0]
        if len(fields) == 1 and size > 0:
            family = self._families.get(self._family(op, fields[0]), ())
            others = (record for record in family if record.fields != fields)
            yield from sorted(others, key=lambda record: (record.distance(size), -record.size))
