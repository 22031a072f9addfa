"""Whether an output is right: each element on its own, so that no row hides in an average."""

import numpy as np

from kerndex.dtypes import Array, rounded
from kerndex.ops.base import Expected


def bounds(expected: Expected, dtype: str) -> tuple[Array, Array]:
    """The least and the greatest values of type `dtype` that are right for `expected`.

    An element is right if it is the rounding of some value within the tolerance. That tells
    rounding to nearest from truncation, which a tolerance on the result would not.
    """
    value = np.asarray(expected.value, np.float64)
    # The last f32 operation rounds too, before any narrowing.
    last_place = float(np.finfo(np.float32).eps) * np.abs(value) * np.any(expected.tolerance)
    slack = np.where(np.isfinite(value), expected.tolerance + last_place, 0)
    return rounded(value - slack, dtype), rounded(value + slack, dtype)


def first_wrong_row(found: Array, expected: Expected, dtype: str) -> str | None:
    """Describes where `found`, of type `dtype`, differs from `expected`; None if it is right."""
    got = np.atleast_2d(found.astype(np.float64))
    value, low, high = (
        np.broadcast_to(array, found.shape).reshape(got.shape)
        for array in (expected.value, *bounds(expected, dtype))
    )
    right = (low <= got) & (got <= high)
    wrong = ~(right | (np.isnan(value) & np.isnan(got)))
    if not wrong.any():
        return None
    rows = wrong.any(axis=-1)
    first = tuple(int(index) for index in np.argwhere(wrong)[0])
    example = f"{list(first)} is {got[first]:.8g}, not {value[first]:.8g}"
    return f"{rows.sum()} of {rows.size} rows are wrong; {example}"
