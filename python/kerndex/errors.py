"""Everything that kerndex raises."""

from collections.abc import Iterable
from typing import NamedTuple

from kerndex.hints import likely_meant

_MOST_ALIKE, _MOST_CAUSES = 10, 200
_LONGEST_LISTING = 600


class KerndexError(Exception):
    """The base of all of kerndex's errors."""


class Complaint(NamedTuple):
    """What is wrong at one line of a file."""

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


def abridged(complaints: Iterable[Complaint]) -> list[Complaint]:
    """A readable number of `complaints`: the first few of each cause, and a count of the rest."""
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
    """No instance accepts the problem. The message says what to declare, and then why."""


class ArgumentError(KerndexError, ValueError):
    """A tensor, a problem or an option makes no sense."""


class LibraryError(KerndexError):
    """A built library is missing, damaged, or of a newer format."""


class DeviceError(KerndexError):
    """There is no GPU or driver, the GPU is of another target, or the driver failed."""


def counted(number: int, noun: str) -> str:
    """The `number` with its `noun`: "1 line", "2 lines"."""
    return f"{number} {noun}{'s' * (number != 1)}"


def unknown(what: str, name: object, legal: Iterable[str]) -> str:
    """The message for a `name` that is not among the `legal` ones.

    `what` says what kind of name it is, such as "activation".
    """
    names, typed = tuple(legal), str(name)[:200]
    meant, listing = likely_meant(typed, names), ", ".join(names)
    return (
        f"unknown {what} {typed!r}"
        + (f" (did you mean {meant}?)" if meant else "")
        + (f"; use one of {listing}" if 0 < len(listing) <= _LONGEST_LISTING else "")
    )
