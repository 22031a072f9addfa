"""fused_moe: a mixture of experts, from sorting its tokens to the weighted sum of their results."""

from collections.abc import Mapping
from typing import Any, ClassVar

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.ops.base import Op
from kerndex.ops.fused_moe import checking, cost, faults, order, rules
from kerndex.ops.fused_moe.config import FusedMoeConfig
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.ops.fused_moe.reference_problem import reference, reference_problem, structure
from kerndex.ops.fused_moe.suggestion import suggest
from kerndex.ops.fused_moe.tiling import MAX_EXPERTS, Settings, Tiling
from kerndex.ops.fused_moe.weights import unpacked
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffle_weights


class FusedMoeOp(Op[FusedMoeConfig, FusedMoe]):
    name = "fused_moe"
    config = FusedMoeConfig
    problem = FusedMoe
    settings = Settings
    token_extents = ("tokens",)
    largest: ClassVar = dict.fromkeys(("tokens", "hidden", "intermediate"), 2**16)
    largest |= {"experts": MAX_EXPERTS, "topk": 32}
    kernels = ("main", "count", "sort", "quantize", "down", "clear", "combine", "gather")
    template = "fused_moe/instance.hip.j2"
    launcher = "fused_moe/launch.cc"
    exports = (shuffle_weights,)

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    summation_order = staticmethod(order.summation_order)
    estimate = staticmethod(cost.estimate)
    suggest = staticmethod(suggest)
    reference_problem = staticmethod(reference_problem)
    structure = staticmethod(structure)
    cases = staticmethod(checking.cases)
    reference = staticmethod(reference)
    unpacked = staticmethod(unpacked)

    def kernels_of(self, config: FusedMoeConfig) -> tuple[str, ...]:
        staged = not config.on_chip
        needed = {"quantize": staged and config.qmax, "down": staged, "clear": config.atomic}
        needed["gather"] = config.packed
        return tuple(name for name in self.kernels if needed.get(name, True))

    def arrange(self, config: FusedMoeConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return Tiling(config, fields, run).arrange()

    def operations(self, problem: FusedMoe) -> Number:
        rows = problem.g_rows + problem.intermediate
        return 2 * problem.tokens * problem.topk * problem.hidden * rows

    def multiples(self, problem: FusedMoe) -> Mapping[str, int]:
        return dict.fromkeys(("hidden", "intermediate"), GROUP_ROWS) if problem.shuffled else {}


OPS = (FusedMoeOp(),)
