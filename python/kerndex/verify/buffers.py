"""Tensors inside poisoned buffers, so that reading or writing beside them shows."""

import numpy as np

from kerndex.dispatch.device_array import DeviceArray, to_device
from kerndex.dispatch.devices import HOST, Place
from kerndex.dtypes import DTYPES, Array
from kerndex.signature import Layout

_GUARD_BYTES = 4096
_BASE_ALIGNMENT = 256


def random_values(layout: Layout, random: np.random.Generator) -> Array:
    """Values for a tensor of that `layout` from `random`: normal floats, or integers of 8 bits."""
    if DTYPES[layout.dtype].numpy.kind == "i":
        return random.integers(-127, 128, layout.shape)
    return random.standard_normal(layout.shape, np.float32)


class Buffer:
    """A tensor of that `layout` between guard zones.

    All of it holds NaN at first, or the most negative integer.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        dtype = DTYPES[layout.dtype].numpy
        before, after = (count * dtype.itemsize for count in layout.reach)
        # The tensor gets exactly the alignment that the layout promises, and no more.
        start = _GUARD_BYTES + before + -before % _BASE_ALIGNMENT + layout.alignment
        size = start + after + dtype.itemsize + _GUARD_BYTES
        raw = np.empty(size + _BASE_ALIGNMENT, np.uint8)
        self.whole = raw[-raw.ctypes.data % _BASE_ALIGNMENT :][:size].view(dtype)
        self.whole[:] = np.iinfo(dtype).min if dtype.kind == "i" else np.nan
        self._offset = start // dtype.itemsize
        self._before: Array = self.whole
        self._on_device: DeviceArray | None = None

    @property
    def tensor(self) -> Array:
        """The tensor, as a view of the host's copy."""
        return self._within(self.whole)

    def _within(self, whole: Array) -> Array:
        strides = [stride * whole.itemsize for stride in self.layout.strides]
        return np.ndarray(
            self.layout.shape,
            whole.dtype,
            whole.view(np.uint8).data,
            self._offset * whole.itemsize,
            strides,
        )

    def randomize(self, random: np.random.Generator) -> None:
        """Fills the tensor from `random`."""
        self.tensor[...] = random_values(self.layout, random)

    def upload(self, place: Place) -> Array | DeviceArray:
        """The tensor at `place`, for a kernel to work on."""
        self._before = self.whole.copy()
        if place == HOST:
            return self.tensor
        self._on_device = to_device(self.whole, place)
        return DeviceArray(self._on_device.memory, *self.layout[:3], self._offset)

    def download(self) -> None:
        """Brings what the kernel left back to the host's copy."""
        if self._on_device is not None:
            self.whole[:] = self._on_device.to_host()

    def stray_writes(self, may_change: bool) -> int:
        """How many elements the kernel changed. With `may_change`, only outside the tensor."""
        if may_change:
            self._within(self._before)[...] = self.tensor
        bits = f"u{self.whole.itemsize}"
        return int(np.count_nonzero(self._before.view(bits) != self.whole.view(bits)))
