"""From a file in any of the formats, or in several at once, to its distinct problems."""

import io
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, Complaint, WorkloadError, unknown
from kerndex.workload import aiter, recording
from kerndex.workload.logs import statement_in
from kerndex.workload.tables import Table
from kerndex.workload.values import Assumed, Foreign, Reading

MAX_BYTES = 4 * 2**30
MAX_LINE = 16 * 2**20
STANDARD_INPUT = "-"
_REMEMBERED_CHARACTERS = 64 * 2**20
# What uniq -c puts first. A number before a time of day or a month is a date.
_COUNT = re.compile(
    r"[ \t]*([1-9][0-9]{0,8})[ \t]+"
    r"(?![0-9]+:[0-9]|(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\b)"
)
_COUNT_STARTS = " \t123456789"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LIKE_A_ROW = re.compile(r"(?:[0-9]+ )?\"?[0-9]+\"?(?: *[,;\t] *\"?[0-9]+\"?){2}(?![0-9.])")
# A spreadsheet's #N/A or #### in the first cell is none.
_COMMENT = re.compile(r"#(?![#A-Z][#A-Z/0!?]+[,;\t])")
_BLANK = ' \t,;|"-:\x1a'


class Entry(NamedTuple):
    problem: Any
    # How often it occurs, and where first.
    weight: float
    line: int


class Inexpressible(NamedTuple):
    """A problem that no op of kerndex can state."""

    text: str
    reason: str
    weight: float
    line: int


@dataclass(frozen=True)
class Workload:
    """Each line of the file is blank, a header, or counted in one of these."""

    file: str
    entries: list[Entry]
    inexpressible: list[Inexpressible]
    unreadable: list[Complaint]
    # Lines that state no problem, such as a server's other output.
    other_lines: int
    # What the reader passed over or had to settle.
    notes: list[str]


def read_workload(
    path: str | os.PathLike[str],
    dtype: Any = None,
    *,
    out_dtype: Any = None,
    scales: str | None = None,
) -> Workload:
    """The file's distinct problems, in order of appearance. Raises WorkloadError if it has none.

    `dtype`, `out_dtype` and `scales` hold for the lines that do not name their own.
    """
    if scales not in (None, *aiter.SCALES):
        raise ArgumentError(unknown("scales", scales, aiter.SCALES))
    assumed = Assumed(
        None if dtype is None else dtype_name(dtype),
        None if out_dtype is None else dtype_name(out_dtype, "out_dtype"),
        scales,
    )
    is_piped = path == STANDARD_INPUT
    reader = _Reader("<stdin>" if is_piped else os.fspath(path), assumed)
    try:
        source = sys.stdin.fileno() if is_piped else path
        with open(source, encoding="utf-8-sig", errors="replace", closefd=not is_piped) as stream:
            if os.fstat(stream.fileno()).st_size > MAX_BYTES:
                raise reader.refusal(
                    1,
                    f"a workload may be {MAX_BYTES // 2**30} GiB at most; pass it through sort | "
                    "uniq -c",
                )
            reader.read(iter(partial(stream.readline, MAX_LINE + 1), ""))
    except (OSError, io.UnsupportedOperation) as error:
        raise reader.refusal(1, f"cannot be read: {error.strerror or error}") from None
    return reader.finish()


@dataclass(slots=True)
class _Total:
    line: int
    weight: float = 0


