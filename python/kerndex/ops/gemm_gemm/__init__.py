"""gemm_gemm: C = activation(A @ B0 + bias) @ B1, with the intermediate kept on chip."""

from collections.abc import Mapping
from typing import Any

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.keys import Params
from kerndex.ops.base import Blank, Dispatch, Layout, Op
from kerndex.ops.gemm_gemm import checking, cost, faults, rules, tiling
from kerndex.ops.gemm_gemm.config import DIMENSIONS, GemmGemmConfig
from kerndex.ops.gemm_gemm.miniature import miniature
from kerndex.ops.gemm_gemm.problem import Fields, GemmGemm, describe, encode, layouts
from kerndex.ops.gemm_gemm.tiling import Settings
from kerndex.ops.matrices import widest_vector
from kerndex.targets import Target


def gemm_gemm(
    dispatch: Dispatch,
    a: Any,
    b0: Any,
    b1: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
    instance: str | None = None,
    target: str | None = None,
) -> Any:
    """activation(a @ b0 + bias) @ b1, for a [M,K], b0 [K,N], bias [N] and b1 [N,O].

    a may lead with a batch. b0 and b1 then each have it too, or are shared by all of it.
    """
    return dispatch(
        (a, b0, b1, bias, out, workspace), (instance, target, None, stream, activation, out_dtype)
    )


class GemmGemmOp(Op[GemmGemmConfig, GemmGemm]):
    name = "gemm_gemm"
    config = GemmGemmConfig
    problem = GemmGemm
    fields = Fields
    settings = Settings
    tensors = ("a", "b0", "b1", "bias", "out")
    outputs = ("out",)
    template = "gemm_gemm/instance.hip.j2"
    launcher = "gemm_gemm/launch.cc"

    call = staticmethod(gemm_gemm)
    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    encode = staticmethod(encode)
    layouts = staticmethod(layouts)
    miniature = staticmethod(miniature)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def arrange(self, config: GemmGemmConfig, fields: Fields, run: Run) -> tuple[Number, Settings]:
        return 0, tiling.settings(config, fields, run)

    def describe(
        self, tensors: Mapping[str, Layout], *options: Any
    ) -> tuple[GemmGemm, dict[str, Blank]]:
        return describe(tensors, *options)

    def options(self, problem: GemmGemm) -> tuple[Any, ...]:
        return problem.activation, problem.out_dtype

    def operations(self, problem: GemmGemm) -> int:
        return 2 * problem.batch * problem.m * problem.n * (problem.k + problem.o)

    def result(self, tensors: tuple[Any, ...]) -> Any:
        return tensors[4]

    def suggest(self, problem: GemmGemm, target: Target) -> Params:
        entry: Params = {
            "dtypes": {"a": problem.dtype, "c": problem.out_dtype},
            "layouts": problem.layout,
        }
        widths = {
            name: widest_vector(problem.matrix(name), problem.letter(name)) for name in DIMENSIONS
        }
        if target.family == "hopper" and min(widths.values()) == 8 and problem.n * problem.k:
            block = {"tile": "128x128x64", "waves": "2x1", "wave_tile": "64x128x16"}
            return entry | {"block": block}
        _, m, n, k = target.instructions[problem.dtype][-1]
        block = {"tile": "32x32x32", "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"}
        return entry | {"vector": widths, "block": block}


OPS = (GemmGemmOp(),)
