"""layernorm2d and rmsnorm2d, with a fused add before and quantisation after."""

from kerndex.formula import Number
from kerndex.ops.base import OWN_ORDER, Op, Order
from kerndex.ops.norm import checking, cost, faults, rules, suggestion
from kerndex.ops.norm.config import LayerNormConfig, RmsNormConfig
from kerndex.ops.norm.problem import LayerNorm2d, NormResult, RmsNorm2d
from kerndex.ops.norm.reference_problem import reference_problem


class RmsNormOp(Op[RmsNormConfig, RmsNorm2d]):
    name = "rmsnorm2d"
    config = RmsNormConfig
    problem = RmsNorm2d
    settings = cost.Settings
    token_extents = ("m", "groups")
    template = "norm/instance.hip.j2"
    launcher = "norm/launch.cc"
    exports = (NormResult,)

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    suggest = staticmethod(suggestion.suggest)
    arrange = staticmethod(cost.arrange)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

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
