"""cache_append: each token's keys and values to its slot of a paged cache."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kerndex.dtypes import FLOATS, INDICES, Array, bytes_of
from kerndex.formula import Number, ceil_div
from kerndex.ops.base import NO_SUMS, Case, Expected, Order
from kerndex.ops.heads.rope import with_strays
from kerndex.ops.streaming import StreamingConfig, StreamingOp
from kerndex.pipeline.quantization import EIGHT_BIT, divided
from kerndex.signature import DataType, Extent, In, InOut, Problem, Storage, given, replace

# These are norm_rope_append's too.
PAGE_SIZE = Extent("The slots in a page.", 16, least=1)
PAGES = Extent("The pages of the caches.", lambda p: ceil_div(p.tokens, p.page_size))
APPENDED = Extent("How many of the first tokens have a slot.", lambda p: p.tokens)
CACHE_DTYPE = DataType("The type of the caches.", (*FLOATS, *EIGHT_BIT), lambda p: p.dtype)
SLOTS = In(
    "appended",
    INDICES[::-1],
    "Each token's page times page_size, plus its place. One outside the cache is skipped.",
    strides="appended",
    indexes="maximum(pages*page_size,appended)",
)


def cache(width: str, doc: str) -> InOut:
    axes = f"pages page_size kv_heads {width}"
    return InOut(axes, CACHE_DTYPE, doc, strides=axes)


def cache_scale(name: str) -> In:
    doc = f"One value, or one for each head. An 8-bit cache stores {name} divided by it."
    strides = Storage(("kv_heads",), align=None, nested=False)
    return In(
        "kv_heads?", FLOATS, doc, optional=True, strides=strides, shared=lambda p: True, number=True
    )


def cache_checks(p: Any) -> Iterator[tuple[Number, str]]:
    yield p.appended <= p.tokens, f"slots has {p.appended} tokens, but k has only {p.tokens}"
    is_quantized = sum(p.cache_dtype == own for own in EIGHT_BIT)
    for name in ("k_scale", "v_scale"):
        yield (
            given(getattr(p, name)) <= is_quantized,
            f"{name} needs an 8-bit cache, not {p.cache_dtype}",
        )


def appended(p: Any, name: str, new: Expected, inputs: Mapping[str, Array]) -> Expected:
    """The cache of `name`, k or v, once the problem `p` has appended `new` to that of `inputs`."""
    slots, whole = inputs["slots"], inputs[f"{name}_cache"].copy()
    tokens = np.flatnonzero((slots >= 0) & (slots < p.pages * p.page_size))
    values, error = new.value[tokens], np.broadcast_to(new.tolerance, new.value.shape)[tokens]
    if f"{name}_scale" in inputs:
        values, error = divided(values, error, inputs[f"{name}_scale"][:, None])
    places, tolerance = np.divmod(slots[tokens].astype(int), p.page_size), np.zeros_like(whole)
    whole[places], tolerance[places] = values, error
    return Expected(whole, tolerance)


def scales_for(c: StreamingConfig) -> dict[str, Any]:
    """A problem's arguments for one scale of k and one a head of v, if `c`'s cache takes any."""
    scales = {"k_scale": True, "v_scale": "bf16", "v_scale_kv_heads_stride": 2}
    return scales if c.dtypes.k_cache in EIGHT_BIT else {}


class CacheAppend(Problem):
    """Stores k[t] and v[t] at page slots[t] // page_size, place slots[t] % page_size."""

    tokens = Extent("The rows of k and v.")
    kv_heads = Extent("The heads of k and v.")
    d = Extent("The size of a head of k.")
    dtype = DataType("The type of k and v.", FLOATS)
    cache_dtype = CACHE_DTYPE
    dv = Extent("The size of a head of v.", lambda p: p.d)
    page_size = PAGE_SIZE
    pages = PAGES
    appended = APPENDED
    k = In("tokens kv_heads d", dtype, "The new keys.", strides="tokens kv_heads d")
    v = In("tokens kv_heads dv", dtype, "The new values.", strides="tokens kv_heads dv")
    k_cache = cache("d", "The keys so far.")
    v_cache = cache("dv", "The values so far.")
    slots = SLOTS
    k_scale = cache_scale("k")
    v_scale = cache_scale("v")

    field_order = (
        *("tokens", "kv_heads", "d", "dtype", "cache_dtype", "dv", "page_size", "pages"),
        *("appended", "slots_dtype", "k_scale", "v_scale"),
        *(k, v, k_cache, v_cache, slots, k_scale, v_scale),
    )
    checks = cache_checks


class CacheAppendOp(StreamingOp):
    name = "cache_append"
    problem = CacheAppend
    template = "heads/cache_append.hip.j2"
    any_type = ("slots", "k_scale", "v_scale")
    token_extents = ("tokens",)
    computed = ("groups", "lanes")
    divisors = (*computed, "page_size")
    follows_size = ("appended", "pages")
    largest: ClassVar[Mapping[str, int]] = {"kv_heads": 128, "d": 1024, "dv": 1024}

    def lines(self, p: Any, /) -> Mapping[str, tuple[str, Number]]:
        keys, values = ("d", p.d), ("dv", p.dv)
        return {"k": keys, "v": values, "k_cache": keys, "v_cache": values}

    def compute(self, c: StreamingConfig, p: Any, /) -> tuple[Number, Number]:
        lanes = ceil_div(p.d, c.run_length) + ceil_div(p.dv, c.run_length)
        return ceil_div(p.kv_heads, c.runs), lanes

    def blocks(self, c: StreamingConfig, p: Any, /) -> Number:
        groups, lanes = self.compute(c, p)
        return ceil_div(p.appended * groups * lanes, c.threads)

    def run_bytes(self, c: StreamingConfig, p: Any, /) -> Number:
        return bytes_of(c.run_length, c.dtype) + bytes_of(c.run_length, c.dtypes.k_cache)

    def summation_order(self, c: StreamingConfig, p: Any, k_batch: int, /) -> Order:
        return NO_SUMS

    def reference_problem(self, p: CacheAppend, /) -> CacheAppend:
        """Only heads and their elements repeat, since a slot may be anywhere."""
        return replace(p, kv_heads=min(p.kv_heads, 3), d=min(p.d, 7), dv=min(p.dv, 7))

    def reference(self, p: CacheAppend, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        return {f"{x}_cache": appended(p, x, Expected(inputs[x], 0.0), inputs) for x in "kv"}

    def cases(self, c: StreamingConfig, /) -> Iterator[Case[CacheAppend]]:
        make = partial(CacheAppend, dtype=c.dtype, cache_dtype=c.dtypes.k_cache)
        yield Case("whole heads", make(19, 2 * c.runs, 128))
        yield Case("more tokens than the cache holds", make(5, 1, c.vector, page_size=1, pages=2))
        for index in INDICES:
            sizes = {"dv": 3 * c.vector, "page_size": 3, "pages": 5, "appended": 8}
            part = make(10, c.runs + 1, 11 * c.vector, slots_dtype=index, **sizes | scales_for(c))
            part = replace(self.strided(c, part), slots_appended_stride=3)
            yield Case("tails and strides", part, adjust=with_strays)
        yield Case("no pages", make(2, 1, c.vector, pages=0))
