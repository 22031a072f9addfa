"""lib.rmsnorm2d in bf16 against Liger, vLLM, QuACK, FlashInfer and torch.compile.

With a residual, the sum replaces it, as in a server. Liger and QuACK write it to a new tensor.
"""

from typing import Any

import torch
import torch.nn.functional as F

import kerndex
from decode import keeping
from harness import Call, Row, check_rows, library_from_command_line, print_family, race
from peers import optional
from random_problems import FAMILIES

EPS, FRESH, SEED = 1e-6, 8, 2801
SIZES = [(1, 4096), (32, 4096), (256, 7168), (4096, 7168), (16384, 4096), (32768, 1024)]
SIZES += [(4096, 16384)]
SHAPES = [(*size, add) for add in (False, True) for size in SIZES]
SHAPES += [(262144, 128, False), (1024, 65536, False)]
_BYTES_PAST_THE_CACHE, _MOST_SETS = 150_000_000, 64


def plain(lib: kerndex.Library, gamma: Any) -> dict[str, Call]:
    compiled = torch.compile(lambda x: F.rms_norm(x, gamma.shape, gamma, EPS), dynamic=False)
    calls: dict[str, Call] = {
        "kerndex": lambda t: lib.rmsnorm2d(t[0], gamma, eps=EPS).y,
        "torch.compile": lambda t: compiled(t[0]),
    }
    if liger := optional("liger_kernel.ops.rms_norm"):
        calls["Liger"] = lambda t: liger.rms_norm_forward(t[0], gamma, EPS, 0.0, "gemma", None)[0]
    if vllm := optional("vllm._custom_ops"):
        calls["vLLM"] = lambda t: (vllm.rms_norm(t[1], t[0], gamma, EPS), t[1])[1]
    if quack := optional("quack.rmsnorm"):
        calls["QuACK"] = lambda t: quack.rmsnorm_fwd(t[0], gamma, eps=EPS)[0]
    if flashinfer := optional("flashinfer.norm"):
        calls["FlashInfer"] = lambda t: flashinfer.rmsnorm(t[0], gamma, EPS, enable_pdl=True)
    return calls


def with_residual(lib: kerndex.Library, gamma: Any) -> dict[str, Call]:
    """Each may also write its result over x."""

    @torch.compile(dynamic=False)
    def compiled(x: Any, residual: Any) -> Any:
        return x.copy_(F.rms_norm(residual.add_(x), gamma.shape, gamma, EPS))

    def ours(t: Any) -> Any:
        return lib.rmsnorm2d(t[0], gamma, eps=EPS, residual=t[1], residual_out=t[1], out=t[0]).y

    calls: dict[str, Call] = {"kerndex": ours, "torch.compile": lambda t: compiled(*t)}
    if liger := optional("liger_kernel.ops.fused_add_rms_norm"):
        calls["Liger"] = lambda t: liger.fused_add_rms_norm_forward(*t, gamma, EPS, 0.0, "gemma")[0]
    if vllm := optional("vllm._custom_ops"):
        calls["vLLM"] = lambda t: (vllm.fused_add_rms_norm(*t, gamma, EPS), t[0])[1]
    if quack := optional("quack.rmsnorm"):
        calls["QuACK"] = lambda t: quack.rmsnorm_fwd(t[0], gamma, residual=t[1], eps=EPS)[0]
    if infer := optional("flashinfer.norm"):
        calls["FlashInfer"] = lambda t: (infer.fused_add_rmsnorm(*t, gamma, EPS, True), t[0])[1]
    return calls


def measure(lib: kerndex.Library, m: int, n: int, add: bool) -> Row:
    def normal(*shape: int) -> Any:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    count = min(max(_BYTES_PAST_THE_CACHE // (4 * m * n) + 1, 2), _MOST_SETS)
    sets, gamma = [(normal(m, n), normal(m, n)) for _ in range(count)], 1 + normal(n) / 8
    torch.compiler.reset()
    calls = (with_residual if add else plain)(lib, gamma)
    x, residual = sets[0]
    exact = F.rms_norm(x.float() + add * residual.float(), (n,), gamma.float(), EPS)
    for call in calls.values():
        check_rows(call((x.clone(), residual.clone())), exact)
    (_, ours), *peers = ((name, keeping(lambda *t, f=own: f(t))) for name, own in calls.items())
    return race(f"{'add ' * add}{m}x{n}", ours, dict(peers), sets)


def main(lib: kerndex.Library) -> None:
    fresh = [(p.m, p.n, add) for p in FAMILIES["rmsnorm2d"](FRESH, SEED) for add in (False, True)]
    print_family("servers-rmsnorm", (measure(lib, *shape) for shape in SHAPES))
    print_family("servers-rmsnorm-fresh", (measure(lib, *shape) for shape in fresh))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
