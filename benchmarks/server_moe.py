"""lib.fused_moe against vLLM's Triton kernel, OpenAI's triton_kernels and DeepGEMM.

All take bf16 tokens, so with block-scaled fp8 weights each quantises them first. vLLM is timed as
it ships and with a few other blocks. DeepGEMM has only the two products, and torch.compile makes
the kernels around them.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import kerndex
from fused_moe import exact, inputs_for
from harness import Call, Row, check_rows, fp8_of, library_from_command_line, print_family, race
from peers import deep_gemm, finalists, optional
from random_problems import FAMILIES

# H, I, experts and top-k.
MODELS = {
    "mixtral": (4096, 14336, 8, 2),
    "qwen3-30b": (2048, 768, 128, 8),
    "dsv3-tp8": (7168, 256, 256, 8),
}
TOKENS = (1, 16, 128, 1024, 4096)
BLOCK, FRESH, SEED = 128, 8, 2701
# vLLM's M, N and K of a block, its waves and its stages, by the most rows an expert that they suit.
VLLM_BLOCKS = {
    16: [(16, 64, 128, 4, 4), (16, 128, 128, 4, 3), (16, 32, 256, 4, 3)],
    64: [(32, 128, 128, 4, 3), (64, 128, 128, 4, 3), (64, 256, 64, 8, 4)],
    1 << 30: [(64, 128, 128, 4, 3), (128, 128, 128, 8, 3), (128, 256, 64, 8, 4)],
}
# With fewer rows an expert, DeepGEMM and triton_kernels are far behind vLLM.
_LEAST_ROWS = 16


def ours(lib: kerndex.Library, t: Any) -> Any:
    x, scales = t["x"], {}
    if "g_scale" in t:
        x, a_scale = lib.quantize(x, fp8_of(lib), span=BLOCK)
        scales = {"a_scale": a_scale, "g_scale": t["g_scale"], "d_scale": t["d_scale"]}
    return lib.fused_moe(x, t["g"], t["d"], t["topk_ids"], t["topk_weights"], **scales)


def vllm_calls(rows: float, is_fp8: bool) -> Iterator[tuple[str, Call]]:
    if not (moe := optional("vllm.model_executor.layers.fused_moe")):
        return
    configs = optional("vllm.model_executor.layers.fused_moe.config")

    def call(block: dict[str, int] | None, t: Any) -> Any:
        scales = is_fp8 and (t["g_scale"], t["d_scale"])
        types = scales and configs.fp8_w8a8_moe_quant_config(*scales, block_shape=[BLOCK] * 2)
        tensors = (t[name] for name in ("x", "g", "d", "topk_weights", "topk_ids"))
        with moe.override_config(block):
            return moe.fused_experts(*tensors, quant_config=types or None)

    yield "vLLM", partial(call, None)
    for m, n, k, waves, stages in next(own for most, own in VLLM_BLOCKS.items() if rows <= most):
        sizes = {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": BLOCK if is_fp8 else k}
        order = {"GROUP_SIZE_M": 1 if rows <= m else 16, "SPLIT_K": 1}
        block = sizes | order | {"num_warps": waves, "num_stages": stages}
        yield f"vLLM {m}x{n}", partial(call, block)


def triton_kernels(t: Any) -> Any:
    """Its SwiGLU is gpt-oss's, and takes the gate and up rows in turn. So it has other results."""
    matmul, routing, swiglu = (
        optional(f"triton_kernels.{name}") for name in ("matmul_ogs", "routing", "swiglu")
    )
    data, gather, scatter = routing.routing(t["logits"], t["topk_ids"].shape[1])
    specs = matmul.FnSpecs("swiglu", swiglu.swiglu_fn, ("alpha", "limit"))
    gate = matmul.FusedActivation(specs, (1.0, None), 2)
    y = matmul.matmul_ogs(t["x"], t["g"].mT, None, data, gather, fused_activation=gate)
    return matmul.matmul_ogs(y, t["d"].mT, None, data, None, scatter, gammas=data.gate_scal)


def _for_deep_gemm(x: Any, is_fp8: bool) -> Any:
    if not is_fp8:
        return x.bfloat16()
    spans = x.float().unflatten(1, (-1, BLOCK))
    scales = spans.abs().amax(2).clamp_min(1e-10) / 448
    return (spans / scales[..., None]).flatten(1).to(torch.float8_e4m3fn), scales.T.contiguous().T


