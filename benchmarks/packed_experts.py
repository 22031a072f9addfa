"""gpt-oss-20b's MXFP4 experts against the same experts in bf16, and the time that packing takes."""

import statistics
import time
from typing import Any

import torch

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race

EXPERTS, TOPK, SIZE = 32, 4, 2880
TOKENS = (1, 4, 16, 64, 4096)
# Copies of the experts that take turns, so that one token's four do not stay in the L2 cache.
COPIES = 4
# For each copy. How many experts a few tokens choose, and so the time, varies with the routing.
ROUTINGS = 4
OPTIONS: dict[str, Any] = {"interleaved": True, "activation": "swiglu_oai"}
N, K, GROUP = 28672, 4096, 128


def integers(*shape: int, low: int = 0, high: int = 256, dtype: Any = torch.uint8) -> Any:
    return torch.randint(low, high, shape, dtype=dtype, device="cuda")


def mxfp4(*rows: int, k: int) -> dict[str, Any]:
    return {
        "blocks": integers(*rows, k // 32, 16),
        "scales": integers(*rows, k // 32, low=118, high=122),
    }


def experts() -> dict[str, Any]:
    t: dict[str, Any] = {}
    for name, rows in (("g", 2 * SIZE), ("d", SIZE)):
        packed = kerndex.pack_weight("mxfp4", **mxfp4(EXPERTS, rows, k=SIZE))
        bias = torch.randn(EXPERTS, rows, dtype=torch.bfloat16, device="cuda")
        t |= {name: packed, f"wide_{name}": packed.dequantize().bfloat16(), f"{name}_bias": bias}
    return t


def exact(t: Any) -> Any:
    out = torch.zeros_like(t["x"], dtype=torch.float32)
    for e in t["ids"].unique().tolist():
        tokens, slots = (t["ids"] == e).nonzero(as_tuple=True)
        h = t["x"][tokens].float() @ t["wide_g"][e].float().T + t["g_bias"][e]
        gate, up = h[:, 0::2].clamp(max=7), h[:, 1::2].clamp(-7, 7)
        y = gate * torch.sigmoid(1.702 * gate) * (up + 1)
        terms = y @ t["wide_d"][e].float().T + t["d_bias"][e]
        out.index_add_(0, tokens, terms * t["weights"][tokens, slots, None])
    return out


def row_for(lib: kerndex.Library, copies: list[dict[str, Any]], tokens: int) -> Row:
    def call(t: Any, kind: str = "") -> Any:
        biases = {name: t[name] for name in ("g_bias", "d_bias")}
        g, d = t[f"{kind}g"], t[f"{kind}d"]
        return lib.fused_moe(t["x"], g, d, t["ids"], t["weights"], **biases, **OPTIONS)

    def routed(t: Any) -> Any:
        weights, ids = torch.rand(tokens, EXPERTS, device="cuda").topk(TOPK)
        return t | {"x": x, "ids": ids.int(), "weights": weights}

    x = torch.randn(tokens, SIZE, dtype=torch.bfloat16, device="cuda")
    sets = [routed(t) for t in copies * (ROUTINGS if tokens < 1024 else 1)]
    for kind in ("", "wide_"):
        check_rows(call(sets[0], kind), exact(sets[0]))
    packing: dict[str, Any] = {
        "packed": "fp4",
        "group_size": 32,
        "g_bias": "bf16",
        "d_bias": "bf16",
    }
    problem = kerndex.FusedMoe(tokens, SIZE, SIZE, EXPERTS, TOPK, "bf16", **packing, **OPTIONS)
    config = lib.select(problem).instance.config
    peer = {"kerndex bf16": lambda t: call(t, "wide_")}
    return race(f"gpt-oss-20b t={tokens}", call, peer, sets, f"{config.pipeline} {config.tile}")


def checkpoints() -> dict[str, dict[str, Any]]:
    def words(*shape: int) -> Any:
        return integers(*shape, low=-(2**31), high=2**31 - 1, dtype=torch.int32)

    scales = torch.rand(K // GROUP, N, dtype=torch.half, device="cuda")
    by_group = {"scales": scales, "qzeros": words(K // GROUP, N // 8)}
    g_idx = torch.randperm(K, device="cuda") // GROUP
    return {
        "awq": {"qweight": words(K, N // 8), **by_group},
        "gptq": {"qweight": words(K // 8, N), "g_idx": g_idx, **by_group},
        "compressed-tensors": {"weight_packed": words(N, K // 8), "weight_scale": scales.T},
        "mxfp4": mxfp4(N, k=K),
        "fp8": {
            "weight": integers(N, K, high=127).view(torch.float8_e4m3fn),
            "weight_scale_inv": torch.rand(N // GROUP, K // GROUP, device="cuda"),
        },
    }


def packing_milliseconds(format: str, tensors: dict[str, Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    kerndex.pack_weight(format, **tensors)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def main(lib: kerndex.Library) -> None:
    print(f"\n| Packing {N}x{K} | First ms | Median ms |\n|---|---|---|")
    for format, tensors in checkpoints().items():
        first, *later = (packing_milliseconds(format, tensors) for _ in range(6))
        print(f"| {format} | {first:.1f} | {statistics.median(later):.1f} |")
    copies = [experts() for _ in range(COPIES)]
    print_family("moe-mxfp4", (row_for(lib, copies, tokens) for tokens in TOKENS))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
