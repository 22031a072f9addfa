"""Attention in float64 with its tolerance, and the typical inputs on which it is checked."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from kerndex.dtypes import Array
from kerndex.formula import ceil_div
from kerndex.ops.attention.problem import Attention
from kerndex.ops.base import Expected
from kerndex.pipeline.accuracy import MATRICES, ROWS, SUM_ERROR
from kerndex.pipeline.subnormals import slack_with_flushing
from kerndex.signature import replace

# A weight is rounded to out's type for the second product: by this share of it, or if subnormal
# by this share of the row's largest.
_WEIGHT_ROUNDING = {"f16": (2.0**-11, 2.0**-25), "bf16": (2.0**-8, 2.0**-126)}
# Some f32 roundings, and the hardware's exp2 and reciprocal.
_ERROR = 2.0**-20
_SCORES_AT_ONCE = 2**21
# Past so many scores, tuning's reference has one KV head and one sequence.
_MANY_SCORES = 2**24


class Sequence(NamedTuple):
    """Where a sequence's queries lie in q, and its keys and values as [key, KV head, column]."""

    batch: int
    tokens: range
    k: Array
    v: Array


def _span(offsets: Array, index: int, tokens: int, longest: int) -> range:
    first, end = np.clip(offsets[index : index + 2], 0, tokens).astype(int)
    return range(first, max(min(end, first + longest), first))


def _sequences(p: Attention, inputs: Mapping[str, Array]) -> Iterator[Sequence]:
    k, v = inputs["k"], inputs["v"]
    for index in range(p.batch):
        if p.form == "dense":
            yield Sequence(index, range(p.max_seqlen_q), k[index], v[index])
            continue
        if p.form == "packed":
            tokens = np.array(_span(inputs["cu_seqlens_k"], index, p.k_tokens, p.max_seqlen_k), int)
            pages = np.zeros_like(tokens)
        else:
            room = min(p.max_seqlen_k, p.table_columns * p.page_size * (p.pages > 0))
            keys = np.arange(int(np.clip(inputs["seqused_k"][index], 0, room)))
            columns, tokens = np.divmod(keys, max(p.page_size, 1))
            pages = np.clip(inputs["block_table"][index, columns], 0, p.pages - 1).astype(int)
        queries = _span(inputs["cu_seqlens_q"], index, p.q_tokens, p.max_seqlen_q)
        yield Sequence(0, queries, k[pages, tokens], v[pages, tokens])


class _Head:
    """One query head of one sequence."""

    def __init__(
        self, p: Attention, inputs: Mapping[str, Array], index: int, own: Sequence, head: int
    ) -> None:
        self.p, kv_head = p, head // (p.heads // p.kv_heads)
        q_scale, k_scale, v_scale = (
            inputs[name][kv_head] if name in inputs else 1
            for name in ("q_scale", "k_scale", "v_scale")
        )
        scale = np.float32(p.head_dim**-0.5 if p.scale is None else p.scale)
        self.q = inputs["q"][own.batch, own.tokens, head] * (float(scale) * q_scale * k_scale)
        self.k, self.v = own.k[:, kv_head], own.v[:, kv_head] * v_scale
        self.mask = inputs["mask"][index, head] if p.mask else None
        self.slope = inputs["alibi_slopes"][index, head] if p.alibi_slopes else 0
        self.sink = inputs["sinks"][head] if p.sinks else -np.inf

    def _scores(self, rows: Array) -> tuple[Array, Array, slice]:
        """The scores of those rows, their errors, and the keys that they are of."""
        p, count = self.p, len(self.k)
        positions = rows + count - len(self.q)
        left, right = (2**32 if side < 0 else side for side in p.window)
        right *= not p.causal
        keys = slice(*np.clip([positions[0] - left, positions[-1] + right + 1], 0, count))
        ahead = np.arange(count)[keys] - positions[:, None]
        q, k = self.q[rows], self.k[keys]
        scores, error = q @ k.T, SUM_ERROR * (np.abs(q) @ np.abs(k.T))
        if cap := float(np.float32(p.softcap or 0)):
            scores = cap * np.tanh(scores / cap)
        bias = -self.slope * np.abs(ahead)
        kept = (-left <= ahead) & (ahead <= right)
        if self.mask is not None and p.mask == "bool":
            kept &= self.mask[rows, keys] != 0
        elif self.mask is not None:
            bias = bias + self.mask[rows, keys]
        error += _ERROR * (np.abs(scores) + np.abs(np.where(np.isfinite(bias), bias, 0)))
        return np.where(kept, scores + bias, -np.inf), np.where(kept, error, 0), keys

    def results(self, rows: Array) -> tuple[Expected, Expected]:
        """out and the LSE of those `rows`."""
        scores, error, keys = self._scores(rows)
        v, dtype = self.v[keys], self.p.out_dtype
        top = scores.max(axis=1, keepdims=True, initial=-np.inf)
        base = np.maximum(top, self.sink)
        base = np.where(base == -np.inf, 0, base)
        total = np.exp(scores - base).sum(axis=1, keepdims=True) + np.exp(self.sink - base)
        # As the kernel has them before it divides: 1 for the largest score.
        gaps = scores - np.where(top == -np.inf, 0, top)
        weights, share = np.exp(gaps), np.exp(top - base) / np.where(total == 0, 1, total)
        error = weights * (error + _ERROR * (2 - np.maximum(gaps, -1e3)))
        total_error = error.sum(axis=1, keepdims=True) * share
        total_error += _ERROR * (1 + np.abs(base) + np.sqrt(len(v)) / 8)
        relative, least = _WEIGHT_ROUNDING[dtype]
        rounding = np.maximum(weights * relative, np.minimum(weights, least))
        slack = slack_with_flushing(weights, rounding, dtype) + error + SUM_ERROR * weights
        out = np.where(share == 0, 0, weights @ v * share)
        tolerance = np.where(share == 0, 0, slack @ np.abs(v) * share + np.abs(out) * total_error)
        return Expected(out, tolerance), Expected((base + np.log(total))[:, 0], total_error[:, 0])


