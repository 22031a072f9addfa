"""What must hold before a module is swapped. Each check raises CannotSwapError."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from kerndex.dispatch.library import Library
from kerndex.dispatch.torch_state import is_plain
from kerndex.errors import ArgumentError, NoInstanceError
from kerndex.ops import op_named
from kerndex.torch.records import CannotSwapError

_FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
# A decode step, and a prefill that fills no whole tile.
TOKEN_COUNTS = (1, 77)


def require_unchanged(kind: type[nn.Module], module: nn.Module) -> None:
    """`module` must run the code of its `kind`, on tensors whose memory holds their values."""
    if "forward" in vars(module) or inspect.unwrap(kind.forward).__module__ != kind.__module__:
        raise CannotSwapError("its forward was replaced")
    held = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    for each in (*held, *vars(module).values()):
        if isinstance(each, Tensor) and not (is_plain(each) and each.layout == torch.strided):
            raise CannotSwapError("a weight is sparse or of a tensor subclass")


class Coverage:
    """Asks a `library` whether it can run the modules of a `model`."""

    def __init__(self, library: Library, model: nn.Module) -> None:
        self.library = library
        self._target = (library.runnable_targets() or library.targets)[0]
        self._ops = {instance.op for instance in library.instances(target=self._target)}
        sizes: Counter[torch.dtype] = Counter()
        for each in model.parameters():
            sizes[each.dtype] += each.numel()
        # Activations have the type of most weights.
        self.dtype = max(_FLOATS, key=sizes.__getitem__)
        # A refusal takes long to explain, and every layer asks the same.
        self._refusal = cache(self._refusal_anew)

    def require_op(self, op: str) -> None:
        """The library must have some instance of `op`."""
        if op not in self._ops:
            raise CannotSwapError(f"the library has no {op}")

    def require(self, op: str, arguments: Callable[[int], tuple[Any, ...]], **named: Any) -> None:
        """The library must take a problem at few tokens and at many.

        Args:
            op: The op's name.
            arguments: What gives the problem's first arguments, for a number of tokens.
            **named: Its other arguments.
        """
        self.require_op(op)
        for tokens in TOKEN_COUNTS:
            if reason := self._refusal(op, *arguments(tokens), **named):
                raise CannotSwapError(reason)

    def _refusal_anew(self, op: str, *arguments: Any, **named: Any) -> str | None:
        try:
            problem = op_named(op).problem(*arguments, **named)
            self.library.select(problem, self._target)
        except ArgumentError as error:
            return f"{op} does not take it: {error}"
        except NoInstanceError:
            return f"no instance accepts {problem}"
        return None
