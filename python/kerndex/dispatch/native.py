"""A built library, through its C interface (registry/raw.h)."""

import ctypes
import os
import struct
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from kerndex.catalog import read_catalog
from kerndex.errors import ArgumentError, DeviceError, LibraryError
from kerndex.ops import op_of
from kerndex.problems import Fields
from kerndex.select import Choice, Query, Selector
from kerndex.select.selector import estimated_time
from kerndex.select.store import STORE_NAME

_OK, _REFUSED, _BAD_ARGUMENT = range(3)
_ANY = -1
_POINTER = ctypes.c_void_p


class _Problem(ctypes.Structure):
    _fields_ = (
        ("op", ctypes.c_char_p),
        ("fields", ctypes.c_char_p),
        ("count", ctypes.c_int32),
        ("compute_units", ctypes.c_int32),
        ("parts", ctypes.c_char_p),
        ("part_count", ctypes.c_int64),
    )


class _Choice(ctypes.Structure):
    _fields_ = (
        ("instance", ctypes.c_int32),
        ("k_batch", ctypes.c_int32),
        ("workspace_bytes", ctypes.c_int64),
        ("microseconds", ctypes.c_double),
    )


_descriptors: dict[tuple[int, int], int] = {}


def _descriptor_path(path: Path) -> Path:
    """A path to the file that is at `path` now, even after another has replaced it.

    The loader knows a library by its path, and would hand back the old one after a rebuild. A
    descriptor's path is new for each file. It stays open, as the library stays loaded.
    """
    descriptor = os.open(path, os.O_RDONLY)
    status = os.fstat(descriptor)
    kept = _descriptors.setdefault((status.st_dev, status.st_ino), descriptor)
    if kept != descriptor:
        os.close(descriptor)
    return Path(f"/proc/self/fd/{kept}")


class NativeLibrary(Selector):
    """Selects in C, by the programs that the library embeds, and launches."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.descriptor_path = _descriptor_path(path)
        except OSError as error:
            raise LibraryError(f"{path} cannot be read: {error.strerror}") from None
        super().__init__(
            read_catalog(self.descriptor_path, shown_as=path), path.with_name(STORE_NAME)
        )

    @cached_property
    def api(self) -> ctypes.CDLL:
        """The library's exported functions. It is loaded on first use."""
        try:
            api = ctypes.CDLL(str(self.descriptor_path))
        except OSError as error:
            raise LibraryError(f"{self.path} does not load: {error}") from None
        api.kdx_last_error.restype = ctypes.c_char_p
        api.kdx_raw_launch.argtypes = [_POINTER] * 4
        return api

    def check(self, status: int) -> None:
        """Raises the library's last error, unless `status` is that of success."""
        if status != _OK:
            cause = self.api.kdx_last_error().decode(errors="replace")
            raise (ArgumentError if status in (_REFUSED, _BAD_ARGUMENT) else DeviceError)(cause)

    def _problem(self, query: Query, rows: Fields) -> Any:
        name, count = op_of(query.problem).name.encode(), len(rows[0])
        whole, *parts = [struct.pack(f"{count}q", *row) for row in rows]
        return ctypes.byref(
            _Problem(name, whole, count, query.compute_units, b"".join(parts), len(parts))
        )

    def best(self, query: Query, fields: Fields) -> Choice | None:
        """The cost model's choice for `query`, whose problem encodes as `fields`, or None."""
        found = _Choice(
            _ANY if query.instance is None else self.place_of(query.instance), query.k_batch or _ANY
        )
        status = self.api.kdx_raw_select(self._problem(query, fields), ctypes.byref(found))
        if status == _REFUSED:
            return None
        self.check(status)
        return self._choice(found)

    def candidates(self, query: Query) -> list[Choice]:
        """Each instance that accepts `query`, with each k_batch worth trying, best first."""
        found = (_Choice * (len(self.places) * len(self.catalog.splits)))()
        problem = self._problem(query, self.fields(query.problem))
        count = self.api.kdx_raw_candidates(problem, found, len(found))
        return sorted(map(self._choice, found[:count]), key=estimated_time)

    def _choice(self, found: _Choice) -> Choice:
        return Choice(
            self.catalog.instances[found.instance],
            found.k_batch,
            found.workspace_bytes,
            found.microseconds,
        )

    def plan(self, query: Query, choice: Choice, ordinal: int) -> "NativePlan":
        """Loads the kernels of `choice` on GPU number `ordinal`, for the problem of `query`."""
        chosen, handle = _Choice(self.place_of(choice.instance.id), choice.k_batch), _POINTER()
        self.check(
            self.api.kdx_raw_plan_create(
                self._problem(query, self.fields(query.problem)),
                ctypes.byref(chosen),
                ordinal,
                ctypes.byref(handle),
            )
        )
        return NativePlan(self, handle, choice)

    def order_waves(self, order: int) -> None:
        """Sets the order in which this thread's emulated waves run.

        An `order` of 0 is forwards and 1 is backwards. A larger one seeds a shuffle.
        """
        self.api.kdx_emulate_order(order)


class NativePlan:
    """A chosen instance with its kernels loaded, for one problem on one device."""

    def __init__(self, library: NativeLibrary, handle: _POINTER, choice: Choice) -> None:
        self.library, self.handle, self.choice = library, handle, choice
        weakref.finalize(self, library.api.kdx_raw_plan_destroy, handle).atexit = False

    def launch(self, addresses: Sequence[Any], stream: int) -> None:
        """Launches it on `stream`, with the `addresses` that `bound` takes."""
        self.bound(addresses, stream)()

    def bound(self, addresses: Sequence[Any], stream: int) -> Callable[[], None]:
        """A function that launches it on `stream`.

        `addresses` has each tensor's address, or a list of them, and last the workspace's.
        """
        lists = {
            place: (_POINTER * len(items))(*items)
            for place, items in enumerate(addresses)
            if isinstance(items, list)
        }
        flat = (
            ctypes.addressof(lists[place]) if place in lists else address
            for place, address in enumerate(addresses)
        )
        tensors = (_POINTER * len(addresses))(*flat)
        # They must live as long as their addresses are in use.
        vars(tensors)["lists"] = lists
        launch, check = self.library.api.kdx_raw_launch, self.library.check
        return lambda: check(launch(self.handle, tensors, addresses[-1], stream))
