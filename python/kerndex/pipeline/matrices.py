"""The strides of matrices: awkward ones for `verify`, and the widest vectors that they allow."""

from kerndex.dtypes import bytes_of, elements_in
from kerndex.signature import Layout


def spread_arguments(
    name: str, tensor: Layout, letter: str, width: int, wild: bool
) -> dict[str, int]:
    """A problem's arguments that put gaps between the rows and the matrices of `tensor`.

    It is called `name`, and its layout's `letter` is r or c. It gets the least alignment that
    vectors of `width` take. With `wild`, a matrix that is moved by element also has gaps in its
    rows, and runs backwards.
    """
    dtype, (_, rows, columns), *_ = tensor
    inner, outer = (columns, rows) if letter == "r" else (rows, columns)
    step = 2 if wild and width == 1 else 1
    leading = inner * step + 3 * width
    return {
        f"inc_{name}": step,
        f"ld{name}": -leading if step > 1 else leading,
        f"stride_{name}": outer * leading + width,
        f"align_{name}": bytes_of(width, dtype),
    }


def widest_vector(tensor: Layout, letter: str) -> int:
    """The most elements that one access can move, for a `tensor` in the layout of that `letter`."""
    dtype, shape, (apart, *strides), aligned = tensor
    leading, step = strides if letter == "r" else strides[::-1]
    if step != 1 or not 0 <= leading < 2**20 or apart < 0:
        return 1
    multiples = shape[2 if letter == "r" else 1] | leading | max(elements_in(aligned, dtype), 1)
    multiples |= apart if shape[0] > 1 else 0
    return multiples & -multiples
