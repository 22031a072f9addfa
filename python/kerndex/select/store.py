"""The SQLite file beside the libraries that keeps every timing, and the records chosen from them.

registry/c/records.cc reads the records too, for C callers.
"""

import json
import os
import re
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from kerndex.errors import LibraryError
from kerndex.ops import op_of
from kerndex.outputs import Kind, check_output
from kerndex.problems import fields_of, problem_to_json

STORE_NAME = "tuning.sqlite"
VERSION = 1
_APPLICATION_ID = int.from_bytes(b"KDXT")
_WAIT_SECONDS = 60

# A timing is of one candidate. A record is the timing that won when a problem was last tuned.
Table: TypeAlias = Literal["timings", "records"]
_TABLES: tuple[Table, ...] = ("timings", "records")
_COLUMNS = """
    problem INTEGER NOT NULL REFERENCES problems,
    target TEXT NOT NULL,
    compute_units INTEGER NOT NULL,
    instance TEXT NOT NULL,
    code TEXT NOT NULL,
    k_batch INTEGER NOT NULL,
    microseconds REAL,
    failure TEXT,
    device TEXT NOT NULL,
    at REAL NOT NULL,
    UNIQUE (problem, target, compute_units, instance, code, k_batch, at)
"""
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE problems (
        id INTEGER PRIMARY KEY,
        op TEXT NOT NULL,
        fields TEXT NOT NULL,
        stated TEXT NOT NULL,
        UNIQUE (op, fields)
    );
    CREATE TABLE timings ({_COLUMNS});
    CREATE TABLE records ({_COLUMNS});
"""


class StoredProblem(NamedTuple):
    """`op` and `fields` are its key, and `stated` is its JSON."""

    op: str
    fields: str
    stated: str


class Timing(NamedTuple):
    # In a Store, a StoredProblem.
    problem: Any
    target: str
    compute_units: int
    # The instance's id, and the digest that was its `code`.
    instance: str
    code: str
    k_batch: int
    # One of these two is None.
    microseconds: float | None
    failure: str | None
    device: str
    # Seconds since 1970.
    at: float


_OWN_COLUMNS = Timing._fields[1:]
_TYPES = (*StoredProblem.__annotations__.values(), *list(Timing.__annotations__.values())[1:])


def stored(problem: Any) -> StoredProblem:
    """Zeros at the end of the fields are dropped, so that a new field changes no key."""

    def trimmed(row: Sequence[int]) -> Sequence[int]:
        return row[: max((place + 1 for place, value in enumerate(row) if value), default=1)]

    parts = (",".join(str(int(value)) for value in trimmed(row)) for row in fields_of(problem))
    return StoredProblem(op_of(problem).name, ";".join(parts), json.dumps(problem_to_json(problem)))


def _makes_sense(timing: Timing, table: Table) -> bool:
    return (
        all(map(isinstance, (*timing.problem, *timing[1:]), _TYPES))
        and 0 < timing.k_batch < 2**31
        and (timing.microseconds is not None or (table == "timings" and timing.failure is not None))
        and _is_fields_text(timing.problem.fields)
    )


@lru_cache(1024)
def _is_fields_text(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,18}([,;]-?[0-9]{1,18})*", text) is not None


def damaged(path: Path, cause: object) -> LibraryError:
    return LibraryError(f"{path} is damaged ({cause}); restore it, or move it away to do without")


def store_at(path: Path) -> Path:
    """A library's folder stands for its tuning file."""
    return path / STORE_NAME if path.is_dir() else path


