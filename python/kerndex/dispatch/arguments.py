"""A call's tensors, read and checked before anything is written."""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from kerndex.dispatch.frameworks import View, framework_of
from kerndex.dtypes import SPELLINGS, Array, bytes_of, dtype_name
from kerndex.errors import ArgumentError
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.base import AnyOp
from kerndex.signature import Layout
from kerndex.signature.layout import alignment

WORKSPACE = "workspace"
# A Dispatch's options are the instance, the target, k_batch, the stream, and then the op's own.
STREAM = 3
# Deciding whether strided tensors share an element is hard in general, and easy in real cases.
_OVERLAP_WORK = 100_000


class OverlapError(ArgumentError):
    """A tensor that is written shares memory with another."""


def _bytes_of(count: int, view: View) -> int:
    return count if view.dtype == "uint8" else bytes_of(count, dtype_name(view.dtype))


def flattened(op: AnyOp, tensors: tuple[Any, ...]) -> dict[str, Any]:
    """The tensors that are given, by name. The last of `tensors` is the workspace."""
    flat: dict[str, Any] = {}
    for name, tensor in zip((*op.tensors, WORKSPACE), tensors, strict=True):
        if op.takes_lists and isinstance(tensor, list | tuple) and tensor and name != WORKSPACE:
            flat |= {f"{name}[{index}]": item for index, item in enumerate(tensor)}
        elif tensor is not None or name == op.tensors[0]:
            flat[name] = tensor
    return flat


def base_name(name: str) -> str:
    return name.partition("[")[0]


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers a[0], a[1] and so on, which must come in order, into a list named a."""
    whole: dict[str, Any] = {}
    for name, value in flat.items():
        if name == base_name(name):
            whole[name] = value
        else:
            whole.setdefault(base_name(name), []).append(value)
    return whole


def read_tensors(tensors: Mapping[str, Any], stream: int | None = None) -> dict[str, View]:
    views: dict[str, View] = {}
    leader = next(iter(tensors))
    for name, tensor in tensors.items():
        try:
            view = views[name] = framework_of(tensor).view(tensor, stream)
            if name != WORKSPACE or view.dtype != "uint8":
                dtype_name(view.dtype)
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from None
        first = views[leader]
        if view.place != first.place:
            raise ArgumentError(f"{leader} is on {first.place}, but {name} is on {view.place}")
        if 0 not in view.shape and (not view.address or view.address % _bytes_of(1, view)):
            raise ArgumentError(f"{name} has no memory, or is not aligned to its own elements")
    return views


def layouts_of(views: Mapping[str, View]) -> dict[str, Layout]:
    return {
        name: Layout(
            SPELLINGS[view.dtype],
            view.shape,
            view.strides,
            alignment(name, view.address % VECTOR_BYTES + VECTOR_BYTES),
        )
        for name, view in views.items()
        if name != WORKSPACE
    }


def addresses_of(views: Mapping[str, View], start: Mapping[str, int]) -> dict[str, Any]:
    """The `views`' addresses, or lists of them. Each is as many elements on as `start` says."""
    return nested(
        {name: own.address + _bytes_of(start.get(name, 0), own) for name, own in views.items()}
    )


def check_workspace(view: View, needed: int) -> None:
    size = _bytes_of(math.prod(view.shape), view)
    dense = Layout(view.dtype, view.shape, view.strides).is_dense
    if needed and (size < needed or not dense or view.address % VECTOR_BYTES):
        raise ArgumentError(
            f"workspace must be {needed} contiguous bytes or more, aligned to {VECTOR_BYTES}; it "
            f"has {size}"
        )


def check_outputs(op: AnyOp, views: Mapping[str, View]) -> None:
    """Each output must be writable, and share no byte with itself or with any other tensor."""
    filled = {name: view for name, view in views.items() if 0 not in view.shape}
    written = {name for name in filled if base_name(name) in (*op.outputs, WORKSPACE)}
    for name in written:
        if not filled[name].writable:
            raise ArgumentError(f"{name} is read-only")
        if _overlaps_itself(filled[name]):
            raise ArgumentError(
                f"the elements of {name} overlap one another: its strides are "
                f"{list(filled[name].strides)}"
            )
    order = {name: place for place, name in enumerate(filled)}
    for pair in _neighbours(filled):
        first, second = sorted(pair, key=order.__getitem__)
        one, other = filled[first], filled[second]
        if first not in written and second not in written:
            continue
        if one[:5] == other[:5] and (second, first) in op.in_place:
            continue
        if _overlap(one, other):
            raise OverlapError(f"{second} overlaps {first} in memory")


def _neighbours(views: Mapping[str, View]) -> Iterator[tuple[str, str]]:
    """The pairs of tensors whose ranges of addresses meet."""
    ranges = []
    for name, view in views.items():
        before, after = Layout(view.dtype, view.shape, view.strides).reach
        start, end = (
            view.address - _bytes_of(before, view),
            view.address + _bytes_of(after + 1, view),
        )
        ranges.append((start, end, name))
    active: list[tuple[int, str]] = []
    for start, end, name in sorted(ranges):
        active = [entry for entry in active if entry[0] > start]
        yield from ((other, name) for _, other in active)
        active.append((end, name))


def _overlaps_itself(view: View) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False


def _phantom(view: View) -> Array:
    """An array over the tensor's addresses, for NumPy to reason about. It is never read."""
    size = _bytes_of(1, view)
    interface = {
        "version": 3,
        "data": (view.address, True),
        "typestr": f"|V{size}",
        "shape": view.shape,
    }
    interface["strides"] = tuple(stride * size for stride in view.strides)
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(one: View, other: View) -> bool:
    return bool(np.may_share_memory(_phantom(one), _phantom(other), max_work=_OVERLAP_WORK))  # type: ignore[arg-type]