def reference(problem: Attention, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of `problem` with their tolerances, from its `inputs` in float64.

    Rows that belong to no sequence are not written, and are NaN here.
    """
    shape = problem.tensor("out").shape
    outputs = [(np.full(own, np.nan), np.zeros(own)) for own in (shape, shape[:-1])]
    for (index, own), head in product(enumerate(_sequences(problem, inputs)), range(problem.heads)):
        solver, rows = _Head(problem, inputs, index, own, head), np.arange(len(own.tokens))
        at_once = max(_SCORES_AT_ONCE // max(len(own.k), 1), 1)
        for some in (rows[first : first + at_once] for first in rows[::at_once]):
            with np.errstate(divide="ignore", invalid="ignore"):
                found = solver.results(some)
            place = (own.batch, own.tokens.start + some, head)
            for (values, tolerances), expected in zip(outputs, found, strict=True):
                values[place], tolerances[place] = expected
    names = ("out", "lse_out")[: 1 + problem.return_lse]
    return {name: Expected(*own) for name, own in zip(names, outputs, strict=False)}


def _pages_each(p: Attention) -> int:
    """The pages that the longest sequence fills."""
    return int(min(ceil_div(p.max_seqlen_k, max(p.page_size, 1)), p.table_columns))


def structure(p: Attention) -> dict[str, Array]:
    """Typical values for the inputs of the problem `p` that cannot be random.

    Sequences are of equal length and have pages of their own, as far as the tensors allow.
    """
    random, layouts = np.random.default_rng(0), p.layouts()

    def starts(tokens: int, longest: int) -> Array:
        return np.asarray(
            np.arange(p.batch + 1) * min(tokens, p.batch * longest) // max(p.batch, 1)
        )

    # Sequences that must share pages do so with a period that `reference_problem` has too.
    each = _pages_each(p)
    apart = p.batch if p.pages >= p.batch * each else p.pages // each // MATRICES * MATRICES
    entries = np.arange(p.batch)[:, None] % max(apart, 1) * each + np.arange(p.table_columns)
    values = {
        "cu_seqlens_q": starts(p.q_tokens, p.max_seqlen_q),
        "cu_seqlens_k": starts(p.k_tokens, p.max_seqlen_k),
        "seqused_k": np.full(p.batch, min(p.max_seqlen_k, p.table_columns * p.page_size)),
        "block_table": entries % max(p.pages, 1),
        "alibi_slopes": np.tile(2 ** -random.uniform(1, 8, p.heads), (p.batch, 1)),
    }
    values |= {f"{name}_scale": random.uniform(0.5, 1.5, p.kv_heads) for name in "qkv"}
    if p.mask == "bool":
        _, shape, strides, _ = layouts["mask"]
        stored = [
            extent if step else min(extent, 1) for extent, step in zip(shape, strides, strict=True)
        ]
        values["mask"] = np.broadcast_to(random.random(stored) < 0.8, shape)
    return {name: own for name, own in values.items() if name in layouts}


def reference_problem(p: Attention) -> Attention:
    """One with fewer sequences and KV heads than `p`, whose tensors repeat to make p's."""
    group, few = p.heads // p.kv_heads, p.max_seqlen_q
    if p.form == "dense" and not (p.causal or p.alibi_slopes or max(p.window) >= 0):
        few = min(few, ROWS)
    is_large, each = few * p.max_seqlen_k * group * MATRICES > _MANY_SCORES, _pages_each(p)
    most = 1 if is_large or p.pages < MATRICES * each else MATRICES
    kv_heads, batch = min(p.kv_heads, most), min(p.batch, most)
    small = replace(p, max_seqlen_q=few, heads=group * kv_heads, kv_heads=kv_heads)
    uneven = p.q_tokens % max(p.batch, 1) or p.k_tokens % max(p.batch, 1)
    gaps = p.q_tokens > p.batch * p.max_seqlen_q or p.k_tokens > p.batch * p.max_seqlen_k
    if not p.batch or uneven or gaps or p.pages < each:
        return small
    tokens = {name: getattr(p, name) // p.batch * batch for name in ("q_tokens", "k_tokens")}
    return replace(small, batch=batch, pages=batch * each, **tokens)