class Store:
    """Use it in a `with`. A damaged or newer file raises LibraryError, and is not touched."""

    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path = path
        if writable:
            check_output(path, Kind.TUNING_FILE)
        with self._naming_the_file():
            if writable and not path.exists():
                self._create()
            size = path.stat().st_size
            # A journal is left by a writer that was killed, and only a writer can undo its work.
            mode = "rw" if writable or Path(f"{path}-journal").exists() else "ro"
            self._connection = sqlite3.connect(
                f"{path.resolve().as_uri()}?mode={mode}", _WAIT_SECONDS, uri=True
            )
            try:
                self._check(size, thoroughly=writable)
            except BaseException:
                self._connection.close()
                raise

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LibraryError(f"{self.path} cannot be used: {error.strerror}") from None
        except (sqlite3.DatabaseError, UnicodeError) as error:
            # SQLite's plain error is how a missing table or column shows.
            broken = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in broken:
                raise damaged(self.path, error) from None
            raise LibraryError(f"{self.path} cannot be used: {error}") from None

    def _create(self) -> None:
        """It appears whole, so an empty file is never one of ours."""
        partial = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}")
        try:
            # SQLite would not say why it cannot create a file.
            partial.touch()
            with closing(sqlite3.connect(partial)) as connection:
                connection.executescript(_SCHEMA)
            if not self.path.exists():
                os.replace(partial, self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _pragma(self, name: str) -> Any:
        return self._connection.execute(f"PRAGMA {name}").fetchone()[0]

    def _check(self, size: int, thoroughly: bool) -> None:
        if self._pragma("application_id") != _APPLICATION_ID:
            raise damaged(self.path, "it is not a kerndex tuning file")
        if (version := self._pragma("user_version")) > VERSION:
            raise LibraryError(
                f"{self.path} has tuning format {version}, and this kerndex reads up to {VERSION}; "
                "upgrade kerndex"
            )
        # SQLite notices whole pages that are missing, but not part of the last one.
        if size % self._pragma("page_size"):
            raise damaged(self.path, "it is cut short")
        if thoroughly and (verdict := self._pragma("quick_check")) != "ok":
            raise damaged(self.path, verdict.splitlines()[-1])

    def rows(
        self, table: Table, problem: StoredProblem | None = None, **equal: str | int
    ) -> list[Timing]:
        """Those of that problem with the given values in the given columns, the newest first."""
        if problem:
            equal |= {"op": problem.op, "fields": problem.fields}
        columns = (*StoredProblem._fields, *_OWN_COLUMNS)
        conditions = "".join(f" AND {name} = :{name}" for name in columns if name in equal)
        query = (
            f"SELECT {', '.join(columns)} FROM {table} JOIN problems WHERE problem = id"
            f"{conditions} ORDER BY at DESC, instance, k_batch, fields"
        )
        with self._naming_the_file():
            found = self._connection.execute(query, equal)
            rows = [Timing(StoredProblem(*row[:3]), *row[3:]) for row in found]
        for row in rows:
            if not _makes_sense(row, table):
                raise damaged(self.path, f"a row of {table} makes no sense")
        return rows

    def add(self, timings: Iterable[Timing] = (), records: Iterable[Timing] = ()) -> int:
        """All or nothing. Returns how many of the timings were not there yet."""
        with self._naming_the_file(), self._connection:
            added = self._insert("timings", timings)
            self._insert("records", records)
        return added

    def _insert(self, table: Table, given: Iterable[Timing]) -> int:
        rows = list(given)
        self._connection.executemany(
            "INSERT OR IGNORE INTO problems (op, fields, stated) VALUES (?, ?, ?)",
            dict.fromkeys(row.problem for row in rows),
        )
        return self._connection.executemany(
            f"INSERT OR IGNORE INTO {table} SELECT id, {', '.join('?' * len(_OWN_COLUMNS))} "
            "FROM problems WHERE op = ? AND fields = ?",
            [(*row[1:], row.problem.op, row.problem.fields) for row in rows],
        ).rowcount


def merge(sources: Iterable[Path], destination: Path, targets: Sequence[str] = ()) -> int:
    """Adds their timings and records, of these targets or of all. Returns how many timings are new.

    Every source is read before anything is written.
    """
    found: dict[Table, list[Timing]] = {table: [] for table in _TABLES}
    for source in sources:
        with Store(store_at(source)) as store:
            for table, rows in found.items():
                rows += (row for row in store.rows(table) if not targets or row.target in targets)
    with Store(store_at(destination), writable=True) as store:
        return store.add(found["timings"], found["records"])
