"""layernorm2d and rmsnorm2d, with a fused add before and quantisation after."""

from kerndex.formula import Number
from kerndex.keys import Params
from kerndex.ops.base import Op
from kerndex.ops.norm import checking, cost, faults, rules
from kerndex.ops.norm.config import LayerNormConfig, RmsNormConfig
from kerndex.ops.norm.problem import LayerNorm2d, NormResult, RmsNorm2d
from kerndex.ops.norm.reference_problem import reference_problem
from kerndex.targets import Target


class RmsNormOp(Op[RmsNormConfig, RmsNorm2d]):
    name = "rmsnorm2d"
    config = RmsNormConfig
    problem = RmsNorm2d
    settings = cost.Settings
    template = "norm/instance.hip.j2"
    launcher = "norm/launch.cc"
    exports = (NormResult,)

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    arrange = staticmethod(cost.arrange)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def operations(self, problem: RmsNorm2d) -> Number:
        return (8 if problem.centered else 4) * problem.m * problem.n

    def suggest(self, problem: RmsNorm2d, target: Target) -> Params:
        types = {
            "y" if name == "out" else name.removesuffix("_out"): own.dtype
            for name, own in problem.layouts().items()
        }
        types.pop("residual", None)
        in_vectors = all(inc is None for _, (_, inc, *_) in problem.storage)
        traits = {
            "save_stats": problem.save_stats,
            "x_bias": bool(problem.x_bias),
            "fused_add": problem.residual
            and ("add_and_store" if problem.store_residual else "add"),
            "fused_quant": "smooth_dynamic"
            if problem.smooth_scale
            else not problem.quant and "none",
        }
        block: Params = {
            "tile": "1x4096",
            "waves": f"1x{256 // target.wave_size}",
            "two_pass": problem.n > 4096,
        }
        block |= {"unaligned": True} if in_vectors else {"vector": 1}
        return (
            {"dtypes": types}
            | {name: value for name, value in traits.items() if value}
            | {"block": block}
        )


class LayerNormOp(RmsNormOp):
    name = "layernorm2d"
    config = LayerNormConfig
    problem = LayerNorm2d


OPS = (LayerNormOp(), RmsNormOp())
