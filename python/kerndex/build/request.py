"""What to build, and running SCons on it."""

import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from kerndex import errors
from kerndex.catalog import library_name
from kerndex.dispatch.devices import found_gpus
from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, BuildError, Complaint, ManifestError, unknown
from kerndex.instance import Instance
from kerndex.manifest import read_manifests
from kerndex.ops import op_named
from kerndex.resources import SCONSTRUCT
from kerndex.targets import TARGETS, Target, target_named

_VARIABLES = ("manifests", "targets", "ops", "dtypes", "out", "cache", "failure")
_WITHOUT_A_GPU = ("gfx942", "emu-gfx942")


@dataclass(frozen=True)
class Request:
    manifests: Path | None
    targets: tuple[Target, ...]
    ops: frozenset[str]
    dtypes: frozenset[str]
    out: Path
    cache: Path

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Request":
        """From SCons's name=value arguments. Lists are separated by commas."""
        for name in variables.keys() - set(_VARIABLES):
            raise ArgumentError(unknown("variable", name, _VARIABLES[:-1]))

        def listed(name: str) -> list[str]:
            return [item for item in variables.get(name, "").split(",") if item.strip()]

        def path(name: str) -> Path | None:
            return Path(variables[name]) if variables.get(name) else None

        out = (path("out") or Path("build")).resolve()
        return cls(
            path("manifests"),
            tuple(dict.fromkeys(map(target_named, listed("targets") or default_targets()))),
            frozenset(op_named(name).name for name in listed("ops")),
            frozenset(map(dtype_name, listed("dtypes"))),
            out,
            (path("cache") or Path(os.environ.get("KERNDEX_CACHE") or out / "cache")).resolve(),
        )

    def instances(self) -> dict[Target, list[Instance]]:
        wanted = [
            instance
            for instance in read_manifests(self.manifests)
            if (not self.ops or instance.op in self.ops)
            and (not self.dtypes or instance.dtype in self.dtypes)
        ]
        by_target = {}
        for target in self.targets:
            mine = [instance for instance in wanted if instance.target == target.real.name]
            if not mine:
                kinds = " ".join([*sorted(self.dtypes), *sorted(self.ops), "instance"])
                others = ", ".join(sorted({instance.target for instance in wanted})) or "none"
                raise ArgumentError(
                    f"{self.manifests or 'the shipped manifests'}: no {kinds} is declared for "
                    f"{target.real.name}; targets that have one: {others}"
                )
            by_target[target] = (
                [replace(i, target=target.name) for i in mine] if target.emulated else mine
            )
        return by_target


def default_targets() -> list[str]:
    known = [gpu.architecture for gpu in found_gpus() if gpu.architecture in TARGETS]
    return list(dict.fromkeys(known)) or list(_WITHOUT_A_GPU)


def record_failure(file: str, error: errors.KerndexError) -> None:
    """Leaves an error of the SCons process for `build` to raise."""
    Path(file).write_text(json.dumps([type(error).__name__, error.args[0]]))


def _recorded_failure(file: Path) -> errors.KerndexError:
    name, detail = json.loads(file.read_text())
    if name == ManifestError.__name__:
        return ManifestError(Complaint(*complaint) for complaint in detail)
    error: errors.KerndexError = getattr(errors, name)(detail)
    return error


def scons_apart(arguments: list[str]) -> int:
    command = [sys.executable, "-P", "-m", "SCons", *arguments]
    return subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode


def scons_here(arguments: list[str]) -> int:
    """Saves starting Python again. SCons runs only once a process, so this is for commands."""
    import SCons.Script

    sys.argv[1:] = arguments
    try:
        with redirect_stdout(io.StringIO()):
            SCons.Script.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


def build(
    manifests: str | os.PathLike[str] | None = None,
    *,
    targets: Iterable[str] = (),
    ops: Iterable[str] = (),
    dtypes: Iterable[str] = (),
    out: str | os.PathLike[str] = "build",
    cache: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scons: Callable[[list[str]], int] = scons_apart,
) -> list[Path]:
    """Builds with SCons, by default in a process of its own, and returns the libraries' paths."""
    names = ",".join(targets) or ",".join(default_targets())
    variables = {"manifests": manifests or "", "targets": names, "out": out, "cache": cache or ""}
    variables |= {"ops": ",".join(ops), "dtypes": ",".join(dtypes)}
    request = Request.from_variables({name: str(value) for name, value in variables.items()})
    with tempfile.TemporaryDirectory() as scratch:
        failure = variables["failure"] = Path(scratch, "failure.json")
        arguments = ["-Q", "-s", "--no-site-dir", "-f", str(SCONSTRUCT)]
        arguments += [f"-j{jobs or len(os.sched_getaffinity(0))}"]
        status = scons([*arguments, *(f"{name}={value}" for name, value in variables.items())])
        if failure.exists():
            raise _recorded_failure(failure)
    if status != 0:
        raise BuildError(f"SCons ended with status {status}")
    return [Path(out, library_name(target)) for target in request.targets]
