"""merge_attention: the attention over two sets of keys, from that over each."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kerndex.dtypes import FLOATS, Array, bytes_of
from kerndex.formula import Number, ceil_div
from kerndex.ops.base import Case, Expected
from kerndex.ops.streaming import StreamingConfig, StreamingOp
from kerndex.pipeline.accuracy import COLUMNS, MATRICES, ROWS
from kerndex.signature import DataType, Extent, In, Out, Problem, replace

_ROWS, _COLUMNS = "batch tokens heads", "batch tokens heads head_dim"
_LSE, _VALUES = "*batch *tokens heads", "*batch *tokens heads head_dim"
# Some f32 roundings, and the hardware's exp2 and reciprocal.
_ERROR = 2.0**-20


class MergeResult(NamedTuple):
    """The output and the LSE over both sets of keys."""

    out: Any
    lse: Any


class MergeAttention(Problem):
    """Joins two results of attention, for the same queries and different keys, by their LSEs.

    A call returns a MergeResult.
    """

    tokens = Extent("The number of queries.")
    heads = Extent("The number of heads.")
    head_dim = Extent("The size of a head.", least=1)
    dtype = DataType("The type of o1, o2 and out.", FLOATS)
    batch = Extent("The queries come so many times, with a stride between.", 1)
    o1 = In(_VALUES, dtype, "The attention over the first keys.", strides=_COLUMNS)
    lse1 = In(_LSE, "f32", "Its LSE. Where that is -inf, o1 is not used.", strides=_ROWS)
    o2 = In(_VALUES, dtype, "The attention over the other keys.", strides=_COLUMNS)
    lse2 = In(_LSE, "f32", "Its LSE.", strides=_ROWS)
    out = Out(_VALUES, dtype, "It may be o1 or o2.", strides=_COLUMNS, may_be=("o1", "o2"))
    lse_out = Out(_LSE, "f32", "Takes the LSE over all the keys.", strides=_ROWS)

    returns = MergeResult
    field_order = (
        *("tokens", "heads", "head_dim", "dtype", "batch"),
        *(o1, lse1, o2, lse2, out, lse_out),
    )


def _sides_without_keys(name: str, tensor: Array) -> None:
    """The first head has no first keys, and the first token no others. Such a side holds NaN."""
    own = tensor[:, :, 0] if name.endswith("1") else tensor[:, 0]
    own[...] = -np.inf if name.startswith("lse") else np.nan


class MergeAttentionOp(StreamingOp):
    name = "merge_attention"
    problem = MergeAttention
    template = "merge_attention/instance.hip.j2"
    token_extents = ("tokens", "batch")
    computed = ("lanes",)
    exports = (MergeResult,)
    largest: ClassVar[Mapping[str, int]] = {"heads": 512, "head_dim": 1024}

    def lines(self, p: Any, /) -> Mapping[str, tuple[str, Number]]:
        return dict.fromkeys(("o1", "o2", "out"), ("head_dim", p.head_dim))

    def compute(self, c: StreamingConfig, p: Any, /) -> tuple[Number]:
        return (ceil_div(p.head_dim, c.run_length * c.runs),)

    def blocks(self, c: StreamingConfig, p: Any, /) -> Number:
        return ceil_div(p.batch * p.tokens * p.heads * self.compute(c, p)[0], c.threads)

    def run_bytes(self, c: StreamingConfig, p: Any, /) -> Number:
        return 3 * bytes_of(c.run_length, c.dtype)

    def reference_problem(self, p: MergeAttention, /) -> MergeAttention:
        most = {"batch": MATRICES, "tokens": ROWS, "heads": MATRICES, "head_dim": COLUMNS}
        return replace(p, **{name: min(getattr(p, name), own) for name, own in most.items()})

    def reference(self, p: MergeAttention, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        lse = np.logaddexp(inputs["lse1"], inputs["lse2"])
        out, tolerance = np.zeros((2, *inputs["o1"].shape))
        for side in "12":
            has_keys = inputs[f"lse{side}"] != -np.inf
            gap = (inputs[f"lse{side}"][has_keys] - lse[has_keys])[:, None]
            term = np.exp(gap) * inputs[f"o{side}"][has_keys]
            out[has_keys] += term
            tolerance[has_keys] += _ERROR * (1 - gap) * np.abs(term)
        return {"out": Expected(out, tolerance), "lse_out": Expected(lse, _ERROR * (1 + abs(lse)))}

    def cases(self, c: StreamingConfig, /) -> Iterator[Case[MergeAttention]]:
        make = partial(MergeAttention, dtype=c.dtype)
        yield Case("whole heads", make(19, 4, 128))
        yield Case("the smallest problem", make(1, 1, c.vector))
        heads_first = {"lse1_batch_stride": 16, "lse1_tokens_stride": 1, "lse1_heads_stride": 5}
        ragged = self.strided(c, make(5, 3, 11 * c.vector, batch=2, **heads_first))
        yield Case("tails and strides", ragged, adjust=_sides_without_keys)


OPS = (MergeAttentionOp(),)
