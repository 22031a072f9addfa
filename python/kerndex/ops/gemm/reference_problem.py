"""The small problem whose tensors, repeated, make those of a large one."""

from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.accuracy import COLUMNS, MATRICES, ROWS
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import Layout, replace

# Primes, like COLUMNS.
_PERIODS, _BLOCK_PERIODS = (COLUMNS, 41, 43), (3, 5, 7)


class GatedReferenceProblem(Gemm):
    """Keeps the large problem's N, which says how the repeating columns of B pair up."""

    def layouts(self) -> dict[str, Layout]:
        by_block = self.b_scale == "block"
        unit = B_BLOCK_SCALES.lines if by_block else GROUP_ROWS if self.shuffled else 1
        periods = [unit * prime for prime in (_PERIODS if unit == 1 else _BLOCK_PERIODS)]
        # A period that divided N / 2 would make the gate and the up projection alike.
        period = next((own for own in periods if self.n // 2 % own), periods[0])
        columns = dict.fromkeys(("b", "bias", "out"), period)
        columns["b_scale"] = period // unit if by_block else period
        tensors = super().layouts()
        for name in columns.keys() & tensors.keys():
            *leading, last = tensors[name].shape
            tensors[name] = tensors[name]._replace(shape=(*leading, min(last, columns[name])))
        return tensors


def fewer_columns(problem: Gemm) -> Gemm:
    if problem.gated:
        return GatedReferenceProblem(**vars(problem))
    period = 3 * GROUP_ROWS if problem.shuffled else COLUMNS
    if problem.b_scale == "block":
        period = 3 * B_BLOCK_SCALES.lines
    return replace(problem, n=min(problem.n, period))


def reference_problem(problem: Gemm) -> Gemm:
    return replace(
        fewer_columns(problem), m=min(problem.m, ROWS), batch=min(problem.batch, MATRICES)
    )
