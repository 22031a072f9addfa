"""lib.gemm against torch.mm, in bf16 with nn.Linear's layout: time on the GPU, and on the host."""

from typing import Any

import torch

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race
from kerndex.bench.timing import host_microseconds, tensor_sets
from kerndex.ops import op_of

FAMILIES = {
    "gemm": [
        (4096, 4096, 4096),
        (8192, 8192, 8192),
        (2048, 28672, 4096),
        (2048, 4096, 14336),
        (512, 4096, 4096),
        (128, 6144, 4096),
        (16, 4096, 14336),
        (16, 28672, 4096),
        (1, 4096, 4096),
        (128, 128, 32768),
    ],
    "gemm-ragged": [(4096, 50257, 768), (4095, 4097, 4093)],
}


def matrices(problem: Any) -> list[tuple[Any, ...]]:
    sets = tensor_sets(op_of(problem).layouts(problem))
    return [(tensors["a"][0], tensors["b"][0], tensors["out"][0]) for tensors in sets]


def on_the_gpu(lib: kerndex.Library, m: int, n: int, k: int) -> Row:
    problem = kerndex.Gemm(m, n, k, "bf16")
    sets, choice = matrices(problem), lib.select(problem)
    a, b, out = sets[0]
    check_rows(lib.gemm(a, b, out=out.fill_(float("nan"))), a.float() @ b.float())
    config = choice.instance.config
    return race(
        f"{m}x{n}x{k}",
        lambda t: lib.gemm(t[0], t[1], out=t[2]),
        {"cuBLAS" if torch.version.cuda else "torch.mm": lambda t: torch.mm(t[0], t[1], out=t[2])},
        sets,
        f"{config.pipeline} {config.tile}, k_batch {choice.k_batch}",
    )


def on_the_host(lib: kerndex.Library) -> None:
    problem = kerndex.Gemm(64, 64, 256, "bf16")
    (a, b, out), plan = matrices(problem)[0], lib.plan(problem)
    times = host_microseconds(
        {
            "torch.mm(out=)": lambda: torch.mm(a, b, out=out),
            "lib.gemm(out=)": lambda: lib.gemm(a, b, out=out),
            "plan(out=)": lambda: plan(a, b, out=out),
            "torch.mm": lambda: torch.mm(a, b),
            "lib.gemm": lambda: lib.gemm(a, b),
        }
    )
    print("\n| Host time a call | µs | Of torch.mm(out=) |\n|---|---|---|")
    for name, time in times.items():
        print(f"| `{name}` | {time:.1f} | {time / times['torch.mm(out=)']:.2f} |")


def main(lib: kerndex.Library) -> None:
    for family, shapes in FAMILIES.items():
        print_family(family, (on_the_gpu(lib, *shape) for shape in shapes))
    on_the_host(lib)


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
