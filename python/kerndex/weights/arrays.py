"""What packing needs of a tensor, the same for NumPy and for PyTorch on any device.

What the two spell alike, such as stack and where, comes from `namespace`.
"""

import sys
from typing import Any

import numpy as np

from kerndex.errors import ArgumentError


def is_torch(tensor: Any) -> bool:
    """Whether `tensor` is PyTorch's."""
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(tensor: Any) -> Any:
    """The module of that `tensor`: torch or numpy."""
    return sys.modules["torch"] if is_torch(tensor) else np


def type_name(tensor: Any) -> str:
    """The type of `tensor`, by the name that NumPy and PyTorch share, such as "float16"."""
    return str(tensor.dtype).removeprefix("torch.")


def _dtype(tensor: Any, name: str) -> Any:
    if is_torch(tensor):
        return getattr(sys.modules["torch"], name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def contiguous(tensor: Any) -> Any:
    """`tensor` itself if its strides are the dense ones, and otherwise a copy."""
    # Flattening also resets the stride of an axis of 1, which a view as another type minds.
    flat = tensor.contiguous().view(-1) if is_torch(tensor) else tensor.ravel()
    return flat.reshape(tensor.shape)


def copied(tensor: Any) -> Any:
    """A dense `tensor` with memory of its own."""
    if is_torch(tensor):
        return tensor.clone(memory_format=sys.modules["torch"].contiguous_format)
    return tensor.copy()


def cast(tensor: Any, name: str) -> Any:
    """The values of `tensor` in the type of that `name`."""
    dtype = _dtype(tensor, name)
    return tensor.to(dtype) if is_torch(tensor) else tensor.astype(dtype, copy=False)


def bitcast(tensor: Any, name: str) -> Any:
    """The bytes of `tensor` as the type of that `name`. The last axis grows or shrinks to fit."""
    flat = contiguous(tensor).reshape(-1).view(_dtype(tensor, name))
    return flat.reshape(*tensor.shape[:-1], tensor.shape[-1] * tensor.itemsize // flat.itemsize)


def viewed_as(tensor: Any, name: str) -> Any:
    """`tensor` itself as the type of that `name`, which has the same width."""
    return tensor.view(_dtype(tensor, name))


def constant(values: Any, like: Any, name: str = "float32") -> Any:
    """The `values` as a tensor beside `like`, in the type of that `name`."""
    return namespace(like).asarray(values, dtype=_dtype(like, name), device=like.device)


def repeated(tensor: Any, axis: int, times: int, extent: int) -> Any:
    """`tensor` with each index of `axis` so many `times`, up to that `extent`."""
    if times == 1:
        return tensor
    places = namespace(tensor).arange(extent, device=tensor.device) // times
    return tensor[(..., places, *[slice(None)] * (-1 - axis))]


def padded(tensor: Any, multiple: int) -> Any:
    """`tensor` with zeros after its last axis, up to that `multiple`."""
    xp, missing = namespace(tensor), -tensor.shape[-1] % multiple
    if not missing:
        return tensor
    zeros = xp.zeros((*tensor.shape[:-1], missing), dtype=tensor.dtype, device=tensor.device)
    return xp.concatenate([tensor, zeros], -1)


def gathered(tensor: Any, places: Any) -> Any:
    """Each row of `tensor` [..., N, K] in the order of `places` [..., K]."""
    if tensor.ndim == 2:
        return tensor[:, places]
    return namespace(tensor).stack([rows[:, own] for rows, own in zip(tensor, places, strict=True)])


def nibbles(tensor: Any) -> Any:
    """The nibbles along the last axis of `tensor`, lowest first, each as a uint8."""
    octets = bitcast(tensor, "uint8")
    pairs = namespace(tensor).stack([octets & 15, octets >> 4], -1)
    return pairs.reshape(*octets.shape[:-1], 2 * octets.shape[-1])


def checked_together(tensors: dict[str, Any]) -> dict[str, Any]:
    """The named `tensors`, without autograd's history. They must be of one kind and place."""
    leader = next(iter(tensors))
    for name, own in tensors.items():
        if not (is_torch(own) or isinstance(own, np.ndarray | np.generic)):
            raise ArgumentError(
                f"{name} must be a NumPy array or a PyTorch tensor, not {type(own).__name__}"
            )
        if (found := _place(own)) != (first := _place(tensors[leader])):
            raise ArgumentError(f"{leader} is {first}, but {name} is {found}")
    return {
        name: own.detach() if is_torch(own) else np.asarray(own) for name, own in tensors.items()
    }


def _place(tensor: Any) -> str:
    return f"a PyTorch tensor on {tensor.device}" if is_torch(tensor) else "a NumPy array"
