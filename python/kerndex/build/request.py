"""What to build: which instances, for which targets, and where."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kerndex.dispatch.devices import found_gpus
from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.instance import Instance
from kerndex.manifest.entries import read_declarations
from kerndex.ops import op_named
from kerndex.targets import TARGETS, Target, target_named

_VARIABLES = ("manifests", "targets", "ops", "dtypes", "out", "cache", "failure")
_WITHOUT_A_GPU = ("gfx942", "emu-gfx942")


@dataclass(frozen=True)
class Request:
    """A build's arguments. Empty `ops` or `dtypes` mean all."""

    manifests: Path | None
    targets: tuple[Target, ...]
    ops: frozenset[str]
    dtypes: frozenset[str]
    out: Path
    cache: Path

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Request":
        """From SCons's name=value arguments, `variables`. Lists are separated by commas."""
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
        """The instances to build for each target. Raises ArgumentError if a target has none."""
        declared, _, skipped = read_declarations(self.manifests)
        for entry in skipped:
            print(entry, file=sys.stderr)
        wanted = [
            instance
            for instance in declared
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
    """The targets of this machine's GPUs, or gfx942 and its emulator if it has none."""
    known = [gpu.architecture for gpu in found_gpus() if gpu.architecture in TARGETS]
    return list(dict.fromkeys(known)) or list(_WITHOUT_A_GPU)
