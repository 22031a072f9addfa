"""The stored timings, with their problems as objects."""

import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from kerndex.errors import ArgumentError, counted
from kerndex.problems import problem_from_json
from kerndex.select import Selector
from kerndex.select.store import Store, Table, Timing, damaged, store_at

# An instance's id and a k_batch.
Candidate: TypeAlias = tuple[str, int]


def read_timings(path: str | os.PathLike[str] = "build") -> list[Timing]:
    """Every timing that `tune` has stored, the newest first.

    Args:
        path: A folder of built libraries, or a tuning file.
    """
    return read_table(Path(path), "timings")


def read_table(path: Path, table: Table) -> list[Timing]:
    """The rows of `table` in the tuning file at or in `path`, the newest first.

    Leaves out, with a warning, the problems that only a project or a later release can state.
    """
    file = store_at(path)
    if file != path and not file.exists():
        return []
    with Store(file) as store:
        rows = store.rows(table)
    problems: dict[Any, Any] = {}
    causes = []
    for own in dict.fromkeys(row.problem for row in rows):
        try:
            problems[own] = problem_from_json(json.loads(own.stated))
        except ArgumentError as error:
            causes.append(error)
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"a problem cannot be read: {error}") from None
    if causes:
        warnings.warn(
            f"{file}: left out {counted(len(causes), 'problem')} that may need --project or a "
            f"newer kerndex: {causes[0]}",
            stacklevel=3,
        )
    return [row._replace(problem=problems[row.problem]) for row in rows if row.problem in problems]


def latest(selector: Selector, newest_first: Iterable[Timing]) -> dict[Candidate, Timing]:
    """Of one problem's timings, `newest_first`, each candidate's last with `selector`'s code."""
    found: dict[Candidate, Timing] = {}
    for timing in newest_first:
        if not selector.staleness(timing):
            found.setdefault((timing.instance, timing.k_batch), timing)
    return found
