"""grouped_gemm: many GEMMs of their own sizes, in one launch."""

from collections.abc import Mapping

from kerndex.formula import Number
from kerndex.ops.base import Op
from kerndex.ops.gemm.weights import unpacked
from kerndex.ops.grouped_gemm import checking, cost, order, rules, suggestion, tiling
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig, faults
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.ops.grouped_gemm.reference_problem import reference_problem


class GroupedGemmOp(Op[GroupedGemmConfig, GroupedGemm]):
    name = "grouped_gemm"
    config = GroupedGemmConfig
    problem = GroupedGemm
    settings = tiling.Settings
    follows_size = ("busy_groups", "typical_m", "partial_elements")
    kernels = ("main", "reduce", "read_offsets", "upload", "widen_scales")
    template = "grouped_gemm/instance.hip.j2"
    launcher = "grouped_gemm/launch.cc"

    faults = staticmethod(faults)
    rules = staticmethod(rules.rules)
    typical_batches = staticmethod(order.typical_batches)
    summation_order = staticmethod(order.summation_order)
    estimate = staticmethod(cost.estimate)
    suggest = staticmethod(suggestion.suggest)
    arrange = staticmethod(tiling.arrange)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    structure = staticmethod(checking.structure)
    reference = staticmethod(checking.reference)
    unpacked = staticmethod(unpacked)

    def kernels_of(self, config: GroupedGemmConfig) -> tuple[str, ...]:
        return self.kernels if config.scales in ("row_column", "block") else self.kernels[:-1]

    def multiples(self, problem: GroupedGemm) -> Mapping[str, int]:
        return problem.members[0].multiples

    def operations(self, problem: GroupedGemm) -> Number:
        return sum(2 * own.m * own.n * own.k for own in problem.members)


OPS = (GroupedGemmOp(),)
