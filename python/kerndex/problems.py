"""Any op's problem: as the integers that its rules see, as JSON, and from a file's values."""

import dataclasses
import inspect
from array import array
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

from kerndex.errors import ArgumentError, KerndexError, unknown
from kerndex.ops import all_ops, op_named, op_of

_MAX_DEPTH = 16
_WRONG_KIND = (TypeError, ValueError, AttributeError, LookupError, OverflowError)
_NUMBERS = (int, float, int | None)
_signature = cache(inspect.signature)

# A problem and then each of its parts. The first field is its size, such as M.
Fields: TypeAlias = tuple[tuple[int, ...], ...]


def fields_of(problem: Any) -> Fields:
    op = op_of(problem)
    return op.encode(problem), *op.signature.parts(problem)


def problem_to_json(problem: Any) -> dict[str, Any]:
    """`op`, and each field that is not the default. Equal problems give equal JSON.

    A field that is itself a dataclass becomes a map, with the name of its class as `class`.
    """
    return {"op": op_of(problem).name} | _members(problem)


def problem_from_json(value: Any) -> Any:
    """The inverse of `problem_to_json`. Raises ArgumentError for anything else."""
    if not isinstance(value, Mapping) or "op" not in value:
        raise ArgumentError("a problem is a map with an op")
    members = {name: _thawed(item, 0) for name, item in value.items() if name != "op"}
    op = op_named(value["op"])
    return constructed(_maker(op.problem), members, f"a {op.name} problem")


def constructed(make: Any, members: Mapping[str, Any], what: str) -> Any:
    """make(**members), for members that come from a file."""
    parameters = parameters_of(make)
    for name, value in members.items():
        if name not in parameters:
            raise ArgumentError(unknown(f"field of {what}", name, parameters))
        if parameters[name].annotation is bool and value not in (False, True):
            raise ArgumentError(f"{name} must be true or false, not {str(value)[:40]!a}")
        if type(value) is bool and parameters[name].annotation in _NUMBERS:
            raise ArgumentError(f"{name} must be a number, not {value}")
    for name in required_of(make):
        if name not in members:
            raise ArgumentError(f"{what} needs {name}")
    try:
        made = make(**members)
        hash(made)
    except KerndexError:
        raise
    except _WRONG_KIND as error:
        raise ArgumentError(f"{what} has a field of the wrong kind: {error}") from None
    return made


def usable(problem: Any) -> Any:
    """The problem, once it is seen to encode. A class checks what a programmer may get wrong, and
    a file may hold anything.
    """
    op = op_of(problem)
    try:
        storage = ((own.alignment, *own.strides) for own in op.layouts(problem).values())
        for row in (*fields_of(problem), *storage):
            array("q", row)
    except KerndexError:
        raise
    except _WRONG_KIND as error:
        raise ArgumentError(
            f"a {op.name} problem has a field that makes no sense: {error}"
        ) from None
    return problem


def parameters_of(make: Any) -> Mapping[str, inspect.Parameter]:
    return _signature(make).parameters


def _required_of(make: Any) -> list[str]:
    return [name for name, own in parameters_of(make).items() if own.default is own.empty]


required_of: Callable[[Any], list[str]] = cache(_required_of)


def _maker(kind: Any) -> Any:
    """A class with a constructor of its own takes its fields in `of`."""
    return kind if kind.__dataclass_params__.init else kind.of


def _members(record: Any) -> dict[str, Any]:
    members = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        plain = _plain(value)
        is_blank = field.default is None and isinstance(plain, dict) and len(plain) == 1
        if value != field.default and not is_blank:
            members[field.name] = plain
    return members


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {"class": type(value).__name__} | _members(value)
    return value


def _thawed(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ArgumentError(f"a problem is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, list):
        return tuple(_thawed(item, depth + 1) for item in value)
    if not isinstance(value, Mapping):
        return value
    members = {name: _thawed(item, depth + 1) for name, item in value.items()}
    if "class" not in members:
        return members
    name = str(members.pop("class"))
    classes = {
        kind.__name__: kind
        for op in all_ops().values()
        for kind in (op.problem, *op.exports)
        if dataclasses.is_dataclass(kind) and isinstance(kind, type)
    }
    if name not in classes:
        raise ArgumentError(unknown("class", name, classes))
    return constructed(_maker(classes[name]), members, f"a {name}")
