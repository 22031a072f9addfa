"""A library's method for an op: its arguments, its docstring and its code."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError, unknown
from kerndex.signature.words import REQUIRED

COMMON_ARGUMENTS = {
    "stream": ("Any", "The stream to run on, or its handle. By default the tensors' current one."),
    "workspace": ("Any", "Scratch memory, if the call needs any. By default it allocates its own."),
    "instance": ("str | None", "The id of the instance to run. By default the best one."),
    "target": ("str | None", "The target to run on. By default that of the tensors' device."),
}
_ANNOTATIONS = {"str": "Any", "int": "int", "float": "float", "bool": "bool"}


class Argument(NamedTuple):
    name: str
    annotation: str
    default: Any
    doc: str

    def __str__(self) -> str:
        default = "" if self.default is REQUIRED else f" = {self.default!r}"
        return f"{self.name}: {self.annotation}{default}"


class UnknownArgumentError(ArgumentError, TypeError):
    """Also the error that Python gives for a keyword that a function lacks."""


def documented(summary: str, arguments: Mapping[str, str]) -> str:
    lines = (
        textwrap.fill(f"{name}: {doc}", 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, doc in arguments.items()
    )
    return "\n".join([summary, "", "Args:", *lines])


def arguments_of(signature: Any) -> tuple[list[Argument], list[Argument]]:
    """Those that a call may give by position, and those that it gives by name."""
    found: dict[str, Argument] = {}
    tensors = signature.tensors.values()
    for own in (*(t for t in tensors if t.is_read), *signature.options, *tensors):
        if own in signature.options:
            annotation = _ANNOTATIONS[own.schema_type]
            annotation += " | None" * (own.usual_in_call is None and annotation != "Any")
            found[own.name] = Argument(own.name, annotation, own.usual_in_call, own.doc)
            continue
        name, shape = own.argument or own.name, "" if own.varies else f"{own.shape}. "
        doc = shape + own.doc + " By default a new tensor." * (not own.is_read and own.when is None)
        found.setdefault(name, Argument(name, "Any", REQUIRED if own.is_required else None, doc))
    if split := signature.problem.split:
        found["k_batch"] = Argument("k_batch", "int | None", None, split)
    for name, (annotation, doc) in COMMON_ARGUMENTS.items():
        found[name] = Argument(name, annotation, None, doc)
    required = [name for name, own in found.items() if own.default is REQUIRED]
    positional = (signature.problem.positional or " ".join(required)).split()
    # Before a required argument, an optional one is given as None.
    for name in positional[: max(map(positional.index, {*required} & {*positional}), default=0)]:
        found[name] = found[name]._replace(default=REQUIRED)
    return [found.pop(name) for name in positional], list(found.values())


def definition(name: str, signature: Any, first: str, *last: str) -> str:
    """The method's head and docstring, as Python."""
    positional, named = arguments_of(signature)
    listed = ", ".join(map(str, (first, *positional, "*", *named, *last)))
    doc = documented(signature.summary, {own.name: own.doc for own in (*positional, *named)})
    return f"def {name}({listed}) -> Any:\n{textwrap.indent(quoted(doc), '    ')}\n"


def quoted(doc: str) -> str:
    """As a docstring in Python."""
    return '"""' + doc.replace("\\", "\\\\").replace('"', '\\"') + '\n"""'


def method_of(name: str, signature: Any) -> Callable[..., Any]:
    """The function behind the method. It takes a Dispatch, and then the call's arguments.

    It is generated, as a dataclass's methods are, since it runs on every call.
    """
    tensors = dict.fromkeys(own.argument or own.name for own in signature.tensors.values())
    # With a __name__ here, Dynamo would look for these in the module of that name.
    scope: dict[str, Any] = {"Any": Any, "_spread": signature.spread}
    passed = list(tensors)
    for place, own in enumerate(tensors):
        if own not in signature.tensors:
            scope[f"_no_{own}"] = signature.spread(own, None)
            passed[place] = f"*(_no_{own} if {own} is None else _spread({own!r}, {own}))"
    legal = [own.name for group in arguments_of(signature) for own in group]
    scope |= {"_refuse": lambda unknowns: _refuse(name, unknowns, legal), "_none": _are_empty_lists}
    required = ", ".join(own.name for own in signature.tensors.values() if own.is_required)
    options = "".join(f"{own.name}, " for own in signature.options)
    k_batch = "k_batch" if signature.problem.split else "None"
    body = [
        "if _unknown: _refuse(_unknown)",
        f"if _none({required}): return []" * signature.takes_lists,
        f"return _dispatch(({', '.join(passed)}, workspace),",
        f"    (instance, target, {k_batch}, stream, {options}))",
    ]
    source = definition(name, signature, "_dispatch", "**_unknown")
    exec(compile(source + textwrap.indent("\n".join(body), "    "), f"<{name}>", "exec"), scope)
    method: Callable[..., Any] = scope[name]
    method.__module__ = __name__
    return method


def _refuse(name: str, unknowns: Iterable[str], legal: list[str]) -> None:
    raise UnknownArgumentError(unknown(f"argument of {name}", next(iter(unknowns)), legal))


def _are_empty_lists(*tensors: Any) -> bool:
    return all(isinstance(own, (list, tuple)) and not own for own in tensors)
