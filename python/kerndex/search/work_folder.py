"""The folder where a search builds and times, and from which it resumes."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from kerndex.build.library import LibraryBuild
from kerndex.build.objects import CachedObject
from kerndex.build.trimming import in_use
from kerndex.errors import ArgumentError, KerndexError
from kerndex.formula import ceil_div
from kerndex.instance import Instance
from kerndex.manifest import read_manifests
from kerndex.outputs import Kind, write_output
from kerndex.search.compile_queue import CompileQueue
from kerndex.select.store import STORE_NAME
from kerndex.targets import Target
from kerndex.tune.pruning import manifest_of
from kerndex.tune.worker import Worker

_MARK = ".kerndex-search"
# Not .yaml, which would be read with the manifests of a folder above this one.
_SUFFIX = ".manifest"
_VERIFY_SECONDS = 600
# Most of verify's time goes on the host. Each process takes some of the GPU's memory, though.
_MOST_VERIFIERS, _LEAST_A_VERIFIER = 8, 3


class WorkFolder:
    """Builds instances of `target` in the folder `path`, with that `cache` and so many `jobs`."""

    def __init__(self, path: Path, target: Target, cache: Path, jobs: int) -> None:
        self.path, self.store = path, path / STORE_NAME
        self._target, self._cache, self._jobs = target, cache.resolve(), jobs
        self.queue = CompileQueue(LibraryBuild(target, [], path, self._cache).compile_one, jobs)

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
        with lock, in_use(self._cache), closing(self.queue):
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

    def link(self, instances: Iterable[Instance], target: Target, folder: Path) -> Path:
        """Builds the `instances` for `target` into `folder`, and gives the library's path."""
        folder.mkdir(exist_ok=True)
        own = [replace(instance, target=target.name) for instance in instances]
        library = LibraryBuild(target, own, folder, self._cache)
        missing = [
            each for each in (*library.runtime, *library.kernels.values()) if not each.reuse()
        ]
        with ThreadPoolExecutor(self._jobs) as pool:
            list(pool.map(CachedObject.compile, missing))
        library.link()
        return library.path

    def verify(self, instances: Sequence[Instance], target: Target) -> dict[Instance, str]:
        """The first failure of each of the `instances` that `kerndex verify` fails on `target`."""
        print(f"verifying {len(instances)} on {target.name}", file=sys.stderr)
        library = self.link(instances, target, self.path / "verify")
        count = min(self._jobs, _MOST_VERIFIERS, ceil_div(len(instances), _LEAST_A_VERIFIER))
        with ThreadPoolExecutor(count) as pool:
            shares = pool.map(
                _failures, [library] * count, (instances[at::count] for at in range(count))
            )
            return {instance: failure for share in shares for instance, failure in share}


def _failures(library: Path, instances: Sequence[Instance]) -> list[tuple[Instance, str]]:
    failures = []
    with closing(Worker(library)) as worker:
        for instance in instances:
            # Without a device it is not the instance that fails.
            worker.call("device")
            try:
                found = worker.call("verify", instance.id, timeout=_VERIFY_SECONDS)
            except KerndexError as error:
                found = [str(error)]
            failures += [(instance, failure) for failure in found[:1]]
    return failures
