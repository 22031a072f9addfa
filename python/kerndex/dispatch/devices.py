"""Finding GPUs and their memory, through hip-python and cuda-bindings."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple

from kerndex.dispatch.hip_runtime import bound_hip
from kerndex.errors import DeviceError
from kerndex.targets import canonical_name


class Place(NamedTuple):
    """Where a tensor lives: on the host, or on one of a vendor's GPUs."""

    vendor: str
    ordinal: int = 0

    def __str__(self) -> str:
        return "the host" if self == HOST else f"{self.vendor.upper()} GPU {self.ordinal}"


HOST = Place("host")


class Gpu(NamedTuple):
    """A GPU as its driver describes it. `architecture` is spelled as a target's name."""

    place: Place
    name: str
    architecture: str
    compute_units: int


class Driver(ABC):
    """Calls take plain integers for addresses and streams, and raise DeviceError."""

    vendor: str
    _api: Any

    def call(self, name: str, *arguments: Any) -> Any:
        """Calls the driver's function `name` with `arguments`, and returns its first result."""
        try:
            status, *results = getattr(self._api, name)(*arguments)
        except (RuntimeError, OSError) as error:
            raise DeviceError(self._load_failure(error)) from None
        if int(status) != 0:
            self._forget_failure()
            raise DeviceError(f"the {self.vendor.upper()} driver answers {name} with {status.name}")
        return results[0] if results else None

    def _load_failure(self, error: Exception) -> str:
        cause = str(error).strip().partition("\n")[0]
        return f"no {self.vendor.upper()} driver is installed, or it does not load: {cause}"

    def _forget_failure(self) -> None:
        return

    @abstractmethod
    def gpus(self) -> list[Gpu]:
        """The vendor's GPUs, in the driver's order."""

    @abstractmethod
    def using(self, ordinal: int) -> AbstractContextManager[None]:
        """Makes GPU number `ordinal` current, for the calls below."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of `size` new bytes on the GPU."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Frees the allocation at `address`."""

    @abstractmethod
    def upload(self, device: int, host: int, size: int) -> None:
        """Copies `size` bytes from the address `host` to the address `device`."""

    @abstractmethod
    def download(self, host: int, device: int, size: int) -> None:
        """Copies `size` bytes from the address `device` to the address `host`."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all of the GPU's streams."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether `stream` is being captured into a graph."""


class _Hip(Driver):
    vendor = "amd"

    def __init__(self) -> None:
        self._api = bound_hip()

    def _forget_failure(self) -> None:
        # HIP keeps it until it is asked for, and PyTorch would take it for its next launch's.
        self._api.hipGetLastError()

    def gpus(self) -> list[Gpu]:
        gpus = []
        for ordinal in range(self.call("hipGetDeviceCount")):
            properties = self.call("hipGetDeviceProperties", ordinal)
            name, architecture = (
                _text(properties.name),
                canonical_name(_text(properties.gcnArchName)),
            )
            gpus.append(
                Gpu(Place(self.vendor, ordinal), name, architecture, properties.multiProcessorCount)
            )
        return gpus

    @contextmanager
    def using(self, ordinal: int) -> Iterator[None]:
        previous = self.call("hipGetDevice")
        self.call("hipSetDevice", ordinal)
        try:
            yield
        finally:
            self.call("hipSetDevice", previous)

    def allocate(self, size: int) -> int:
        return int(self.call("hipMalloc", size))

    def free(self, address: int) -> None:
        self.call("hipFree", address)

    def upload(self, device: int, host: int, size: int) -> None:
        self.call("hipMemcpyHtoD", device, host, size)

    def download(self, host: int, device: int, size: int) -> None:
        self.call("hipMemcpyDtoH", host, device, size)

    def synchronize(self) -> None:
        self.call("hipDeviceSynchronize")

    def is_capturing(self, stream: int) -> bool:
        return int(self.call("hipStreamIsCapturing", stream)) != 0


class _Cuda(Driver):
    vendor = "nvidia"

    def __init__(self) -> None:
        from cuda.bindings import driver

        self._api = driver
        self._contexts: dict[int, Any] = {}

    def gpus(self) -> list[Gpu]:
        self.call("cuInit", 0)
        return [self._gpu(ordinal) for ordinal in range(self.call("cuDeviceGetCount"))]

    def _gpu(self, ordinal: int) -> Gpu:
        device = self.call("cuDeviceGet", ordinal)
        major, minor, units = (
            self.call(
                "cuDeviceGetAttribute",
                getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                device,
            )
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MULTIPROCESSOR_COUNT",
            )
        )
        name = _text(self.call("cuDeviceGetName", 256, device))
        return Gpu(Place(self.vendor, ordinal), name, canonical_name(f"sm_{major}{minor}"), units)

    @contextmanager
    def using(self, ordinal: int) -> Iterator[None]:
        if ordinal not in self._contexts:
            self._contexts[ordinal] = self.call(
                "cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", ordinal)
            )
        self.call("cuCtxPushCurrent", self._contexts[ordinal])
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def allocate(self, size: int) -> int:
        return int(self.call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        self.call("cuMemFree", address)

    def upload(self, device: int, host: int, size: int) -> None:
        self.call("cuMemcpyHtoD", device, host, size)

    def download(self, host: int, device: int, size: int) -> None:
        self.call("cuMemcpyDtoH", host, device, size)

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def is_capturing(self, stream: int) -> bool:
        return int(self.call("cuStreamIsCapturing", stream)) != 0


def _text(value: bytes | str) -> str:
    return (value.decode() if isinstance(value, bytes) else value).partition("\0")[0]


_DRIVERS = {"amd": (_Hip, "hip-python"), "nvidia": (_Cuda, "cuda-bindings")}
VENDORS = tuple(_DRIVERS)


_drivers: dict[str, Driver] = {}
_opening = threading.Lock()


def driver_of(vendor: str) -> Driver:
    """The one driver of `vendor`, amd or nvidia. Raises DeviceError if it cannot be loaded."""
    if vendor not in _drivers:
        kind, package = _DRIVERS[vendor]
        try:
            with _opening:
                _drivers[vendor] = _drivers.get(vendor) or kind()
        except ImportError:
            raise DeviceError(
                f"{vendor.upper()} GPUs are reached through {package}: pip install it"
            ) from None
    return _drivers[vendor]


@cache
def query_gpus(vendor: str) -> tuple[list[Gpu], str]:
    """The GPUs of `vendor`, and the reason to give if there are none."""
    try:
        return driver_of(vendor).gpus(), f"the {vendor.upper()} driver sees no GPU"
    except DeviceError as error:
        return [], str(error)


def found_gpus(*vendors: str) -> list[Gpu]:
    """The GPUs of those `vendors`, or of all."""
    return [gpu for vendor in vendors or VENDORS for gpu in query_gpus(vendor)[0]]


@contextmanager
def driver_at(place: Place) -> Iterator[Driver]:
    """The driver of the GPU at `place`, with that GPU current."""
    driver = driver_of(place.vendor)
    with driver.using(place.ordinal):
        yield driver


def gpu_at(place: Place) -> Gpu:
    """The GPU at `place`. Raises DeviceError if there is none."""
    gpus, reason = query_gpus(place.vendor)
    if not 0 <= place.ordinal < len(gpus):
        raise DeviceError(f"there is no {place}" + ("" if gpus else f": {reason}"))
    return gpus[place.ordinal]
