"""A base for an op that is a package, with a module for each of its jobs."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any, get_args

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.ops.base import ConfigT, Op, ProblemT

# The methods of Op that a module may define as a function, without `self`.
METHODS = (
    *("faults", "rules", "estimate", "arrange", "suggest", "cases", "reference", "structure"),
    *("reference_problem", "multiples", "unpacked", "typical_batches", "summation_order"),
    *("fitted_blocks", "would_spill"),
)


class PackageOp(Op[ConfigT, ProblemT]):
    """`class GemmOp(PackageOp[GemmConfig, Gemm])`, in the `__init__.py` of the package `gemm`.

    What the class does not state follows from the package. That gives its `name`, and the folder
    of its `template` and `launcher`. Its `settings` is the package's `Settings`, and each of
    METHODS is the package's function of that name.
    """

    # The package's class `Tiling(config, fields, run)`, if it is that which has `arrange`.
    tiling: Any

    def __init_subclass__(cls) -> None:
        if PackageOp in cls.__bases__:
            cls.config, cls.problem = get_args(vars(cls)["__orig_bases__"][0])
            folder = cls.__module__.rpartition(".")[2]
            cls.name = vars(cls).get("name", folder)
            cls.template, cls.launcher = f"{folder}/instance.hip.j2", f"{folder}/launch.cc"
            names = {name: name for name in METHODS} | {"Settings": "settings", "Tiling": "tiling"}
            wanted = {name: member for name, member in names.items() if member not in vars(cls)}
            for name, part in _definitions(cls.__module__, wanted).items():
                setattr(cls, wanted[name], staticmethod(part) if name in METHODS else part)
        super().__init_subclass__()

    def arrange(self, config: ConfigT, fields: Any, run: Run, /) -> tuple[Number, Any]:
        """The bytes of workspace, and the `settings`, for a `config`, `fields` and `run`."""
        arranged: tuple[Number, Any] = self.tiling(config, fields, run).arrange()
        return arranged

    if TYPE_CHECKING:
        faults = rules = estimate = suggest = cases = reference = staticmethod[..., Any](print)


def _definitions(package: str, names: Any) -> dict[str, Any]:
    """Those of the `names` that a module of the `package` defines, and does not just import."""
    found: dict[str, Any] = {}
    for info in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        members = vars(importlib.import_module(info.name))
        for name in members.keys() & names:
            is_own = getattr(members[name], "__module__", None) == info.name
            if is_own and found.setdefault(name, members[name]) is not members[name]:
                raise TypeError(f"two modules of {package} define {name}; state it in the op")
    return found
