"""Reads manifests: defaults, exclusions, checks and ids."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError, Complaint, ManifestError, unknown
from kerndex.instance import Instance, Origin, declare
from kerndex.keys import REQUIRED, Choice, Extents, Flag, Kind, Params
from kerndex.manifest.document import MAX_BYTES, Map, Node, Text, Unreadable, read_documents
from kerndex.manifest.expansion import (
    BLOCK,
    MAX_INSTANCES,
    Combination,
    Expander,
    Product,
    each,
    values_of,
)
from kerndex.manifest.skipping import Skipped
from kerndex.ops import all_ops
from kerndex.ops.base import AnyOp
from kerndex.resources import INSTANCES
from kerndex.targets import EMULATED, REAL_TARGETS, TARGETS, canonical_name

VERSION = 1
EXCLUDE = "exclude"
SKIP_ILLEGAL = "skip_illegal"
_TOP_LEVEL = ("version", "op", "instances")


class _RealTarget(Choice):
    def parse(self, text: str) -> str:
        name = canonical_name(text)
        if name.startswith(EMULATED) and name in TARGETS:
            raise ValueError(
                f"manifests name real targets; use {TARGETS[name].real.name}, and build for {name}"
            )
        return super().parse(name)


def kinds_of(op: AnyOp) -> dict[str, Kind]:
    """The keys of an entry of `op`: those of every op, and its own."""
    common = {
        "targets": _RealTarget("target", REAL_TARGETS),
        "allow_spills": Flag(),
        SKIP_ILLEGAL: Flag(),
    }
    return common | {name: key.kind for name, key in op.keys.items()}


class Duplicate(NamedTuple):
    """An instance, and where it is declared `again`."""

    instance: Instance
    again: Origin


class Declarations(NamedTuple):
    """What manifests declare, what they repeat, and what skip_illegal dropped from each entry."""

    instances: list[Instance]
    duplicates: list[Duplicate]
    skipped: list[Skipped]


def read_manifests(path: str | os.PathLike[str] | None = None) -> list[Instance]:
    """The instances at `path`, a manifest or a folder, or those shipped. Each comes once, by id."""
    return read_declarations(path).instances


def read_declarations(path: str | os.PathLike[str] | None) -> Declarations:
    """As `read_manifests` of `path`, with what was repeated or dropped."""
    reader = _Reader()
    for file in manifest_files(path):
        try:
            with file.open("rb") as stream:
                reader.read(str(file), stream.read(MAX_BYTES + 1))
        except OSError as error:
            reader.complaints.add(Complaint(str(file), 1, f"cannot be read: {error.strerror}"))
    return reader.finish()


def read_text(text: str, name: str = "<text>") -> list[Instance]:
    """The instances of a manifest's `text`. Errors give `name` as its file."""
    return text_declarations(text, name).instances


def text_declarations(text: str, name: str) -> Declarations:
    """As `read_text` of `text` and `name`, with what was repeated or dropped."""
    reader = _Reader()
    reader.read(name, text.encode())
    return reader.finish()


def manifest_files(path: str | os.PathLike[str] | None) -> list[Path]:
    """The files that are read for `path`: a manifest, a folder, or None for the shipped ones."""
    root = Path(path) if path is not None else INSTANCES
    if not root.is_dir():
        return [root]
    files = sorted(
        file
        for file in root.rglob("*")
        if file.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in file.relative_to(root).parts)
    )
    if not files:
        raise ArgumentError(f"{root} holds no .yaml or .yml file")
    return files


@cache
def _special_keys(op: AnyOp) -> tuple[list[str], list[str]]:
    """Those that an entry must have; and those that are only checked, and then dropped."""
    return (
        ["targets", *(name for name, key in op.keys.items() if key.default is REQUIRED)],
        [name for name, key in op.keys.items() if key.tag is None],
    )


def _matches(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, dict):
        if isinstance(value, str):
            value = dict(zip(Extents._fields, map(int, value.split("x")), strict=False))
        return all(name in value and _matches(part, value[name]) for name, part in pattern.items())
    return bool(pattern == value)


