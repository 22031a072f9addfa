"""What checking needs to know of matrix instructions that flush subnormal numbers to zero.

gfx90a's f16 and bf16 MFMA do; no other target's instructions do. So on gfx90a a check gives kernels
no subnormal input, and a reference allows for the operands that a kernel computes itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from kerndex.dtypes import Array
from kerndex.targets import Target

_FLUSHED = {"gfx90a": ("f16", "bf16")}
_LEAST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126}
# It is not an argument of `Op.reference`, since most references have no use for it.
_target: ContextVar[str] = ContextVar("checked_target", default="")


@contextmanager
def checking_for(target: Target) -> Iterator[None]:
    """Within it, the functions below follow the matrix instructions of `target`."""
    token = _target.set(target.real.name)
    try:
        yield
    finally:
        _target.reset(token)


def checked_target() -> str:
    """The name of the GPU that `checking_for` was given, or "" outside of it."""
    return _target.get()


def flush_subnormals(values: Array, dtype: str) -> None:
    """Zeroes those of the `values`, of type `dtype`, that the target would flush."""
    if dtype in _FLUSHED.get(checked_target(), ()):
        values[np.abs(values.astype(np.float32)) < _LEAST_NORMAL[dtype]] = 0


def slack_with_flushing(values: Array, slack: Array, dtype: str) -> Array:
    """How far from `values` an operand of type `dtype` may be when it is multiplied.

    That is `slack`, widened to reach zero wherever the operand may be flushed.
    """
    if dtype not in _FLUSHED.get(checked_target(), ()):
        return slack
    size = np.abs(values)
    return np.where(size - slack < _LEAST_NORMAL[dtype], np.maximum(slack, size), slack)
