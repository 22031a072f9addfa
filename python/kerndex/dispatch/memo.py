"""Remembers calls on PyTorch tensors, so that the next like one goes straight to C.

registry/call_memo.cc is the other half. It needs DLPack's C exchange interface, which PyTorch has
from 2.10 on; without that, every call takes the full way through Python.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from kerndex.dispatch.arguments import WORKSPACE
from kerndex.dispatch.dlpack import capsule_pointer
from kerndex.dispatch.frameworks import View
from kerndex.dispatch.native import NativeLibrary, NativePlan
from kerndex.ops.base import AnyOp

LAUNCHED, UNKNOWN = 0, -1
_CAPACITY = 4096
_POINTER = ctypes.c_void_p
_OBJECT = ctypes.py_object
_PYTHON_FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
    *("PyDict_Next", "PyDict_GetItem", "PyLong_FromLong", "PyLong_AsVoidPtr"),
    *("PyObject_IsInstance", "PyObject_GetAttr", "PyObject_Call", "PyObject_CallFunctionObjArgs"),
    *("Py_IncRef", "Py_DecRef", "PyErr_Clear"),
)
_REQUIRES_GRAD = sys.intern("requires_grad")

# For each tensor that a call left out and that must be made: its place, and what makes it.
Recipe: TypeAlias = list[tuple[int, Callable[[], Any]]]


def _address(function: Any) -> int | None:
    return ctypes.cast(function, _POINTER).value


@cache
def _interpreter() -> tuple[Any, tuple[Any, ...]]:
    """The Interpreter of call_memo.cc, and the objects in it, which this keeps alive."""
    torch = sys.modules["torch"]
    objects = (None, False, torch.Tensor, _REQUIRES_GRAD, torch.is_grad_enabled)
    exchange = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    functions = (_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS)
    members = (*functions, *map(id, objects), exchange)
    return (_POINTER * len(members))(*members), objects


def _built_in(library: NativeLibrary, name: str, own: object) -> Any:
    make = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, _OBJECT, _POINTER)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    return make(ctypes.addressof(ctypes.c_char.in_dll(library.api, name)), _OBJECT(own), None)


def may_be_negated(view: View) -> bool:
    """Whether it is laid out as z.conj().imag can be, whose sign DLPack does not show to C."""
    is_even = any(view.strides) and not any(stride % 2 for stride in view.strides)
    return is_even and view.dtype in ("float32", "float16")


class Memo:
    """The calls of one op with one set of options.

    `call(handle, tensors)` gives LAUNCHED, UNKNOWN, or the number of a recipe to follow first.
    """

    def __init__(self, library: NativeLibrary, written: int, stream: int | None) -> None:
        def bound(name: str, *signature: Any) -> Any:
            return ctypes.PYFUNCTYPE(*signature)((name, library.api))

        self._library = library
        self.call = _built_in(library, "kdx_memo_call", None)
        self._remember = bound(
            "kdx_memo_remember", ctypes.c_int, _POINTER, _OBJECT, _POINTER, _POINTER, ctypes.c_int
        )
        self.recipes: list[Recipe] = [[]]
        self._plans: list[NativePlan] = []

        create = bound(
            "kdx_memo_create", _POINTER, _POINTER, ctypes.c_uint32, ctypes.c_int, _POINTER
        )
        self.handle: int = create(_interpreter()[0], written, stream is not None, stream) or 0
        if self.handle:
            weakref.finalize(
                self, bound("kdx_memo_destroy", None, _POINTER), self.handle
            ).atexit = False

    @staticmethod
    def is_available() -> bool:
        capsule = getattr(sys.modules["torch"].Tensor, "__dlpack_c_exchange_api__", None)
        return type(capsule).__name__ == "PyCapsule"

    @property
    def is_full(self) -> bool:
        return len(self.recipes) + len(self._plans) > _CAPACITY

    def shortcut(self, op: AnyOp, long_way: Callable[..., Any]) -> Callable[..., Any]:
        """A plan's call, with no Python in it for remembered tensors. Others go the long way."""
        names = (*op.tensors, WORKSPACE)
        places = {name: place for place, name in enumerate(names)}
        # An op whose result is one of the tensors gives back its name here.
        probed = op.result(names)
        result = places[probed] if isinstance(probed, str) else len(names)
        objects = (places, op.result, long_way)
        members = (self.handle, len(names), places["out"], result, *map(id, objects))
        shortcut = (_POINTER * len(members))(*members)
        own = (ctypes.addressof(shortcut), shortcut, objects, self)
        call: Callable[..., Any] = _built_in(self._library, "kdx_memo_plan", own)
        return call

    def remember_plan(self, tensors: tuple[Any, ...], plan: NativePlan) -> None:
        if self._remember(
            self.handle, tensors, _address(plan.library.api.kdx_raw_launch), plan.handle, LAUNCHED
        ):
            self._plans.append(plan)

    def remember_recipe(self, tensors: tuple[Any, ...], recipe: Recipe) -> None:
        # Listed first, since another thread may be given its number at once.
        self.recipes.append(recipe)
        number = next(
            place for place in range(len(self.recipes) - 1, 0, -1) if self.recipes[place] is recipe
        )
        self._remember(self.handle, tensors, None, None, number)
