"""Removes from the cache the objects that builds have not used lately."""

import fcntl
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kerndex.build.objects import seal_of

_LOCK = ".in-use"
_CACHED_FILE = re.compile(r"([0-9a-f]{32})\.(?:json|hip|cc|o|s|code|hsaco|cubin)")


class Trimmed(NamedTuple):
    """How many objects were removed and kept, and the bytes of their files."""

    removed: int
    removed_bytes: int
    kept: int
    kept_bytes: int


class _Entry(NamedTuple):
    last_used: float
    size: int
    files: list[Path]


@contextmanager
def _lock_file(cache: Path, mode: int) -> Iterator[int]:
    descriptor = os.open(cache / _LOCK, mode | os.O_CREAT, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def in_use(cache: Path) -> Iterator[None]:
    """Creates the folder `cache` if it is missing, and keeps `trim` from removing anything."""
    cache.mkdir(parents=True, exist_ok=True)
    with _lock_file(cache, os.O_RDONLY) as lock:
        # Builds work on a file system that has no locks. It is `trim` that fails there.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def trim(cache: Path, days: float, most_bytes: float) -> Trimmed:
    """Keeps in `cache` what was used in the last so many `days`, the latest `most_bytes` of it.

    It first waits for the builds that are using the cache.
    """
    if not _entries(cache):
        return Trimmed(0, 0, 0, 0)
    with _lock_file(cache, os.O_RDWR) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"waiting for the builds that use {cache}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        entries, oldest = sorted(_entries(cache), reverse=True), time.time() - days * 24 * 60 * 60
        kept = kept_bytes = 0
        for entry in entries:
            if entry.last_used < oldest or kept_bytes + entry.size > most_bytes:
                break
            kept, kept_bytes = kept + 1, kept_bytes + entry.size
        for entry in entries[kept:]:
            # The record goes last, so that an interrupted trim can still tell whose the rest are.
            for file in sorted(entry.files, key=lambda file: file.suffix == ".json"):
                file.unlink(missing_ok=True)
    gone = entries[kept:]
    return Trimmed(len(gone), sum(entry.size for entry in gone), kept, kept_bytes)


def _entries(cache: Path) -> list[_Entry]:
    by_key: dict[str, dict[Path, os.stat_result]] = {}
    with os.scandir(cache) as listing:
        for file in listing:
            if (name := _CACHED_FILE.fullmatch(file.name)) and file.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    by_key.setdefault(name[1], {})[Path(file)] = file.stat()
    return [
        _Entry(
            max(status.st_mtime for status in files.values()),
            sum(status.st_size for status in files.values()),
            list(files),
        )
        for key, files in by_key.items()
        # A kernel that did not compile leaves only its source.
        if cache / f"{key}.hip" in files or _has_record(cache, key)
    ]


def _has_record(cache: Path, key: str) -> bool:
    """Other programs name files by digests too, but do not write this seal."""
    try:
        record = json.loads((cache / f"{key}.json").read_bytes())
        return bool(record["seal"] == seal_of(key, record["digest"], record["usage"]))
    except (OSError, ValueError, KeyError, TypeError):
        return False
