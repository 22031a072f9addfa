"""act_and_mul: the gate of a gated MLP, optionally quantised."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from kerndex.dtypes import FLOATS, Array
from kerndex.formula import Number
from kerndex.ops.rowwise import cost
from kerndex.ops.rowwise.base import (
    RowwiseConfig,
    RowwiseOp,
    RowwiseProblem,
    dynamic_scales,
    static_scale,
)
from kerndex.pipeline.activations import SWIGLU_OAI, gate_product
from kerndex.pipeline.options import ActivationOption
from kerndex.pipeline.quantization import EIGHT_BIT, span_option
from kerndex.signature import DataType, Extent, In, Out, Problem, Switch, given
from kerndex.signature.symbols import otherwise


class ActAndMul(RowwiseProblem, Problem):
    """y = activation(gate) * up, where gate is x[..., :n] and up is x[..., n:].

    A call returns y, or with `quant` a Quantized.
    """

    m = Extent("The number of rows.")
    n = Extent("The length of a row of y, which is half of x's.")
    dtype = DataType("The type of x.", FLOATS)
    activation = ActivationOption("the gate", "silu", gated=True)
    interleaved = Switch("Whether gate is x[..., 0::2] and up is x[..., 1::2].")
    quant = DataType("Quantises y to this.", EIGHT_BIT, None, true="int8", option=True)
    span = span_option()
    out_dtype = DataType(
        "The type of y: quant, or x's.",
        (*FLOATS, *EIGHT_BIT),
        lambda p: otherwise(p.quant, p.dtype),
    )
    x = In("*m 2*n", dtype, "The gate and up projections.", strides="m n")
    scale = static_scale()
    out = Out("*m n", out_dtype, "y.", strides="m n")
    y_scale_out = dynamic_scales(span)

    positional = "x activation"
    field_order = (
        *("m", "n", "dtype", "activation", "interleaved", "quant", "span", "out_dtype", "scale"),
        *(x, scale, out, y_scale_out),
    )

    def checks(self) -> Iterator[tuple[Number, str]]:
        yield from super().checks()
        quant, out = self.quant, self.out_dtype
        yield otherwise(quant, out) == out, f"quant is {quant}, but out is {out}"
        yield sum(out == own for own in EIGHT_BIT) <= given(quant), f"an out of {out} needs quant"


class ActAndMulOp(RowwiseOp):
    name = "act_and_mul"
    problem = ActAndMul
    template = "rowwise/act_and_mul.hip.j2"
    inputs_per_result = 2
    rates = cost.ACT_AND_MUL

    def values(self, problem: ActAndMul, x: Array, /) -> tuple[Array, Array]:
        gate, up = (x[:, 0::2], x[:, 1::2]) if problem.interleaved else np.split(x, 2, axis=-1)
        return gate_product(problem.activation, gate, up)

    def variants(self, c: RowwiseConfig, /) -> Iterator[Any]:
        types = {"dtype": c.dtype, "out_dtype": c.dtypes.out, "quant": c.quantized and c.dtypes.out}
        activations = ("silu", SWIGLU_OAI, "gelu", "relu2", "gelu_tanh", "quick_gelu", "relu")
        for activation, interleaved in zip(cycle(activations), cycle((False, True, False))):
            yield partial(ActAndMul, activation=activation, interleaved=interleaved, **types)
