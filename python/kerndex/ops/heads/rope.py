"""rope: rotary position embeddings, in place."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kerndex.dtypes import FLOATS, INDICES, Array, bytes_of
from kerndex.formula import Number, ceil_div
from kerndex.ops.base import NO_SUMS, Case, Expected, Order
from kerndex.ops.streaming import StreamingConfig, StreamingOp
from kerndex.pipeline.accuracy import ROWS
from kerndex.signature import DataType, Extent, In, InOut, Option, Problem, replace

# These are norm_rope_append's too.
LENGTH = Extent("The positions that cos_sin has.", 8192, least=1)
TURNED = Extent("How many of a head's first elements turn.", lambda p: p.d // 2 * 2)
STYLE = Option("neox pairs element i with i + r/2, and gptj 2i with 2i + 1.", ("neox", "gptj"))
COS_SIN = In("length r", FLOATS, "r/2 cosines, then r/2 sines.", strides="length r")


def positions_input(shape: str) -> In:
    doc = "Each token's row of cos_sin. With one outside it, the token is not turned."
    return In(shape, INDICES[::-1], doc, strides="tokens", indexes="length")


def rope_checks(p: Any) -> Iterator[tuple[Number, str]]:
    yield (
        (p.r % 2 == 0) & (p.r >= 2) & (p.r <= p.d),
        f"the width of cos_sin must be even, from 2 to the head size {p.d}, not {p.r}",
    )


def turned(p: Any, x: Array, error: Array, inputs: Mapping[str, Array]) -> Expected:
    """The heads `x`, off by up to `error`, turned as the problem `p` and its `inputs` say."""
    positions, half = inputs["positions"], p.r // 2
    tokens = np.flatnonzero((positions >= 0) & (positions < p.length))
    cos, sin = np.split(inputs["cos_sin"][positions[tokens].astype(int), None], 2, axis=-1)
    sides = (
        np.arange(p.r).reshape(2, half) if p.style == "neox" else np.arange(p.r).reshape(half, 2).T
    )
    first, second = (np.ix_(tokens, np.arange(x.shape[1]), side) for side in sides)
    y, tolerance, slack = x.copy(), error.copy(), error + 2.0**-22 * np.abs(x)
    for own, other, sign in ((first, second, -1), (second, first, 1)):
        y[own] = x[own] * cos + sign * x[other] * sin
        tolerance[own] = slack[own] * np.abs(cos) + slack[other] * np.abs(sin)
    return Expected(y, tolerance)


def with_strays(name: str, tensor: Array) -> None:
    """Puts some positions and slots outside their tables, one of them only by its high word."""
    if name in ("positions", "slots"):
        strays = [-1, 2 ** min(8 * tensor.itemsize - 2, 32), np.iinfo(tensor.dtype).min]
        tensor[1 + (name == "slots") :][:3] = strays


class Rope(Problem):
    """Turns each pair (a, b) of q and of k to (a cos - b sin, b cos + a sin), in place."""

    tokens = Extent("The number of tokens.")
    heads = Extent("The heads of q.")
    d = Extent("The size of a head.")
    dtype = DataType("The type of q and k.", FLOATS)
    kv_heads = Extent("The heads of k.", 0)
    r = TURNED
    length = LENGTH
    style = STYLE
    q = InOut("*tokens heads d", dtype, "The queries.", strides="tokens heads d")
    k = InOut("*tokens kv_heads d", dtype, "The keys.", strides="tokens kv_heads d", optional=True)
    positions = positions_input("*tokens")
    cos_sin = COS_SIN

    positional = "q k positions cos_sin"
    field_order = (
        *("tokens", "heads", "d", "dtype", "kv_heads", "r", "length", "style", "k"),
        *("positions_dtype", "cos_sin_dtype", q, k, positions, cos_sin),
    )
    checks = rope_checks

    def normalize(self) -> dict[str, Any]:
        return {"k": self.k | (self.kv_heads > 0)}


class RopeOp(StreamingOp):
    name = "rope"
    problem = Rope
    template = "heads/rope.hip.j2"
    any_type = ("positions", "cos_sin")
    token_extents = ("tokens",)
    computed = divisors = ("groups", "lanes")
    follows_size = ("length",)
    largest: ClassVar[Mapping[str, int]] = {"heads": 256, "kv_heads": 128, "d": 1024}

    def lines(self, p: Any, /) -> Mapping[str, tuple[str, Number]]:
        return dict.fromkeys(("q", "k", "cos_sin"), ("r/2", p.r // 2))

    def compute(self, c: StreamingConfig, p: Any, /) -> tuple[Number, Number]:
        groups = ceil_div(p.heads, c.runs) + ceil_div(p.kv_heads, c.runs)
        return groups, ceil_div(p.r, 2 * c.run_length)

    def blocks(self, c: StreamingConfig, p: Any, /) -> Number:
        groups, lanes = self.compute(c, p)
        return ceil_div(p.tokens * groups * lanes, c.threads)

    def run_bytes(self, c: StreamingConfig, p: Any, /) -> Number:
        return bytes_of(4 * c.run_length, c.dtype)

    def multiples(self, problem: Rope, /) -> Mapping[str, int]:
        return {"d": 2}

    def summation_order(self, c: StreamingConfig, p: Any, k_batch: int, /) -> Order:
        return NO_SUMS

    def reference_problem(self, problem: Rope, /) -> Rope:
        return replace(problem, tokens=min(problem.tokens, ROWS), length=min(problem.length, ROWS))

    def reference(self, p: Rope, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        present = (name for name in self.outputs if name in inputs)
        return {x: turned(p, inputs[x], np.zeros_like(inputs[x]), inputs) for x in present}

    def cases(self, c: StreamingConfig, /) -> Iterator[Case[Rope]]:
        make, unit = partial(Rope, dtype=c.dtype, length=11), 2 * c.vector
        yield Case("whole heads", make(7, 2 * c.runs + 1, 128, kv_heads=2))
        yield Case("no k", make(1, 1, unit, style="gptj", cos_sin_dtype="f16"))
        for style, positions, table in (("neox", "int32", "bf16"), ("gptj", "int64", "f32")):
            types = {"style": style, "positions_dtype": positions, "cos_sin_dtype": table}
            part = make(9, 3, 7 * unit + c.vector, kv_heads=c.runs + 1, r=5 * unit, **types)
            part = replace(self.strided(c, part), positions_tokens_stride=-2)
            yield Case("tails and strides", part, adjust=with_strays)
        yield Case("no tokens", make(0, 2, unit))
