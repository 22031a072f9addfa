"""YAML as a tree that keeps what `yaml.load` loses: lines, spellings and repeated keys."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import yaml

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32
# An alias counts as all that it stands for, or a few hundred bytes could expand without bound.
MAX_NODES = 2_000_000

# Blank lines and comments, and then a line of words without a colon.
_TITLE = re.compile(rb"(?:\xef\xbb\xbf)?((?:(?:#.*|[ \r]*)\n)*+)\w[^:\n]*\n")
_NO_BREAK_SPACE = re.compile(rb"^[^#\n]*?\xc2\xa0", re.MULTILINE)
_SCALAR: Any = yaml.ScalarEvent
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(slots=True)
class Text:
    """A scalar, as it is spelled."""

    line: int
    text: str


@dataclass(slots=True)
class List:
    """A sequence."""

    line: int
    items: list["Node"]


@dataclass(slots=True)
class Map:
    """A mapping, with any repeated keys."""

    line: int
    pairs: list[tuple[Text, "Node"]]


Node: TypeAlias = Text | List | Map


class Unreadable(Exception):
    """The file cannot be read past `line`, for that `cause`."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause


def read_documents(content: bytes) -> list[Node]:
    """The documents in a file's `content`, without the empty ones."""
    if len(content) > MAX_BYTES:
        raise Unreadable(1, f"a manifest may be {MAX_BYTES // 2**20} MiB at most; split it")
    # Each of these marks comes with a value, and counting them takes no time, as parsing would.
    if sum(map(content.count, (b",", b": ", b"- "))) > MAX_NODES:
        raise Unreadable(1, f"more than {MAX_NODES} values")
    try:
        documents = list(_Composer(content).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if space := _NO_BREAK_SPACE.search(content):
            line = content.count(b"\n", 0, space.start()) + 1
            raise Unreadable(line, "this line has a no-break space; type a plain one") from None
        if title := _TITLE.match(content):
            raise Unreadable(
                title[1].count(b"\n") + 1, "this line is plain text; start a title with #"
            ) from None
        # Shown with its escapes, since the culprit is often a tab.
        text = b"".join(content.splitlines()[line - 1 : line]).decode(errors="replace")
        advice = "; separate with commas, not semicolons" * (";" in text.partition("#")[0])
        raise Unreadable(line, f"not YAML: {error.problem}, in {text[:100]!a}{advice}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise Unreadable(line, f"not text ({error.reason}); save it as UTF-8") from None
    return [node for node in documents if not (isinstance(node, Text) and not node.text)]


class _Composer:
    def __init__(self, content: bytes) -> None:
        self._events: Iterator[Any] = iter(_LOADER(content).get_event, None)
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._nodes = 0
        self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._compose(event, 0)

    def _compose(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(line, f"*{event.anchor} has no complete &{event.anchor} before it")
            node, size, height = self._anchors[event.anchor]
            self._count(line, size, depth + height)
            return node

        nodes_before, deepest_before, self._deepest = self._nodes, self._deepest, depth
        self._count(line, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = Text(line, event.value)
        else:
            children = self._children(depth + 1)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = List(line, children) if is_list else _map(line, children)
        if event.anchor:
            self._anchors[event.anchor] = node, self._nodes - nodes_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _children(self, depth: int) -> list[Node]:
        children: list[Node] = []
        for event in self._events:
            # Nearly every node is a plain value after a sibling, whose depth has been checked.
            if type(event) is _SCALAR and children and not event.anchor:
                children.append(Text(event.start_mark.line + 1, event.value))
                self._nodes += 1
                if self._nodes > MAX_NODES:
                    self._count(children[-1].line, 0, depth)
            elif isinstance(event, yaml.CollectionEndEvent):
                break
            else:
                children.append(self._compose(event, depth))
        return children

    def _count(self, line: int, nodes: int, depth: int) -> None:
        self._nodes += nodes
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise Unreadable(line, f"nested more than {MAX_DEPTH} deep")
        if self._nodes > MAX_NODES:
            raise Unreadable(line, f"more than {MAX_NODES} values, with aliases expanded")


def _map(line: int, children: list[Node]) -> Map:
    pairs, merged = [], []
    for name, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(name, Text):
            raise Unreadable(name.line, "a key must be a plain word")
        if name.text != "<<":
            pairs.append((name, value))
            continue
        for source in value.items if isinstance(value, List) else [value]:
            if not isinstance(source, Map):
                raise Unreadable(name.line, "<< merges a map, or a list of maps")
            merged += source.pairs
    taken = {name.text for name, _ in pairs} if merged else set()
    for name, value in merged:
        if name.text not in taken:
            taken.add(name.text)
            pairs.append((name, value))
    return Map(line, pairs)
