"""The schema of an op's custom ops, from its signature.

    <op>(inputs, options, library, initial_<output>...)   returns new tensors
    <op>_out(inputs, options, library, <output>...)       writes to the outputs that are given

Both declare that they write to the inputs which the op updates in place. An op that takes lists of
tensors also has <op>_lists and <op>_lists_out.
"""

import json
from typing import Any, NamedTuple

from kerndex.dispatch.arguments import STREAM
from kerndex.ops.base import AnyOp
from kerndex.signature.words import REQUIRED

# PyTorch passes a mutating op's arguments by name to functions that have these parameters.
_TAKEN_NAMES = ("self", "ctx", "mode", "dispatch_key")


class Option(NamedTuple):
    """An argument of a custom op that is not a tensor."""

    # Its place in a Dispatch's options.
    place: int
    name: str
    # As a schema spells it. Data types and functors travel as text.
    kind: str
    default: Any


def options_of(op: AnyOp) -> list[Option]:
    """The options of `op`: its own, and then those that steer the choice of instance."""
    options = []
    for place, own in enumerate(op.signature.options, STREAM + 1):
        # A schema allows no required argument after an optional one.
        default = None if own.usual_in_call is REQUIRED else own.usual_in_call
        kind = "SymInt" if own.schema_type == "int" else own.schema_type
        options.append(
            Option(place, own.name, kind + "?" * (kind == "str" or default is None), default)
        )
    options += [Option(0, "instance", "str?", None), Option(1, "target", "str?", None)]
    return options + [Option(2, "k_batch", "int?", None)] * bool(op.signature.problem.split)


def pure_outputs(op: AnyOp) -> list[str]:
    """The tensors that `op` writes and does not read."""
    return [name for name in op.outputs if name not in op.inputs]


def operator_name(op_name: str, in_lists: bool, has_out: bool) -> str:
    """The custom op for a call of `op_name`: on lists if `in_lists`, with outputs if `has_out`."""
    return op_name + ("_lists" if in_lists else "") + ("_out" if has_out else "")


def returned_outputs(op: AnyOp, has_out: bool) -> list[str]:
    """The outputs that a custom op of `op` may allocate; `has_out` is true of <op>_out."""
    outputs = pure_outputs(op)
    made = [name for name in outputs if not op.signature.tensors[name].is_optional]
    return [] if has_out and len(made) == 1 else made


def schema_of(op: AnyOp, in_lists: bool, has_out: bool) -> str:
    """The schema of the custom op that `operator_name(op.name, in_lists, has_out)` names."""

    def kind(name: str, is_written: bool) -> str:
        return "Tensor" + f"(t{op.tensors.index(name)}!)" * is_written + "[]" * in_lists

    def name_of(name: str) -> str:
        is_mutating = has_out or len(op.outputs) > len(pure_outputs(op))
        return name + "_" * (is_mutating and name in _TAKEN_NAMES)

    def spelled(value: Any) -> str:
        return json.dumps(value) if isinstance(value, str) else str(value)

    first, *rest = op.inputs
    arguments = [
        f"{kind(first, first in op.outputs)} {name_of(first)}",
        *(f"{kind(name, name in op.outputs)}? {name_of(name)}=None" for name in rest),
        *(f"{own.kind} {name_of(own.name)}={spelled(own.default)}" for own in options_of(op)),
        "str? library=None",
        *(
            f"{kind(name, has_out)}? {name_of(name if has_out else f'initial_{name}')}=None"
            for name in pure_outputs(op)
        ),
    ]
    results = ", ".join(kind(name, False) for name in returned_outputs(op, has_out))
    return f"{operator_name(op.name, in_lists, has_out)}({', '.join(arguments)}) -> ({results})"
