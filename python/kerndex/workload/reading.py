"""From a file in any of the formats, or in several at once, to its distinct problems."""

import io
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, Complaint, WorkloadError, counted, unknown
from kerndex.targets import target_named
from kerndex.workload import aiter, lines, logs, recording
from kerndex.workload.tables import Table
from kerndex.workload.values import Defaults, Parser, Unsupported

MAX_BYTES = 4 * 2**30
MAX_LINE = 16 * 2**20
STANDARD_INPUT = "-"
_REMEMBERED_CHARACTERS = 64 * 2**20
_LIKE_A_ROW = re.compile(r"(?:[0-9]+ )?\"?[0-9]+\"?(?: *[,;\t] *\"?[0-9]+\"?){2}(?![0-9.])")
# A spreadsheet's #N/A or #### in the first cell is none.
_COMMENT = re.compile(r"#(?![#A-Z][#A-Z/0!?]+[,;\t])")
_NUMBERED_LABEL = re.compile(r"# ?[0-9]")
_COMMENTED_COMMAND = re.compile(r"\s*#+\s*(?:\S*/)?")
_BLANK = ' \t,;|"-:\x1a'


class Entry(NamedTuple):
    """One of a workload's distinct problems."""

    problem: Any
    # How often it occurs, and where first.
    weight: float
    line: int


class Inexpressible(NamedTuple):
    """A problem that no op of kerndex can express."""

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
    # Lines that hold no problem, such as a server's other output.
    other_lines: int
    # What the reader passed over or had to settle.
    notes: list[str]
    _entries_by_fp8: dict[str, list[Entry]] = field(default_factory=dict, repr=False)

    def entries_for(self, target: str) -> list[Entry]:
        """`entries`, with the kind of fp8 that `target` has. It must be one that was read for."""
        return self._entries_by_fp8.get(_fp8_of(target), self.entries)


def _fp8_of(target: str) -> str:
    return "fp8_fnuz" if "fp8_fnuz" in target_named(target).instructions else "fp8"


def read_workload(
    path: str | os.PathLike[str],
    dtype: Any = None,
    *,
    out_dtype: Any = None,
    scales: str | None = None,
    targets: str | Iterable[str] = (),
) -> Workload:
    """The distinct problems in the file at `path`, in order. Raises WorkloadError if it has none.

    `dtype`, `out_dtype` and `scales` hold for the lines that do not name or imply their own. Where
    a line does not tell the two kinds of fp8 apart, it has the kind of the first of `targets`.
    """
    if scales not in (None, *aiter.SCALES):
        raise ArgumentError(unknown("scales", scales, aiter.SCALES))
    defaults = Defaults(
        None if dtype is None else dtype_name(dtype),
        None if out_dtype is None else dtype_name(out_dtype, "out_dtype"),
        scales,
    )
    kinds = [_fp8_of(name) for name in ([targets] if isinstance(targets, str) else targets)]
    kinds = kinds or ["fp8_fnuz" if defaults.dtype == "fp8_fnuz" else "fp8"]
    is_piped = path == STANDARD_INPUT
    reader = _Reader("<stdin>" if is_piped else os.fspath(path), defaults, kinds)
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
    except lines.LineTooLong as error:
        raise reader.refusal(
            error.args[0], f"a line may be {MAX_LINE // 2**20} MiB at most"
        ) from None
    except (OSError, io.UnsupportedOperation) as error:
        raise reader.refusal(1, f"cannot be read: {error.strerror or error}") from None
    return reader.finish()


@dataclass(slots=True)
class _Total:
    line: int
    weight: float = 0


