"""A declarative registry and build system for GPU kernel instances."""

import importlib
from typing import TYPE_CHECKING, Any

from kerndex.dispatch.device_array import DeviceArray, to_device
from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import load
from kerndex.dispatch.pack_weight import pack_weight
from kerndex.dispatch.plan import Plan
from kerndex.dispatch.tracking import Hooks
from kerndex.errors import (
    ArgumentError,
    BuildError,
    DeviceError,
    KerndexError,
    LibraryError,
    ManifestError,
    NoInstanceError,
    WorkloadError,
)
from kerndex.extend.project import ProjectError, use_project
from kerndex.instance import Instance
from kerndex.ops import all_ops, known_ops
from kerndex.ops.base import AnyOp
from kerndex.select import Choice, Explanation, ManifestRegistry
from kerndex.weights.files import load_weights, save_weights
from kerndex.weights.packed import PackedWeight

if TYPE_CHECKING:
    from kerndex.ops.problems import *  # noqa: F403

__version__ = "0.2.0"


def _call_followed(*call: Any) -> Any:
    # Imported only now, since it imports PyTorch.
    from kerndex.torch.calls import call_followed

    return call_followed(*call)


Hooks.call_followed = _call_followed


def _published(ops: dict[str, AnyOp]) -> dict[str, Any]:
    """Each op adds its problem, such as Gemm, and whatever else it exports."""
    return {item.__name__: item for op in ops.values() for item in (op.problem, *op.exports)}


__all__ = [
    "ArgumentError",
    "BuildError",
    "Choice",
    "DeviceArray",
    "DeviceError",
    "Explanation",
    "Instance",
    "KerndexError",
    "Library",
    "LibraryError",
    "ManifestError",
    "ManifestRegistry",
    "NoInstanceError",
    "PackedWeight",
    "Plan",
    "ProjectError",
    "WorkloadError",
    "load",
    "load_weights",
    "pack_weight",
    "save_weights",
    "to_device",
    "use_project",
]
__all__ += list(_published(known_ops()))


def __getattr__(name: str) -> Any:
    if name in ("build", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    # Python asks here before it imports a submodule, which is no time to run a project's code.
    published = _published(all_ops() if name[:1].isupper() else known_ops())
    if name not in published:
        raise AttributeError(f"module 'kerndex' has no attribute {name!r}")
    return published[name]


def __dir__() -> list[str]:
    return sorted([*globals(), *_published(known_ops())])
