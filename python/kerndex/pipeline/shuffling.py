"""Pre-shuffled weights: 16 bytes of each of 16 rows, then the next 16 bytes of each."""

from collections.abc import Iterator
from typing import Any

from kerndex.dtypes import DTYPES, Array
from kerndex.errors import ArgumentError
from kerndex.formula import Number
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.access import full_vector
from kerndex.signature import Layout
from kerndex.signature.symbols import lookup

GROUP_ROWS = 16


def _swapped(weights: Any, first: int, second: int, run: int) -> Any:
    *leading, rows, _ = weights.shape
    groups = weights.reshape(*leading, rows // GROUP_ROWS, first, second, run)
    return groups.swapaxes(-3, -2).reshape(weights.shape)


def shuffle_weights(weights: Any) -> Any:
    """The `weights`, [N, K] or [experts, N, K], as a call with `shuffled=True` takes them.

    The result has the same shape, in another order. Pass gemm its transpose, as for plain weights.
    """
    shape, run = list(weights.shape), VECTOR_BYTES // weights.dtype.itemsize
    if len(shape) not in (2, 3) or shape[-2] % GROUP_ROWS or shape[-1] % run:
        raise ArgumentError(
            f"to be shuffled, weights must be [a multiple of {GROUP_ROWS}, a multiple of {run}], "
            f"perhaps after an axis of experts, not {shape}"
        )
    return _swapped(weights, GROUP_ROWS, shape[-1] // run, run)


def shuffled_checks(name: str, weights: Layout, shuffled: Number) -> Iterator[tuple[Number, str]]:
    """A Problem's checks of its `weights`, [count, N, K], if they are `shuffled`.

    Errors call them by that `name`.
    """
    dtype, (count, rows, depth), (_, leading, step), _ = weights
    run = lookup(dtype, DTYPES, full_vector)
    fits = (rows % GROUP_ROWS == 0) & (depth % run == 0)
    wanted = f"[a multiple of {GROUP_ROWS}, a multiple of {run}]"
    yield fits >= shuffled, f"to be shuffled, {name} must be {wanted}"
    is_dense = (leading == depth) & (step == 1) | (count * rows * depth == 0)
    yield is_dense >= shuffled, f"to be shuffled, {name} must be dense"


def unshuffled(weights: Array, dtype: str) -> Array:
    """The inverse of shuffle_weights, for `weights` whose values were `dtype`."""
    run = full_vector(dtype)
    original: Array = _swapped(weights, weights.shape[-1] // run, GROUP_ROWS, run)
    return original
