"""A gated GEMM against kerndex's plain GEMM of the same weights, in bf16."""

from typing import Any

import torch

import kerndex
from gemm import matrices
from harness import Row, check_rows, library_from_command_line, print_family, race

# N and K of the gate and up projections: Llama 8B's, and DeepSeek-V3's dense and shared MLPs.
LAYERS = {
    "gated-llama-8b": (2 * 14336, 4096),
    "gated-deepseek-dense": (2 * 18432, 7168),
    "gated-deepseek-shared": (2 * 2048, 7168),
}
TOKENS = [1, *(2**power for power in range(4, 15))]


def against_plain(lib: kerndex.Library, m: int, n: int, k: int, **effort: Any) -> Row:
    sets = [(*own, own[2].new_empty(m, n // 2)) for own in matrices(kerndex.Gemm(m, n, k, "bf16"))]

    def gated(t: Any) -> Any:
        return lib.gemm(t[0], t[1], activation="silu", gated=True, out=t[3])

    a, b, _, out = sets[0]
    out.fill_(float("nan"))
    some = slice(None, None, -(-m // 256) | 1)
    gate, up = (a[some].float() @ b.float()).chunk(2, dim=1)
    check_rows(gated(sets[0])[some], torch.nn.functional.silu(gate) * up)
    choice = lib.select(kerndex.Gemm(m, n, k, "bf16", activation="silu", gated=True))
    note = f"{choice.instance.config.tile}, k_batch {choice.k_batch}"
    plain = {"plain": lambda t: lib.gemm(t[0], t[1], out=t[2])}
    return race(f"{m}x{n}x{k}", gated, plain, sets, note, **effort)


def main(lib: kerndex.Library) -> None:
    for family, layer in LAYERS.items():
        print_family(family, (against_plain(lib, m, *layer) for m in TOKENS))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
