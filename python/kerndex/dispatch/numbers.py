"""A Python number in the place of a tensor of one value, as a scale may be."""

from typing import Any

import numpy as np

from kerndex.dispatch.arguments import STREAM
from kerndex.dispatch.frameworks import framework_of, stream_handle
from kerndex.errors import ArgumentError
from kerndex.limits import LARGEST_F32
from kerndex.ops.base import AnyOp

_NUMBERS = (float, int, np.floating, np.integer)


def number_places(op: AnyOp) -> tuple[tuple[int, str], ...]:
    """The place and the name of each of the `op`'s tensors that may be a number."""
    tensors = enumerate(op.signature.tensors.values())
    return tuple((place, own.name) for place, own in tensors if own.takes_number)


def has_numbers(places: tuple[tuple[int, str], ...], tensors: tuple[Any, ...]) -> bool:
    """Whether any of the `tensors` at those `places` is a number, or a list that holds one."""
    for place, _ in places:
        own = tensors[place]
        if isinstance(own, _NUMBERS) or (
            isinstance(own, (list, tuple)) and any(isinstance(item, _NUMBERS) for item in own)
        ):
            return True
    return False


def numbers_as_tensors(
    places: tuple[tuple[int, str], ...], tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> tuple[Any, ...]:
    """A call's `tensors`, with each number at those `places` put on the device of the first.

    It is filled there, on the stream that the `options` name. So kernels, plans and tuning records
    see a tensor like any other, and a new value is no new problem. Dynamo traces this.
    """
    if not has_numbers(places, tensors):
        return tensors
    first = tensors[0][0] if isinstance(tensors[0], (list, tuple)) and tensors[0] else tensors[0]

    def filled(name: str, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [filled(name, item) for item in value]
        if not isinstance(value, _NUMBERS):
            return value
        if isinstance(value, bool) or not -LARGEST_F32 < float(value) < LARGEST_F32:
            raise ArgumentError(f"{name} must be a tensor or a finite number, not {value!r}")
        return framework_of(first).scalar(float(value), first, stream_handle(options[STREAM]))

    whole = list(tensors)
    for place, name in places:
        whole[place] = filled(name, whole[place])
    return tuple(whole)
