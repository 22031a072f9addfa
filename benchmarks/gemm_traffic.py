"""lib.gemm beyond a few chosen shapes: a model's layers, random shapes, and a bias with GELU."""

from typing import Any

import torch

import kerndex
from gemm import against_mm, matrices
from harness import Row, check_rows, library_from_command_line, print_family, race
from random_problems import gemms

# N and K of Llama 70B's layers on 1, 4 and 8 cards, as in AITER's llama70B_untuned_gemm_bf16.csv.
LAYERS = [
    *((n, 8192) for n in (1280, 2560, 7168, 8192, 10240, 14336, 57344)),
    *((8192, k) for k in (1024, 2048, 3584, 7168, 28672)),
]
TOKENS = [1, *(2**power for power in range(4, 16))]
WITH_GELU = [
    (4096, 4096, 4096),
    (8192, 3072, 768),
    (2048, 16384, 4096),
    (512, 4096, 1024),
    (16, 16384, 4096),
]
# No other benchmark or fit has used it.
SEED = 6
BRIEF = {"rounds": 5, "milliseconds_a_turn": 2.0}


def with_gelu(lib: kerndex.Library, shape: tuple[int, ...], activation: str) -> Row:
    """cuBLASLt has only the tanh form. It stands as a peer for both."""
    m, n, k = shape
    sets = matrices(kerndex.Gemm(m, n, k, "bf16"))
    bias = torch.randn(shape[1], device="cuda", dtype=torch.bfloat16)
    form = "tanh" if activation == "gelu_tanh" else "none"

    def plain(a: Any, b: Any, bias: Any) -> Any:
        return torch.nn.functional.gelu(torch.addmm(bias, a, b), approximate=form)

    def ours(t: Any) -> Any:
        return lib.gemm(t[0], t[1], bias=bias, activation=activation, out=t[2])

    torch.compiler.reset()
    compiled = torch.compile(plain, dynamic=False)
    check_rows(ours(sets[0]), plain(sets[0][0].float(), sets[0][1].float(), bias.float()))
    peers = {
        "cuBLASLt": lambda t: torch._addmm_activation(bias, t[0], t[1], use_gelu=True, out=t[2]),
        "torch.compile": lambda t: compiled(t[0], t[1], bias),
    }
    return race("x".join(map(str, shape)), ours, peers, sets, rounds=11)


def main(lib: kerndex.Library) -> None:
    families = {"llama-70b": [kerndex.Gemm(m, *layer, "bf16") for layer in LAYERS for m in TOKENS]}
    families |= {f"random-{layout}": gemms(50, SEED, layout=layout) for layout in ("rcr", "rrr")}
    for name, problems in families.items():
        print_family(name, (against_mm(lib, problem, **BRIEF) for problem in problems))
    for activation in ("gelu_tanh", "gelu"):
        print_family(
            f"bias-{activation}", (with_gelu(lib, shape, activation) for shape in WITH_GELU)
        )


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
