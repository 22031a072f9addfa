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
        names = {name: "y" if name == "out" else name.removesuffix("_out") for name in self.tensors}
        types = {names[name]: own.dtype for name, own in problem.layouts().items()}
        types.pop("residual", None)
        add = problem.residual and ("add_and_store" if problem.store_residual else "add")
        quant = "smooth_dynamic" if problem.smooth_scale else not problem.quant and "none"
        traits = {"save_stats": problem.save_stats, "x_bias": bool(problem.x_bias)}
        traits |= {"fused_add": add, "fused_quant": quant}
        waves = f"1x{256 // target.wave_size}"
        block: Params = {"tile": "1x4096", "waves": waves, "two_pass": problem.n > 4096}
        in_vectors = all(inc is None for _, (_, inc, *_) in problem.storage)
        block |= {"unaligned": True} if in_vectors else {"vector": 1}
        return {"dtypes": types, **{x: own for x, own in traits.items() if own}, "block": block}


class LayerNormOp(RmsNormOp):
    name = "layernorm2d"
    config = LayerNormConfig
    problem = LayerNorm2d


OPS = (LayerNormOp(), RmsNormOp())
