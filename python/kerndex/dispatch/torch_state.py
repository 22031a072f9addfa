"""Asks PyTorch what is following a call: a tracer, a mode, a tensor subclass or autograd.

A launch goes past PyTorch's dispatcher, so none of them would see it. registry/call_memo.cc asks
the same questions of a repeated call. Only a caller that has imported torch gets here.
"""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

# The tensor classes seen so far that leave every op as it is, such as nn.Parameter.
PLAIN_TYPES: set[type] = set()


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """The PyTorch tensors among `values`, and in the lists among them."""
    tensor_type, found = sys.modules["torch"].Tensor, []
    for value in values:
        if value is None:
            continue
        if isinstance(value, tensor_type):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


@cache
def interposing_keys() -> tuple[Any, ...]:
    """The dispatch keys that a thread turns on to intercept every op.

    They stand for dispatch modes such as make_fx's, torch.export, torch.jit.trace, torch.func's
    transforms and functionalization.
    """
    names = ("Python", "PreDispatch", "Tracer", "FuncTorchDynamicLayerFrontMode", "Functionalize")
    return tuple(map(sys.modules["torch"]._C._parse_dispatch_key, names))


def has_function_mode() -> bool:
    """Whether a TorchFunctionMode is active, other than the one that sets the default device."""
    torch = sys.modules["torch"]
    return torch._C._is_torch_function_mode_enabled() and any(
        type(mode).__module__ != "torch.utils._device"
        for mode in torch.overrides._get_current_function_mode_stack()
    )


def overrides_functions(tensor: Any) -> bool:
    """Whether `tensor` is of a subclass whose __torch_function__ is called for each op."""
    torch, kind = sys.modules["torch"], type(tensor)
    disabled = torch._C._disabled_torch_function_impl
    return kind is not torch.Tensor and kind.__torch_function__ is not disabled


def is_plain(tensor: Any) -> bool:
    """Whether the class of `tensor` intercepts no op."""
    torch, kind = sys.modules["torch"], type(tensor)
    if kind not in PLAIN_TYPES:
        disabled = torch._C._disabled_torch_dispatch_impl
        if overrides_functions(tensor) or kind.__torch_dispatch__ is not disabled:
            return False
        PLAIN_TYPES.add(kind)
    return True


def is_intercepted(tensors: list[Any]) -> bool:
    """Whether a tracer or a mode in this thread, or a class among `tensors`, expects to see ops."""
    core = sys.modules["torch"]._C
    included = filter(core._dispatch_tls_is_dispatch_key_included, interposing_keys())
    return (
        not all(map(core._dispatch_tls_is_dispatch_key_excluded, included))
        or has_function_mode()
        or not all(map(is_plain, tensors))
    )


def is_differentiated(tensors: list[Any]) -> bool:
    """Whether autograd records ops on one of `tensors`, or forward-mode AD may."""
    torch = sys.modules["torch"]
    return torch.autograd.forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    )
