"""Runs SCons on a request, and brings its errors back."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TypeAlias

from kerndex.build.request import Request, default_targets
from kerndex.catalog import library_name
from kerndex.errors import BuildError
from kerndex.limits import MAX_EXTENT
from kerndex.resources import SCONSTRUCT
from kerndex.signature.layout import whole

Folder: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
# SCons takes options from it that were meant for other builds, such as -n.
_FOREIGN_FLAGS = "SCONSFLAGS"


def build(
    manifests: Folder | None = None,
    *,
    targets: Names = (),
    ops: Names = (),
    dtypes: Names = (),
    out: Folder = "build",
    cache: Folder | None = None,
    jobs: int | None = None,
) -> list[Path]:
    """Compiles manifests into a shared library for each target, and returns the libraries' paths.

    SCons runs in a process of its own. A compiler's failure raises BuildError.

    Args:
        manifests: A manifest, or a folder of them. The default is the shipped ones.
        targets: The targets to build for. The default is `default_targets()`.
        ops: Build only these ops. The default is all.
        dtypes: Build only the instances with these input types. The default is all.
        out: The folder for the libraries, the C header and the CMake package.
        cache: The folder of compiled objects. The default is $KERNDEX_CACHE, else `out`/cache.
        jobs: How many compilers run at once. The default is one for each core.
    """
    return _build(_scons_in_subprocess, manifests, targets, ops, dtypes, out, cache, jobs)


def _build(
    scons: Callable[[list[str]], int],
    manifests: Folder | None,
    targets: Names,
    ops: Names,
    dtypes: Names,
    out: Folder,
    cache: Folder | None,
    jobs: int | None,
) -> list[Path]:
    variables = {
        "manifests": os.fspath(manifests or ""),
        "targets": _listed(targets) or _listed(default_targets()),
        "ops": _listed(ops),
        "dtypes": _listed(dtypes),
        "out": os.fspath(out),
        "cache": os.fspath(cache or ""),
    }
    request = Request.from_variables(variables)
    cores = len(os.sched_getaffinity(0)) if jobs is None else whole("jobs", jobs, 1, MAX_EXTENT)
    with tempfile.TemporaryDirectory() as scratch:
        failure = Path(scratch, "failure")
        options = ["-Q", "-s", "--no-site-dir", "-f", str(SCONSTRUCT), f"-j{cores}"]
        words = [f"{name}={value}" for name, value in variables.items()]
        status = scons([*options, *words, f"failure={failure}"])
        if failure.exists():
            raise pickle.loads(failure.read_bytes())
    if status != 0:
        raise BuildError(f"SCons ended with status {status}")
    return [Path(out, library_name(target)) for target in request.targets]


def _listed(names: Names) -> str:
    return names if isinstance(names, str) else ",".join(names)


def _scons_in_subprocess(arguments: list[str]) -> int:
    command = [sys.executable, "-P", "-m", "SCons", *arguments]
    environment = os.environ | {_FOREIGN_FLAGS: ""}
    return subprocess.run(
        command, env=environment, stdout=subprocess.DEVNULL, check=False
    ).returncode


def _scons_in_this_process(arguments: list[str]) -> int:
    import SCons.Script

    sys.argv[1:], os.environ[_FOREIGN_FLAGS] = arguments, ""
    try:
        with redirect_stdout(io.StringIO()):
            SCons.Script.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


# Saves starting Python again. SCons runs only once a process, so this is for commands.
build_in_this_process = partial(_build, _scons_in_this_process)
