"""Which problems an attention instance accepts."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.formula import Number, Rule, where
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.tiling import DENSE, LEAST_BOX_KEYS, PAGED, settings
from kerndex.pipeline.access import dtype_rule, full_vector, tma_rule, vector_rules
from kerndex.pipeline.launch import MAX_CLUSTER, extent_rule

MAX_HEADS = 2**16


def traits_of(p: Any) -> dict[str, tuple[Number, str]]:
    """By manifest key: whether a problem with the fields `p` needs that trait, and for what."""
    return {
        "paged": (p.form == PAGED, "is paged"),
        "causal": (p.causal, "is causal"),
        "window": ((p.window_left >= 0) | (p.window_right >= 0), "has a window"),
        "softcap": (p.has_softcap, "has a soft cap"),
        "alibi": (p.alibi_slopes, "has alibi_slopes"),
        "mask": (p.mask_type, "has a mask"),
        "sinks": (p.sinks_type, "has sinks"),
        "lse": (p.return_lse, "asks for the LSE"),
        "scales": (p.q_scale + p.k_scale + p.v_scale, "has scales"),
    }


def rules(c: AttentionConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    yield dtype_rule("the cache", p.kv_dtype, c.dtypes.kv)
    yield dtype_rule("out", p.out_dtype, c.dtypes.q)
    if not c.fp8_query:
        yield dtype_rule("q", p.dtype, c.dtypes.q)
    for name, (is_needed, cause) in traits_of(p).items():
        if not getattr(c, name):
            yield Rule("fusion", is_needed == 0, f"the problem {cause}, and it has {name}: false")
    yield from _sizes(c, p, run)
    yield from _access(c, p)
    if not c.split_keys:
        yield Rule(
            "limit", run.k_batch == 1, f"k_batch is {run.k_batch}, and it has split_keys: false"
        )
    yield Rule("limit", p.heads <= MAX_HEADS, f"{p.heads} heads are more than {MAX_HEADS}")
    s = settings(c, p, run)
    extents = (p.batch, p.q_tokens, p.k_tokens, p.pages, p.page_size, s.longest_k)
    yield extent_rule(*extents, s.longest_q * s.packed_heads, s.items, run.k_batch)
    if c.pipeline != "portable":
        yield extent_rule(s.items * (p.heads // s.packed_heads))
        yield Rule(
            "limit",
            p.page_size % LEAST_BOX_KEYS == 0,
            f"the {c.pipeline} pipeline takes pages of a multiple of {LEAST_BOX_KEYS} keys, not "
            f"{p.page_size}",
        )
    if c.is_wgmma:
        yield from _tma(p)
    if c.is_skinny:
        yield Rule(
            "limit",
            run.k_batch <= MAX_CLUSTER,
            f"k_batch is {run.k_batch}, and a cluster has at most {MAX_CLUSTER} blocks",
        )


def _tma(p: Any) -> Iterator[Rule]:
    extents = {
        "batch": where(p.form == DENSE, p.batch, p.pages),
        "token": where(p.form == DENSE, p.max_seqlen_k, p.k_tokens + p.page_size),
        "head": p.kv_heads,
    }
    is_empty = extents["token"] == 0
    for name in "kv":
        strides = {axis: getattr(p, f"{name}_{axis}_stride") for axis in extents}
        yield tma_rule(name, *strides.values())
        for axis, stride in strides.items():
            yield Rule(
                "stride",
                (stride > 0) | (extents[axis] <= 1) | is_empty,
                f"the {axis} stride of {name} is 0, which TMA does not take",
            )


def _sizes(c: AttentionConfig, p: Any, run: Run) -> Iterator[Rule]:
    for name in ("head_dim", "v_dim"):
        size, most = getattr(p, name), getattr(c, name)
        yield Rule("limit", size <= most, f"{name} = {size} is more than its {most}")
        if not c.pad_head:
            yield Rule(
                "padding",
                size >= most,
                f"{name} = {size} is not {most}, and it has pad_head: false",
            )
    if not c.pad_seqlen:
        rows = p.max_seqlen_q * settings(c, p, run).packed_heads
        yield Rule(
            "padding",
            (p.form == DENSE) & (rows % c.tile.m == 0) & (p.max_seqlen_k % c.tile.n == 0),
            f"it has pad_seqlen: false, and so takes only dense sequences that fill tiles of "
            f"{c.tile}, not {p.form:dense|packed|paged} ones of {rows} rows and {p.max_seqlen_k} "
            "keys",
        )


def _access(c: AttentionConfig, p: Any) -> Iterator[Rule]:
    if c.vector == 1:
        return
    for name, dimension in (("q", "head_dim"), ("k", "head_dim"), ("v", "v_dim"), ("out", "v_dim")):
        dtype = c.dtypes.kv if name in "kv" else c.dtypes.q
        strides = {own: getattr(p, f"{name}_{own}_stride") for own in ("batch", "token", "head")}
        step, address = getattr(p, f"{name}_column_stride"), getattr(p, f"{name}_alignment")
        extent = (dimension, getattr(p, dimension))
        yield from vector_rules(name, dtype, full_vector(dtype), extent, step, strides, address)
