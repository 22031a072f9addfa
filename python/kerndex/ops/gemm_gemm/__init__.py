"""gemm_gemm: C = activation(A @ B0 + bias) @ B1, with the intermediate kept on chip."""

from typing import Any

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.keys import Params
from kerndex.ops.base import Op
from kerndex.ops.gemm_gemm import checking, cost, faults, rules, tiling
from kerndex.ops.gemm_gemm.config import DIMENSIONS, GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.ops.gemm_gemm.reference_problem import reference_problem
from kerndex.ops.gemm_gemm.tiling import Settings
from kerndex.pipeline.matrices import widest_vector
from kerndex.targets import Target


class GemmGemmOp(Op[GemmGemmConfig, GemmGemm]):
    name = "gemm_gemm"
    config = GemmGemmConfig
    problem = GemmGemm
    settings = Settings
    template = "gemm_gemm/instance.hip.j2"
    launcher = "gemm_gemm/launch.cc"

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def arrange(self, config: GemmGemmConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return 0, tiling.settings(config, fields, run)

    def operations(self, problem: GemmGemm) -> Number:
        return 2 * problem.batch * problem.m * problem.n * (problem.k + problem.o)

    def suggest(self, problem: GemmGemm, target: Target) -> Params:
        types = {"a": problem.dtype, "c": problem.out_dtype}
        entry: Params = {"dtypes": types, "layouts": problem.layout}
        widths = {
            name: widest_vector(problem.tensor(name), problem.letter(name)) for name in DIMENSIONS
        }
        if target.family == "hopper" and min(widths.values()) == 8 and problem.n * problem.k:
            block = {"tile": "128x128x64", "waves": "2x1", "wave_tile": "64x128x16"}
            return entry | {"block": block}
        _, m, n, k = target.instructions[problem.dtype][-1]
        block = {"tile": "32x32x32", "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"}
        return entry | {"vector": widths, "block": block}


OPS = (GemmGemmOp(),)
