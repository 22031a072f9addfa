"""KERNDEX_RECORD: the problems of a running program's calls, and how often.

Each line is a whole record, with its version, and is added by one write. So processes can share a
file, files can be joined, and the counts of a problem's lines add up.
"""

import atexit
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.limits import VECTOR_BYTES
from kerndex.ops import op_of
from kerndex.outputs import Kind, check_output
from kerndex.problems import problem_from_json, problem_to_json, usable

VARIABLE = "KERNDEX_RECORD"
VERSION = 1
MARK = "kerndex_workload"
_HOST = "host"
_MOST_TALLIES = 4096
# A count is written when it has grown by this factor, which bounds what a kill loses.
_GROWTH = 9 / 8


class NewerVersion(Exception):
    """The rest of the file cannot be trusted to mean what it seems to."""


def record_text(problem: Any, count: int, place: str | None = None) -> str:
    """The line for `count` calls of `problem`, made at `place`: "host" or a GPU's vendor."""
    record = {MARK: VERSION, "count": count, "problem": problem_to_json(problem)}
    if place:
        record["place"] = place
    return json.dumps(record, separators=(",", ":")) + "\n"


def read_record(text: str, note: Callable[[str], None]) -> tuple[Any, int]:
    """The problem in `text`, and how many calls it had. `note` is told of doubtful alignment."""
    try:
        # Another process may have written on after the record.
        record, _ = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"this record is damaged or cut short ({error})") from None
    version, count = record.get(MARK), record.get("count", 1)
    if type(version) is int and version > VERSION:
        raise NewerVersion(
            f"this record has version {version}, and this kerndex reads up to {VERSION}; upgrade "
            "kerndex"
        )
    if version != VERSION:
        raise ArgumentError(f"{MARK} must be a version, such as {VERSION}")
    if type(count) is not int or not 0 <= count < 2**63:
        raise ArgumentError("count must be a whole number, 0 or more")
    problem = usable(problem_from_json(record.get("problem")))
    if record.get("place") in (_HOST, None) and (names := _less_aligned(problem)):
        where = "was recorded" if "place" in record else "may have been recorded"
        note(
            f"a {op_of(problem).name} {where} on the host, with less than {VECTOR_BYTES}-byte "
            f"alignment of {', '.join(names)}. A card aligns each allocation, so a faster instance "
            "may take it there; record on the card, or from copies of these tensors"
        )
    return problem, count


def _less_aligned(problem: Any) -> list[str]:
    layouts = op_of(problem).layouts(problem)
    names = (name for name, layout in layouts.items() if layout.alignment < VECTOR_BYTES)
    return sorted({name.partition("[")[0] for name in names})


@dataclass(slots=True)
class _Tally:
    problem: Any
    place: str | None
    # The recorder's table at the time. A tally of an earlier one is closed.
    table: object
    calls: int = 0
    written: int = 0


class Recorder:
    """Counts calls, and appends the counts to the file at `path`."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._has_failed = False
        self._start()
        atexit.register(self.flush)
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        """A forked child starts anew, since its parent writes the calls so far."""
        self._tallies: dict[Any, _Tally] = {}
        self._lock = threading.RLock()
        self._flushes_as_a_worker = False

    def counter(self, problem: Any, place: str | None = None) -> Callable[[], None]:
        """What counts one call of `problem` with tensors at `place`, as in `record_text`."""
        # The tally is kept, since hashing a problem is slow.
        tally = _Tally(problem, place, None)

        def count() -> None:
            nonlocal tally
            with self._lock:
                if tally.table is not self._tallies:
                    tally = self._tallies.get((problem, place)) or self._new_tally(problem, place)
                tally.calls += 1
                if tally.calls > tally.written * _GROWTH:
                    self._write([tally])

        return count

    def flush(self) -> None:
        """Writes every call that is not written yet."""
        with self._lock:
            self._write([tally for tally in self._tallies.values() if tally.calls > tally.written])

    def _new_tally(self, problem: Any, place: str | None) -> _Tally:
        # A worker of multiprocessing leaves without running what atexit holds.
        if not self._flushes_as_a_worker and (util := sys.modules.get("multiprocessing.util")):
            util.Finalize(None, self.flush, exitpriority=0)
            self._flushes_as_a_worker = True
        if len(self._tallies) >= _MOST_TALLIES:
            self.flush()
            self._tallies = {}
        tally = self._tallies[problem, place] = _Tally(problem, place, self._tallies)
        return tally

    def _write(self, tallies: list[_Tally]) -> None:
        if not tallies:
            return
        text = "".join(
            record_text(tally.problem, tally.calls - tally.written, tally.place)
            for tally in tallies
        )
        for tally in tallies:
            tally.written = tally.calls
        try:
            with open(self._path, "ab", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            # The program matters more than its record.
            if not self._has_failed:
                self._has_failed = True
                warnings.warn(
                    f"{VARIABLE}: cannot write {self._path}: {error.strerror}", stacklevel=1
                )


@cache
def _recorder_to(path: str) -> Recorder | None:
    try:
        check_output(Path(path), Kind.WORKLOAD)
    except ArgumentError as error:
        warnings.warn(f"{VARIABLE}: nothing is recorded, as {error}", stacklevel=1)
        return None
    return Recorder(path)


def active_recorder() -> Recorder | None:
    """The recorder of the file that the environment names, if it names one."""
    path = os.environ.get(VARIABLE)
    return _recorder_to(path) if path else None
