"""gemm: a matrix product, with scales, elementwise functors, a bias and an activation."""

from collections.abc import Mapping
from typing import Any

from kerndex.config import Run
from kerndex.formula import Number
from kerndex.ops.base import Op
from kerndex.ops.gemm import checking, cost, faults, order, rules, suggestion
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.gemm.reference_problem import reference_problem
from kerndex.ops.gemm.tiling import Settings, Tiling
from kerndex.ops.gemm.weights import unpacked
from kerndex.pipeline.functors import Functor
from kerndex.pipeline.specialization import GemmSpecialization


class GemmOp(Op[GemmConfig, Gemm]):
    name = "gemm"
    problem = Gemm
    config = GemmConfig
    settings = Settings
    kernels = ("main", "reduce", "repack", "widen_scales", "gather")
    template = "gemm/instance.hip.j2"
    launcher = "gemm/launch.cc"
    exports = (GemmSpecialization, Functor)

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    typical_batches = staticmethod(order.typical_batches)
    summation_order = staticmethod(order.summation_order)
    estimate = staticmethod(cost.estimate)
    suggest = staticmethod(suggestion.suggest)
    cases = staticmethod(checking.cases)
    structure = staticmethod(checking.structure)
    reference = staticmethod(checking.reference)
    reference_problem = staticmethod(reference_problem)
    unpacked = staticmethod(unpacked)

    def kernels_of(self, config: GemmConfig) -> tuple[str, ...]:
        needed = {
            "repack": config.repack,
            "widen_scales": config.scales in ("row_column", "block"),
            "gather": config.packed,
        }
        return tuple(name for name in self.kernels if needed.get(name, True))

    def arrange(self, config: GemmConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return Tiling(config, fields, run).arrange()

    def multiples(self, problem: Gemm) -> Mapping[str, int]:
        return problem.multiples

    def operations(self, problem: Gemm) -> Number:
        return 2 * problem.batch * problem.m * problem.n * problem.k


OPS = (GemmOp(),)