class _Reader:
    def __init__(self, file: str, defaults: Defaults, fp8_kinds: list[str]) -> None:
        self._file, self._file_name, self._note = file, os.path.basename(file), defaults.note
        # Each text is parsed for each kind of fp8, so a key of `_totals` has a problem for each.
        self._defaults = [replace(defaults, fp8=kind) for kind in dict.fromkeys(fp8_kinds)]
        self._totals: dict[tuple[Any, ...], _Total] = {}
        # For each remark on a kind of line: the first such line, and how many there are.
        self._passed_over: dict[str, tuple[str, int]] = {}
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

    def read(self, raw_lines: Iterable[str]) -> None:
        for number, line in lines.cleaned(raw_lines, MAX_LINE):
            first = logs.FIRST_WORDS.search(line)
            if first is None:
                self._read_other(number, line.strip(" \n"))
                continue
            # Most lines of a long log repeat a known text, after a prefix such as the time.
            start = first.start()
            text, prefix = line[start:], line[:start]
            if text in self._counts and "#" not in prefix and not prefix[-1:].isalpha():
                self._counts[text] += self._count_in(prefix)
            else:
                self._read_new(number, line)

    def _read_new(self, number: int, line: str) -> None:
        found = logs.problems_in(line)
        # A table may have a column of rocBLAS's function names.
        if not found or (
            self._table and found[0][2] is logs.ROCBLAS_TRACE and self._table.fits(line)
        ):
            self._read_other(number, line.strip(" \n"))
            return
        self._is_a_log, prefix = True, line[: found[0][0]]
        if _COMMENTED_COMMAND.fullmatch(prefix.removesuffix("- ")):
            self._pass_over(number, line, "a comment")
            return
        count = self._count_in(prefix)
        for _, text, parse in found:
            self._add(number, text, parse, count)

    def _count_in(self, prefix: str) -> int:
        if not prefix or prefix[0] not in lines.NUMBER_STARTS:
            return 1
        count, doubt = lines.count_in(prefix)
        if doubt:
            self._note(doubt)
        return count

    def _read_other(self, number: int, line: str) -> None:
        if not line.strip(_BLANK) or line.startswith("```"):
            return
        count, bare = lines.split_count(line)
        if line not in self._counts and (table := Table.under(bare, self._file_name)):
            self._begin(table, is_counted=count is not None)
        elif unknown_form := logs.unknown_form(line):
            self._report(number, unknown_form)
        elif self._table and (not self._is_a_log or self._table.fits(line)):
            self._read_row(self._table, number, line)
        elif not self._table and _LIKE_A_ROW.match(line):
            self._rows_without_header.append((number, line))
        else:
            self._other_lines += 1
            self._has_nul |= "\0" in line

    def _report(self, number: int, line: logs.Unknown) -> None:
        self._is_a_log = True
        if line.may_hold_a_problem:
            cause = (
                f"this line of {line.source} is in no form that kerndex knows: {line.text[:100]!a}"
            )
            self._unreadable.append(Complaint(self._file, number, cause))
        else:
            self._pass_over(number, line.text, f"an unknown message of {line.source} with no shape")

    def _pass_over(self, number: int, line: str, what: str) -> None:
        first, count = self._passed_over.get(what) or (f"{number}: {line.strip()[:100]!a}", 0)
        self._passed_over[what] = first, count + 1

    def _begin(self, table: Table, is_counted: bool) -> None:
        self._table, self._rows_are_counted = table, is_counted
        self._settle()
        if table.unused:
            shown = ", ".join(ascii(name[:40]) for name in table.unused)
            self._note(f"these columns are not used: {shown}")
        for number, line in self._rows_without_header:
            self._read_row(table, number, line)
        self._rows_without_header.clear()

    def _read_row(self, table: Table, number: int, line: str) -> None:
        count, text = lines.split_count(line + " ") if self._rows_are_counted else (None, line)
        text = text.rstrip(" ")
        if text in self._counts:
            self._counts[text] += count or 1
        elif _COMMENT.match(text) and not table.is_labelled(text):
            self._other_lines += 1
        elif _COMMENT.match(text) and not _NUMBERED_LABEL.match(text):
            self._pass_over(number, text, "a comment")
        elif table.is_total(text):
            self._pass_over(number, text, "a total of other rows")
        elif text:
            self._add(number, text, table.row, count or 1)

    def _add(self, number: int, text: str, read: Parser, count: int) -> None:
        if text not in self._counts:
            if text not in self._faults:
                self._interpret(number, text, read)
            if text in self._faults:
                self._unreadable.append(Complaint(self._file, number, self._faults[text]))
                return
        self._counts[text] += count

    def _interpret(self, number: int, text: str, read: Parser) -> None:
        if self._remembered > _REMEMBERED_CHARACTERS:
            self._settle()
        self._remembered += len(text)
        try:
            problems, weights = zip(
                *(read(text.strip("\n"), defaults) for defaults in self._defaults), strict=True
            )
            self._meanings[text] = Entry(problems, weights[0], number)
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
        entries: dict[str, list[Entry]] = {defaults.fp8: [] for defaults in self._defaults}
        inexpressible = []
        for problems, total in self._totals.items():
            if unsupported := next((own for own in problems if isinstance(own, Unsupported)), None):
                inexpressible.append(Inexpressible(*unsupported, total.weight, total.line))
                continue
            for own, problem in zip(entries.values(), problems, strict=True):
                own.append(Entry(problem, total.weight, total.line))
        for what, (first, count) in self._passed_over.items():
            self._note(f"passed over as {what}: {counted(count, 'line')}, from line {first}")
        return Workload(
            self._file,
            entries[self._defaults[0].fp8],
            inexpressible,
            sorted(self._unreadable),
            self._other_lines,
            list(self._defaults[0].notes),
            entries,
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
