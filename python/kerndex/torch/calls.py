"""A call of a library's method or of a plan, while PyTorch is following it."""

from typing import Any

import torch

from kerndex.dispatch.arguments import STREAM
from kerndex.dispatch.torch_state import is_intercepted, tensors_in
from kerndex.errors import ArgumentError
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp, Dispatch
from kerndex.torch.gradients import call_without_gradient
from kerndex.torch.operators import define_operators
from kerndex.torch.schema import operator_name, options_of, pure_outputs, returned_outputs


def call_followed(
    op: AnyOp,
    launch: Dispatch,
    library_name: str | None,
    tensors: tuple[Any, ...],
    options: tuple[Any, ...],
    intercepted: bool,
) -> Any:
    """Makes the call so that PyTorch sees it, and gives its result.

    Args:
        op: The op that is called.
        launch: What makes the call unseen.
        library_name: The name by which a traced graph finds the library, or None for a plan.
        tensors: The call's tensors, and then its workspace.
        options: The call's options.
        intercepted: Whether a tracer, a mode or a subclass follows it, and not just autograd.
    """
    if not intercepted:
        written = [tensors[op.tensors.index(name)] for name in op.outputs] + [tensors[-1]]
        return call_without_gradient(
            op.name, lambda: launch(tensors, options), tensors_in(tensors), tensors_in(written)
        )
    if library_name is not None:
        return _call_operator(op, library_name, tensors, options)
    if torch.compiler.is_dynamo_compiling():
        from kerndex.torch.dynamo import outside_the_graph

        return outside_the_graph(_call_plan, op, launch, tensors, options)
    raise ArgumentError(
        f"a plan's launch is hidden from tracers, modes and tensor subclasses; call the library's "
        f"{op.name}, with instance=plan.instance.id to keep the plan's choice"
    )


def _call_plan(
    op: AnyOp, launch: Dispatch, tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> Any:
    return call_followed(op, launch, None, tensors, options, is_intercepted(tensors_in(tensors)))


def _prepare(op_name: str) -> tuple[tuple[int, bool], ...]:
    """The place of each option of the op's custom ops, and whether it travels as text."""
    # A project may have added the op since kerndex.torch was imported.
    define_operators(op_name)
    return tuple((own.place, own.kind == "str?") for own in options_of(op_named(op_name)))


def _call_operator(
    op: AnyOp, library_name: str, tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> Any:
    if options[STREAM] is not None:
        raise ArgumentError("a traced call runs on PyTorch's current stream; leave out stream=")
    if torch.compiler.is_dynamo_compiling():
        from kerndex.torch.dynamo import while_tracing

        places = while_tracing(_prepare, op.name)
    else:
        places = _prepare(op.name)
    values = [
        str(options[place]) if is_text and options[place] is not None else options[place]
        for place, is_text in places
    ]
    named = {name: tensors[place] for place, name in enumerate(op.tensors)}
    outputs = pure_outputs(op)
    has_out = any(named[name] is not None for name in outputs)
    name = operator_name(op.name, isinstance(tensors[0], (list, tuple)), has_out)
    results = getattr(torch.ops.kerndex, name)(
        *[named[name] for name in op.inputs],
        *values,
        library_name,
        *[named[name] for name in outputs if has_out],
    )
    returned = returned_outputs(op, has_out)
    for place, name in enumerate(returned):
        if named[name] is None:
            named[name] = results if len(returned) == 1 else results[place]
    return op.signature.result((*named.values(), None))
