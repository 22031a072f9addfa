"""lib.gemm_gemm against two torch.bmm, in bf16 with attention's layout."""

from typing import Any

import torch

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race
from kerndex.bench.timing import tensor_sets
from kerndex.ops import op_of

# Batch, M, N, K and O.
SHAPES = [(64, 1024, 1024, 64, 64), (32, 2048, 2048, 128, 128), (1, 65536, 512, 128, 128)]
OTHER_SHAPES = [
    (48, 1000, 1000, 80, 80),
    (16, 2048, 2048, 256, 256),
    (256, 256, 256, 32, 32),
    (128, 64, 4096, 128, 128),
    (1, 32768, 1024, 512, 64),
]


def on_the_gpu(lib: kerndex.Library, shape: tuple[int, ...], fused: bool = False) -> Row:
    """If `fused`, kerndex adds a bias and applies ReLU. The peer never has to."""
    batch, m, n, k, o = shape
    activation = "relu" if fused else None
    problem = kerndex.GemmGemm(m, n, k, o, "bf16", batch=batch, bias=fused, activation=activation)
    sets = tensor_sets(op_of(problem).layouts(problem))
    s = torch.empty(batch, m, n, dtype=torch.bfloat16, device="cuda")

    def ours(t: Any) -> Any:
        return lib.gemm_gemm(
            t["a"], t["b0"], t["b1"], bias=t.get("bias"), activation=activation, out=t["out"]
        )

    def two_products(t: Any) -> Any:
        return torch.bmm(torch.bmm(t["a"], t["b0"], out=s), t["b1"], out=t["out"])

    first = sets[0]
    exact = first["a"].float() @ first["b0"].float()
    exact = (exact + first["bias"]).relu() if fused else exact
    first["out"].fill_(float("nan"))
    check_rows(ours(first), exact @ first["b1"].float())
    config = lib.select(problem).instance.config
    note = f"{config.pipeline} {config.tile}x{config.tile_o}"
    return race("x".join(map(str, shape)), ours, {"two bmm": two_products}, sets, note)


def main(lib: kerndex.Library) -> None:
    print_family("gemm_gemm", (on_the_gpu(lib, shape) for shape in SHAPES))
    print_family("gemm_gemm-bias-relu", (on_the_gpu(lib, shape, fused=True) for shape in SHAPES))
    print_family("gemm_gemm-other", (on_the_gpu(lib, shape) for shape in OTHER_SHAPES))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
