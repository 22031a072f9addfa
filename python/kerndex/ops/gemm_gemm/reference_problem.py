"""The small problem whose tensors, repeated, make those of a large one."""

from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.pipeline.accuracy import COLUMNS, MATRICES, ROWS
from kerndex.signature import replace


def reference_problem(problem: GemmGemm) -> GemmGemm:
    m, o, batch = map(min, (problem.m, problem.o, problem.batch), (ROWS, COLUMNS, MATRICES))
    return replace(problem, m=m, o=o, batch=batch)
