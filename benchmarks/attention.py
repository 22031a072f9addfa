"""lib.attention against cuDNN (or else PyTorch's flash kernel), and FlashAttention-3 if installed.

All are bf16, with 32 query and 8 KV heads. MLA and uneven lengths have no peer, and print rates.
FlashAttention-3 is its own package's, or vLLM's.
"""

import importlib
import importlib.util
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kerndex
from harness import Call, Row, check_rows, fp8_of, library_from_command_line, print_family, race
from kerndex.bench.timing import device_microseconds
from kerndex.dtypes import DTYPES, bytes_of
from kerndex.ops import op_of
from norm import bytes_per_microsecond

# The batch and the length.
PREFILLS = [(16, 1024), (4, 4096), (1, 16384)]
DECODES = list(product((1, 32, 128), (4096, 32768)))
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash2": SDPBackend.FLASH_ATTENTION}
_CHECKED_ROWS, _TOLERANCE = 16, 2**-6
_EFFORT: dict[str, Any] = {"rounds": 5, "milliseconds_a_turn": 3.0}
# The sets of a shape together are so many times the size of L2, or one set is.
_CACHE_MULTIPLE = 3


def problem_of(batch: int, queries: int, keys: int, head_dim: int = 128, **more: Any) -> Any:
    return kerndex.Attention(batch, queries, keys, 32, head_dim, "bf16", kv_heads=8, **more)


def shape_of(p: Any) -> str:
    kind = p.form if p.max_seqlen_q == 1 else "causal" if p.causal else "full"
    return f"b={p.batch} s={p.max_seqlen_k} d={p.head_dim} {kind}"


def cache_bytes(p: Any) -> int:
    return int(bytes_of(sum(math.prod(p.tensor(name).shape) for name in "kv"), "bf16"))


def inputs_of(p: Any, device: str = "cuda") -> dict[str, Any]:
    """Full sequences, each with its own pages shuffled. A dense peer then reads the same keys."""
    with torch.device(device):
        t = {
            x: torch.randn(p.tensor(x).shape, dtype=torch.bfloat16) for x in ("q", "k", "v", "out")
        }
        if p.form == "paged":
            first = torch.arange(p.batch)[:, None] * p.table_columns
            t["block_table"] = (first + torch.randperm(p.table_columns)).int()
            t["cu_seqlens_q"] = torch.arange(p.batch + 1).int()
            t["seqused_k"] = torch.full((p.batch,), p.max_seqlen_k).int()
    return t


