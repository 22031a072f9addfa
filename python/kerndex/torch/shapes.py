"""The types and shapes of a call's outputs, for tensors that have no data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError
from kerndex.ops.base import AnyOp
from kerndex.signature import Blank, Layout


class _DependsOnDataError(Exception):
    """A size, such as that of nonzero(), has no value until the graph runs."""


def _traced_value(number: Any) -> Any:
    """A symbol's value in the call that is traced. Unlike int(), this adds no guard."""
    if not isinstance(number, torch.SymInt):
        return number
    if number.node.hint is None:
        raise _DependsOnDataError
    return int(number.node.hint)


def _guarded_value(number: Any) -> Any:
    return int(number) if isinstance(number, torch.SymInt) else number


def _layout(name: str, tensor: torch.Tensor, read: Callable[[Any], Any]) -> Layout:
    try:
        dtype = dtype_name(tensor.dtype)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    return Layout(dtype, tuple(map(read, tensor.shape)), tuple(map(read, tensor.stride())))


def output_shapes(
    op: AnyOp, tensors: Mapping[str, torch.Tensor], options: tuple[Any, ...]
) -> dict[str, Blank]:
    """The outputs of a call, by name. Their extents are expressions of the inputs' symbols.

    Raises ArgumentError if the call that is traced would raise it.

    Args:
        op: The op that is called.
        tensors: The tensors that are given, by name.
        options: The op's own options.
    """

    def arguments(read: Callable[[Any], Any]) -> tuple[Any, ...]:
        layouts = {name: _layout(name, tensor, read) for name, tensor in tensors.items()}
        return layouts, *map(read, options)

    signature, symbolic = op.signature, arguments(lambda number: number)
    try:
        expected = signature.infer(*arguments(_traced_value))[1]
    except _DependsOnDataError:
        return signature.blanks(*symbolic)
    # An extent that a Problem's own `infer` sets has no expression: it is missing, or wrong.
    with suppress(TypeError):
        blanks = signature.blanks(*symbolic)
        traced = {
            name: own._replace(shape=tuple(map(_traced_value, own.shape)))
            for name, own in blanks.items()
        }
        if traced == expected:
            return blanks
    # The graph then holds for these sizes alone.
    return signature.infer(*arguments(_guarded_value))[1]
