"""The small problem whose tensors, repeated, make those of a large one."""

from dataclasses import replace

from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.pipeline.accuracy import COLUMNS, MATRICES, ROWS


def miniature(problem: GemmGemm) -> GemmGemm:
    m, o, batch = map(min, (problem.m, problem.o, problem.batch), (ROWS, COLUMNS, MATRICES))
    return replace(problem, m=m, o=o, batch=batch)
