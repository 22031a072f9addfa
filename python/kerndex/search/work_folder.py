"""The folder where a search builds and times, and from which it resumes."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from kerndex.build import build
from kerndex.build.library import LibraryBuild
from kerndex.build.trimming import in_use
from kerndex.errors import ArgumentError, BuildError, KerndexError
from kerndex.instance import Instance
from kerndex.manifest import read_manifests
from kerndex.outputs import Kind, write_output
from kerndex.progress import Progress
from kerndex.select.store import STORE_NAME
from kerndex.targets import Target
from kerndex.tune.pruning import manifest_of
from kerndex.tune.worker import Worker

_MARK = ".kerndex-search"
# Not .yaml, which would be read with the manifests of a folder above this one.
_SUFFIX = ".manifest"
_VERIFY_SECONDS = 600


class WorkFolder:
    """Builds instances of `target` in the folder `path`, with that `cache` and so many `jobs`."""

    def __init__(self, path: Path, target: Target, cache: Path, jobs: int) -> None:
        self.path, self.store = path, path / STORE_NAME
        self._target, self._cache, self._jobs = target, cache.resolve(), jobs
        self._builder = LibraryBuild(target, [], path, self._cache)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Creates the folder, or takes over one that a search made. Any other is refused."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / _MARK).exists() and any(self.path.iterdir()):
            raise ArgumentError(f"{self.path} holds files that no search made; name another --work")
        (self.path / _MARK).touch()
        try:
            lock = FileLock(self.path / f"{_MARK}.lock").acquire(timeout=0)
        except Timeout:
            raise ArgumentError(
                f"another search is using {self.path}; name another --work"
            ) from None
        with lock, in_use(self._cache):
            yield

    def tried(self, op: str) -> list[Instance]:
        """The proposals for the `op` of that name which have been compiled, by any search."""
        file = self.path / f"tried-{op}{_SUFFIX}"
        found = read_manifests(file) if file.exists() else []
        # They are saved with allow_spills where they spill, which is no permission to keep them.
        return [replace(own, allow_spills=False) for own in found]

    def remember(self, proposals: Sequence[Instance]) -> None:
        """Adds the `proposals` to those that were `tried`."""
        for op in {own.op for own in proposals}:
            both = [*self.tried(op), *(own for own in proposals if own.op == op)]
            write_output(self.path / f"tried-{op}{_SUFFIX}", Kind.MANIFEST, manifest_of(both))

    def compile(
        self, instances: Sequence[Instance], deadline: float
    ) -> dict[Instance, Instance | BuildError]:
        """Each of the `instances` as it is built, or the compiler's error.

        It leaves out those that it has not begun by the `deadline`, a time of `time.monotonic`.
        """

        def attempt(instance: Instance) -> Instance | BuildError | None:
            try:
                return self._builder.compile_one(instance) if time.monotonic() < deadline else None
            except BuildError as error:
                return error
            finally:
                progress.advance()

        progress = Progress("instance", len(instances))
        with closing(progress), ThreadPoolExecutor(self._jobs) as pool:
            results = zip(instances, pool.map(attempt, instances), strict=True)
            return {instance: result for instance, result in results if result}

    def link(self, instances: Iterable[Instance], target: Target, folder: Path) -> Path:
        """Builds the `instances` for `target` into `folder`, and gives the library's path."""
        manifest = folder / f"library{_SUFFIX}"
        write_output(manifest, Kind.MANIFEST, manifest_of(instances))
        return build(manifest, targets=target.name, out=folder, cache=self._cache, jobs=self._jobs)[
            0
        ]

    def verify(self, instances: Sequence[Instance], target: Target) -> dict[Instance, str]:
        """The first failure of each of the `instances` that `kerndex verify` fails on `target`."""
        print(f"verifying {len(instances)} on {target.name}", file=sys.stderr)
        failures = {}
        with closing(Worker(self.link(instances, target, self.path / "verify"))) as worker:
            for instance in instances:
                # Without a device it is not the instance that fails.
                worker.call("device")
                try:
                    found = worker.call("verify", instance.id, timeout=_VERIFY_SECONDS)
                except KerndexError as error:
                    found = [str(error)]
                if found:
                    failures[instance] = found[0]
        return failures
