"""What torch.compile and torch.export see in place of a library's dispatch."""

from typing import Any

import torch

from kerndex.dispatch.arguments import STREAM
from kerndex.errors import ArgumentError
from kerndex.ops.base import AnyOp
from kerndex.torch.operators import LISTS, OPERATORS, define


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _option_kinds(op_name: str) -> tuple[tuple[int, str], ...]:
    # A project may have added the op since kerndex.torch was imported.
    define(op_name)
    return tuple((option.place, option.kind) for option in OPERATORS[op_name].options)


def call_as_operator(
    op: AnyOp, library_name: str, tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> Any:
    if options[STREAM] is not None:
        raise ArgumentError("a compiled call runs on the graph's stream; leave out stream=")
    values = [
        str(options[place]) if kind == "str?" and options[place] is not None else options[place]
        for place, kind in _option_kinds(op.name)
    ]
    named = {name: tensors[place] for place, name in enumerate(op.tensors)}
    in_lists = isinstance(tensors[0], (list, tuple))
    results = getattr(torch.ops.kerndex, op.name + LISTS if in_lists else op.name)(
        *[named[name] for name in op.tensors if name not in op.outputs],
        *values,
        library_name,
        *[named[name] for name in op.outputs],
    )
    for place, name in enumerate(op.outputs):
        result = results if len(op.outputs) == 1 else results[place]
        if named[name] is None:
            named[name] = result
        elif in_lists:
            for group, out in enumerate(named[name]):
                out.copy_(result[group])
        else:
            named[name].copy_(result)
    return op.result((*named.values(), None))