def sets_of(p: Any) -> list[dict[str, Any]]:
    torch.cuda.empty_cache()
    wanted = _CACHE_MULTIPLE * torch.cuda.get_device_properties().L2_cache_size
    return [inputs_of(p) for _ in range(-(-wanted // cache_bytes(p)))]


def as_dense(p: Any, t: Any) -> list[Any]:
    return [t[name].view(p.batch, -1, *t[name].shape[2:]) for name in "qkv"]


def ours(lib: kerndex.Library, p: Any, t: Any) -> Any:
    lengths = {"max_seqlen_q": p.max_seqlen_q, "max_seqlen_k": p.max_seqlen_k}
    return lib.attention(**t, **lengths, causal=p.causal)


def sdpa(backend: Any, p: Any, t: Any) -> Any:
    q, k, v = (own.transpose(1, 2) for own in as_dense(p, t))
    with sdpa_kernel(backend):
        out = scaled_dot_product_attention(q, k, v, is_causal=p.causal, enable_gqa=True)
    return out.transpose(1, 2)


def fa3(module: Any, p: Any, t: Any) -> Any:
    q, k, v = as_dense(p, t)
    if p.form == "paged":
        tables = {"cache_seqlens": t["seqused_k"], "page_table": t["block_table"]}
        return module.flash_attn_with_kvcache(q, t["k"], t["v"], **tables)
    return module.flash_attn_with_kvcache(q, k, v, causal=p.causal)


@cache
def lengths_of(p: Any) -> Any:
    return torch.full((p.batch,), p.max_seqlen_k, dtype=torch.int32, device="cuda")


def vllm_fa3(p: Any, t: Any) -> Any:
    """By its operator, which takes a dense batch. vLLM's build needs lengths in every form."""
    forward = torch.ops._vllm_fa3_C.fwd.default
    arguments = dict.fromkeys(own.name for own in forward._schema.arguments)
    arguments |= {"q": as_dense(p, t)[0], "k": t["k"], "v": t["v"], "is_causal": p.causal}
    arguments |= {"seqused_k": lengths_of(p), "page_table": t.get("block_table")}
    arguments |= {"softmax_scale": p.head_dim**-0.5, "softcap": 0.0, "is_rotary_interleaved": True}
    arguments |= {"window_size_left": -1, "window_size_right": -1, "num_splits": 0, "sm_margin": 0}
    return forward(**arguments | {"cp_world_size": 1, "cp_rank": 0})[0]


def check(p: Any, t: Any, call: Call) -> None:
    """The last rows of the last sequence, against f32."""
    q, k, v = (own[-1].float().transpose(0, 1) for own in as_dense(p, t))
    q = q[:, -_CHECKED_ROWS:]
    scores = q.unflatten(0, (p.kv_heads, -1)) @ k[:, None].mT * p.head_dim**-0.5
    kept = torch.ones_like(scores, dtype=torch.bool).tril(k.shape[1] - q.shape[1] * p.causal)
    exact = scores.masked_fill(~kept, -torch.inf).softmax(-1) @ v[:, None]
    found = call(t).reshape(p.batch, -1, p.heads, p.v_dim)[-1, -_CHECKED_ROWS:]
    check_rows(found.transpose(0, 1), exact.flatten(0, 1), _TOLERANCE)


def peers_of(p: Any, t: Any) -> dict[str, Call]:
    """Those that run this problem here."""
    known: dict[str, Call] = {name: partial(sdpa, own, p) for name, own in BACKENDS.items()}
    if importlib.util.find_spec("flash_attn_interface"):
        known["fa3"] = partial(fa3, importlib.import_module("flash_attn_interface"), p)
    elif importlib.util.find_spec("vllm"):
        importlib.import_module("vllm.vllm_flash_attn")
        known["fa3"] = partial(vllm_fa3, p)
    peers = {}
    for name, call in known.items():
        if name == "flash2" and "cudnn" in peers:
            continue
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            check(p, t, call)
            peers[name] = call
    return peers or {"sdpa": partial(sdpa, [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH], p)}


def note(lib: kerndex.Library, p: Any) -> str:
    choice = lib.select(p)
    return f"{choice.instance.config.tile}, k_batch {choice.k_batch}"


def fits(p: Any) -> bool:
    return bool(cache_bytes(p) < 0.5 * torch.cuda.mem_get_info()[1])


def against_peers(lib: kerndex.Library, p: Any) -> Row:
    """Of those timed, only FlashAttention-3 reads pages, so it is a paged decode's peer."""
    sets, call, shape = sets_of(p), partial(ours, lib, p), shape_of(p)
    check(p, sets[0], call)
    times = device_microseconds({"kerndex": call, **peers_of(p, sets[0])}, sets, **_EFFORT)
    own = times.pop("kerndex")
    peer = "fa3" if p.form == "paged" and "fa3" in times else min(times, key=times.__getitem__)
    others = "".join(f"; {name} {time:.1f}" for name, time in times.items() if name != peer)
    return Row(shape, own, peer, times[peer], note(lib, p) + others)


def fp8_against_bf16(lib: kerndex.Library, fp8: str) -> Iterator[Row]:
    dtype = getattr(torch, DTYPES[fp8].numpy_name)
    for p in filter(fits, (problem_of(32, 1, keys, form="paged") for keys in (4096, 32768))):
        sets = [(t, t | {name: t[name].to(dtype) for name in "kv"}) for t in sets_of(p)]
        call = partial(ours, lib, p)
        check(p, sets[0][1], call)
        narrow, wide = (partial(lambda at, call, t: call(t[at]), at, call) for at in (1, 0))
        yield race(f"b=32 s={p.max_seqlen_k}", narrow, {"own bf16": wide}, sets, **_EFFORT)
        del sets


def print_rate(
    lib: kerndex.Library, name: str, p: Any, lengths: Sequence[int], bandwidth: float
) -> None:
    sets, is_mla = sets_of(p), p.head_dim > p.v_dim
    for t in sets:
        t["v"] = t["k"][..., : p.v_dim] if is_mla else t["v"]
    call = partial(ours, lib, p)
    check(p, sets[0], call)
    for t in sets:
        t["seqused_k"].copy_(torch.tensor(lengths))
    time = device_microseconds({name: call}, sets, **_EFFORT)[name]
    read = bytes_of(sum(lengths) * p.kv_heads * (p.head_dim + p.v_dim * (not is_mla)), "bf16")
    operations = op_of(p).operations(p) * sum(lengths) / (p.batch * p.max_seqlen_k)
    rates = (
        f"{read / time / 1e6:.2f} | {read / time / bandwidth:.0%} | {operations / time / 1e6:.0f}"
    )
    print(f"| {name} | {time:.1f} | {rates} | {note(lib, p)} |", flush=True)


def print_error(lib: kerndex.Library, p: Any, spread: int) -> None:
    """Against float64. The scores have that standard deviation, and a large one leaves few keys."""
    t = inputs_of(p)
    t["q"] *= spread
    exact = sdpa(SDPBackend.MATH, p, {name: t[name].double() for name in "qkv"})
    flash = sdpa(SDPBackend.FLASH_ATTENTION, p, t)
    own, theirs = (
        float((found.view_as(exact) - exact).norm() / exact.norm())
        for found in (ours(lib, p, t), flash)
    )
    print(f"| {shape_of(p)} | {spread} | {own:.2e} | {theirs:.2e} | {own / theirs:.2f} |")


def main(lib: kerndex.Library) -> None:
    for name, form in (("attention-decode", "dense"), ("attention-decode-paged16", "paged")):
        decodes = filter(fits, (problem_of(b, 1, s, form=form) for b, s in DECODES))
        print_family(name, (against_peers(lib, p) for p in decodes))
    print_family("attention-decode-fp8", fp8_against_bf16(lib, fp8_of(lib) or "fp8"))

    bandwidth = bytes_per_microsecond()
    print(f"\n| Decode | µs | TB/s | Of {bandwidth / 1e6:.2f} | TFLOP/s | |\n" + "|---" * 6 + "|")
    if fits(uneven := problem_of(64, 1, 32768, form="paged")):
        print_rate(lib, "One of 32k among 63 of 512", uneven, [32768] + [512] * 63, bandwidth)
    for heads in (16, 128):
        sizes = (128, 1, 4096, heads, 576, "bf16")
        mla = kerndex.Attention(*sizes, kv_heads=1, form="paged", page_size=64)
        print_rate(lib, f"MLA, {heads} heads, 128 of 4k", mla, [4096] * 128, bandwidth)

    print("\n| Error | Spread | kerndex | PyTorch's flash | Ratio |\n" + "|---" * 5 + "|")
    prefills = [problem_of(1, 2048, 2048, d, causal=d > 64) for d in (128, 64)]
    for p, spread in product((*prefills, problem_of(8, 1, 2048, form="paged")), (1, 3, 10)):
        print_error(lib, p, spread)

    # Last, as they draw so much power that the clock stays low for a while.
    shapes = product((128, 64), (True, False), PREFILLS)
    prefills = [problem_of(b, s, s, d, causal=causal) for d, causal, (b, s) in shapes]
    print_family("attention", (against_peers(lib, p) for p in prefills))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
