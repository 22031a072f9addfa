"""Checks every element of a large problem, on the device, against the reference of a small one.

The large inputs are those of the op's `reference_problem`, repeated. So then are the right outputs.
"""

import ctypes
import math
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kerndex.dispatch.arguments import base_name
from kerndex.dispatch.device_array import DeviceArray, to_device
from kerndex.dispatch.devices import HOST, Place
from kerndex.dispatch.native import NativeLibrary
from kerndex.dtypes import DTYPES, Array, bytes_of
from kerndex.errors import ArgumentError
from kerndex.ops import op_of
from kerndex.ops.base import AnyOp, Expected
from kerndex.pipeline.subnormals import checking_for, flush_subnormals
from kerndex.signature import Layout
from kerndex.targets import Target
from kerndex.verify.buffers import random_values
from kerndex.verify.comparison import bounds

_AXES, _THREADS, _LANES, _RUN = 4, 256, 32, 4096
_BLOCKS_A_UNIT = 8


class _Arguments(ctypes.Structure):
    """As in registry/pattern/arguments.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("tensor", "low", "high", "wrong")),
        *((name, ctypes.c_int64 * _AXES) for name in ("extents", "strides", "periods")),
        *((name, ctypes.c_int64) for name in ("element_bytes", "is_float", "blocks")),
    )


class Memory:
    """Bytes on a GPU, or on the host for an emulator."""

    def __init__(self, place: Place, content: Array | int) -> None:
        """A copy of a dense array, or so many bytes."""
        self._held: Array | DeviceArray
        if isinstance(content, int):
            blank = (content + 1,)
            self._held = (
                np.empty(blank, np.int8)
                if place == HOST
                else DeviceArray.empty(place, "int8", blank)
            )
        else:
            raw = content.reshape(-1).view(np.int8)
            self._held = raw.copy() if place == HOST else to_device(raw, place)
        held = self._held
        self.address: int = (
            held.memory.address if isinstance(held, DeviceArray) else held.ctypes.data
        )

    def read(self) -> Array:
        """Waits for the GPU."""
        return self._held.to_host() if isinstance(self._held, DeviceArray) else self._held


class Sample(NamedTuple):
    """A small problem's inputs, and for each output the least and the most that is right."""

    inputs: dict[str, Array]
    outputs: dict[str, tuple[Array, Array]]


def sample_of(problem: Any, target: Target) -> Sample:
    """The small inputs that stand for those of `problem`, and what is right on `target`."""
    op = op_of(problem)
    layouts = op.layouts(problem)
    shared = frozenset(
        (name, axis)
        for name, layout in layouts.items()
        for axis, stride in enumerate(layout.strides)
        if stride == 0
    )
    sample = _sample(op, op.reference_problem(problem), shared, target)
    whole = {
        name: op.structure(problem)[name].astype(DTYPES[layouts[name].dtype].numpy)
        for name in layouts.keys() & op.offsets
    }
    return sample._replace(inputs=sample.inputs | whole)


# A workload's neighbouring problems often differ only in M, and so have one reference problem.
@lru_cache(2)
def _sample(op: AnyOp, small: Any, shared: frozenset[tuple[str, int]], target: Target) -> Sample:
    layouts, structure = op.layouts(small), op.structure(small)
    random = np.random.default_rng(zlib.crc32(repr(small).encode()))
    inputs = {}
    for name, layout in layouts.items():
        if base_name(name) in op.inputs:
            values = structure[name] if name in structure else random_values(layout, random)
            own = tuple(slice(1 if (name, axis) in shared else None) for axis in range(values.ndim))
            stored = values[own].astype(DTYPES[layout.dtype].numpy)
            with checking_for(target):
                flush_subnormals(stored, layout.dtype)
            inputs[name] = np.broadcast_to(stored, layout.shape)
    exact = {name: values.astype(np.float64) for name, values in inputs.items()}
    with checking_for(target):
        reference = op.reference(small, exact)
    outputs = {}
    for name, expected in reference.items():
        dtype, shape, *_ = layouts[name]
        low, high = (np.broadcast_to(bound, shape) for bound in bounds(_widened(expected), dtype))
        outputs[name] = (_as_bound(low, dtype, -1), _as_bound(high, dtype, 1))
    return Sample(inputs, outputs)


