"""gemm_gemm: C = activation(A @ B0 + bias) @ B1, with the intermediate kept on chip."""

from typing import Any

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.ops.base import Op
from kerndex.ops.gemm_gemm import checking, cost, faults, rules, suggestion, tiling
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.ops.gemm_gemm.reference_problem import reference_problem
from kerndex.ops.gemm_gemm.tiling import Settings


class GemmGemmOp(Op[GemmGemmConfig, GemmGemm]):
    name = "gemm_gemm"
    config = GemmGemmConfig
    problem = GemmGemm
    settings = Settings
    token_extents = ("m", "batch")
    template = "gemm_gemm/instance.hip.j2"
    launcher = "gemm_gemm/launch.cc"

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    suggest = staticmethod(suggestion.suggest)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def arrange(self, config: GemmGemmConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return 0, tiling.settings(config, fields, run)

    def operations(self, problem: GemmGemm) -> Number:
        return 2 * problem.batch * problem.m * problem.n * (problem.k + problem.o)


OPS = (GemmGemmOp(),)
