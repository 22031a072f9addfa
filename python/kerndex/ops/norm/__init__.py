"""layernorm2d and rmsnorm2d, with a fused add before and quantisation after."""

from kerndex.formula import Number
from kerndex.ops.base import OWN_ORDER, Order
from kerndex.ops.norm.config import LayerNormConfig, RmsNormConfig
from kerndex.ops.norm.problem import LayerNorm2d, NormResult, RmsNorm2d
from kerndex.ops.package import PackageOp


class RmsNormOp(PackageOp[RmsNormConfig, RmsNorm2d]):
    name = "rmsnorm2d"
    token_extents = ("m", "groups")
    exports = (NormResult,)

    def summation_order(self, config: RmsNormConfig, problem: RmsNorm2d, k_batch: int) -> Order:
        if config.unaligned:
            return Order("where it cuts a row depends on the row's address", False)
        return OWN_ORDER

    def operations(self, problem: RmsNorm2d) -> Number:
        return (8 if problem.centered else 4) * problem.m * problem.n


class LayerNormOp(RmsNormOp):
    name = "layernorm2d"
    config = LayerNormConfig
    problem = LayerNorm2d


OPS = (LayerNormOp(), RmsNormOp())
