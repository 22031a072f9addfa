"""The SCons graph. SConstruct calls `declare`, for `scons` and `kerndex build` alike.

SCons schedules the work, but does not decide what is stale: it takes no lock, and after a kill it
can link a half-written object. Objects are named by their inputs instead, and those that are
present and whole get no node, which also keeps a build with nothing to do quick.
"""

import atexit
import gc
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from SCons.Script import Action, DefaultEnvironment, SConsignFile
from tqdm import tqdm

from kerndex.build.library import FOR_C, LibraryBuild
from kerndex.build.objects import CachedObject, sweep
from kerndex.build.request import Request
from kerndex.build.sources import kernel_source
from kerndex.build.template_lines import with_template_lines
from kerndex.build.trimming import in_use
from kerndex.errors import BuildError, KerndexError, counted
from kerndex.instance import Instance
from kerndex.outputs import Kind, check_output
from kerndex.progress import Progress
from kerndex.resources import PROJECTS
from kerndex.targets import TARGETS

_FAILED = 2


def declare(variables: Mapping[str, str]) -> None:
    """Declares the build that SCons's name=value arguments, `variables`, ask for."""
    # All that a build makes lives until it ends, so collecting would only cost time.
    gc.disable()
    environment = DefaultEnvironment(tools=[])
    # Otherwise SCons leaves a database of its own in the current folder.
    SConsignFile(None)
    failures = _Failures(variables.get("failure"))
    if failures.attempt(lambda: _declare(environment, Request.from_variables(variables), failures)):
        sys.exit(_FAILED)


class _Failures:
    """Under `scons` they are printed. `build` names a file for them, and raises what it holds."""

    def __init__(self, file: str | None) -> None:
        self._file, self._writing = Path(file) if file else None, threading.Lock()
        self._errors: list[KerndexError] = []

    def attempt(self, work: Callable[[], None]) -> int:
        try:
            work()
        except OSError as error:
            self._report(BuildError(f"{error.filename or 'the build'}: {error.strerror}"))
        except KerndexError as error:
            self._report(error)
        except KeyboardInterrupt as interrupt:
            # SCons hears of it too, and says so under `scons`.
            self._leave(interrupt)
        else:
            return 0
        return _FAILED

    def attempt_step(self, work: Callable[[], None]) -> int:
        """The status for SCons, which adds a line of its own for each step that fails."""
        if not self._file:
            return self.attempt(work)
        if not self._file.exists():
            self.attempt(work)
        return 0

    def _report(self, error: KerndexError) -> None:
        self._errors.append(error)
        self._leave(BuildError("\n".join(map(str, self._errors))) if self._errors[1:] else error)
        if not self._file:
            tqdm.write(str(error), sys.stderr)

    def _leave(self, error: BaseException) -> None:
        if self._file:
            with self._writing:
                self._file.write_bytes(pickle.dumps(error))


def _lock(request: Request) -> None:
    """Held until the process ends. The kernel releases it if the process is killed."""
    lock = FileLock(request.out / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"waiting for another build in {request.out}", file=sys.stderr)
        lock.acquire()
    atexit.register(lock.release)


def _compile(compiled: CachedObject, instance: Instance | None) -> None:
    try:
        compiled.compile()
    except BuildError as error:
        what, log = "kerndex's runtime", str(error)
        source = compiled.file(compiled.source_suffix)
        if instance:
            what = f"{instance.origin}: {instance.id}"
            # The marks can upset a template that computes with its own text.
            with suppress(BuildError):
                marked = kernel_source(instance, TARGETS[instance.target], marked=True)
                log = with_template_lines(log, source.name, compiled.source, marked)
        raise BuildError(f"{what} did not compile, from {source}:\n{log}") from None


def _declare(environment: Any, request: Request, failures: _Failures) -> None:
    libraries = [
        LibraryBuild(target, instances, request.out, request.cache)
        for target, instances in request.instances().items()
    ]
    request.out.mkdir(parents=True, exist_ok=True)
    _lock(request)
    held = ExitStack()
    held.enter_context(in_use(request.cache))
    atexit.register(held.close)
    progress = Progress("step")

    def step(name: str, work: Callable[[], None], needs: list[Any]) -> Any:
        def run(**_: Any) -> int:
            status = failures.attempt_step(work)
            progress.advance()
            return status

        progress.total += 1
        return environment.AlwaysBuild(environment.Alias(name, needs, Action(run, None)))

    nodes: dict[str, Any] = {}
    goals = []
    for library in libraries:
        heading = f"{library.path.name}: {counted(len(library.instances), 'instance')}"
        # A project's code may read anything, so only its generated sources tell what has changed.
        if not PROJECTS and library.is_current():
            tqdm.write(f"{heading}, up to date", sys.stderr)
            continue
        check_output(library.path, Kind.LIBRARY)
        for name in FOR_C:
            check_output(request.out / name, Kind.SOURCE)
        wanted: list[tuple[Instance | None, CachedObject]] = [
            (None, compiled) for compiled in library.runtime
        ]
        missing = [pair for pair in (*wanted, *library.kernels.items()) if not pair[1].reuse()]
        for instance, compiled in missing:
            if compiled.key not in nodes:
                nodes[compiled.key] = step(compiled.key, partial(_compile, compiled, instance), [])
        kernels = sum(instance is not None for instance, _ in missing)
        tqdm.write(f"{heading}, {kernels} to compile", sys.stderr)
        goals += step(
            library.target.name, library.link, [nodes[compiled.key] for _, compiled in missing]
        )
    if goals:
        sweep(request.cache)
    environment.Default(environment.Alias("kerndex", goals))
    atexit.register(progress.close)
