"""Pre-shuffled weights: 16 bytes of each of 16 rows, then the next 16 bytes of each."""

from typing import Any

from kerndex.dtypes import Array
from kerndex.errors import ArgumentError
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.access import full_vector

GROUP_ROWS = 16


def _check_shape(name: str, shape: tuple[int, ...], element_bytes: int) -> None:
    run = VECTOR_BYTES // element_bytes
    if len(shape) != 3 or shape[1] % GROUP_ROWS or shape[2] % run:
        raise ArgumentError(
            f"to be shuffled, {name} must be [experts, a multiple of {GROUP_ROWS}, a multiple of "
            f"{run}], not {list(shape)}"
        )


def _swapped(weights: Any, first: int, second: int, run: int) -> Any:
    experts, rows, _ = weights.shape
    groups = weights.reshape(experts, rows // GROUP_ROWS, first, second, run)
    return groups.swapaxes(2, 3).reshape(weights.shape)


def shuffle_weights(weights: Any) -> Any:
    """The `weights` g or d, reordered for `fused_moe(..., shuffled=True)`. The shape stays."""
    _check_shape("weights", tuple(weights.shape), weights.dtype.itemsize)
    run = VECTOR_BYTES // weights.dtype.itemsize
    return _swapped(weights, GROUP_ROWS, weights.shape[2] // run, run)


def unshuffled(weights: Array, dtype: str) -> Array:
    """The inverse, for values that were `dtype`."""
    run = full_vector(dtype)
    original: Array = _swapped(weights, weights.shape[2] // run, GROUP_ROWS, run)
    return original
