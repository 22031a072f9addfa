"""quantize: to 8 bits, with scales that it computes or that are given."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from kerndex.dtypes import FLOATS, Array
from kerndex.ops.rowwise.base import (
    RowwiseConfig,
    RowwiseOp,
    RowwiseProblem,
    dynamic_scales,
    static_scale,
)
from kerndex.pipeline.quantization import EIGHT_BIT, span_option
from kerndex.signature import DataType, Extent, In, Out, Problem


class Quantize(RowwiseProblem, Problem):
    """y = x / y_scale in 8 bits, where y_scale is max|x| / QMAX over each span, or 1 for zeros.

    A call returns a Quantized.
    """

    m = Extent("The number of rows.")
    n = Extent("The length of a row.")
    dtype = DataType("The type of x.", FLOATS)
    quant = DataType("The type of y. By default int8.", EIGHT_BIT, lambda p: "int8", option=True)
    span = span_option()
    x = In("*m n", dtype, "The rows.", strides="m n")
    scale = static_scale()
    out = Out("*m n", quant, "y.", strides="m n")
    y_scale_out = dynamic_scales(span)

    positional = "x quant"


class QuantizeOp(RowwiseOp):
    name = "quantize"
    problem = Quantize
    template = "rowwise/quantize.hip.j2"
    inputs_per_result = 1

    def values(self, problem: Quantize, x: Array, /) -> tuple[Array, Array]:
        return x, np.zeros_like(x)

    def variants(self, c: RowwiseConfig, /) -> Iterator[Any]:
        return repeat(partial(Quantize, dtype=c.dtype, quant=c.dtypes.out))
