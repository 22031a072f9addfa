"""The cache of compiled objects.

An object is named by a digest of all that goes into it, and appears by a rename, with its record
last. So a killed build leaves nothing half-written, and any number of builds can share a cache.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from kerndex.build.sources import digest, headers_digest, includes
from kerndex.build.toolchain import Recipe
from kerndex.errors import BuildError

Record: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class CachedObject:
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
        return digest(self.source, headers_digest(self._headers), self.recipe.identity)

    def file(self, suffix: str) -> Path:
        return self.cache / (self.key + suffix)

    @property
    def path(self) -> Path:
        return self.file(self.recipe.suffix)

    def record(self) -> Record | None:
        """What was noted when the object was compiled; None if either is missing or damaged."""
        try:
            record: Record = json.loads(self.file(".json").read_bytes())
            return record if record["digest"] == digest(self.path.read_bytes()) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def compile(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.cache, prefix="partial-") as scratch:
            source, output, record = (
                Path(scratch, name) for name in ("source", "output", "record")
            )
            source.write_text(self.source)
            # The source stays, for reading and for the line numbers in a compiler's error.
            source = source.replace(self.file(self.source_suffix))
            log = self.recipe.compile(source, output)
            if headers_digest.__wrapped__(self._headers) != headers_digest(self._headers):
                raise BuildError("a header was changed during the build; build again")
            noted = {"digest": digest(output.read_bytes()), "usage": self.inspect(output, log)}
            record.write_text(json.dumps(noted))
            output.replace(self.path)
            record.replace(self.file(".json"))