class _Reader:
    def __init__(self) -> None:
        self.complaints: set[Complaint] = set()
        self._duplicates: list[Duplicate] = []
        self._skipped: list[Skipped] = []
        self._instances: dict[str, Instance] = {}
        self._file = ""
        self._declared = 0
        self._expander = Expander(self._complain)

    def _complain(self, line: int, cause: str) -> None:
        self.complaints.add(Complaint(self._file, line, cause))

    def finish(self) -> Declarations:
        if self.complaints:
            raise ManifestError(self.complaints)
        instances = [self._instances[name] for name in sorted(self._instances)]
        return Declarations(instances, self._duplicates, self._skipped)

    def read(self, file: str, content: bytes) -> None:
        self._file = file
        try:
            documents = read_documents(content)
            if not documents:
                self._complain(1, f"the file is empty; a manifest has {', '.join(_TOP_LEVEL)}")
            # Everything is counted before anything is checked, so that too much is refused quickly.
            entries = [entry for document in documents for entry in self._entries(document)]
        except Unreadable as error:
            self._complain(error.line, error.cause)
            return
        for op, line, combinations, exclusions in entries:
            skipped = Skipped(Origin(file, line))
            for combination in combinations:
                self._declare(op, skipped, combination, exclusions)
            if skipped.causes and skipped.kept:
                self._skipped.append(skipped)
            elif skipped.causes:
                self._complain(line, f"nothing is left: {skipped.describe()}")

    def _entries(self, document: Node) -> Iterator[tuple[AnyOp, int, Product, list[Params]]]:
        expander = self._expander
        if not self._has_known_version(document):
            return
        if (top := expander.members(document, _TOP_LEVEL, "a manifest")) is None:
            return
        if "version" not in top:
            self._complain(document.line, f"version is missing; add version: {VERSION}")
        for name, example in (("op", "gemm"), ("instances", "a list of entries")):
            if name not in top:
                self._complain(document.line, f"{name} is missing; add {name}: {example}")
                return
        spelled = top["op"].text if isinstance(top["op"], Text) else "a list or a map"
        if (op := all_ops().get(spelled.strip().lower())) is None:
            self._complain(top["op"].line, unknown("op", spelled, all_ops()))
            return
        kinds = kinds_of(op)
        legal = dict.fromkeys([*kinds, BLOCK, EXCLUDE])
        for entry in expander.items("instances", top["instances"]):
            members = expander.members(entry, legal, "an entry")
            if members is None:
                continue
            exclusions = self._exclusions(members.pop(EXCLUDE), kinds) if EXCLUDE in members else []
            combinations = expander.combinations(members, kinds, entry.line)
            self._declared += combinations.count
            if self._declared > MAX_INSTANCES:
                raise Unreadable(
                    entry.line, f"the manifests declare more than {MAX_INSTANCES} instances"
                )
            yield op, entry.line, combinations, exclusions

    def _has_known_version(self, document: Node) -> bool:
        """Asked first, as another version may have other keys."""
        for key, version in document.pairs if isinstance(document, Map) else ():
            text = version.text.strip() if isinstance(version, Text) else "a list or a map"
            if key.text.strip().lower() == "version" and text not in (f"{VERSION}", f"{VERSION}.0"):
                self._complain(
                    version.line,
                    f"this kerndex reads manifests of version {VERSION}, not {text[:40]}; a newer "
                    "one needs a newer kerndex",
                )
                return False
        return True

    def _exclusions(self, node: Node, kinds: dict[str, Kind]) -> list[Params]:
        exclusions: list[Params] = []
        for item in each(node):
            members = self._expander.members(item, [*kinds, BLOCK], "an exclusion")
            if members == {} and isinstance(item, Map) and not item.pairs:
                self._complain(item.line, "an empty exclusion would drop everything; name a key")
            if members:
                exclusions += self._expander.patterns(members, kinds, item.line)
        return exclusions

    def _declare(
        self, op: AnyOp, skipped: Skipped, combination: Combination, exclusions: list[Params]
    ) -> None:
        line = skipped.origin.line
        needed, unnamed = _special_keys(op)
        if missing := [name for name in needed if name not in combination]:
            examples = (
                f"{name}: {getattr(kinds_of(op)[name], 'example', 'gfx942')}" for name in missing
            )
            self._complain(
                line, f"this entry lacks {', '.join(missing)}; add, say, {', '.join(examples)}"
            )
            return
        given = values_of(combination)
        target = TARGETS[given["targets"]]
        allow_spills, may_skip = given.get("allow_spills", False), given.get(SKIP_ILLEGAL, False)
        name, params = declare(op, target, given)
        if exclusions:
            whole = params | {"targets": target.name, "allow_spills": allow_spills}
            whole[SKIP_ILLEGAL] = may_skip
            if any(_matches(exclusion, whole) for exclusion in exclusions):
                return

        def line_of(name: str) -> int:
            return combination[name][1] if name in combination else line

        # An instance is known by the line of its first required key: its tile.
        origin = Origin(self._file, line_of(needed[1]) if needed[1:] else line)
        for fault in op.faults(op.configure(target, params)):
            if may_skip:
                skipped.add(fault)
                return
            self._complain(line_of(fault.key), fault.cause)
        skipped.kept += 1
        for key in unnamed:
            del params[key]
        entries: tuple[Origin, ...] = (skipped.origin,) if may_skip else ()
        if earlier := self._instances.get(name):
            self._duplicates.append(Duplicate(earlier, origin))
            # One entry without skip_illegal is enough to make a spill an error.
            both = entries and earlier.skipping_entries
            entries = tuple(dict.fromkeys(earlier.skipping_entries + entries)) if both else ()
            if not allow_spills:
                origin, allow_spills = earlier.origin or origin, earlier.allow_spills
        self._instances[name] = Instance(
            name, op.name, target.name, params, origin, allow_spills, entries
        )
