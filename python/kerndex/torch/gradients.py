"""The ops have no derivatives. A forward pass may record them, and a backward pass is an error."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from kerndex.dispatch.torch_state import tensors_in
from kerndex.errors import KerndexError


class GradientError(KerndexError, RuntimeError):
    """Autograd needs a derivative of one of kerndex's ops, or forbids a write to a tensor."""


def _refusal(op_name: str) -> GradientError:
    return GradientError(
        f"kerndex's {op_name} is for inference and has no gradient; train with PyTorch's own op, "
        "or detach its inputs"
    )


# torch.compile traces the backward pass ahead of need, so the error must wait inside an op.
@torch.library.custom_op("kerndex::no_gradient", mutates_args=())
def _no_gradient(gradient: torch.Tensor, op_name: str) -> torch.Tensor:
    raise _refusal(op_name)


_no_gradient.register_fake(lambda gradient, op_name: gradient.new_empty((), dtype=torch.float32))


class _NoGradient(torch.autograd.Function):
    """Makes `output` depend on `inputs`, by an edge that raises in a backward pass."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, op_name: str, *inputs: torch.Tensor) -> Any:
        ctx.op_name, ctx.inputs = op_name, [(each.shape, each.dtype) for each in inputs]
        ctx.mark_dirty(output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        never = _no_gradient(gradients[0], ctx.op_name)
        return None, None, *(never.expand(shape).to(dtype) for shape, dtype in ctx.inputs)


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _obstacle_to_writing(tensor: torch.Tensor) -> str | None:
    """Why autograd could not record a change of `tensor`, as for PyTorch's own in-place ops."""
    base = tensor if tensor._base is None else tensor._base
    if any(each.requires_grad and each.is_leaf for each in (tensor, base)):
        return "a leaf that requires a gradient, or a view of one"
    if tensor.is_inference():
        return "an inference tensor"
    autograd: Any = torch._C._autograd
    if base is not tensor and autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT:
        return "a view that autograd cannot update, such as one of split() or one made in no_grad()"
    return None


def call_without_gradient(
    op_name: str,
    call: Callable[[], Any],
    tensors: list[torch.Tensor],
    written: list[torch.Tensor],
) -> Any:
    """Makes a call so that any derivative which depends on it is an error, and gives its result.

    Args:
        op_name: The op, for messages.
        call: What makes the call.
        tensors: All of the call's tensors.
        written: Those of them that it writes.
    """
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        raise _refusal(op_name)
    recorded = [tensor for tensor in tensors if tensor.requires_grad]
    if not (recorded and torch.is_grad_enabled()):
        return call()
    # torch.func.grad and its kin always go on to a backward pass.
    if any(map(torch._C._functorch.is_gradtrackingtensor, recorded)):
        raise _refusal(op_name)
    for tensor in written:
        if tensor.is_floating_point() and (obstacle := _obstacle_to_writing(tensor)):
            raise GradientError(
                f"{op_name} cannot write to {obstacle} while autograd records the call; make it "
                "under torch.no_grad()"
            )
    with torch.no_grad():
        result = call()
    for output in {id(each): each for each in (*written, *tensors_in([result]))}.values():
        if output.is_floating_point():
            _NoGradient.apply(output, op_name, *recorded)  # type: ignore[no-untyped-call]
    return result
