"""The signature of attention."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kerndex.dtypes import FLOATS
from kerndex.errors import ArgumentError
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.ops.attention.options import LongestLength, Window
from kerndex.signature import (
    DataType,
    Extent,
    In,
    Layout,
    Option,
    Out,
    Problem,
    Scalar,
    Storage,
    Switch,
    given,
)
from kerndex.signature.storage import StorageMap
from kerndex.signature.symbols import NO_SCALAR, float_bits

HALVES, FP8S = ("f16", "bf16"), ("fp8", "fp8_fnuz")
FORMS = ("dense", "packed", "paged")
# MLA's sizes, which are the largest.
MAX_HEAD_DIM, MAX_V_DIM = 576, 512
_FORM_ARGUMENTS = {
    "dense": (),
    "packed": ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k"),
    "paged": ("cu_seqlens_q", "seqused_k", "block_table", "max_seqlen_q", "max_seqlen_k"),
}

_STORAGE = StorageMap(
    "For any tensor by its name: its strides along batch (or page), token, head and column (for "
    "a mask, key), and align in bytes.",
    ("batch", "token", "head", "column", "align"),
)
_HEADS = Storage(("batch", "token", "head", "column"), within=_STORAGE, nested=False)
_CONTIGUOUS = Storage(align=None)


def _strides(*axes: str) -> Storage:
    return Storage(axes, align=None, within=_STORAGE, nested=False)


def _scale(name: str) -> In:
    doc = f"Multiplies {name}: a number, one f32, or one for each KV head."
    strides = _strides("head")
    return In("kv_heads?", "f32", doc, optional=True, strides=strides, shared=_always, number=True)


def _always(p: Any) -> bool:
    return True


def _is_fp8(dtype: Any) -> Number:
    return (dtype == FP8S[0]) | (dtype == FP8S[1])


def _axis(extent: Callable[[Any], Number]) -> property:
    """An extent that depends on the form. While a call is traced, it is the tensor's own symbol."""
    name = extent.__name__
    return property(lambda p: vars(p)[name] if name in vars(p) else extent(p))


class AttentionResult(NamedTuple):
    """The output, and the natural logarithm of each row's softmax denominator, in f32."""

    out: Any
    lse: Any


