"""act_and_mul and quantize, which share their kernels."""

from kerndex.ops.rowwise.act_and_mul import ActAndMulOp
from kerndex.ops.rowwise.quantize import QuantizeOp

OPS = (ActAndMulOp(), QuantizeOp())
