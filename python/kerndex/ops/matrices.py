"""Where a matrix lies, as ld<name>, inc_<name>, stride_<name> and align_<name>."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

from kerndex.dtypes import size_of
from kerndex.ops.access import alignment, stride
from kerndex.ops.base import Layout


def checked_storage(problem: Any) -> dict[str, int]:
    """Those of the problem's fields that are not the default, each checked and in its one form."""
    own = vars(problem)
    kind: type = type(problem)
    return {
        name: check(name, own[name])
        for name, check, default in _storage_fields(kind)
        if own[name] is not default
    }


@cache
def _storage_fields(kind: type) -> list[tuple[str, Callable[[str, Any], int], Any]]:
    return [
        (field.name, alignment if field.name.startswith("align_") else stride, field.default)
        for field in fields(kind)
        if field.name.startswith(("ld", "inc_", "stride_", "align_"))
    ]


def matrix_layout(
    problem: Any, name: str, dimensions: tuple[str, ...], letter: str, dtype: str
) -> Layout:
    """The matrix as [batch, rows, columns]."""
    own = vars(problem)
    rows, columns = own[dimensions[0]], own[dimensions[1]]
    inner, outer = (columns, rows) if letter == "r" else (rows, columns)
    step, leading = own["inc_" + name], own["ld" + name]
    apart, aligned = own["stride_" + name], own["align_" + name]
    leading = inner * abs(step) if leading is None else leading
    apart = outer * abs(leading) if apart is None else apart
    strides = (apart, leading, step) if letter == "r" else (apart, step, leading)
    return Layout(dtype, (problem.batch, rows, columns), strides, aligned)


def letter_of(tensor: Layout, usual: str) -> str:
    """r or c. One row or one column is both, and is said to be the usual one."""
    down, across = tensor.strides[-2:]
    if min(tensor.shape[-2:]) <= 1:
        return usual
    # A stride of 0 broadcasts, and is never the contiguous direction.
    return "r" if (across == 0, abs(across)) <= (down == 0, abs(down)) else "c"


def storage_arguments(name: str, tensor: Layout, letter: str, batch: int) -> dict[str, int]:
    """The inverse of `matrix_layout`. A tensor without a batch is shared by all of it."""
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.strides[-2:]
    inner, outer, step, leading = (
        (columns, rows, across, down) if letter == "r" else (rows, columns, down, across)
    )
    step = step if inner > 1 else 1
    leading = leading if outer > 1 else inner * abs(step)
    apart = tensor.strides[0] if len(tensor.shape) == 3 else 0
    arguments = {f"inc_{name}": step, f"align_{name}": tensor.alignment}
    if leading != inner * abs(step):
        arguments[f"ld{name}"] = leading
    if batch > 1 and apart != outer * abs(leading):
        arguments[f"stride_{name}"] = apart
    return arguments


def spread_arguments(
    name: str, tensor: Layout, letter: str, width: int, wild: bool
) -> dict[str, int]:
    """Gaps between rows and matrices, at the least alignment that vectors of `width` take.

    With `wild`, a matrix that is moved by element also has gaps in its rows, and runs backwards.
    """
    dtype, (_, rows, columns), *_ = tensor
    inner, outer = (columns, rows) if letter == "r" else (rows, columns)
    step = 2 if wild and width == 1 else 1
    leading = inner * step + 3 * width
    return {
        f"inc_{name}": step,
        f"ld{name}": -leading if step > 1 else leading,
        f"stride_{name}": outer * leading + width,
        f"align_{name}": width * size_of(dtype),
    }


def widest_vector(tensor: Layout, letter: str) -> int:
    dtype, shape, (apart, *strides), aligned = tensor
    leading, step = strides if letter == "r" else strides[::-1]
    if step != 1 or not 0 <= leading < 2**20 or apart < 0:
        return 1
    multiples = shape[2 if letter == "r" else 1] | leading | max(aligned // size_of(dtype), 1)
    multiples |= apart if shape[0] > 1 else 0
    return multiples & -multiples
