"""fused_moe: a mixture of experts, from sorting its tokens to the weighted sum of their results."""

from collections.abc import Mapping
from typing import Any, ClassVar

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.ops.base import Blank, Dispatch, Layout, Op
from kerndex.ops.fused_moe import checking, cost, faults, rules
from kerndex.ops.fused_moe.config import FusedMoeConfig
from kerndex.ops.fused_moe.describing import describe
from kerndex.ops.fused_moe.miniature import miniature, reference, structure
from kerndex.ops.fused_moe.problem import TENSORS, Fields, FusedMoe, encode
from kerndex.ops.fused_moe.shuffling import GROUP_ROWS, shuffle_weights
from kerndex.ops.fused_moe.suggestion import suggest
from kerndex.ops.fused_moe.tiling import MAX_EXPERTS, Settings, Tiling


def fused_moe(
    dispatch: Dispatch,
    x: Any,
    g: Any,
    d: Any,
    topk_ids: Any,
    topk_weights: Any,
    *,
    activation: str | None = "silu",
    expert_mask: Any = None,
    a_scale: Any = None,
    g_scale: Any = None,
    d_scale: Any = None,
    y_smooth_scale: Any = None,
    y_span: str | None = None,
    shuffled: bool = False,
    atomic: bool = False,
    out_dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
    instance: str | None = None,
    target: str | None = None,
) -> Any:
    """Each token of x [T,H] through the experts that topk_ids [T,k] names, weighted and summed.

    g is [E,2I,H], the gate's rows first, or [E,I,H] for a gate alone; d is [E,H,I]. An id outside
    0..E-1 adds nothing. With `expert_mask`, g and d hold only the experts that it keeps.
    """
    return dispatch(
        (
            x,
            g,
            d,
            topk_ids,
            topk_weights,
            a_scale,
            g_scale,
            d_scale,
            y_smooth_scale,
            expert_mask,
            out,
            workspace,
        ),
        (instance, target, None, stream, activation, out_dtype, y_span, shuffled, atomic),
    )


class FusedMoeOp(Op[FusedMoeConfig, FusedMoe]):
    name = "fused_moe"
    config = FusedMoeConfig
    problem = FusedMoe
    fields = Fields
    settings = Settings
    tensors = TENSORS
    outputs = ("out",)
    in_place = frozenset({("out", "x")})
    largest: ClassVar[Mapping[str, int]] = {
        "tokens": 2**16,
        "hidden": 2**16,
        "intermediate": 2**16,
        "experts": MAX_EXPERTS,
        "topk": 32,
    }
    kernels = ("main", "count", "sort", "quantize", "down", "clear", "combine")
    template = "fused_moe/instance.hip.j2"
    launcher = "fused_moe/launch.cc"
    exports = (shuffle_weights,)

    call = staticmethod(fused_moe)
    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    encode = staticmethod(encode)
    suggest = staticmethod(suggest)
    miniature = staticmethod(miniature)
    structure = staticmethod(structure)
    cases = staticmethod(checking.cases)
    reference = staticmethod(reference)

    def kernels_of(self, config: FusedMoeConfig) -> tuple[str, ...]:
        staged = not config.on_chip
        needed = {"quantize": staged and config.qmax, "down": staged, "clear": config.atomic}
        return tuple(name for name in self.kernels if needed.get(name, True))

    def arrange(self, config: FusedMoeConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return Tiling(config, fields, run).arrange()

    def describe(
        self, tensors: Mapping[str, Layout], *options: Any
    ) -> tuple[FusedMoe, dict[str, Blank]]:
        return describe(tensors, *options)

    def options(self, problem: FusedMoe) -> tuple[Any, ...]:
        return (
            problem.activation,
            problem.out_dtype,
            problem.y_span,
            problem.shuffled,
            problem.atomic,
        )

    def layouts(self, problem: FusedMoe) -> dict[str, Layout]:
        return problem.layouts()

    def operations(self, problem: FusedMoe) -> int:
        return (
            2
            * problem.tokens
            * problem.topk
            * problem.hidden
            * problem.intermediate
            * (3 - problem.gate_only)
        )

    def multiples(self, problem: FusedMoe) -> Mapping[str, int]:
        return dict.fromkeys(("hidden", "intermediate"), GROUP_ROWS) if problem.shuffled else {}

    def result(self, tensors: tuple[Any, ...]) -> Any:
        return tensors[-2]


OPS = (FusedMoeOp(),)
