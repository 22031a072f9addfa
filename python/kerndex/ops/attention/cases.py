"""The problems on which `kerndex verify` holds an attention instance to the reference."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerndex.dtypes import Array, bytes_of
from kerndex.formula import ceil_div, round_up
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import Attention
from kerndex.ops.attention.tiling import LEAST_BOX_KEYS
from kerndex.ops.base import Case
from kerndex.pipeline.access import full_vector
from kerndex.signature import replace

# The manifest key that each of a problem's arguments needs.
_KEY_OF = {"alibi_slopes": "alibi", "return_lse": "lse"} | {f"{x}_scale": "scales" for x in "qkv"}


def _problem(c: AttentionConfig, sizes: Sequence[int], traits: Any = (), **more: Any) -> Attention:
    """`sizes` are the batch, the lengths and the heads. It has those `traits` that c takes."""
    batch, queries, keys, heads = sizes
    if not c.pad_seqlen:
        queries, keys = round_up(queries, c.tile.m), round_up(keys, c.tile.n)
    taken = {name: own for name, own in dict(traits).items() if getattr(c, _KEY_OF.get(name, name))}
    types = {"dtype": c.dtypes.q, "kv_dtype": c.dtypes.kv, "out_dtype": c.dtypes.q}
    whole = {"head_dim": c.head_dim, "v_dim": c.v_dim, "kv_heads": 1}
    return Attention(batch, queries, keys, heads, **whole | types | taken | more)


def _smaller_heads(c: AttentionConfig) -> dict[str, int]:
    unit = full_vector(c.dtypes.kv) if c.vector > 1 else 1
    sizes = {"head_dim": c.head_dim, "v_dim": c.v_dim}
    return {name: (size * 5 // 8 // unit | 1) * unit for name, size in sizes.items() if c.pad_head}


def _strided(c: AttentionConfig, problem: Attention) -> Attention:
    """With heads outside tokens, gaps between all of them, and the least alignment that c takes."""
    storage: dict[str, Any] = {}
    for number, name in enumerate(("q", "k", "v", "out"), 1):
        dtype, (_, tokens, heads, columns), *_ = problem.tensor(name)
        unit, step = (1, number % 2 + 1) if c.vector == 1 else (full_vector(dtype), 1)
        token = round_up(columns * step, unit) + number * unit
        head = tokens * token + unit
        align = bytes_of(1, dtype) if c.vector == 1 else VECTOR_BYTES
        storage[name] = (heads * head + unit, token, head, step, align)
    rows, heads = problem.q_rows, problem.heads
    storage["lse_out"] = {"batch": rows * heads + 1, "token": 1, "head": rows}
    storage["mask"] = {"batch": 0, "head": 1, "token": problem.k_rows * heads, "column": heads}
    storage |= {"k_scale": {"head": 1}, "v_scale": {"head": 2}, "alibi_slopes": {"batch": heads}}
    return replace(problem, storage=storage)


class Lengths:
    """A Case's `adjust`, which gives its `problem` sequences of so many `queries` and `keys`.

    Their pages are shuffled. What no sequence holds is NaN, and unused entries are out of range.
    """

    def __init__(self, problem: Attention, queries: Sequence[int], keys: Sequence[int]) -> None:
        self._values: dict[str, Any] = {"seqused_k": keys}
        self._values["cu_seqlens_q"] = np.cumsum([0, *queries])
        self._values["cu_seqlens_k"] = np.cumsum([0, *keys])
        self._unused = np.ones((problem.k_batches, problem.k_rows), bool)
        if problem.form == "packed":
            self._unused[0, : sum(keys)] = False
            return
        table = self._values["block_table"] = np.full(problem.tensor("block_table").shape, 2**30)
        pages = iter(np.random.default_rng(0).permutation(problem.pages))
        for sequence, count in enumerate(keys):
            for column, first in enumerate(range(0, count, problem.page_size)):
                table[sequence, column] = next(pages)
                self._unused[table[sequence, column], : count - first] = False

    def __call__(self, name: str, tensor: Array) -> None:
        """Changes the input `tensor` of that `name`."""
        if name in ("k", "v"):
            tensor[self._unused] = np.nan
        elif name in self._values:
            tensor[...] = self._values[name]


def _ragged(
    c: AttentionConfig, name: str, lengths: Sequence[tuple[int, int]], k_batch: int, **more: Any
) -> Case[Attention]:
    """The maxima are loose, and the cache has room to spare."""
    queries, keys = zip(*lengths, strict=True)
    if size := more.get("page_size"):
        more |= {"form": "paged", "pages": sum(ceil_div(own, size) for own in keys) + 2}
    else:
        more |= {"form": "packed", "k_tokens": sum(keys) + 3}
    sizes = (len(lengths), max(queries) + 1, 2 * max(keys), more.pop("heads"))
    problem = _strided(c, _problem(c, sizes, q_tokens=sum(queries), **more))
    return Case(
        name, problem, k_batch if c.split_keys else 1, adjust=Lengths(problem, queries, keys)
    )


def _rising_keys(name: str, tensor: Array) -> None:
    """Later tiles raise the maximum, so that the earlier sums must be rescaled."""
    if name == "k":
        growth = np.linspace(0.5, 4, tensor.shape[1])[:, None, None]
        tensor[...] = tensor.astype(np.float32) * growth


def cases(c: AttentionConfig) -> Iterator[Case[Attention]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""
    rows, keys, _ = c.tile
    lse, split = {"return_lse": True}, 2 if c.split_keys else 1
    yield Case("whole tiles", _problem(c, (1, rows, 3 * keys, 1)), adjust=_rising_keys)
    causal = _problem(c, (1, rows // 3 + 2, rows // 3, 3), lse | {"causal": True, "mask": "bool"})
    yield Case("causal, with fewer keys than queries", causal)
    traits = lse | {"window": (keys + 3, 2), "softcap": 3.0, "alibi_slopes": True, "sinks": "bf16"}
    traits |= {"mask": c.dtypes.q, "q_scale": True, "k_scale": True, "v_scale": True}
    query = {"dtype": c.dtypes.kv} if c.fp8_query else {}
    sizes = _smaller_heads(c) | {"kv_heads": 2}
    everything = _problem(c, (1, 5, 2 * keys + 3, 4), traits, scale=-0.2, **sizes | query)
    yield Case("every trait, strides and smaller heads", _strided(c, everything), split)
    yield Case("no keys", _problem(c, (2, 1, 0, 1), lse | {"sinks": "f32"}))
    if not c.pad_seqlen:
        return
    lengths = [(2, keys + 1), (0, 3), (1, 0)]
    traits = lse | {"alibi_slopes": True}
    yield _ragged(c, "packed", lengths, 1, heads=2, traits=traits, **_smaller_heads(c))
    if c.paged:
        lengths = [(1, 2 * keys + 5), (0, 0), (3, 4)]
        traits = lse | {"causal": True, "sinks": "f32"}
        size = 5 if c.pipeline == "portable" else LEAST_BOX_KEYS
        yield _ragged(
            c, "paged, of unequal lengths", lengths, 2, heads=4, traits=traits, page_size=size
        )
    if c.is_wgmma:
        yield from _persistent_cases(c)
    if c.is_skinny and c.paged:
        # A warp looks up 32 pages at a time.
        for window, k_batch in ((None, 1), ((9 * keys + 5, 0), 7)):
            more = {"heads": 6, "kv_heads": 2, "traits": {"causal": True, "window": window}}
            name, lengths = f"long, in {k_batch} slices", [(3, 35 * keys + 9), (1, 40)]
            yield _ragged(c, name, lengths, k_batch, page_size=48, **more)


def _persistent_cases(c: AttentionConfig) -> Iterator[Case[Attention]]:
    """Two blocks take many items each, so that every ring wraps within an item and between two."""
    rows, keys, _ = c.tile
    traits: dict[str, Any] = {"return_lse": True, "causal": True}
    lengths = [(rows // 2 + 1, (2 * c.stages + 1) * keys + 9), (3, 0), (rows, rows - 7), (1, 1)]
    many = [
        Case("dense, dealt out", _problem(c, (3, rows // 2, 2 * keys + 1, 6), kv_heads=2)),
        Case("dense, claimed", _problem(c, (3, rows + 1, rows + keys, 6), traits, kv_heads=2)),
        _ragged(c, "packed, claimed", lengths, 1, heads=6, kv_heads=2, traits=traits),
        _ragged(
            c, "more sequences than lanes", [(1, 2), (0, 1), (2, 0)] * 11 + lengths[:1], 2, heads=1
        ),
    ]
    for name, k_batch, own in (
        ("decodes", 1, [(1, keys + 1), (0, 3)] * 3),
        ("one", 3, lengths[:1]),
    ):
        many.append(_ragged(c, f"no table: {name}", own, k_batch, heads=1, traits=traits))
    if c.paged:
        traits |= {"window": (2 * keys + 5, 0)}
        for size, k_batch in ((48, 1), (64, 3)):
            more = {"heads": 6, "kv_heads": 2, "traits": traits, "page_size": size}
            many.append(_ragged(c, f"a window, and pages of {size}", lengths, k_batch, **more))
    return (dataclasses.replace(case, compute_units=2) for case in many)
