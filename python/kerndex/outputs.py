"""The guard that every command asks before it writes a file.

An output is refused if the command also reads that file, if it is another kind of kerndex file, or
if it is read-only. An earlier output of the same kind may be replaced.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory

from kerndex.errors import ArgumentError


class Kind(Enum):
    """The kinds of file that kerndex reads or writes."""

    LIBRARY = "library"
    TUNING_FILE = "tuning file"
    WHEEL = "wheel"
    REPORT = "report"
    CARD_REPORT = "card report"
    CHART = "chart"
    PAGE = "page of the docs"
    MANIFEST = "manifest"
    WORKLOAD = "workload"
    SOURCE = "source file"
    PACKED_WEIGHTS = "file of packed weights"
    CHECKPOINT = "checkpoint"


_HEAD_BYTES = 2**16
# How a file of each kind begins. The first match counts.
_BY_CONTENT = {
    Kind.LIBRARY: rb"\x7fELF",
    Kind.TUNING_FILE: rb"SQLite format 3\0",
    Kind.PACKED_WEIGHTS: rb'.{8}\{"__metadata__":\{"kerndex_weights"',
    Kind.CHECKPOINT: rb'.{4}\0{4}\{"',
    Kind.REPORT: rb"<!doctype html>.*<title>kerndex: ",
    Kind.CARD_REPORT: rb"<!-- card_report\.py",
    Kind.WORKLOAD: rb'\s*\{\s*"kerndex_workload"|[^\n]*\b[Mm], *[Nn], *[Kk]\b',
    Kind.MANIFEST: rb"(?m)(?=.*^op *:).*^instances *:",
}
# For a file whose content does not tell.
_BY_SUFFIX = {
    ".whl": Kind.WHEEL,
    **dict.fromkeys((".yaml", ".yml"), Kind.MANIFEST),
    **dict.fromkeys((".csv", ".jsonl", ".log"), Kind.WORKLOAD),
    **dict.fromkeys((".py", ".h", ".j2", ".cmake"), Kind.SOURCE),
}
# Loading a folder opens whatever has these names, so nothing else may take them.
_RESERVED_NAMES = {"libkerndex-*.so": Kind.LIBRARY, "tuning.sqlite": Kind.TUNING_FILE}


def check_output(path: Path, kind: Kind, reads: Iterable[Path] = ()) -> None:
    """Raises ArgumentError unless a file of that `kind` may be written at `path`.

    `reads` are the files that the command reads. Links to them count as the same file.
    """
    try:
        objection = _objection(path, kind, reads)
    except OSError as error:
        objection = f"cannot be written: {error.strerror}"
    if objection:
        raise ArgumentError(f"{path} {objection}")


def _objection(path: Path, kind: Kind, reads: Iterable[Path]) -> str | None:
    file = Path(os.path.realpath(path))
    if path.is_file():
        found = _kind_of(path)
        if any(read.exists() and path.samefile(read) for read in reads):
            what = found.value if found else "file"
            return f"is the {what} that this command reads; name another output"
        if found and found != kind:
            return f"is a {found.value}, not a {kind.value}; name another output"
        # The mode is looked at too, since root may write to anything.
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            return "is read-only; make it writable, or name another output"
    for pattern, owner in _RESERVED_NAMES.items():
        if owner != kind and (path.match(pattern) or file.match(pattern)):
            return f"is the name of a {owner.value}, not of a {kind.value}; name another output"
    return None


def _kind_of(file: Path) -> Kind | None:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    matches = (kind for kind, start in _BY_CONTENT.items() if re.match(start, head, re.DOTALL))
    return next(matches, _BY_SUFFIX.get(file.suffix.lower()) if head else None)


@contextmanager
def replacing(path: Path, kind: Kind) -> Iterator[Path]:
    """Gives the file to write for `path`, if `check_output` allows one of that `kind` there.

    An earlier file is replaced only once the new one is whole.
    """
    check_output(path, kind)
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        file = path.resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            partial = Path(folder, file.name)
            yield partial
            if file.exists():
                shutil.copymode(file, partial)
            partial.replace(file)
    except OSError as error:
        raise ArgumentError(f"{path} cannot be written: {error.strerror}") from None


def write_output(path: Path, kind: Kind, text: str) -> None:
    """Writes `text`, a file of that `kind`, to `path` as `replacing` does."""
    with replacing(path, kind) as file:
        file.write_bytes(text.encode(errors="replace"))