class _Reader:
    def __init__(self, file: str, assumed: Assumed) -> None:
        self._file, self._assumed = file, assumed
        self._totals: dict[Any, _Total] = {}
        self._unreadable: list[Complaint] = []
        # Of each recent text: its problem, weight and first line, and how many lines have it; or
        # else why it cannot be read. Only the count is touched for each line.
        self._meanings: dict[str, Entry] = {}
        self._counts: dict[str, int] = {}
        self._faults: dict[str, str] = {}
        self._remembered = self._other_lines = 0
        self._table: Table | None = None
        self._rows_are_counted = self._is_a_log = self._has_nul = False
        # Sorting a table puts its rows before its header.
        self._rows_without_header: list[tuple[int, str]] = []

    def refusal(self, line: int, cause: str) -> WorkloadError:
        return WorkloadError([Complaint(self._file, line, cause)])

    def read(self, lines: Iterable[str]) -> None:
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE:
                raise self.refusal(number, f"a line may be {MAX_LINE // 2**20} MiB at most")
            if not line.isascii():
                line = line.replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "")
            if "\x1b" in line:
                line = _COLOUR.sub("", line)
            statement = statement_in(line)
            if statement is None:
                self._read_other(number, line.strip(" \n"))
                continue
            self._is_a_log = True
            start, read = statement
            count = _COUNT.match(line) if line[0] in _COUNT_STARTS else None
            self._add(number, line[start:], read, int(count[1]) if count else 1)

    def _read_other(self, number: int, line: str) -> None:
        if not line.strip(_BLANK) or line.startswith("```"):
            return
        count = _COUNT.match(line) if line[0] in _COUNT_STARTS else None
        bare = line[count.end() :] if count else line
        if line not in self._counts and (table := Table.under(bare)):
            self._begin(table, is_counted=bool(count))
        elif (
            self._table
            and not _COMMENT.match(line)
            and (not self._is_a_log or self._table.fits(line))
        ):
            self._read_row(self._table, number, line)
        elif not self._table and _LIKE_A_ROW.match(line):
            self._rows_without_header.append((number, line))
        else:
            self._other_lines += 1
            self._has_nul |= "\0" in line

    def _begin(self, table: Table, is_counted: bool) -> None:
        self._table, self._rows_are_counted = table, is_counted
        self._settle()
        if table.unused:
            shown = ", ".join(ascii(name[:40]) for name in table.unused)
            self._assumed.note(f"these columns are not used: {shown}")
        for number, line in self._rows_without_header:
            self._read_row(table, number, line)
        self._rows_without_header.clear()

    def _read_row(self, table: Table, number: int, line: str) -> None:
        count = _COUNT.match(line + " ") if self._rows_are_counted else None
        if text := line[count.end() :] if count else line:
            self._add(number, text, table.row, int(count[1]) if count else 1)

    def _add(self, number: int, text: str, read: Reading, count: int) -> None:
        if text not in self._counts:
            if text not in self._faults:
                self._interpret(number, text, read)
            if text in self._faults:
                self._unreadable.append(Complaint(self._file, number, self._faults[text]))
                return
        self._counts[text] += count

    def _interpret(self, number: int, text: str, read: Reading) -> None:
        if self._remembered > _REMEMBERED_CHARACTERS:
            self._settle()
        self._remembered += len(text)
        try:
            self._meanings[text] = Entry(*read(text.strip("\n"), self._assumed), number)
            self._counts[text] = 0
        except recording.NewerVersion as error:
            raise self.refusal(number, str(error)) from None
        except ArgumentError as error:
            self._faults[text] = str(error)

    def _settle(self) -> None:
        """Forgets the texts, and adds their weights to their problems'."""
        for text, (problem, weight, line) in self._meanings.items():
            total = self._totals.setdefault(problem, _Total(line))
            total.weight += weight * self._counts[text]
        self._meanings, self._counts, self._faults, self._remembered = {}, {}, {}, 0

    def finish(self) -> Workload:
        self._settle()
        headless = "this is like a row of a table, but there is no header such as M,N,K"
        self._unreadable += [
            Complaint(self._file, number, headless) for number, _ in self._rows_without_header
        ]
        if not self._totals:
            raise self._nothing_found()
        entries, foreign = [], []
        for problem, total in self._totals.items():
            if isinstance(problem, Foreign):
                foreign.append(Inexpressible(*problem, total.weight, total.line))
            else:
                entries.append(Entry(problem, total.weight, total.line))
        notes = list(self._assumed.notes)
        return Workload(
            self._file, entries, foreign, sorted(self._unreadable), self._other_lines, notes
        )

    def _nothing_found(self) -> WorkloadError:
        if self._unreadable:
            return WorkloadError(self._unreadable)
        if self._has_nul:
            return self.refusal(1, "this is not UTF-8 text; unpack it, or save it as CSV in UTF-8")
        if self._table:
            return self.refusal(1, "this table has a header, but no rows")
        return self.refusal(
            1,
            "this holds no problem. A workload is a table with columns M, N and K; a log of AITER, "
            f"hipBLASLt, rocBLAS or TunableOp; or what {recording.VARIABLE} wrote",
        )
