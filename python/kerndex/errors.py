"""Everything that kerndex raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

_MOST_ALIKE, _MOST_CAUSES = 10, 200


class KerndexError(Exception):
    """The base of all of kerndex's errors."""


class Complaint(NamedTuple):
    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


def abridged(complaints: Iterable[Complaint]) -> list[Complaint]:
    """The first few lines of each of the first causes, and how many more there are."""
    by_cause: dict[str, list[Complaint]] = {}
    others = []
    for complaint in complaints:
        if complaint.cause in by_cause or len(by_cause) < _MOST_CAUSES:
            by_cause.setdefault(complaint.cause, []).append(complaint)
        else:
            others.append(complaint)
    kept = []
    for cause, alike in by_cause.items():
        kept += alike[:_MOST_ALIKE]
        if more := len(alike[_MOST_ALIKE:]):
            kept[-1] = kept[-1]._replace(cause=f"{cause} (also on {counted(more, 'later line')})")
    rest = f"from here on, {counted(len(others), 'more error')} of other kinds"
    return sorted(kept) + [first._replace(cause=rest) for first in others[:1]]


class _FileError(KerndexError):
    def __init__(self, complaints: Iterable[Complaint]) -> None:
        self.complaints = sorted(set(complaints))
        super().__init__(self.complaints)

    def __str__(self) -> str:
        return "\n".join(map(str, abridged(self.complaints)))


class ManifestError(_FileError):
    """Everything that is wrong with a set of manifests."""


class WorkloadError(_FileError):
    """A workload cannot be read, or holds no problem."""


class BuildError(KerndexError):
    """A compiler is missing or failed, or a kernel spills."""


class NoInstanceError(KerndexError):
    """No instance accepts the problem. The message says why, and what to declare."""


class ArgumentError(KerndexError, ValueError):
    """A tensor, a problem or an option makes no sense."""


class LibraryError(KerndexError):
    """A built library is missing, damaged, or of a newer format."""


class DeviceError(KerndexError):
    """There is no GPU or driver, the GPU is of another target, or the driver failed."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


# A file may have one mistake on thousands of lines, and the search is slow.
@lru_cache(64)
def _closest(word: str, names: tuple[str, ...]) -> str | None:
    by_spelling = {name.lower(): name for name in names}
    return next((by_spelling[each] for each in get_close_matches(word, by_spelling, n=1)), None)


def unknown(what: str, name: object, legal: Iterable[str]) -> str:
    """The message for a name that is not among the legal ones."""
    names = tuple(legal)
    close = _closest(str(name)[:200].lower(), names)
    hint = f" (did you mean {close}?)" if close else ""
    listing = f"; use one of {', '.join(names)}" if len(names) <= 24 else ""
    return f"unknown {what} {str(name)[:200]!r}{hint}{listing}"
