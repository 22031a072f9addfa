"""grouped_gemm: many GEMMs of their own sizes, in one launch."""

from kerndex.formula import Number
from kerndex.ops.gemm.problem import multiples
from kerndex.ops.gemm.weights import unpacked
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.ops.package import PackageOp


class GroupedGemmOp(PackageOp[GroupedGemmConfig, GroupedGemm]):
    follows_size = ("busy_groups", "typical_m", "partial_elements")
    kernels = ("main", "reduce", "read_offsets", "upload", "widen_scales")
    unpacked = staticmethod(unpacked)

    def kernels_of(self, config: GroupedGemmConfig) -> tuple[str, ...]:
        return self.kernels if config.scales in ("row_column", "block") else self.kernels[:-1]

    def multiples(self, problem: GroupedGemm) -> dict[str, int]:
        return multiples(problem.members[0])

    def operations(self, problem: GroupedGemm) -> Number:
        return sum(2 * own.m * own.n * own.k for own in problem.members)


OPS = (GroupedGemmOp(),)
