"""lib.gemm against PyTorch's BLAS in f32, in `crr`, in batches, and between PyTorch's kernels."""

from typing import Any

import torch

import kerndex
from gemm import against_mm, matrices
from harness import Row, check_rows, library_from_command_line, print_family, race
from kerndex.bench.timing import tensor_sets
from kerndex.ops import op_of

BLAS = "cuBLAS" if torch.version.cuda else "torch.mm"
# M, N, K and the layout.
F32 = [
    (2048, 2048, 2048, "rcr"),
    (4096, 4096, 1024, "rrr"),
    (1024, 3072, 4096, "crr"),
    (3000, 1280, 768, "rcr"),
    (512, 1024, 4096, "rcr"),
    (96, 4096, 2048, "rcr"),
    (8, 4096, 4096, "rcr"),
]
# A weight's gradient: K counts the tokens.
CRR = [
    (1024, 3072, 8192),
    (4096, 4096, 4096),
    (768, 768, 16384),
    (2304, 768, 4096),
    (5120, 1536, 2048),
    (256, 2048, 1024),
]
# The batch, M, N, K and the layout.
BATCHED = [
    (128, 16, 512, 128, "rcr"),
    (128, 32, 128, 512, "rcr"),
    (96, 512, 512, 64, "rcr"),
    (96, 512, 64, 512, "rrr"),
    (16, 1024, 1024, 1024, "rcr"),
    (8, 200, 2816, 1024, "rrr"),
    (512, 64, 64, 64, "rcr"),
]
BETWEEN = [
    (48, 960, 576),
    (3, 1536, 576),
    (700, 576, 1536),
    (8, 2048, 2048),
    (130, 3072, 1024),
    (24, 1024, 3072),
    (300, 4096, 2560),
    (5, 6144, 4096),
    (64, 4096, 4096),
]


def batched(lib: kerndex.Library, batch: int, m: int, n: int, k: int, layout: str) -> Row:
    """Times a `batch` of bf16 products of `m` by `n` by `k` in that `layout`, with that `lib`."""
    problem = kerndex.Gemm(m, n, k, "bf16", batch=batch, layout=layout)
    sets = [
        (own["a"], own["b"], own["out"]) for own in tensor_sets(op_of(problem).layouts(problem))
    ]
    a, b, out = sets[0]
    check_rows(lib.gemm(a, b, out=out.fill_(float("nan"))), a.float() @ b.float())
    peers = {BLAS: lambda t: torch.bmm(t[0], t[1], out=t[2])}
    return race(
        f"{batch}x{m}x{n}x{k}", lambda t: lib.gemm(t[0], t[1], out=t[2]), peers, sets, layout
    )


def between(lib: kerndex.Library, m: int, n: int, k: int) -> Row:
    """Times the `lib`'s bf16 product of `m` by `n` by `k`, with PyTorch's negation after each.

    That kernel knows nothing of PDL, so no GEMM can start under the one before it.
    """
    sets = matrices(kerndex.Gemm(m, n, k, "bf16"))

    def ours(t: Any) -> Any:
        return lib.gemm(t[0], t[1], out=t[2]).neg_()

    a, b, out = sets[0]
    out.fill_(float("nan"))
    check_rows(ours(sets[0]), -a.float() @ b.float())
    return race(f"{m}x{n}x{k}", ours, {BLAS: lambda t: torch.mm(t[0], t[1], out=t[2]).neg_()}, sets)


def main(lib: kerndex.Library) -> None:
    """Prints each family's table for that `lib`."""
    print_family("gemm-between", (between(lib, *shape) for shape in BETWEEN))
    singles = (kerndex.Gemm(m, n, k, "f32", layout=layout) for m, n, k, layout in F32)
    print_family("gemm-f32", (against_mm(lib, own) for own in singles))
    gradients = (kerndex.Gemm(*shape, "bf16", layout="crr") for shape in CRR)
    print_family("gemm-crr", (against_mm(lib, own) for own in gradients))
    print_family("gemm-batched", (batched(lib, *shape) for shape in BATCHED))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
