"""The ops. Each subpackage that has an `OPS` tuple adds those; nothing else names them."""

import importlib
import pkgutil
from functools import cache

from kerndex.errors import ArgumentError, unknown
from kerndex.ops.base import AnyOp


@cache
def all_ops() -> dict[str, AnyOp]:
    packages = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    modules = (importlib.import_module(f"{__name__}.{name}") for name in packages)
    return {op.name: op for module in modules for op in getattr(module, "OPS", ())}


def op_named(name: str) -> AnyOp:
    op = all_ops().get(str(name).strip().lower())
    if op is None:
        raise ArgumentError(unknown("op", name, all_ops()))
    return op


def op_of(problem: object) -> AnyOp:
    for op in all_ops().values():
        if type(problem) is op.problem:
            return op
    classes = ", ".join(f"kerndex.{op.problem.__name__}" for op in all_ops().values())
    raise ArgumentError(f"{problem!r} is not a problem; make one with {classes}")
