"""fused_moe: a mixture of experts, from sorting its tokens to the weighted sum of their results."""

from typing import ClassVar

from kerndex.formula import Number
from kerndex.ops.fused_moe.config import FusedMoeConfig
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.ops.fused_moe.reference_problem import reference, structure
from kerndex.ops.fused_moe.tiling import MAX_EXPERTS
from kerndex.ops.package import PackageOp
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffle_weights


class FusedMoeOp(PackageOp[FusedMoeConfig, FusedMoe]):
    token_extents = ("tokens",)
    largest: ClassVar = dict.fromkeys(("tokens", "hidden", "intermediate"), 2**16)
    largest |= {"experts": MAX_EXPERTS, "topk": 32}
    kernels = ("main", "count", "sort", "quantize", "down", "clear", "combine", "gather")
    exports = (shuffle_weights,)
    structure = staticmethod(structure)
    reference = staticmethod(reference)

    def kernels_of(self, config: FusedMoeConfig) -> tuple[str, ...]:
        needed = {"quantize": config.has_quantize_kernel, "down": not config.on_chip}
        needed |= {"clear": config.atomic, "gather": config.packed}
        return tuple(name for name in self.kernels if needed.get(name, True))

    def operations(self, problem: FusedMoe) -> Number:
        rows = problem.g_rows + problem.intermediate
        return 2 * problem.tokens * problem.topk * problem.hidden * rows

    def multiples(self, problem: FusedMoe) -> dict[str, int]:
        return dict.fromkeys(("hidden", "intermediate"), GROUP_ROWS) if problem.shuffled else {}


OPS = (FusedMoeOp(),)
