"""The front of every call: it launches at once, unless PyTorch is following the call."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from kerndex.dispatch.dispatcher import Dispatcher
from kerndex.dispatch.numbers import has_numbers, number_places, numbers_as_tensors
from kerndex.dispatch.packed import packed_places, unpacked
from kerndex.dispatch.torch_state import is_differentiated, is_intercepted, tensors_in
from kerndex.ops.base import AnyOp, Dispatch


class Hooks:
    """What the package's __init__ supplies, since it lies in a layer above this one."""

    # Makes a call that PyTorch follows: see kerndex.torch.calls.call_followed.
    call_followed: ClassVar[Callable[..., Any]]


def tracked(op: AnyOp, dispatcher: Dispatcher, library_name: str | None = None) -> Dispatch:
    """The Dispatch of a library's method, or of a plan.

    Args:
        op: The op that is called.
        dispatcher: What launches it.
        library_name: The name by which a traced graph finds the library. A plan has none.
    """
    modules, memos, launch = sys.modules, dispatcher.memos, dispatcher.run
    places = number_places(op)

    def run(tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        torch = modules.get("torch")
        if torch is None:
            if packed := packed_places(tensors):
                tensors, options = unpacked(op, packed, tensors, options)
            return launch(numbers_as_tensors(places, tensors, options), options)
        # Dynamo reads this as true. Unlike is_compiling(), it is never true in another thread.
        if torch.compiler.is_dynamo_compiling():
            if packed := packed_places(tensors):
                tensors, options = unpacked(op, packed, tensors, options)
            tensors = numbers_as_tensors(places, tensors, options)
            return Hooks.call_followed(op, launch, library_name, tensors, options, True)
        try:
            memo = memos.get(options)
        except TypeError:
            memo = None
        # The memo declines any call that PyTorch follows.
        if memo is not None and (result := memo.run(tensors, options)) is not NotImplemented:
            return result
        if packed := packed_places(tensors):
            return run(*unpacked(op, packed, tensors, options))
        if has_numbers(places, tensors):
            return run(numbers_as_tensors(places, tensors, options), options)
        given = tensors_in(tensors)
        if given and ((intercepted := is_intercepted(given)) or is_differentiated(given)):
            return Hooks.call_followed(op, launch, library_name, tensors, options, intercepted)
        return launch(tensors, options)

    return run
