"""lib.gemm against DeepGEMM, cuBLAS and vLLM's CUTLASS kernels: bf16, and fp8 by row and by block.

Each family has a model's layers, and then random shapes that had no part in choosing the tiles.
"""

from collections.abc import Callable
from typing import Any

import torch

import kerndex
from gemm import matrices
from harness import Call, Row, check_rows, fp8_of, library_from_command_line, print_family, race
from peers import deep_gemm, optional
from quantized_gemm import BLOCK, positive
from random_problems import gemms

FRESH, SEED = 20, 2701
DEEPSEEK = [
    (m, n, k)
    for n, k in ((2112, 7168), (32768, 512), (7168, 16384), (7168, 2048))
    for m in (1, 16, 64, 128, 512, 4096)
]
LLAMA = [(m, n, 4096) for n in (6144, 4096, 28672) for m in (1, 16, 64, 256, 1024, 4096)]


def raced(sets: Any, a_scale: Any, b_scale: Any, calls: dict[str, Call]) -> Row:
    """The first of the `calls` against the others. The scales multiply whole operands."""
    a, b, out = sets[0][:3]
    some = slice(None, None, -(-len(a) // 256) | 1)
    exact = (a.float() * a_scale)[some] @ (b.float() * b_scale)
    for call in calls.values():
        out.fill_(float("nan"))
        call(sets[0])
        check_rows(out[some], exact)
    (_, ours), *peers = calls.items()
    return race("x".join(map(str, (*out.shape, len(b)))), ours, dict(peers), sets)


def scaled_mm(t: Any, a_scale: Any, b_scale: Any) -> Any:
    return torch._scaled_mm(t[0], t[1], a_scale, b_scale, out_dtype=torch.bfloat16, out=t[2])


def bf16(lib: kerndex.Library, m: int, n: int, k: int) -> Row:
    calls: dict[str, Call] = {
        "kerndex": lambda t: lib.gemm(t[0], t[1], out=t[2]),
        "cuBLAS": lambda t: torch.mm(t[0], t[1], out=t[2]),
    }
    if deep := deep_gemm():
        calls["DeepGEMM"] = lambda t: deep.bf16_gemm_nt(t[0], t[1].T, t[2])
    return raced(matrices(kerndex.Gemm(m, n, k, "bf16")), 1, 1, calls)


def by_row(lib: kerndex.Library, m: int, n: int, k: int) -> Row:
    """The peers promote their sums to f32, as kerndex does. vLLM's CUTLASS kernel does not.

    cuBLASLt is given one scale for each tensor, which is less work. So all scales are equal.
    """
    one = positive(1).squeeze()
    rows, columns = one.repeat(m, 1), one.repeat(1, n)
    calls: dict[str, Call] = {
        "kerndex": lambda t: lib.gemm(t[0], t[1], a_scale=rows, b_scale=columns, out=t[2]),
        "torch._scaled_mm": lambda t: scaled_mm(t, rows, columns),
        "cuBLASLt": lambda t: scaled_mm(t, one, one),
    }
    return raced(matrices(kerndex.Gemm(m, n, k, fp8_of(lib))), one, one, calls)


def by_block(lib: kerndex.Library, m: int, n: int, k: int) -> Row:
    # A's scales are column-major, and B's lie along K. DeepGEMM wants 16 bytes between columns.
    a_scale = positive(k // BLOCK, m + -m % 4).T[:m]
    b_scale = positive(-(-n // BLOCK), k // BLOCK).T
    calls: dict[str, Call] = {
        "kerndex": lambda t: lib.gemm(t[0], t[1], a_scale=a_scale, b_scale=b_scale, out=t[2])
    }
    if m % 4 == 0 and k % (4 * BLOCK) == 0:
        calls["cuBLAS"] = lambda t: scaled_mm(t, a_scale, b_scale)
    if deep := deep_gemm():
        calls["DeepGEMM"] = lambda t: deep.fp8_gemm_nt((t[0], a_scale), (t[1].T, b_scale.T), t[2])
    if m % 4 == 0 and optional("vllm._custom_ops"):
        cutlass = torch.ops._C.cutlass_scaled_mm
        calls["CUTLASS"] = lambda t: cutlass(t[2], t[0], t[1], a_scale, b_scale, None)
    whole = b_scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:, :n]
    sets = matrices(kerndex.Gemm(m, n, k, fp8_of(lib)))
    return raced(sets, a_scale.repeat_interleave(BLOCK, 1), whole, calls)


def main(lib: kerndex.Library) -> None:
    fresh = [(p.m, p.n, p.k + -p.k % BLOCK) for p in gemms(FRESH, SEED)]
    families: dict[str, tuple[Callable[..., Row], Any]] = {"servers-bf16": (bf16, DEEPSEEK)}
    if fp8_of(lib):
        families["servers-fp8-row"] = by_row, LLAMA
    if fp8_of(lib) and deep_gemm():
        families["servers-fp8-block"] = by_block, DEEPSEEK
    for name, (measure, shapes) in families.items():
        print_family(name, (measure(lib, *shape) for shape in shapes))
        print_family(f"{name}-fresh", (measure(lib, *shape) for shape in fresh))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
