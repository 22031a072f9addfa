"""From an entry's YAML to every combination of values that it stands for."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any, TypeAlias

from kerndex.errors import unknown
from kerndex.keys import Extents, Integer, Kind, Params, Record, Shape
from kerndex.manifest.document import List, Map, Node, Text, Unreadable

MAX_INSTANCES = 100_000
BLOCK = "block"
_EXTENT = Integer(1, 9_999_999)


# For each key, its value and the line that gives it.
Combination: TypeAlias = dict[str, tuple[Any, int]]


class Product:
    """`fixed` with one choice from each of `factors`. It is counted without being expanded."""

    def __init__(self, fixed: Combination, factors: list[list[Combination]]) -> None:
        self._fixed, self._factors = fixed, factors
        self.count = math.prod(map(len, factors))

    def __iter__(self) -> Iterator[Combination]:
        for parts in product(*self._factors):
            combination = dict(self._fixed)
            for part in parts:
                combination |= part
            yield combination


def axes_of(shape: Shape) -> dict[str, Kind]:
    """The keys of that kind of `shape` when it is given by axis: m, n and perhaps k."""
    return dict.fromkeys(Extents._fields[: shape.example.count("x") + 1], _EXTENT)


def values_of(combination: Combination) -> Params:
    """The `combination` without its lines."""
    return {name: value for name, (value, _) in combination.items()}


def each(node: Node) -> Iterator[Node]:
    """The items of `node` if it is a list, and otherwise the node itself."""
    if isinstance(node, List):
        for item in node.items:
            yield from each(item)
    else:
        yield node


def _punctuation(text: str) -> str:
    """Advice for a list without its brackets, or with the wrong separator."""
    if ";" in text:
        return ". A semicolon separates nothing; write a list as [a, b]"
    return ". This is one value; write a list as [a, b]" * ("," in text)


class Expander:
    """Reports each bad value and goes on without it, so that all errors are found in one pass."""

    def __init__(self, complain: Callable[[int, str], None]) -> None:
        self.complain = complain
        # An exclusion may name only some of a shape's axes, and so keeps them as a map.
        self._is_excluding = False
        self._work_left = 10 * MAX_INSTANCES
        # A manifest that a program wrote has the same few values in thousands of entries.
        self._parse = cache(lambda kind, text: kind.parse(text))

    def members(self, node: Node, legal: Collection[str], what: str) -> dict[str, Node] | None:
        """The map `node` as a dict, whose keys must be `legal`. Errors call it `what`."""
        if not isinstance(node, Map):
            self.complain(node.line, f"{what} must be a map, with keys among {', '.join(legal)}")
            return None
        members: dict[str, Node] = {}
        lines: dict[str, int] = {}
        for key, value in node.pairs:
            line, spelling = key.line, key.text
            name = spelling if spelling in legal else spelling.strip().lower().replace("-", "_")
            if name not in legal:
                self.complain(line, unknown("key", spelling, legal))
            elif name in members:
                self.complain(
                    line, f"{name} is repeated from line {lines[name]}; give it once, as a list"
                )
            else:
                members[name], lines[name] = value, line
        return members

    def combinations(
        self, members: Mapping[str, Node], kinds: Mapping[str, Kind], line: int
    ) -> Product:
        """The product of the lists in `members`, each parsed as its one of `kinds`.

        A block's keys count as the entry's own. `line` is where the map starts.
        """
        fixed: Combination = {}
        factors = []
        for name, node in members.items():
            if name == BLOCK:
                factors.append(self._blocks(node, kinds, members))
            elif len(values := self._values(name, node, kinds[name])) == 1:
                fixed[name] = values[0]
            else:
                factors.append([{name: value} for value in values])
        whole = Product(fixed, factors)
        count = whole.count
        self._work_left -= count
        if count > MAX_INSTANCES or self._work_left < 0:
            raise Unreadable(
                line,
                f"this makes {count} combinations, and takes the manifests past {MAX_INSTANCES} "
                "instances",
            )
        return whole

    def patterns(
        self, members: Mapping[str, Node], kinds: Mapping[str, Kind], line: int
    ) -> list[Params]:
        """As `combinations` of the `members`, `kinds` and `line`, but for an exclusion."""
        self._is_excluding = True
        try:
            return list(map(values_of, self.combinations(members, kinds, line)))
        finally:
            self._is_excluding = False

    def _values(self, name: str, node: Node, kind: Kind) -> list[tuple[Any, int]]:
        values = []
        for item in self.items(name, node):
            if isinstance(item, Text):
                try:
                    values.append((self._parse(kind, item.text), item.line))
                except ValueError as error:
                    self.complain(item.line, f"{name}: {error}{_punctuation(item.text)}")
            elif isinstance(kind, Shape):
                values += self._shapes(name, item, axes_of(kind))
            elif not isinstance(kind, Record):
                self.complain(item.line, f"{name} takes a value or a list of values, not a map")
            else:
                members = self.members(item, kind.fields, name) or {}
                for combination in self.combinations(members, kind.fields, item.line):
                    values.append((values_of(combination), item.line))
        return values

    def _shapes(self, name: str, node: Node, axes: Mapping[str, Kind]) -> list[tuple[Any, int]]:
        members = self.members(node, axes, name) or {}
        found = map(values_of, self.combinations(members, axes, node.line))
        if self._is_excluding and members:
            return [(extents, node.line) for extents in found]
        if missing := [axis for axis in axes if axis not in members]:
            self.complain(
                node.line, f"{name} lacks {' and '.join(missing)}; give each of {', '.join(axes)}"
            )
            return []
        return [("x".join(str(extents[axis]) for axis in axes), node.line) for extents in found]

    def items(self, name: str, node: Node) -> list[Node]:
        """Each value that `node` lists for the key `name`. There must be one."""
        items = list(each(node)) if type(node) is List else [node]
        if not items:
            self.complain(
                node.line, f"{name} is an empty list, which would declare nothing; give it a value"
            )
        return items

    def _blocks(
        self, node: Node, kinds: Mapping[str, Kind], outer: Mapping[str, Node]
    ) -> list[Combination]:
        blocks: list[Combination] = []
        for item in self.items(BLOCK, node):
            members = self.members(item, kinds, "a block")
            if members is None:
                continue
            for name in members.keys() & outer.keys():
                self.complain(
                    members[name].line,
                    f"{name} is repeated from line {outer[name].line}, outside the block; give "
                    "it once",
                )
            blocks += self.combinations(members, kinds, item.line)
        return blocks
