"""Launches a repeated call of a custom op without a trip through PyTorch's dispatcher.

The dispatcher turns each of some 25 arguments into a C++ value and back, which costs more than the
launch. A library's methods skip it by the same rule: the memo declines any call that a tracer, a
mode, a subclass or autograd follows.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kerndex.dispatch.dispatcher import Dispatcher
from kerndex.dispatch.torch_state import PLAIN_TYPES

# It is generated, as a library's methods are, so that Python itself binds the arguments.
_SOURCE = """\
def shortcut({parameters}):
    if _is_dynamo_compiling():
        return _overload({names})
    if type({first}) in _plain_types and {has_no_initial} and not _is_profiled():
        _options = {options},
        try:
            _memo = _dispatchers[library].memos[_options]
        except (KeyError, TypeError):
            pass
        else:
            if (_whole := _memo.run(({tensors},), _options)) is not NotImplemented:
                return {results}
    return _dispatch({names})
"""


def add_shortcut(
    overload: Any,
    dispatchers: Mapping[str | None, Dispatcher],
    tensors: Sequence[int],
    options: Sequence[int],
    results: Sequence[int],
) -> None:
    """Makes calls of `overload` try the memo first.

    Args:
        overload: A custom op.
        dispatchers: Those that have run it, by the name that the call gave their library.
        tensors: For each of a Dispatch's tensors, its place among the op's arguments. A place past
            the last stands for None.
        options: The same for a Dispatch's options.
        results: The places among `tensors` of the outputs that it returns, unless they are given.
    """
    arguments = overload._schema.arguments
    names = [each.name for each in arguments]

    def name_at(place: int) -> str:
        return names[place] if place < len(names) else "None"

    initial = [name for name in names[names.index("library") :] if name.startswith("initial_")]
    new = [f"_whole[{place}] if {name_at(tensors[place])} is None else None" for place in results]
    source = _SOURCE.format(
        parameters=", ".join([names[0], *(f"{x.name}={x.default_value!r}" for x in arguments[1:])]),
        names=", ".join(names),
        first=names[0],
        has_no_initial=" is ".join([*initial, "None"]) if initial else "True",
        options=", ".join(map(name_at, options)),
        tensors=", ".join(map(name_at, tensors)),
        results=", ".join(new) or "None",
    )
    scope: dict[str, Any] = {
        "_overload": overload,
        "_dispatch": overload._op,
        "_dispatchers": dispatchers,
        "_plain_types": PLAIN_TYPES,
        "_is_dynamo_compiling": torch.compiler.is_dynamo_compiling,
        "_is_profiled": torch._C._autograd._profiler_enabled,
    }
    exec(compile(source, f"<{overload}>", "exec"), scope)
    overload._op = scope["shortcut"]
