"""The small ops of a decode step, in bf16 at Llama 8B's and DeepSeek-V3's sizes, against
torch.compile of the same function."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import kerndex
from harness import Row, check_rows, fp8_of, library_from_command_line, print_family, race
from kerndex.dtypes import DTYPES
from norm import bytes_per_microsecond

TOKENS = (1, 16, 256, 4096, 16384)
PAGE_SIZE, POSITIONS, EPS = 16, 32768, 1e-6
_BYTES_PAST_THE_CACHE, _MOST_SETS = 150_000_000, 64


class Contest(NamedTuple):
    """One shape. `inputs` makes a new set, which `ours` and `peer` take; each gives tensors."""

    inputs: Callable[[], tuple[Any, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    # The fewest that the op must move.
    bytes: int


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16)


def torch_type(dtype: str) -> Any:
    return getattr(torch, DTYPES[dtype].numpy_name)


def narrowed(x: Any, quant: str) -> Any:
    qmax = DTYPES[quant].qmax or 1
    return (x.round() if quant == "int8" else x).clamp(-qmax, qmax).to(torch_type(quant))


def quantized(x: Any, quant: str, span: Any) -> tuple[Any, Any]:
    spans = x.reshape({"tensor": (1, 1, -1), "row": (len(x), 1, -1)}.get(span, (len(x), -1, span)))
    largest = spans.abs().amax(-1, keepdim=True)
    scale = torch.where(largest == 0, 1, largest / DTYPES[quant].qmax)
    return narrowed(spans / scale, quant).reshape(x.shape), scale[..., 0]


def act_and_mul(
    lib: Any, tokens: int, n: int, quant: str | None = None, span: Any = "row"
) -> Contest:
    def peer(x: Any) -> Any:
        y = F.silu(x[:, :n].float()) * x[:, n:].float()
        return quantized(y, quant, span) if quant else y.to(x.dtype)

    ours = partial(lib.act_and_mul, quant=quant, span=span)
    return Contest(lambda: (normal(tokens, 2 * n),), ours, peer, tokens * n * (5 if quant else 6))


def quantize(lib: Any, tokens: int, n: int, quant: str, span: Any) -> Contest:
    def peer(x: Any, scale: Any) -> Any:
        if span == "static":
            return narrowed(x.float() / scale, quant), scale
        return quantized(x.float(), quant, span)

    def ours(x: Any, scale: Any, **options: Any) -> Any:
        return lib.quantize(
            x, quant, **{"scale": scale} if span == "static" else {"span": span}, **options
        )

    moved = tokens * n * (5 if span == "tensor" else 3) + tokens * n * 4 // {32: 32, 128: 128}.get(
        span, n
    )
    return Contest(lambda: (normal(tokens, n), torch.full((1,), 0.05)), ours, peer, moved)


def turned(x: Any, positions: Any, cos_sin: Any, style: str = "neox") -> Any:
    cos, sin = cos_sin[positions, None].float().chunk(2, -1)
    a, b = x.chunk(2, -1) if style == "neox" else (x[..., 0::2], x[..., 1::2])
    halves = (a * cos - b * sin, b * cos + a * sin)
    return torch.cat(halves, -1) if style == "neox" else torch.stack(halves, -1).flatten(-2)


def angles(tokens: int, r: int) -> tuple[Any, Any]:
    """Positions, and a table of cosines and sines."""
    theta = torch.arange(POSITIONS)[:, None] * 1e4 ** -torch.linspace(0, 1, r // 2)
    return torch.randint(POSITIONS, (tokens,)), torch.cat((theta.cos(), theta.sin()), -1).bfloat16()


def llama_heads(tokens: int) -> tuple[Any, ...]:
    """q, k and v, as slices of one projection."""
    return tuple(normal(tokens, 48, 128).split((32, 8, 8), 1))


def rope(lib: Any, tokens: int, style: str) -> Contest:
    """The peer writes new tensors, which is quicker for it than to update the slices."""

    def inputs() -> tuple[Any, ...]:
        if style == "neox":
            return *llama_heads(tokens)[:2], *angles(tokens, 128)
        q, k = normal(tokens, 128, 192)[..., 128:], normal(tokens, 1, 576)[..., 512:]
        return q, k, *angles(tokens, 64)

    def peer(q: Any, k: Any, *table: Any) -> Any:
        return tuple(turned(x.float(), table[0], table[1], style).to(x.dtype) for x in (q, k))

    heads, d = (40, 128) if style == "neox" else (129, 64)
    return Contest(inputs, partial(lib.rope, style=style), peer, tokens * d * (4 * heads + 2))


def caches(tokens: int, heads: int, widths: tuple[int, int], dtype: str) -> tuple[Any, ...]:
    """k's and v's, a slot for each token, and a scale."""
    pages = 2 * -(-tokens // PAGE_SIZE)
    both = (torch.zeros(pages, PAGE_SIZE, heads, d, dtype=torch_type(dtype)) for d in widths)
    return *both, torch.randperm(pages * PAGE_SIZE)[:tokens], torch.full((1,), 0.05)


def append(x: Any, cache: Any, slots: Any, scale: Any, dtype: str) -> Any:
    stored = x.to(cache.dtype) if dtype == "bf16" else narrowed(x.float() / scale, dtype)
    cache[slots // PAGE_SIZE, slots % PAGE_SIZE] = stored
    return cache


def scales(scale: Any, dtype: str) -> dict[str, Any]:
    return {} if dtype == "bf16" else {"k_scale": scale, "v_scale": scale}


def cache_append(lib: Any, tokens: int, dtype: str, is_latent: bool = False) -> Contest:
    heads, widths = (1, (512, 64)) if is_latent else (8, (128, 128))

    def inputs() -> tuple[Any, ...]:
        new = normal(tokens, 1, 576).split(widths, -1) if is_latent else llama_heads(tokens)[1:]
        return *new, *caches(tokens, heads, widths, dtype)

    def peer(k: Any, v: Any, k_cache: Any, v_cache: Any, slots: Any, scale: Any) -> Any:
        return append(k, k_cache, slots, scale, dtype), append(v, v_cache, slots, scale, dtype)

    def ours(*tensors: Any, **options: Any) -> Any:
        return lib.cache_append(*tensors[:-1], **scales(tensors[-1], dtype), **options)

    return Contest(inputs, ours, peer, tokens * heads * sum(widths) * (4 if dtype == "bf16" else 3))


def norm_rope_append(lib: Any, tokens: int, dtype: str, has_norm: bool) -> Contest:
    def inputs() -> tuple[Any, ...]:
        stored = caches(tokens, 8, (128, 128), dtype)
        return *llama_heads(tokens), *angles(tokens, 128), *stored, 1 + normal(128) / 8

    def peer(q: Any, k: Any, v: Any, *rest: Any) -> Any:
        positions, cos_sin, k_cache, v_cache, slots, scale, gamma = rest
        q, k = q.float(), k.float()
        if has_norm:
            q, k = (F.rms_norm(x, (128,), gamma.float(), EPS) for x in (q, k))
        q, k = turned(q, positions, cos_sin), turned(k, positions, cos_sin)
        stored = append(k, k_cache, slots, scale, dtype), append(v, v_cache, slots, scale, dtype)
        return q.to(v.dtype), k.to(v.dtype), *stored

    def ours(*tensors: Any, **options: Any) -> Any:
        *tensors, scale, gamma = tensors  # type: ignore[assignment]
        options |= {"q_gamma": gamma, "k_gamma": gamma, "eps": EPS} if has_norm else {}
        return lib.norm_rope_append(*tensors, **scales(scale, dtype), **options)

    moved = tokens * 128 * (2 * (48 + 40 + 1) + 16 * (2 if dtype == "bf16" else 1))
    return Contest(inputs, ours, peer, moved)


def topk_routing(lib: Any, tokens: int, is_grouped: bool) -> Contest:
    experts = 256 if is_grouped else 128

    def peer(logits: Any, bias: Any) -> Any:
        if not is_grouped:
            weights, ids = logits.softmax(-1).topk(8)
            return weights / weights.sum(-1, keepdim=True), ids.int()
        scores = logits.sigmoid()
        ranks = (scores + bias).view(tokens, 8, -1)
        best = ranks.topk(2).values.sum(-1).topk(4, sorted=False).indices
        kept = torch.zeros_like(ranks[..., 0], dtype=torch.bool).scatter(1, best, True)
        ids = ranks.masked_fill(~kept[..., None], -torch.inf).flatten(1).topk(8).indices
        weights = scores.gather(1, ids)
        return 2.5 * weights / weights.sum(-1, keepdim=True), ids.int()

    def ours(logits: Any, bias: Any, **options: Any) -> Any:
        if is_grouped:
            options |= {
                "scoring": "sigmoid",
                "bias": bias,
                "groups": 8,
                "top_groups": 4,
                "scale": 2.5,
            }
        return lib.topk_routing(logits, 8, renormalize=True, **options)

    def inputs() -> tuple[Any, ...]:
        # Distinct logits, so that there are no ties for the two to break in different ways.
        return torch.rand(tokens, experts).argsort() / 64 - 2, torch.randperm(experts) % 4 / 512

    return Contest(inputs, ours, peer, tokens * (4 * experts + 64))


def families(fp8: str) -> dict[str, dict[str, Callable[..., Contest]]]:
    """For each op, what makes each of its contests from a library and a number of tokens."""
    widths = {"llama": 14336, "dsv3": 18432, "dsv3 expert": 2048}
    gates = (("llama", "row"), ("dsv3", 128), ("dsv3 expert", 128))
    spans = (
        (4096, "row"),
        (14336, "row"),
        (4096, "tensor"),
        (4096, "static"),
        (7168, 128),
        (7168, 32),
    )
    return {
        "act_and_mul": {name: partial(act_and_mul, n=n) for name, n in widths.items()}
        | {
            f"{name} {fp8} by {span}": partial(act_and_mul, n=widths[name], quant=fp8, span=span)
            for name, span in gates
        },
        "quantize": {
            f"{n} {span}": partial(quantize, n=n, quant=fp8, span=span) for n, span in spans
        },
        "rope": {"llama": partial(rope, style="neox"), "dsv3": partial(rope, style="gptj")},
        "cache_append": {
            "llama": partial(cache_append, dtype="bf16"),
            f"llama {fp8}": partial(cache_append, dtype=fp8),
            "dsv3": partial(cache_append, dtype="bf16", is_latent=True),
        },
        "norm_rope_append": {
            "llama": partial(norm_rope_append, dtype="bf16", has_norm=False),
            f"qwen3 {fp8}": partial(norm_rope_append, dtype=fp8, has_norm=True),
        },
        "topk_routing": {
            "dsv3": partial(topk_routing, is_grouped=True),
            "qwen3": partial(topk_routing, is_grouped=False),
        },
    }


def check(contest: Contest) -> None:
    """Against the peer's function run eagerly, on equal inputs of its own."""
    results = []
    for function in (contest.ours, contest.peer):
        torch.manual_seed(0)
        result = function(*contest.inputs())
        results.append(result if isinstance(result, tuple) else (result,))
    for found, expected in zip(*results, strict=True):
        if found.dtype == torch.int32:
            # Two experts may be within a rounding of each other.
            found, expected = found.sort().values, expected.sort().values
        check_rows(found.reshape(1, -1), expected.float().reshape(1, -1))


