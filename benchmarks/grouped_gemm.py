"""lib.grouped_gemm with offsets against torch._grouped_mm, in bf16, with rows dealt at random."""

from typing import Any

import torch

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race
from kerndex.bench.timing import tensor_sets
from kerndex.ops import op_of

# Groups, mean rows, N and K.
SHAPES = [(8, 1024, 14336, 4096), (64, 96, 2048, 2048), (128, 8, 1536, 2048), (4, 16, 512, 16384)]


def measure(lib: kerndex.Library, groups: int, rows: int, n: int, k: int) -> Row:
    problem = kerndex.GroupedGemm(groups * rows, n, k, "bf16", groups=groups)
    op, choice = op_of(problem), lib.select(problem)
    ends = torch.from_numpy(op.structure(problem)["offsets"]).cuda()
    sets = tensor_sets(op.layouts(problem))

    def ours(t: Any) -> Any:
        return lib.grouped_gemm(t["a"], t["b"], offsets=ends)

    def theirs(t: Any) -> Any:
        return torch._grouped_mm(t["a"], t["b"], ends)

    pieces = sets[0]["a"].tensor_split(ends[:-1].tolist())
    exact = [a.float() @ b.float() for a, b in zip(pieces, sets[0]["b"], strict=True)]
    check_rows(ours(sets[0]), torch.cat(exact))
    note = f"{choice.instance.config.tile}, k_batch {choice.k_batch}"
    return race(f"{groups}x~{rows}x{n}x{k}", ours, {"torch._grouped_mm": theirs}, sets, note)


def main(lib: kerndex.Library) -> None:
    print_family("grouped", (measure(lib, *shape) for shape in SHAPES))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
