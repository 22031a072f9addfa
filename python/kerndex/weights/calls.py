"""What every op checks and does when a call gives it a PackedWeight. Dynamo traces this."""

from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import SPELLINGS, bits_of
from kerndex.errors import ArgumentError
from kerndex.weights.packed import PackedWeight


def check_unscaled(call: Mapping[str, Any], name: str) -> None:
    """Refuses a `call` that has scales of its own for the packed weight of that `name`."""
    if call[f"{name}_scale"] is not None:
        raise ArgumentError(f"{name} is packed with its scales; leave out {name}_scale")


def check_input(name: str, tensor: Any, weight: PackedWeight) -> None:
    """Refuses the `tensor` of that `name` unless it has the K of `weight`, which rows round up."""
    shape = tuple(getattr(tensor, "shape", ()))
    if shape and shape[-1] != weight.shape[-1]:
        raise ArgumentError(
            f"{name} is {list(shape)}, but the packed weight is {list(weight.shape)}, with K = "
            f"{weight.shape[-1]}"
        )


def input_scale(tensor: Any, weight: PackedWeight) -> Any:
    """The checkpoint's scale for the input `tensor` of `weight`; None unless that has 8 bits."""
    # The op refuses what is no tensor, or has an unknown type.
    dtype = SPELLINGS.get(str(getattr(tensor, "dtype", "")).removeprefix("torch."))
    is_quantized = dtype is not None and bits_of(dtype) == 8
    return weight.tensors.get("input_scale") if is_quantized else None