def keeping(function: Callable[..., Any]) -> Callable[[Any], None]:
    """Each set keeps its last result, as a model would. A freed one would stay in the cache."""
    results: dict[int, Any] = {}
    return lambda inputs: results.__setitem__(id(inputs), function(*inputs))


def input_sets(contest: Contest) -> list[tuple[Any, ...]]:
    count = min(max(_BYTES_PAST_THE_CACHE // contest.bytes + 1, 2), _MOST_SETS)
    with torch.device("cuda"):
        return [contest.inputs() for _ in range(count)]


def measure(shape: str, contest: Contest, bandwidth: float) -> Row:
    with torch.device("cuda"):
        check(contest)
    torch.compiler.reset()
    peers = {"torch.compile": keeping(torch.compile(contest.peer, dynamic=False))}
    row = race(shape, keeping(contest.ours), peers, input_sets(contest))
    return row._replace(note=f"{contest.bytes / row.ours / bandwidth:.0%} of bandwidth")


def main(lib: kerndex.Library) -> None:
    bandwidth = bytes_per_microsecond()
    print(f"\nmeasured bandwidth: {bandwidth / 1e6:.2f} TB/s")

    def rows(makers: dict[str, Callable[..., Contest]]) -> Iterator[Row]:
        for name, make in makers.items():
            yield from (measure(f"{name} t={t}", make(lib, t), bandwidth) for t in TOKENS)

    for family, makers in families(fp8_of(lib) or "int8").items():
        print_family(family, rows(makers))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