class Attention(Problem):
    """softmax(scale * q k^T) v for each sequence and head, with dense, packed or paged keys.

    A call returns out, or with return_lse an AttentionResult.
    """

    batch = Extent("The number of sequences.", tuned=True)
    max_seqlen_q = LongestLength("The most queries that a sequence has. Not for a dense call.")
    max_seqlen_k = LongestLength("The most keys that a sequence has. Not for a dense call.")
    heads = Extent("The number of query heads.", least=1)
    head_dim = Extent("The size of a head of q and k.", least=1)
    dtype = DataType("The type of q.", HALVES + FP8S)
    kv_heads = Extent("The heads of k and v. By default q's.", lambda p: p.heads, least=1)
    v_dim = Extent(
        "The size of a head of v and out. By default head_dim, up to 512.",
        lambda p: minimum(p.head_dim, MAX_V_DIM),
        least=1,
    )
    kv_dtype = DataType("The type of k and v. By default q's.", HALVES + FP8S, lambda p: p.dtype)
    form = Option("How sequences are stored: dense, packed or paged.", FORMS, option=False)
    q_tokens = Extent(
        "Packed or paged: the rows of q. By default batch * max_seqlen_q.",
        lambda p: where(p.form == "dense", 0, p.batch * p.max_seqlen_q),
        tuned=True,
    )
    k_tokens = Extent(
        "Packed: the rows of k and v. By default batch * max_seqlen_k.",
        lambda p: where(p.form == "packed", p.batch * p.max_seqlen_k, 0),
    )
    page_size = Extent(
        "Paged: the keys in a page. By default 16.", lambda p: where(p.form == "paged", 16, 0)
    )
    table_columns = Extent(
        "Paged: the columns of block_table. By default enough for max_seqlen_k.",
        lambda p: where(p.form == "paged", ceil_div(p.max_seqlen_k, maximum(p.page_size, 1)), 0),
    )
    pages = Extent(
        "Paged: the pages in the cache. By default one for each entry of block_table.",
        lambda p: p.batch * p.table_columns,
    )

    q = In("q_batches? q_rows heads head_dim", dtype, "The queries.", strides=_HEADS)
    k = In(
        "k_batches? k_rows kv_heads head_dim",
        kv_dtype,
        "The keys. A paged cache is [pages, page_size, kv_heads, head_dim].",
        strides=_HEADS,
    )
    v = In("k_batches? k_rows kv_heads v_dim", kv_dtype, "The values.", strides=_HEADS)
    cu_seqlens_q = In(
        "batch+1",
        "int32",
        "Packed or paged: where each sequence starts in q, and where the last ends.",
        strides=_CONTIGUOUS,
        when=lambda p: p.form != "dense",
    )
    cu_seqlens_k = In(
        "batch+1",
        "int32",
        "Packed: the same for k and v.",
        strides=_CONTIGUOUS,
        when=lambda p: p.form == "packed",
    )
    seqused_k = In(
        "batch",
        "int32",
        "Paged: each sequence's keys, the new ones included.",
        strides=_CONTIGUOUS,
        when=lambda p: p.form == "paged",
    )
    block_table = In(
        "batch table_columns",
        "int32",
        "Paged: each sequence's pages, in order.",
        strides=_strides("batch", "column"),
        when=lambda p: p.form == "paged",
    )
    mask = In(
        "q_batches? heads? q_rows? k_rows?",
        ("bool", *FLOATS),
        "Dense: a bool one keeps the true keys, and a float one is added to the scores.",
        optional=True,
        strides=_strides("batch", "head", "token", "column"),
    )
    sinks = In(
        "heads",
        FLOATS,
        "An unscaled logit for each head, which joins the softmax's denominator.",
        optional=True,
        strides=_strides("head"),
    )
    alibi_slopes = In(
        "batch? heads",
        "f32",
        "A score loses its head's slope for each position between its query and its key.",
        optional=True,
        strides=_strides("batch", "head"),
        shared=_always,
    )
    q_scale = _scale("q")
    k_scale = _scale("k")
    v_scale = _scale("v")

    scale = Scalar("Multiplies the scores. By default 1 / sqrt(head_dim).", None)
    causal = Switch("Whether a query sees no later key. The last query stands at the last key.")
    window = Window("(left, right): how far a query sees to each side. -1 is unbounded.")
    softcap = Scalar("Unless 0, a score s becomes softcap * tanh(s / softcap).", None, least=0)
    return_lse = Switch("Whether to give the logarithm of each softmax's denominator too.")
    out_dtype = DataType(
        "The type of out: q's, or for an fp8 q by default bf16.",
        HALVES,
        lambda p: where(_is_fp8(p.dtype), "bf16", p.dtype),
        option=True,
    )
    out = Out("q_batches? q_rows heads v_dim", out_dtype, "The result.", strides=_HEADS)
    lse_out = Out(
        "q_batches? q_rows heads",
        "f32",
        "Takes the LSE.",
        strides=_strides("batch", "token", "head"),
        when=return_lse,
        label="lse",
    )
    storage = _STORAGE

    field_order = (
        *("batch", "max_seqlen_q", "max_seqlen_k", "heads", "head_dim", "dtype", "kv_heads"),
        *("v_dim", "kv_dtype", "form", "q_tokens", "k_tokens", "page_size", "table_columns"),
        *("pages", "mask", "sinks", "alibi_slopes", "q_scale", "k_scale", "v_scale", "scale_bits"),
        *("causal", "window_left", "window_right", "softcap_bits", "return_lse", "out_dtype"),
        *("group", "has_softcap", q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, block_table),
        *(mask, sinks, alibi_slopes, q_scale, k_scale, v_scale, out, lse_out),
    )
    split = (
        "Into how many slices the keys are split. In the packed and paged forms that is the mean, "
        "and longer sequences get more. By default the registry chooses."
    )

    @staticmethod
    def returns(out: Any, lse: Any) -> Any:
        """What a call gives, from its `out` and its `lse` or None."""
        return out if lse is None else AttentionResult(out, lse)

    @_axis
    def q_batches(self) -> Number:
        return where(self.form == "dense", self.batch, 1)

    @_axis
    def q_rows(self) -> Number:
        return where(self.form == "dense", self.max_seqlen_q, self.q_tokens)

    @_axis
    def k_batches(self) -> Number:
        return where(self.form == "paged", self.pages, self.q_batches)

    @_axis
    def k_rows(self) -> Number:
        return where(self.form == "dense", self.max_seqlen_k, self.k_tokens + self.page_size)

    @property
    def is_empty(self) -> Number:
        return self.batch * self.q_rows == 0

    def checks(self) -> Iterator[tuple[Number, str]]:
        yield (
            self.heads % self.kv_heads == 0,
            f"q has {self.heads} heads, which is not a multiple of the {self.kv_heads} of k and v",
        )
        yield (
            (self.kv_dtype == self.dtype) | (_is_fp8(self.kv_dtype) > _is_fp8(self.dtype)),
            "k and v must have q's type, or with a 16-bit q be fp8",
        )
        yield (
            _is_fp8(self.dtype) | (self.out_dtype == self.dtype),
            "out must have a 16-bit q's type",
        )
        yield (self.form == "dense") | (given(self.mask) == 0), "only the dense form takes a mask"
        yield (self.form != "dense") | (self.q_tokens == 0), "the dense form has no q_tokens"
        yield (self.form == "packed") | (self.k_tokens == 0), "only the packed form has k_tokens"
        yield (
            (self.form == "paged") | (self.pages + self.page_size + self.table_columns == 0),
            "only the paged form has pages",
        )

    def derived(self) -> dict[str, Number]:
        cap = float_bits(self.softcap)
        return {
            "group": self.heads // self.kv_heads,
            "has_softcap": (cap != NO_SCALAR) * (cap % 2**31 != 0),
        }

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        named = {name for name in _FORM_ARGUMENTS["paged"] if values.get(name) is not None}
        named |= tensors.keys() & {*_FORM_ARGUMENTS["packed"], *_FORM_ARGUMENTS["paged"]}
        form = "packed" if named - {"max_seqlen_q", "max_seqlen_k"} else "dense"
        form = values["form"] = "paged" if named & {"seqused_k", "block_table"} else form
        if missing := [name for name in _FORM_ARGUMENTS[form] if name not in named]:
            raise ArgumentError(f"the {form} form of attention also needs {', '.join(missing)}")
        if form == "dense":
            # A dense plan passes the lengths too.
            for name, rows in (("max_seqlen_q", "q_rows"), ("max_seqlen_k", "k_rows")):
                if values[name] not in (None, values[rows]):
                    raise ArgumentError(f"{name} needs cu_seqlens_q; a dense call's shapes show it")
                values[name] = values[rows]
            values["batch"] = values["q_batches"]
            return
        starts = tensors["cu_seqlens_q"].shape
        if len(starts) != 1 or starts[0] == 0:
            raise ArgumentError(f"cu_seqlens_q must have shape [batch + 1], not {list(starts)}")
        values |= {"batch": starts[0] - 1, "q_tokens": values["q_rows"]}
        if form == "packed":
            values["k_tokens"] = values["k_rows"]
        elif len(shape := tensors["k"].shape) == 4:
            values |= {"pages": values["k_batches"], "page_size": values["k_rows"]}
        else:
            raise ArgumentError(
                f"a paged k must be [pages, page_size, kv_heads, head_dim], not {list(shape)}"
            )
