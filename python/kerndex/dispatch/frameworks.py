"""The kinds of tensor that calls take: how each is read, allocated and ordered on a stream."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kerndex.dispatch.device_array import DeviceArray, check_plain_array, to_device
from kerndex.dispatch.devices import HOST, Gpu, Place, driver_at, gpu_at
from kerndex.dispatch.dlpack import NO_STREAM, Export
from kerndex.dtypes import DTYPES, bytes_of
from kerndex.errors import ArgumentError
from kerndex.signature import Blank, Layout
from kerndex.targets import canonical_name


class View(NamedTuple):
    """A tensor, read. `dtype` is the framework's own name for it, and strides are in elements."""

    address: int
    place: Place
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool = True
    # It must stay alive for the address to be good.
    export: Export | None = None


class Framework(ABC):
    """One kind of tensor, such as PyTorch's."""

    # Whether `current_stream` is the one on which the tensors' owner works.
    names_its_stream = True
    # Whether `allocator` can make a column-major tensor.
    has_strides = True

    @abstractmethod
    def view(self, tensor: Any, stream: int | None = None) -> View:
        """Reads `tensor`. `stream` is the one that the caller named for the launch."""

    @abstractmethod
    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        """A function that makes an output or a workspace each time that it is called.

        Args:
            blank: The new tensor's type and shape.
            like: A tensor of this kind, on the same device.
            place: That device.
            stream: The stream that will use the tensor, or None for the current one.
        """

    def scalar(self, value: float, like: Any, stream: int | None) -> Any:
        """An f32 tensor of that one `value` beside `like`, for `stream` or the current one."""
        place, array = self.view(like, stream).place, np.array(value, np.float32)
        if place == HOST:
            return array
        with driver_at(place) as driver:
            if stream and driver.is_capturing(stream):
                raise ArgumentError(
                    f"beside a {type(like).__name__}, a number cannot be copied to the GPU during "
                    "a capture; pass a tensor"
                )
        return to_device(array, place)

    def mark_written(self, tensor: Any) -> None:  # noqa: B027
        """Tells the framework that a kernel is about to change `tensor`."""

    def gpu(self, place: Place) -> Gpu:
        """The GPU at `place`."""
        return gpu_at(place)

    def current_stream(self, place: Place) -> int:
        """The handle of the stream on which the framework now works at `place`."""
        return 0


def _cannot_allocate(like: Any, when: str) -> ArgumentError:
    return ArgumentError(
        f"kerndex cannot allocate a {type(like).__name__}{when}; pass the outputs and the workspace"
    )


class _NumPy(Framework):
    def view(self, tensor: Any, stream: int | None = None) -> View:
        check_plain_array(tensor)
        if not (tensor.dtype.isnative and tensor.flags.aligned):
            raise ArgumentError("its elements are misaligned or byte-swapped; pass a copy")
        strides = tuple(stride // max(tensor.itemsize, 1) for stride in tensor.strides)
        return View(
            tensor.ctypes.data,
            HOST,
            tensor.dtype.name,
            tensor.shape,
            strides,
            tensor.flags.writeable,
        )

    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        shape, dtype = blank.shape, DTYPES[blank.dtype].numpy
        if blank.is_column_major:
            return lambda: np.moveaxis(np.empty((shape[-1], *shape[:-1]), dtype), 0, -1)
        return partial(np.empty, shape, dtype)


class _Torch(Framework):
    """Used only once the caller has imported torch."""

    @property
    def _torch(self) -> Any:
        return sys.modules["torch"]

    def view(self, tensor: Any, stream: int | None = None) -> View:
        torch, device = self._torch, tensor.device
        if device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
            raise ArgumentError(
                f"it must be a plain, dense tensor on the host or a GPU, not {tensor.layout} on "
                f"{device}"
            )
        if tensor.is_neg():
            raise ArgumentError("PyTorch has put off negating it; pass its resolve_neg()")
        try:
            address, shape, strides = tensor.data_ptr(), tuple(tensor.shape), tensor.stride()
            held = tensor.untyped_storage().nbytes()
        except RuntimeError:
            raise ArgumentError("it is not one block of memory, as when it is nested") from None
        last = tensor.storage_offset() + Layout("", shape, strides).reach[1]
        if 0 not in shape and (needed := (last + 1) * tensor.element_size()) > held:
            raise ArgumentError(
                f"it needs {needed} bytes of its storage, which has been resized to {held}"
            )
        vendor = "amd" if torch.version.hip else "nvidia"
        place = HOST if device.type == "cpu" else Place(vendor, device.index)
        return View(address, place, str(tensor.dtype).removeprefix("torch."), shape, strides)

    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        torch, device = self._torch, like.device
        shape, dtype = blank.shape, getattr(torch, DTYPES[blank.dtype].numpy_name)
        # PyTorch reads a size faster by name.
        empty = partial(torch.empty, size=shape, dtype=dtype, device=device)
        if blank.is_column_major:
            empty = partial(torch.empty_strided, stride=blank.strides, **empty.keywords)
        if stream is None or place == HOST:
            return empty
        return self._on_stream(empty, device, stream)

    def scalar(self, value: float, like: Any, stream: int | None) -> Any:
        torch = sys.modules["torch"]
        if stream is None or not like.is_cuda:
            return torch.full((), value, dtype=torch.float32, device=like.device)
        return self._on_stream(partial(self.scalar, value, like, None), like.device, stream)()

    def _on_stream(self, make: Callable[[], Any], device: Any, stream: int) -> Callable[[], Any]:
        """The caching allocator reuses a block only on the stream that it was allocated on."""
        cuda = self._torch.cuda
        owner = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)

        def make_on_stream() -> Any:
            with cuda.stream(owner):
                return make()

        return make_on_stream

    def mark_written(self, tensor: Any) -> None:
        # By the version, autograd notices that a tensor which it saved has changed.
        self._torch.autograd.graph.increment_version(tensor)

    def gpu(self, place: Place) -> Gpu:
        # PyTorch brings a runtime of its own, which hip-python may not find.
        found = self._torch.cuda.get_device_properties(place.ordinal)
        architecture = (
            found.gcnArchName if place.vendor == "amd" else f"sm_{found.major}{found.minor}"
        )
        return Gpu(place, found.name, canonical_name(architecture), found.multi_processor_count)

    def current_stream(self, place: Place) -> int:
        return int(self._torch.cuda.current_stream(place.ordinal).cuda_stream)


