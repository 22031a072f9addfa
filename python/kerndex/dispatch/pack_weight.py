"""pack_weight, which asks a GPU for its target if it is given none."""

from typing import Any

from kerndex.dispatch.devices import HOST
from kerndex.dispatch.frameworks import framework_of
from kerndex.errors import ArgumentError
from kerndex.targets import target_named
from kerndex.weights.packed import PackedWeight, checked_arguments, packed


def pack_weight(format: str, *, target: str | None = None, **tensors: Any) -> PackedWeight:
    """Lays a checkpoint's quantised weight out for a target, on the device of its tensors.

    Args:
        format: awq, gptq, gptq_v2, compressed-tensors, mxfp4, fp8 or int8.
        target: The GPU that will run it, such as gfx942. By default the one that it is on.
        tensors: The layer's NumPy arrays or PyTorch tensors, each perhaps with a leading axis of
            experts, under the checkpoint's names. For awq: qweight, scales and qzeros. For gptq:
            also g_idx. For compressed-tensors: weight_packed, weight_scale, weight_zero_point,
            weight_g_idx and weight_shape. For mxfp4: blocks and scales. For fp8 and int8: weight,
            weight_scale or weight_scale_inv, and input_scale; and, if a fused projection has one
            scale for each part, the parts' numbers of rows as `parts`.
    """
    arguments = checked_arguments(format, tensors)
    if target is None:
        name, first = next(iter(arguments.items()))
        framework = framework_of(first)
        try:
            place = framework.view(first).place
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from None
        if place == HOST:
            raise ArgumentError(f"{name} is on the host; name the GPU to pack for with target=")
        target = framework.gpu(place).architecture
    return packed(format, target_named(target), arguments)
