"""The SQLite file beside the libraries that keeps every timing, and the records chosen from them.

registry/c/records.cc reads it too, for C callers, with the queries of `constants_for_c`.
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

from kerndex.catalog import Catalog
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
    CREATE INDEX failures ON timings (target) WHERE failure IS NOT NULL;
"""
_NEWEST_FIRST = "ORDER BY at DESC, instance, k_batch, fields"

WRONG_RESULT = "wrong result"
# The failures that only a wrong kernel causes, as patterns for SQL's LIKE. The others, such as a
# timeout, a kill or a lack of memory, count against the candidate for that one problem alone.
_FAULTS = (
    f"{WRONG_RESULT}%",
    "the emulated kernel failed%",
    # HIP aborts the process on a memory fault.
    *(f"it crashed: {signal}" for signal in ("Segmentation fault", "Bus error", "Aborted")),
    *(f"%illegal%{what}%" for what in ("address", "memory access", "instruction")),
    "%misaligned_address%",
)
_IS_FAULT = "failure IS NOT NULL AND failure NOT LIKE '%out of host memory' AND ({})".format(
    " OR ".join(f"failure LIKE '{pattern}'" for pattern in _FAULTS)
)


def constants_for_c(target: str) -> dict[str, int | str]:
    """What the library for that `target` must know to read the file."""
    where = f"JOIN problems WHERE problem = id AND target = '{target}'"
    return {
        "version": VERSION,
        "application_id": _APPLICATION_ID,
        "records_query": "SELECT instance, code, op, fields, compute_units, k_batch FROM records "
        f"{where} {_NEWEST_FIRST}",
        "faults_query": f"SELECT instance, code, failure FROM timings {where} AND {_IS_FAULT} "
        f"{_NEWEST_FIRST}",
    }


class StoredProblem(NamedTuple):
    """`op` and `fields` are its key, and `stated` is its JSON."""

    op: str
    fields: str
    stated: str


class Timing(NamedTuple):
    """One measurement of one candidate on one problem, or its failure."""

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
    """A `problem` as the file holds it. Trailing zeros go, so that a new field changes no key."""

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
    """The error for the tuning file at `path`, which is damaged in the way that `cause` says."""
    return LibraryError(f"{path} is damaged ({cause}); restore it, or move it away to do without")


def store_at(path: Path) -> Path:
    """The tuning file at `path`, or in it if it is a library's folder."""
    return path / STORE_NAME if path.is_dir() else path


class Store:
    """The tuning file at `path`, for a `with` block. If `writable`, it is created where missing.

    A damaged or newer file raises LibraryError, and is not touched.
    """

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
        """The rows of `table`, newest first.

        `problem` keeps those of one problem, and `equal` those with these values in these columns.
        """
        if problem:
            equal |= {"op": problem.op, "fields": problem.fields}
        return self._rows(table, "TRUE", equal)

    def disqualified(self, catalog: Catalog) -> dict[str, Timing]:
        """By id, the instances of `catalog` that were found wrong, each with its latest fault.

        A fault counts for every problem and any number of compute units, for as long as the code
        is the same. A later pass does not clear it, since a race passes most of the time.
        """
        codes = {instance.id: instance.code for instance in catalog.instances}
        faults = self._rows("timings", _IS_FAULT, {"target": catalog.target.name})
        return {row.instance: row for row in faults[::-1] if codes.get(row.instance) == row.code}

    def _rows(self, table: Table, condition: str, equal: dict[str, str | int]) -> list[Timing]:
        columns = (*StoredProblem._fields, *_OWN_COLUMNS)
        condition += "".join(f" AND {name} = :{name}" for name in columns if name in equal)
        query = (
            f"SELECT {', '.join(columns)} FROM {table} JOIN problems WHERE problem = id AND "
            f"{condition} {_NEWEST_FIRST}"
        )
        with self._naming_the_file():
            found = self._connection.execute(query, equal)
            rows = [Timing(StoredProblem(*row[:3]), *row[3:]) for row in found]
        for row in rows:
            if not _makes_sense(row, table):
                raise damaged(self.path, f"a row of {table} makes no sense")
        return rows

    def add(self, timings: Iterable[Timing] = (), records: Iterable[Timing] = ()) -> int:
        """Adds all of the `timings` and `records`, or none. Returns how many timings are new."""
        with self._naming_the_file(), self._connection:
            added = self._insert("timings", timings)
            self._insert("records", records)
        return added

    def forget(self, instance: str, targets: Sequence[str] = ()) -> int:
        """Removes the rows of the `instance` with that id, on those `targets` or on all.

        Returns how many timings it had.
        """
        where = "instance = ?" + f" AND target IN ({', '.join('?' * len(targets))})" * bool(targets)
        with self._naming_the_file(), self._connection as connection:
            values = (instance, *targets)
            connection.execute(f"DELETE FROM records WHERE {where}", values)
            return connection.execute(f"DELETE FROM timings WHERE {where}", values).rowcount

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
    """Adds the rows of the `sources` to the `destination`: of those `targets`, or of all.

    Every source is read before anything is written. Returns how many timings are new.
    """
    found: dict[Table, list[Timing]] = {table: [] for table in _TABLES}
    for source in sources:
        with Store(store_at(source)) as store:
            for table, rows in found.items():
                rows += (row for row in store.rows(table) if not targets or row.target in targets)
    with Store(store_at(destination), writable=True) as store:
        return store.add(found["timings"], found["records"])
