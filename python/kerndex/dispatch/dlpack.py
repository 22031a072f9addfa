"""Reads a DLPack capsule."""

import ctypes
from typing import Any

from kerndex.dispatch.devices import HOST, Place
from kerndex.dtypes import DTYPES
from kerndex.errors import ArgumentError
from kerndex.signature import dense_strides

# By DLDeviceType. Pinned memory is the host's, and managed memory the GPU's.
_VENDORS = {1: "host", 2: "nvidia", 3: "host", 10: "amd", 11: "host", 13: "nvidia"}
_DTYPES = {(dtype.dlpack_code, dtype.bits, 1): dtype.name for dtype in DTYPES.values()}
_DTYPES[1, 8, 1] = "uint8"
_READ_ONLY, _IS_COPY = 0b01, 0b10
# As a stream, it asks the producer to wait for nothing.
NO_STREAM = -1

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_ordinal", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _stream_number(stream: int | None, place: Place) -> int | None:
    """DLPack numbers the drivers' default streams, 0 to 2, differently for each vendor."""
    if stream is None or place == HOST:
        return None
    if place.vendor == "amd":
        # It has no number for a thread's own default stream, which follows the device's anyway.
        return 0 if stream in (1, 2) else stream
    return stream or 1


class Export:
    """A tensor's description, valid while this is alive: it holds the capsule, unconsumed."""

    def __init__(self, tensor: Any, stream: int | None = None) -> None:
        """The producer makes `tensor` ready on `stream`, which is the driver's handle."""
        device_type, ordinal = tensor.__dlpack_device__()
        if device_type not in _VENDORS:
            raise ArgumentError(f"DLPack device type {int(device_type)} is not the host or a GPU")
        self.place = (
            HOST if _VENDORS[device_type] == "host" else Place(_VENDORS[device_type], ordinal)
        )
        stream = _stream_number(stream, self.place)
        try:
            self._capsule = tensor.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            # The protocol's own way to find a producer from before DLPack 1.0.
            self._capsule = tensor.__dlpack__(stream=stream)
        name = _capsule_name(self._capsule)
        address = capsule_pointer(self._capsule, name)
        versioned = _Versioned.from_address(address) if name == b"dltensor_versioned" else None
        if versioned and versioned.version[0] != 1:
            raise ArgumentError(f"it is of DLPack {versioned.version[0]}, and kerndex reads 1")
        view = versioned.tensor if versioned else _Tensor.from_address(address)
        flags = versioned.flags if versioned else 0
        self.writable, self.is_copy = not flags & (_READ_ONLY | _IS_COPY), bool(flags & _IS_COPY)
        self.address: int = view.data + view.byte_offset
        self.dtype = _DTYPES.get(
            (view.code, view.bits, view.lanes), f"DLPack type {view.code} of {view.bits} bits"
        )
        self.shape = tuple(view.shape[: view.rank])
        self.strides = (
            tuple(view.strides[: view.rank]) if view.strides else dense_strides(self.shape)
        )
