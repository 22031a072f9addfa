"""Gives hip-python and the libraries one HIP runtime.

A machine may have several, such as PyTorch's and /opt/rocm's. The streams and memory of one mean
nothing to another, and a wait on one does not wait for the other's kernels. A library takes the
runtime that the process already has (registry/drivers/hip_runtime.h), so this loads the right one
first. hip-python would search on its own, so it is told which.
"""

import ctypes
import importlib.util
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kerndex.errors import DeviceError

# As in registry/drivers/hip_runtime.h, and in the same order.
_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


def bound_hip() -> Any:
    """hip-python's `hip` module, on the runtime that the libraries use. Call it only once.

    Raises DeviceError if no runtime loads, and ImportError without hip-python.
    """
    runtime = _load_runtime()
    from hip import hip
    from rocm.bindings.util import paths

    # hip-python asks this function once, at its first call, and has no setting for the answer.
    own_search, asked = paths.get_library_path, []

    def answer(name: str) -> bytes:
        asked.append(name)
        return os.fsencode(runtime) if name == "amdhip64" else bytes(own_search(name))

    paths.get_library_path = answer
    try:
        hip.has_symbol("hipInit")
    finally:
        paths.get_library_path = own_search
    if not asked and _handle(other := os.fsdecode(own_search("amdhip64"))) != _handle(runtime):
        raise DeviceError(
            f"this process has two HIP runtimes, since hip-python was already called with {other}; "
            "call lib.runnable_targets() before hip-python, so that both use one"
        )
    return hip


def _handle(name: str) -> int | None:
    """The loader's handle for it, if the process has loaded it."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)._handle
    except OSError:
        return None


def _load_runtime() -> str:
    """Returns a name or a path under which the loader then finds it."""
    if loaded := next(filter(_handle, _NAMES), None):
        return loaded
    rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
    causes = []
    for candidate in (*_in_wheels(), *_NAMES, *_in_folder(rocm)):
        try:
            ctypes.CDLL(candidate)
        except OSError as error:
            # The message begins with the bare name only if no such file was found.
            if candidate not in _NAMES or not str(error).startswith(f"{candidate}:"):
                causes.append(f"the HIP runtime {candidate} does not load: {error}")
        else:
            return candidate
    absent = (
        "no AMD driver is installed: there is no libamdhip64.so in PyTorch, on the loader's path "
        f"or in {rocm}"
    )
    raise DeviceError(causes[0] if causes else absent)


def _in_wheels() -> Iterator[str]:
    """These come first because PyTorch loads them whenever it is imported, even after another."""
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        yield from _in_folder(Path(torch.origin).with_name("lib"))
    with suppress(ImportError, FileNotFoundError):
        yield from map(str, importlib.import_module("rocm_sdk").find_libraries("amdhip64"))


def _in_folder(folder: Path) -> list[str]:
    return [str(folder / name) for name in _NAMES if os.path.exists(folder / name)]