class _Own(Framework):
    def view(self, tensor: DeviceArray, stream: int | None = None) -> View:
        address = tensor.memory.address + bytes_of(tensor.offset, tensor.dtype)
        return View(address, tensor.memory.place, tensor.dtype, tensor.shape, tensor.strides)

    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        with driver_at(place) as driver:
            # Allocating or freeing would end the capture, and the graph would outlive the memory.
            if stream and driver.is_capturing(stream):
                raise _cannot_allocate(like, " during a capture")
        return lambda: replace(DeviceArray.empty(place, *blank[:2]), strides=blank.strides)


class _DLPack(Framework):
    names_its_stream = has_strides = False

    def view(self, tensor: Any, stream: int | None = None) -> View:
        try:
            export = Export(tensor, stream)
        except BufferError as error:
            raise ArgumentError(f"it cannot be exported through DLPack: {error}") from None
        return View(
            export.address,
            export.place,
            export.dtype,
            export.shape,
            export.strides,
            export.writable,
            export,
        )

    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        package = sys.modules[type(like).__module__.partition(".")[0]]
        namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else package
        # Its owner would reuse the memory without waiting for a stream that it does not know.
        on_a_stream = stream is not None and place != HOST
        if on_a_stream or not hasattr(namespace, "empty"):
            raise _cannot_allocate(like, " for stream=" * on_a_stream)
        dtype = DTYPES[blank.dtype].numpy
        beside = {"device": like.device} if hasattr(like, "device") else {}
        dtype = getattr(namespace, dtype.name, dtype)
        return partial(namespace.empty, blank.shape, dtype=dtype, **beside)


class _Jax(_DLPack):
    def view(self, tensor: Any, stream: int | None = None) -> View:
        if isinstance(tensor, sys.modules["jax"].core.Tracer):
            raise ArgumentError("JAX is tracing it; call kerndex outside jit, grad and vmap")
        # JAX's arrays are values. Only a fresh one, which nothing has yet seen, may be written.
        return super().view(tensor, stream)._replace(writable=False)


class _CuPy(_DLPack):
    """It has a current stream, so nothing needs to wait."""

    names_its_stream = True

    def view(self, tensor: Any, stream: int | None = None) -> View:
        with tensor.device:
            return super().view(tensor, NO_STREAM)

    def allocator(
        self, blank: Blank, like: Any, place: Place, stream: int | None
    ) -> Callable[[], Any]:
        cupy, device = sys.modules["cupy"], like.device

        def empty() -> Any:
            # Its pool reuses a block only on the stream that it was allocated on.
            with device, nullcontext() if stream is None else cupy.cuda.ExternalStream(stream):
                return cupy.empty(blank.shape, DTYPES[blank.dtype].numpy)

        return empty

    def scalar(self, value: float, like: Any, stream: int | None) -> Any:
        cupy = sys.modules["cupy"]
        with like.device, nullcontext() if stream is None else cupy.cuda.ExternalStream(stream):
            return cupy.full((), value, np.float32)

    def current_stream(self, place: Place) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(place.ordinal).ptr)


NUMPY, TORCH, OWN, DLPACK = _NumPy(), _Torch(), _Own(), _DLPack()
# By package, and the name of its array's type.
_KNOWN_PRODUCERS = {("jax", "Array"): _Jax(), ("cupy", "ndarray"): _CuPy()}


def framework_of(tensor: Any) -> Framework:
    """The kind of `tensor`. Raises ArgumentError if it is not a tensor."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return TORCH
    if isinstance(tensor, np.ndarray):
        return NUMPY
    if isinstance(tensor, DeviceArray):
        return OWN
    for (package, kind), framework in _KNOWN_PRODUCERS.items():
        if isinstance(tensor, getattr(sys.modules.get(package), kind, ())):
            return framework
    if hasattr(tensor, "__dlpack__"):
        return DLPACK
    raise ArgumentError(f"it must be a NumPy array or a DLPack tensor, not {type(tensor).__name__}")


def stream_handle(stream: Any) -> int | None:
    """The handle of `stream`: a number, or a stream of PyTorch, CuPy, hip-python or CUDA."""
    if stream is None:
        return None
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    is_whole = hasattr(handle, "__int__") and not isinstance(handle, float | bool)
    if not is_whole or not 0 <= int(handle) < 2**64:
        raise ArgumentError(f"stream must be a stream or its handle, not {stream!r}")
    return int(handle)
