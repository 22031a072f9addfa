"""The cache of compiled objects.

An object is named by a digest of all that goes into it, and appears by a rename, with its record
last. So a killed build leaves nothing half-written, and any number of builds can share a cache.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from kerndex.build.sources import digest, headers_digest, includes
from kerndex.build.toolchain import Recipe
from kerndex.errors import BuildError

Record: TypeAlias = dict[str, Any]
# No build, on any machine that shares the cache, can still be using a scratch folder this old.
_ABANDONED_SECONDS = 24 * 60 * 60


def sweep(cache: Path) -> None:
    """Removes from `cache` the scratch folders of builds that were killed."""
    for scratch in cache.glob("partial-*"):
        with suppress(OSError):
            if scratch.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(scratch)


def seal_of(key: str, code: str, usage: Any) -> str:
    """A digest of an object's `key`, `code` and `usage`, which shows a record that was changed."""
    return digest(key, code, json.dumps(usage))


@dataclass(frozen=True, eq=False)
class CachedObject:
    """The object that `recipe` compiles from the text `source`, in the folder `cache`."""

    cache: Path
    source: str
    recipe: Recipe
    source_suffix: str
    # Gives the kernels' resources, from the object and the compiler's log.
    inspect: Callable[[Path, str], Any] = lambda path, log: None

    @cached_property
    def _headers(self) -> tuple[str, ...]:
        return self.recipe.preamble + includes(self.source)

    @cached_property
    def key(self) -> str:
        """The digest of its inputs, which names its files."""
        return digest(self.source, headers_digest(self._headers), self.recipe.identity)

    def file(self, suffix: str) -> Path:
        """The path of its file with that `suffix`."""
        return self.cache / (self.key + suffix)

    @property
    def path(self) -> Path:
        """The path of the object itself."""
        return self.file(self.recipe.suffix)

    def record(self) -> Record | None:
        """What was noted when the object was compiled; None if either is missing or damaged."""
        try:
            record: Record = json.loads(self.file(".json").read_bytes())
            return record if record == self._record_of(self.path, record["usage"]) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def reuse(self) -> bool:
        """Whether it is in the cache and whole. Its record's date then says when it was wanted."""
        with suppress(OSError):
            os.utime(self.file(".json"))
        return self.record() is not None

    def _record_of(self, output: Path, usage: Any) -> Record:
        code = digest(output.read_bytes())
        return {"digest": code, "usage": usage, "seal": seal_of(self.key, code, usage)}

    def compile(self) -> None:
        """Compiles it into the cache. Raises BuildError with the compiler's messages."""
        with tempfile.TemporaryDirectory(dir=self.cache, prefix="partial-") as scratch:
            source, output, record = (
                Path(scratch, name) for name in ("source", "output", "record")
            )
            source.write_text(self.source, "utf-8")
            # The source stays, for reading and for the line numbers in a compiler's error.
            source = source.replace(self.file(self.source_suffix))
            log = self.recipe.compile(source, output)
            if headers_digest.__wrapped__(self._headers) != headers_digest(self._headers):
                raise BuildError("a header was changed during the build; build again")
            record.write_text(json.dumps(self._record_of(output, self.inspect(output, log))))
            output.replace(self.path)
            record.replace(self.file(".json"))
