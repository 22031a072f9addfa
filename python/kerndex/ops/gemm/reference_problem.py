"""The small problem whose tensors, repeated, make those of a large one."""

from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.accuracy import COLUMNS, MATRICES, ROWS
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import replace


def fewer_columns(problem: Gemm) -> Gemm:
    period = 3 * GROUP_ROWS if problem.shuffled else COLUMNS
    if problem.b_scale == "block":
        period = 3 * B_BLOCK_SCALES.lines
    return replace(problem, n=min(problem.n, period))


def reference_problem(problem: Gemm) -> Gemm:
    return replace(
        fewer_columns(problem), m=min(problem.m, ROWS), batch=min(problem.batch, MATRICES)
    )
