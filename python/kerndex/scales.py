"""Formats of block scales: a type, and the block of a quantised matrix that one scale covers."""

from typing import NamedTuple

import numpy as np

from kerndex.dtypes import Array


class ScaleFormat(NamedTuple):
    """One scale of type `dtype` for each `lines` x `depth` block of an operand.

    A line is a row of A or a column of B, and depth runs along K.
    """

    dtype: str
    lines: int
    depth: int

    def shape(self, lines: int, depth: int) -> tuple[int, int]:
        """The blocks along each axis of an operand of `lines` x `depth` elements."""
        return -(-lines // self.lines), -(-depth // self.depth)


# What `scales: block` means, for A (activations) and for B (weights). These are DeepSeek-V3's.
A_BLOCK_SCALES = ScaleFormat("f32", lines=1, depth=128)
B_BLOCK_SCALES = ScaleFormat("f32", lines=128, depth=128)
# What `scales: mx` means, for both: OCP's microscaling formats.
MX_SCALES = ScaleFormat("e8m0", lines=1, depth=32)
# An instance's kinds of scales. A kind's index is its code in problems, so new ones go last.
SCALE_KINDS = ("none", "row_column", "block", "mx")


def expand_scales(scales: Array, shape: tuple[int, ...], block: tuple[int, int]) -> Array:
    """`scales`, repeated over a matrix of that `shape`; each covers `block` rows and columns."""
    for axis, extent in zip((-2, -1), block, strict=True):
        if extent > 1:
            scales = scales.take(np.arange(shape[axis]) // extent, axis)
    return scales
