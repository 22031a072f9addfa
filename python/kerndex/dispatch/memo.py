"""Remembers calls on PyTorch tensors, so that the next one of that layout is launched from C.

registry/call_memo.cc is the other half. It needs DLPack's C exchange interface, which PyTorch has
from 2.10 on, and a library that has today's memo. Otherwise every call is checked in Python.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from kerndex.dispatch.arguments import WORKSPACE
from kerndex.dispatch.dlpack import capsule_pointer
from kerndex.dispatch.native import NativeLibrary, NativePlan
from kerndex.dispatch.torch_state import PLAIN_TYPES, has_function_mode, interposing_keys
from kerndex.ops.base import AnyOp

_CAPACITY = 4096
_POINTER = ctypes.c_void_p
_OBJECT = ctypes.py_object
# These two lists are in the order of call_memo.cc's Python and Torch.
_PYTHON_FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
    *("PyDict_Next", "PyDict_GetItem", "PySet_Contains", "PyLong_AsVoidPtr"),
    *("PyObject_Call", "PyObject_CallFunctionObjArgs", "Py_IncRef", "Py_DecRef", "PyErr_Clear"),
)
# Through Python each of these costs 40 to 90 ns, and most are asked of every tensor. A mangled
# name spells its parameters' types, so one that changes is not found.
_TORCH_FUNCTIONS = (
    "aoti_torch_get_storage_size",
    "aoti_torch_get_storage_offset",
    "aoti_torch_grad_mode_is_enabled",
    "_ZN2at6native6is_negERKNS_6TensorE",
    "_ZNK3c1010TensorImpl13requires_gradEv",
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    "_ZN2at4impl27torch_function_mode_enabledEv",
)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, _POINTER).value


def _words(*members: int | None) -> Any:
    return (_POINTER * len(members))(*members)


def _word_at(address: int) -> int | None:
    return _POINTER.from_address(address).value


@cache
def _runtime() -> Any:
    """The Runtime of call_memo.cc, or None if this PyTorch lacks any of it."""
    torch = sys.modules["torch"]
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    core = ctypes.CDLL(torch._C.__file__)
    if type(capsule).__name__ != "PyCapsule" or not all(hasattr(core, n) for n in _TORCH_FUNCTIONS):
        return None
    exchange = capsule_pointer(capsule, b"dlpack_exchange_api")
    # Its major version, and its optional function that views a tensor.
    if ctypes.c_uint32.from_address(exchange).value != 1 or not _word_at(exchange + 40):
        return None
    # C takes the at::Tensor from just after the object's header of two words.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        sample = torch.empty(0)
        if _word_at(id(sample) + 16) != sample._cdata:
            return None
    PLAIN_TYPES.add(torch.nn.Parameter)
    keys = (ctypes.c_uint16 * 8)(*map(int, interposing_keys()))
    objects = (
        *(None, False, -1, NotImplemented, torch.Tensor, PLAIN_TYPES),
        *(vars(torch.autograd.forward_ad), sys.intern("_current_level")),
        *(has_function_mode, torch._C._increment_version),
    )
    runtime = _words(
        *(_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS),
        *(_address(getattr(core, name)) for name in _TORCH_FUNCTIONS),
        exchange,
        ctypes.addressof(keys),
        *map(id, objects),
    )
    vars(runtime)["kept"] = keys, objects
    return runtime


class Memo:
    """The remembered calls of one op with one set of options.

    `run(tensors, options)` makes the call and gives its result. It gives NotImplemented, having
    written nothing, for a call that it does not know or that PyTorch is following.

    Args:
        op: The op that is called.
        library: Any library for which `is_available` holds. The memo's code lies in it.
        make_result: What gives a call's result, from its tensors.
        stream: The stream that the options name, or None for PyTorch's current one.
    """

    def __init__(
        self, op: AnyOp, library: NativeLibrary, make_result: Callable[..., Any], stream: int | None
    ) -> None:
        def bound(name: str, *signature: Any) -> Any:
            return ctypes.PYFUNCTYPE(*signature)((name, library.api))

        self._library, self._names = library, (*op.tensors, WORKSPACE)
        self._positional = len(op.signature.leading_inputs)
        written = sum(1 << self._names.index(name) for name in (*op.outputs, WORKSPACE))
        # An op whose result is one of the tensors gives back its name here.
        probed = make_result(self._names)
        result = self._names.index(probed) if isinstance(probed, str) else -1
        self._handle = bound("kdx_memo_new", _POINTER, _POINTER, _POINTER)(
            _runtime(), _words(written, result, id(make_result), stream is not None, stream)
        )
        if not self._handle:
            raise MemoryError
        weakref.finalize(self, bound("kdx_memo_free", None, _POINTER), self._handle).atexit = False
        self._add = bound(
            "kdx_memo_add", ctypes.c_bool, _POINTER, _OBJECT, _OBJECT, _POINTER, _POINTER, _OBJECT
        )
        # C borrows these.
        self._kept: list[Any] = [make_result]
        self.run = self._built_in("kdx_memo_run", self._handle)

    @staticmethod
    def is_available(library: NativeLibrary) -> bool:
        """Whether PyTorch and `library` have all that a memo needs.

        A library of version 1 has an earlier memo, which misses checks and is never used.
        """
        return hasattr(library.api, "kdx_memo_run") and _runtime() is not None

    @property
    def is_full(self) -> bool:
        """Whether it has as many calls as a memo keeps."""
        return len(self._kept) > _CAPACITY

    def remember(
        self,
        tensors: tuple[Any, ...],
        options: tuple[Any, ...],
        plan: NativePlan | None,
        callback: Callable[..., Any] | None,
    ) -> None:
        """Keeps a call that has passed every check.

        Args:
            tensors: The call's tensors, and then its workspace.
            options: Its options.
            plan: What to launch, or None if tensors must be allocated first.
            callback: With a plan, None or what to call after each launch. Without one, it takes
                `tensors` and gives them with the missing ones allocated.
        """
        launch = plan and _address(plan.library.api.kdx_raw_launch)
        if self._add(self._handle, tensors, options, launch, plan and plan.handle, callback):
            self._kept.append((options, plan, callback))

    def plan_call(
        self, options: tuple[Any, ...], otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A plan's __call__, which runs no Python for remembered tensors.

        Args:
            options: The plan's options.
            otherwise: What takes the arguments of any other call.
        """
        places = {name: place for place, name in enumerate(self._names)}
        objects = (places, options, otherwise)
        call = _words(self._handle, len(places), self._positional, *map(id, objects))
        return self._built_in("kdx_memo_run_plan", ctypes.addressof(call), call, objects)

    def _built_in(self, name: str, address: int, *kept: Any) -> Callable[..., Any]:
        """The library's function of that name, bound to `address`. It keeps this memo alive."""
        make = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, _OBJECT, _POINTER)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        method = ctypes.addressof(ctypes.c_char.in_dll(self._library.api, name))
        function: Callable[..., Any] = make(method, (address, self, *kept), None)
        return function
