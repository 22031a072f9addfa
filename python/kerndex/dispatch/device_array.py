"""GPU arrays for programs that have no framework."""

import math
import weakref
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kerndex.dispatch.devices import VENDORS, Place, driver_at, found_gpus, gpu_at, query_gpus
from kerndex.dtypes import DTYPES, Array, bytes_of, dtype_name
from kerndex.errors import ArgumentError, DeviceError
from kerndex.limits import MAX_EXTENT
from kerndex.signature import dense_strides
from kerndex.signature.layout import whole


class DeviceMemory:
    """An allocation of `size` bytes on the GPU at `place`, freed with its last reference."""

    def __init__(self, place: Place, size: int) -> None:
        gpu_at(place)
        self.place, self.size = place, size
        with driver_at(place) as driver:
            self.address = driver.allocate(max(size, 1))
        weakref.finalize(self, _free, place, self.address).atexit = False


def _free(place: Place, address: int) -> None:
    # A fault that a kernel left is reported by the next call that can raise.
    with suppress(DeviceError), driver_at(place) as driver:
        # A kernel on any stream may still be using it.
        driver.synchronize()
        driver.free(address)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of GPU memory. The offset and the strides are in elements."""

    memory: DeviceMemory
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def empty(cls, place: Place, dtype: str, shape: tuple[int, ...]) -> "DeviceArray":
        """A dense, uninitialised array of that `dtype` and `shape`, on the GPU at `place`."""
        return cls(
            DeviceMemory(place, bytes_of(math.prod(shape), dtype)),
            dtype,
            shape,
            dense_strides(shape),
        )

    @property
    def T(self) -> "DeviceArray":
        """A view of the same memory, with the axes reversed."""
        return DeviceArray(
            self.memory, self.dtype, self.shape[::-1], self.strides[::-1], self.offset
        )

    def to_host(self) -> Array:
        """Waits for the GPU, and copies the array from it."""
        memory = self.memory
        copy = np.empty(memory.size, np.uint8)
        with driver_at(memory.place) as driver:
            driver.synchronize()
            if memory.size:
                driver.download(copy.ctypes.data, memory.address, memory.size)
        size = DTYPES[self.dtype].numpy.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(
            self.shape, DTYPES[self.dtype].numpy, copy.data, self.offset * size, strides
        )


def check_plain_array(array: Array) -> None:
    """Refuses `array` if its class gives it more meaning than its memory holds, as a mask does."""
    kind, protocols = type(array), ("__array_ufunc__", "__array_function__")
    if kind is not np.ndarray and (
        isinstance(array, np.ma.MaskedArray)
        or any(getattr(kind, name) is not getattr(np.ndarray, name) for name in protocols)
    ):
        raise ArgumentError(
            f"a kernel would read a {kind.__name__}'s data and ignore the rest, such as a mask or "
            "a unit; pass a plain array"
        )


def to_device(array: Array, place: Place | int = 0) -> DeviceArray:
    """Copies the NumPy `array` to a GPU. A column-major array stays column-major.

    `place` is the GPU's number, or what `Library.place_for` returns.
    """
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"to_device takes a NumPy array, not {type(array).__name__}")
    check_plain_array(array)
    if not isinstance(place, Place):
        ordinal = whole("the GPU's number", place, 0, MAX_EXTENT)
        if not found_gpus():
            raise DeviceError(
                "there is no GPU: " + "; ".join(query_gpus(vendor)[1] for vendor in VENDORS)
            )
        place = Place(found_gpus()[0].place.vendor, ordinal)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return to_device(array.T, place).T
    dense = np.asarray(array, order="C")
    copy = DeviceArray.empty(place, dtype_name(dense.dtype), dense.shape)
    with driver_at(place) as driver:
        if dense.size:
            driver.upload(copy.memory.address, dense.ctypes.data, dense.nbytes)
        # The copy may return before it has arrived, and other streams would not wait for it.
        driver.synchronize()
    return copy
