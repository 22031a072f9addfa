"""quantize: to 8 bits or to fp4, with scales that it computes or that are given."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from kerndex.dtypes import FLOATS, Array
from kerndex.errors import ArgumentError
from kerndex.formula import Number, where
from kerndex.ops.base import Case, Expected
from kerndex.ops.rowwise import cost
from kerndex.ops.rowwise.base import (
    RowwiseConfig,
    RowwiseOp,
    RowwiseProblem,
    dynamic_scales,
    static_scale,
)
from kerndex.pipeline.quantization import EIGHT_BIT, microscaled, span_option
from kerndex.signature import DataType, Extent, In, Layout, Out, Problem


def _scale_type(quant: Any) -> Any:
    return where(quant == "fp4", "e8m0", "f32")


class Quantize(RowwiseProblem, Problem):
    """y = x / y_scale in 8 bits, where y_scale is max|x| / QMAX over each span, or 1 for zeros.

    For fp4, y is int8 pairs, and y_scale is rounded up to an e8m0. A call returns a Quantized.
    """

    m = Extent("The number of rows.")
    n = Extent("The length of a row.")
    dtype = DataType("The type of x.", FLOATS)
    quant = DataType(
        "The type of y. By default int8.", (*EIGHT_BIT, "fp4"), lambda p: "int8", option=True
    )
    span = span_option(default=lambda p: where(p.quant == "fp4", "32", "row"))
    x = In("*m n", dtype, "The rows.", strides="m n")
    scale = static_scale()
    out = Out("*m n", quant, "y.", strides="m n")
    y_scale_out = dynamic_scales(span, lambda p: _scale_type(p.quant))

    positional = "x quant"
    field_order = ("m", "n", "dtype", "quant", "span", "scale", x, scale, out, y_scale_out)

    def checks(self) -> Iterator[tuple[Number, str]]:
        is_fp4 = self.quant == "fp4"
        yield is_fp4 <= (self.span == "32"), f"fp4 has a span of 32, not {self.span}"
        yield is_fp4 <= (self.n % 2 == 0), f"fp4 comes in pairs, so n cannot be {self.n}"
        yield from super().checks()

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        wanted = _scale_type(values["quant"])
        if (scales := tensors.get("y_scale_out")) and scales.dtype != wanted:
            raise ArgumentError(f"y_scale_out must be {wanted}, not {scales.dtype}")


class QuantizeOp(RowwiseOp):
    name = "quantize"
    problem = Quantize
    template = "rowwise/quantize.hip.j2"
    inputs_per_result = 1
    rates = cost.QUANTIZE

    def values(self, problem: Quantize, x: Array, /) -> tuple[Array, Array]:
        return x, np.zeros_like(x)

    def variants(self, c: RowwiseConfig, /) -> Iterator[Any]:
        return repeat(partial(Quantize, dtype=c.dtype, quant=c.dtypes.out))

    def type_of(self, c: RowwiseConfig, tensor: str) -> str:
        if tensor == "y_scale_out":
            return str(_scale_type(c.dtypes.out))
        return super().type_of(c, tensor)

    def multiples(self, problem: Quantize, /) -> Mapping[str, int]:
        return {"n": 2} if problem.quant == "fp4" else {}

    def reference(self, p: Any, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        if p.quant != "fp4":
            return super().reference(p, inputs)
        pairs, scales = microscaled(inputs["x"])
        return {"out": Expected(pairs, 0.0), "y_scale_out": Expected(scales, 0.0)}

    def cases(self, c: RowwiseConfig, /) -> Iterator[Case[Any]]:
        if c.dtypes.out != "fp4":
            yield from super().cases(c)
            return
        unit, held = 2 * c.vector, c.threads * c.runs * c.run_length
        for m, n in ((5, held + 21 * unit), (c.threads // 8 + 1, unit), (2, 0), (0, unit)):
            yield Case(f"{m} rows of {n}", self.strided(c, Quantize(m, n, c.dtype, "fp4")))