def _sort(x: Any, ids: Any, experts: int, is_fp8: bool) -> tuple[Any, Any, Any]:
    """Each expert's rows start at a multiple of 128. Gives those, their ends, and each choice's."""
    flat = ids.flatten()
    ranks = (flat == torch.arange(experts, device=ids.device)[:, None]).cumsum(1, dtype=torch.int32)
    padded = (ranks[:, -1] + BLOCK - 1) // BLOCK * BLOCK
    starts, choices = padded.cumsum(0) - padded, torch.arange(len(flat), device=ids.device)
    rows = starts[flat] + ranks[flat, choices] - 1
    most = (len(flat) + experts * (BLOCK - 1)) // BLOCK * BLOCK
    tokens = rows.new_zeros(most).scatter(0, rows, choices // ids.shape[1])
    return _for_deep_gemm(x[tokens], is_fp8), (starts + ranks[:, -1]).int(), rows.view(ids.shape)


def _gate(y: Any, is_fp8: bool) -> Any:
    gate, up = y.float().chunk(2, 1)
    return _for_deep_gemm(F.silu(gate) * up, is_fp8)


def _combine(terms: Any, rows: Any, weights: Any) -> Any:
    return (terms[rows].float() * weights[..., None]).sum(1).bfloat16()


def deep_gemm_call(deep: Any, is_fp8: bool) -> Call:
    torch.compiler.reset()
    compiled: Any = partial(torch.compile, dynamic=False)
    sort, gate, combine = compiled(_sort), compiled(_gate), compiled(_combine)
    kernel = getattr(deep, f"m_grouped_{'fp8' if is_fp8 else 'bf16'}_gemm_nt_contiguous")

    def product(a: Any, t: Any, name: str, ends: Any) -> Any:
        out = t["x"].new_empty(len(a[0] if is_fp8 else a), t[name].shape[1])
        b = (t[name], t[f"{name}_scale"]) if is_fp8 else t[name]
        kernel(a, b, out, ends, use_psum_layout=True)
        return out

    def call(t: Any) -> Any:
        a, ends, rows = sort(t["x"], t["topk_ids"], len(t["g"]), is_fp8)
        y = gate(product(a, t, "g", ends), is_fp8)
        return combine(product(y, t, "d", ends), rows, t["topk_weights"])

    return call


def measure(lib: kerndex.Library, name: str, shape: tuple[int, ...], is_fp8: bool) -> Row:
    tokens, _, _, experts, topk = shape
    types = {"dtype": fp8_of(lib), "block_scales": True} if is_fp8 else {"dtype": "bf16"}
    sets, rows = inputs_for(kerndex.FusedMoe(*shape, **types)), tokens * topk / experts
    for t in sets:
        t.pop("a_scale", None)
        t["x"] = t["x"].bfloat16()
        t["logits"] = t["x"].new_zeros(tokens, experts).scatter(1, t["topk_ids"].long(), 1)
    own: Call = partial(ours, lib)
    peers = dict(vllm_calls(rows, is_fp8))
    if rows >= _LEAST_ROWS and (deep := deep_gemm()):
        peers["DeepGEMM"] = deep_gemm_call(deep, is_fp8)
    expected = exact(sets[0])
    for call in (own, *peers.values()):
        check_rows(call(sets[0]), expected, 2**-3 if is_fp8 else 2**-6)
    # Its routing takes only a power of two for top-k.
    if rows >= _LEAST_ROWS and not is_fp8 and topk.bit_count() == 1 and optional("triton_kernels"):
        peers["triton_kernels"] = triton_kernels
    row = race(name, own, finalists(peers, sets), sets)
    peer, _, block = row.peer.partition(" ")
    return row._replace(peer=peer, note=block)


def main(lib: kerndex.Library) -> None:
    if not optional("vllm.model_executor.layers.fused_moe"):
        return
    models = {f"{name} t={t}": (t, *sizes) for name, sizes in MODELS.items() for t in TOKENS}
    drawn = FAMILIES["fused_moe"](FRESH, SEED)
    sizes = [(p.tokens, p.hidden, p.intermediate, p.experts, p.topk) for p in drawn]
    fresh = {"t={} H={} I={} E={} k={}".format(*own): own for own in sizes}
    for is_fp8 in (False, True) if fp8_of(lib) else (False,):
        for suffix, shapes in (("", models), ("-fresh", fresh)):
            rows = (measure(lib, name, shape, is_fp8) for name, shape in shapes.items())
            print_family("servers-moe" + "-fp8" * is_fp8 + suffix, rows)


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