def _widened(expected: Expected) -> Expected:
    """The tolerances suit verify's short sums. Matrix cores truncate, so long ones drift more."""
    value, tolerance = expected
    return Expected(value, 4 * tolerance + 2.0**-12 * np.abs(value) * np.any(tolerance))


def _as_bound(values: Array, dtype: str, side: int) -> Array:
    """The kernel orders -0 below +0, and NaNs at both ends. A NaN here lets anything pass."""
    undefined = np.isnan(values)
    bound = np.where(undefined | (values == 0), side * 0.0, values).astype(DTYPES[dtype].numpy)
    bits = bound.view(f"i{bound.itemsize}")
    bits[undefined] = -1 if side < 0 else np.iinfo(bits.dtype).max
    return bound


class Pattern:
    """Small arrays on the device, to be repeated over tensors of one layout."""

    def __init__(self, library: NativeLibrary, place: Place, layout: Layout, *small: Array) -> None:
        """One array is for `fill`, and two are the bounds for `wrong_element`."""
        self._library, self._place, self._small = library, place, small
        if len(layout.shape) > _AXES:
            raise ArgumentError(f"tensors of more than {_AXES} axes cannot be tuned")
        # Along a stride of 0 there is one element.
        shape = [
            extent if stride else min(extent, 1)
            for extent, stride in zip(*layout[1:3], strict=True)
        ]
        if math.prod(shape) > sum(layout.reach) + 1:
            raise ArgumentError("tensors whose elements overlap one another cannot be tuned")
        self._order = sorted(
            range(len(shape)), key=lambda axis: (shape[axis] > 1, -abs(layout.strides[axis]))
        )
        self._extents = [shape[axis] for axis in self._order]
        self._copies = [
            Memory(place, np.ascontiguousarray(array.transpose(self._order))) for array in small
        ]
        self._verdict = Memory(place, np.array([-1], np.int64)) if len(small) > 1 else None

        def padded(values: Any, filler: int) -> Any:
            ordered = [values[axis] for axis in self._order]
            return (*[filler] * (_AXES - len(ordered)), *ordered)

        extents = padded(shape, 1)
        runs = math.prod(extents[:-1]) * -(-extents[-1] // _RUN)
        most = 1 if place == HOST else library.target.compute_units * _BLOCKS_A_UNIT
        self._arguments = _Arguments(
            low=self._copies[0].address,
            high=self._verdict and self._copies[1].address,
            wrong=self._verdict and self._verdict.address,
            extents=extents,
            strides=padded(layout.strides, 0),
            periods=padded(small[0].shape, 1),
            element_bytes=bytes_of(1, layout.dtype),
            is_float=DTYPES[layout.dtype].numpy.kind != "i",
            blocks=min(-(-runs * _LANES // _THREADS), most),
        )

    @classmethod
    def of_nan(cls, library: NativeLibrary, place: Place, layout: Layout) -> "Pattern":
        """Sets all bits of a tensor of that `layout` at `place`, with the kernel in `library`.

        That is NaN in a float, and -1 in an integer.
        """
        ones = np.full((1,) * len(layout.shape), -1, f"i{bytes_of(1, layout.dtype)}")
        return cls(library, place, layout, ones)

    def fill(self, address: int, stream: int) -> None:
        """Repeats the small array over the tensor at `address`, on `stream`."""
        if self._arguments.blocks:
            self._arguments.tensor = address
            self._library.check(
                self._library.api.kdx_raw_pattern(
                    ctypes.byref(self._arguments), self._place.ordinal, ctypes.c_void_p(stream)
                )
            )

    def wrong_element(self, address: int, stream: int) -> str | None:
        """Checks the tensor at `address` on `stream`, and describes an element out of bounds.

        Once it has found one, the pattern cannot be used again.
        """
        assert self._verdict is not None
        self.fill(address, stream)
        place = int(self._verdict.read().view(np.int64)[0])
        if place < 0:
            return None
        along = dict(zip(self._order, np.unravel_index(place, self._extents), strict=True))
        index = [int(along[axis]) for axis in sorted(along)]
        low, high = (float(bound[tuple(np.mod(index, bound.shape))]) for bound in self._small)
        return f"{index} is not {low:.8g}" + f" to {high:.8g}" * (high != low)
