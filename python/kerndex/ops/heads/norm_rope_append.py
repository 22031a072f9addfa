"""norm_rope_append: an RMSNorm of each head, rope and cache_append, in one kernel."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kerndex.dtypes import FLOATS, Array, bytes_of
from kerndex.formula import Number, ceil_div
from kerndex.ops.base import Case, Expected
from kerndex.ops.heads import cache_append, rope
from kerndex.ops.streaming import StreamingConfig, StreamingOp, power_of_two_from
from kerndex.pipeline.accuracy import SUM_ERROR
from kerndex.signature import DataType, Extent, In, InOut, Problem, Scalar, replace

# A head's pairs lie in one wave of 32 lanes, with 8 in each.
_LANES, _LARGEST_HEAD = 32, 512


def _gamma(name: str) -> In:
    doc = f"The weight of an RMSNorm of each head of {name}. Without it there is no such norm."
    return In("d", FLOATS, doc, optional=True, strides="d")


class NormRopeAppend(Problem):
    """Normalises each head of q and k, turns them in place as rope does, and appends k and v.

    Each result is rounded once, so an 8-bit cache gets k before it is rounded to k's own type.
    """

    tokens = Extent("The number of tokens.")
    heads = Extent("The heads of q.")
    kv_heads = Extent("The heads of k and v.")
    d = Extent("The size of a head.")
    dtype = DataType("The type of q, k and v.", FLOATS)
    cache_dtype = cache_append.CACHE_DTYPE
    r = rope.TURNED
    length = rope.LENGTH
    page_size = cache_append.PAGE_SIZE
    pages = cache_append.PAGES
    appended = cache_append.APPENDED
    style = rope.STYLE
    eps = Scalar("Added to a head's mean square before its root.", 1e-6, least=0)
    gamma_offset = Scalar("Added to each gamma, in f32.", 0.0)
    q = InOut("tokens heads d", dtype, "The queries.", strides="tokens heads d")
    k = InOut("tokens kv_heads d", dtype, "The keys.", strides="tokens kv_heads d")
    v = In("tokens kv_heads d", dtype, "The values.", strides="tokens kv_heads d")
    positions = rope.positions_input("tokens")
    cos_sin = rope.COS_SIN
    k_cache = cache_append.cache("d", "The keys so far.")
    v_cache = cache_append.cache("d", "The values so far.")
    slots = cache_append.SLOTS
    q_gamma = _gamma("q")
    k_gamma = _gamma("k")
    k_scale = cache_append.cache_scale("k")
    v_scale = cache_append.cache_scale("v")

    field_order = (
        *("tokens", "heads", "kv_heads", "d", "dtype", "cache_dtype", "r", "length", "page_size"),
        *("pages", "appended", "style", "eps_bits", "gamma_offset_bits", "positions_dtype"),
        *("cos_sin_dtype", "slots_dtype", "q_gamma", "k_gamma", "k_scale", "v_scale"),
        *(q, k, v, positions, cos_sin, k_cache, v_cache, slots, q_gamma, k_gamma, k_scale, v_scale),
    )

    def checks(self) -> Iterator[tuple[Number, str]]:
        yield (
            (self.d % 2 == 0) & (self.d <= _LARGEST_HEAD),
            f"the head size of q must be even and at most {_LARGEST_HEAD}, not {self.d}",
        )
        yield from rope.rope_checks(self)
        yield from cache_append.cache_checks(self)


class NormRopeAppendOp(StreamingOp):
    name = "norm_rope_append"
    problem = NormRopeAppend
    template = "heads/norm_rope_append.hip.j2"
    any_type = ("positions", "cos_sin", "slots", "q_gamma", "k_gamma", "k_scale", "v_scale")
    token_extents = ("tokens",)
    computed = ("groups", "lanes")
    divisors = (*computed, "page_size")
    least_thread_bytes = 72
    follows_size = ("length", "appended", "pages")
    largest: ClassVar[Mapping[str, int]] = {"heads": 256, "kv_heads": 128, "d": _LARGEST_HEAD}

    def lines(self, p: Any, /) -> Mapping[str, tuple[str, Number]]:
        heads = ("q", "k", "v", "k_cache", "v_cache", "q_gamma", "k_gamma")
        return dict.fromkeys(heads, ("d/2", p.d // 2)) | {"cos_sin": ("r/2", p.r // 2)}

    def compute(self, c: StreamingConfig, p: Any, /) -> tuple[Number, Number]:
        groups = ceil_div(p.heads, c.runs) + 2 * ceil_div(p.kv_heads, c.runs)
        return groups, power_of_two_from(ceil_div(p.d, 2 * c.run_length), 1, _LANES)

    def blocks(self, c: StreamingConfig, p: Any, /) -> Number:
        groups, lanes = self.compute(c, p)
        return ceil_div(p.tokens * groups * lanes, c.threads)

    def run_bytes(self, c: StreamingConfig, p: Any, /) -> Number:
        return bytes_of(4 * c.run_length, c.dtype)

    def multiples(self, problem: NormRopeAppend, /) -> Mapping[str, int]:
        return {"d": 2}

    def reference_problem(self, p: NormRopeAppend, /) -> NormRopeAppend:
        return replace(p, heads=min(p.heads, 3), kv_heads=min(p.kv_heads, 3))

    def reference(self, p: NormRopeAppend, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        results = {}
        for name in "qk":
            x, gamma = inputs[name], inputs.get(f"{name}_gamma")
            if gamma is not None:
                roots = np.sqrt((x**2).mean(axis=-1, keepdims=True) + float(np.float32(p.eps)))
                x = x / roots * (gamma + float(np.float32(p.gamma_offset)))
            results[name] = rope.turned(p, x, SUM_ERROR * np.abs(x) * (gamma is not None), inputs)
        new = {"k": results["k"], "v": Expected(inputs["v"], 0.0)}
        return results | {f"{x}_cache": cache_append.appended(p, x, new[x], inputs) for x in new}

    def cases(self, c: StreamingConfig, /) -> Iterator[Case[NormRopeAppend]]:
        make = partial(NormRopeAppend, dtype=c.dtype, cache_dtype=c.dtypes.k_cache, length=11)
        unit, norms = 2 * c.vector, {"q_gamma": c.dtype, "k_gamma": "f32"}
        yield Case("no norm", make(7, 2 * c.runs + 1, 2, 128))
        yield Case("the largest head", make(2, 1, 1, _LARGEST_HEAD, style="gptj", **norms))
        yield Case("no slots", make(3, 2, 1, unit, appended=0, pages=0, k_gamma="f16"))
        for style, index, table in (("neox", "int32", "bf16"), ("gptj", "int64", "f32")):
            types = {"positions_dtype": index, "slots_dtype": index, "cos_sin_dtype": table}
            sizes = {"r": 5 * unit, "page_size": 3, "pages": 5, "appended": 8}
            more = {"style": style, "eps": 0.25, "gamma_offset": 1.0} | cache_append.scales_for(c)
            part = make(10, 3, c.runs + 1, 11 * unit, **types | sizes | more | norms)
            yield Case("tails and strides", self.strided(c, part), adjust=rope.with_strays)
