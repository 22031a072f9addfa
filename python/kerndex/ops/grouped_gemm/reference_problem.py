"""The small problem whose tensors, repeated, make those of a large one."""

from kerndex.ops.gemm.reference_problem import fewer_columns
from kerndex.ops.gemm.reference_problem import reference_problem as gemm_reference_problem
from kerndex.ops.grouped_gemm.problem import GroupedGemm


def reference_problem(problem: GroupedGemm) -> GroupedGemm:
    """With offsets a row's place decides its group, so only the columns repeat."""
    shrink = fewer_columns if problem.has_offsets else gemm_reference_problem
    return GroupedGemm.of([shrink(member) for member in problem.members], problem.offsets_stride)
