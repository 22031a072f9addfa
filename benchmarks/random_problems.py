"""Seeded, aligned bf16 problems, with extents spread evenly in their logarithms."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import kerndex

# Multiply-adds. Larger problems take long to time, and behave as these do.
_MOST_WORK = 3e11
_SPANS: list[dict[str, Any]] = [{"quant": "fp8", "span": span} for span in ("row", 128)]
_BY_TENSOR = [{"quant": "fp8", "span": "tensor", "scale": is_static} for is_static in (False, True)]


def _extent(random: Random, least: int, most: int, step: int = 1) -> int:
    value = 2 ** random.uniform(math.log2(least), math.log2(most))
    return max(round(value / step), 1) * step


def _drawn(count: int, seed: int, draw: Callable[[Random], Any]) -> list[Any]:
    random, problems = Random(seed), dict[Any, None]()
    while len(problems) < count:
        if problem := draw(random):
            problems[problem] = None
    return list(problems)


def gemms(count: int, seed: int, **options: Any) -> list[Any]:
    """M from 1 to 16,384, a third of them a power of two; N and K multiples of 64 up to 32,768."""

    def draw(random: Random) -> Any:
        m = _extent(random, random.choice([1, 64]), 16384)
        m = random.choice([m, m, 1 << (m.bit_length() - 1)])
        n, k = (_extent(random, least, 32768, random.choice([64, 256])) for least in (256, 512))
        return m * n * k < _MOST_WORK and kerndex.Gemm(m, n, k, "bf16", **options)

    return _drawn(count, seed, draw)


def _grouped(random: Random) -> Any:
    groups, rows = _extent(random, 4, 128), _extent(random, 4, 1024)
    n, k = (_extent(random, 512, 8192, 128) for _ in "nk")
    fits = groups * max(rows, 256) * n * k < _MOST_WORK / 2
    return fits and kerndex.GroupedGemm(groups * rows, n, k, "bf16", groups=groups)


def _chained(random: Random) -> Any:
    m, n = (_extent(random, 128, 4096, 64) for _ in "mn")
    k, o = (_extent(random, 32, 256, 32) for _ in "ko")
    return kerndex.GemmGemm(m, n, k, o, "bf16", batch=_extent(random, 4, 64))


def _norm(kind: Any) -> Callable[[Random], Any]:
    """From one row up. A third add a residual, and a sixth also quantise."""
    added: dict[str, Any] = {"residual": True, "store_residual": True}

    def draw(random: Random) -> Any:
        m, n = _extent(random, 1, 32768), _extent(random, 128, 32768, 128)
        options: Any = random.choice([{}, {}, {}, {}, added, added | {"quant": "int8"}])
        return m * n < 1e8 and kind(m, n, "bf16", **options)

    return draw


def _rowwise(kind: Any, *kinds: dict[str, Any]) -> Callable[[Random], Any]:
    def draw(random: Random) -> Any:
        m, n = _extent(random, 1, 16384), _extent(random, 512, 32768, 128)
        return m * n < 5e7 and kind(m, n, "bf16", **random.choice(kinds))

    return draw


def _heads(make: Callable[..., Any]) -> Callable[[Random], Any]:
    def draw(random: Random) -> Any:
        tokens, kv_heads, d = (
            _extent(random, 1, 8192),
            _extent(random, 1, 8),
            random.choice([64, 128]),
        )
        cache = {"cache_dtype": random.choice(["bf16", "fp8"]), "pages": -(-tokens // 8)}
        return make(tokens, kv_heads, d, page_size=16, **cache)

    return draw


def _norm_rope_append(tokens: int, kv_heads: int, d: int, **cache: Any) -> Any:
    return kerndex.NormRopeAppend(tokens, 4 * kv_heads, kv_heads, d, "bf16", length=8192, **cache)


def _rope(tokens: int, kv_heads: int, d: int, **cache: Any) -> Any:
    return kerndex.Rope(tokens, 4 * kv_heads, d, "bf16", kv_heads=kv_heads, length=8192, k=True)


def _merge(random: Random) -> Any:
    tokens, heads = _extent(random, 1, 8192), _extent(random, 4, 64, 4)
    return kerndex.MergeAttention(tokens, heads, random.choice([64, 128]), "bf16")


def _latent(random: Random) -> Any:
    """MLA's decode. v has k's strides, since it is a view of k."""
    batch, keys = _extent(random, 1, 128), _extent(random, 128, 32768, 64)
    sizes = batch, random.choice([1, 1, 2]), keys, random.choice([16, 32, 64, 128]), 576
    options: dict[str, Any] = {"kv_heads": 1, "form": "paged", "page_size": 64, "causal": True}
    options["storage"] = {"v": {"batch": 64 * 576, "token": 576, "head": 576}}
    return batch * keys < 3e5 and kerndex.Attention(*sizes, "bf16", **options)


def _attention(random: Random) -> Any:
    """An eighth are MLA. Of the rest half decode, a sixth take a chunk, and a third prefill."""
    if random.random() < 1 / 8:
        return _latent(random)
    batch, keys = _extent(random, 1, 128), _extent(random, 128, 32768, 16)
    kv_heads, group = random.choice([1, 2, 4, 8, 8]), random.choice([1, 4, 4, 7, 8])
    d = random.choice([64, 128, 128, 128, 256])
    queries = random.choice([1, 1, 1, min(_extent(random, 2, 1024), keys), keys, keys])
    form = random.choice(["dense", "packed"] if queries == keys else ["dense", "paged", "paged"])
    is_narrow = form == "paged" and d == 128 and random.random() < 0.3
    options: dict[str, Any] = {"kv_dtype": "fp8" if is_narrow else "bf16", "form": form}
    options |= {"kv_heads": kv_heads, "causal": queries > 1 and random.random() < 0.75}
    cached = batch * keys * kv_heads * d
    fits = cached < 1e8 and 2 * cached * group * queries < _MOST_WORK / 2
    return fits and kerndex.Attention(batch, queries, keys, kv_heads * group, d, "bf16", **options)


def _routing(random: Random) -> Any:
    tokens, experts = _extent(random, 1, 16384), _extent(random, 8, 1024, 8)
    return kerndex.TopkRouting(tokens, experts, "bf16", _extent(random, 2, 8))


def _experts(random: Random) -> Any:
    """Half are bf16, and half are fp8 with block scales."""
    tokens, experts = _extent(random, 1, 8192), _extent(random, 8, 256, 8)
    hidden, width = _extent(random, 1024, 8192, 512), _extent(random, 256, 16384, 128)
    shape = tokens, hidden, width, experts, _extent(random, 2, 8)
    dtype = random.choice(["bf16", "fp8"])
    work = 3 * tokens * shape[-1] * hidden * width
    fits = experts * hidden * width < 5e8 and work < _MOST_WORK
    return fits and kerndex.FusedMoe(*shape, dtype, block_scales=dtype == "fp8")


def _family(draw: Callable[[Random], Any]) -> Callable[[int, int], list[Any]]:
    return lambda count, seed: _drawn(count, seed, draw)


def _of_every_kind(count: int, seed: int) -> list[Any]:
    """Over half are plain, in nn.Linear's layout. A batch shares out the work of one product."""
    kinds: list[dict[str, Any]] = [{}] * 11 + [{"layout": "rrr"}] * 3 + [{"layout": "crr"}] * 2
    kinds += [{"bias": True, "activation": "gelu"}, {"gated": True, "activation": "silu"}]
    kinds += [{"batch": 16}, {"batch": 96}]
    problems = []
    for place, own in enumerate(gemms(count, seed)):
        kind, (m, n, k) = kinds[7 * place % len(kinds)], (own.m, own.n, own.k)
        if kind.get("layout") == "crr":
            m = max(m // 64, 2) * 64
        if "batch" in kind:
            m, n, k = -(-m // 4), -(-n // 512) * 64, -(-k // 1024) * 64
        problems.append(kerndex.Gemm(m, n, k, "bf16", **kind))
    return problems


def _single(random: Random) -> Any:
    m, n, k = (
        _extent(random, 4, 8192, 4),
        _extent(random, 256, 8192, 64),
        _extent(random, 256, 8192, 64),
    )
    layout = random.choice(["rcr", "rcr", "rrr", "crr"])
    return m * n * k < _MOST_WORK / 20 and kerndex.Gemm(m, n, k, "f32", layout=layout)


def _eight_bit(count: int, seed: int) -> list[Any]:
    """Half are fp8 with block scales, two in five fp8 by row and column, and the rest int8."""
    by_row = {"a_scale": "row", "b_scale": "column", "out_dtype": "bf16"}
    kinds: list[dict[str, Any]] = [{"dtype": "fp8", "a_scale": "block", "b_scale": "block"}] * 5
    kinds += [{"dtype": "fp8"} | by_row] * 4 + [{"dtype": "int8"} | by_row]
    return [
        kerndex.Gemm(own.m, own.n, own.k + -own.k % 128, **kinds[3 * place % 10])
        for place, own in enumerate(gemms(count, seed))
    ]


# Each draws a count of problems from a seed. A larger count only adds to them.
FAMILIES: dict[str, Callable[[int, int], list[Any]]] = {
    "gemm": _of_every_kind,
    "gemm-f32": _family(_single),
    "gemm-8bit": _eight_bit,
    "gemm-int4": partial(gemms, packed="int4", group_size=128, shuffled=True),
    "grouped_gemm": _family(_grouped),
    "gemm_gemm": _family(_chained),
    "layernorm2d": _family(_norm(kerndex.LayerNorm2d)),
    "rmsnorm2d": _family(_norm(kerndex.RmsNorm2d)),
    "fused_moe": _family(_experts),
    "attention": _family(_attention),
    "merge_attention": _family(_merge),
    "act_and_mul": _family(_rowwise(kerndex.ActAndMul, {}, {}, *_SPANS)),
    "quantize": _family(_rowwise(kerndex.Quantize, *_SPANS * 2, *_BY_TENSOR)),
    "rope": _family(_heads(_rope)),
    "cache_append": _family(_heads(partial(kerndex.CacheAppend, dtype="bf16"))),
    "norm_rope_append": _family(_heads(_norm_rope_append)),
    "topk_routing": _family(_routing),
}
