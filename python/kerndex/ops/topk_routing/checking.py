"""The reference, and the problems on which `kerndex verify` holds an instance to it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from kerndex.dtypes import Array
from kerndex.ops.base import Case, Expected

# Of a score: its exponent's argument, the exponential, a sum and a division all round.
_ERROR = 2.0**-19


def _best(values: Array, error: Array, count: int) -> tuple[Array, Array]:
    """The indices of each row's `count` best `values`, and whether rounding may change them."""
    order = np.argsort(-values, axis=-1, kind="stable")
    ranked, slack = (np.take_along_axis(own, order[:, : count + 1], -1) for own in (values, error))
    gaps = ranked[:, :-1] - ranked[:, 1:]
    return order[:, :count], ((gaps > 0) & (gaps <= slack[:, :-1] + slack[:, 1:])).any(axis=-1)


def reference(p: Any, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of the problem `p` with their tolerances, from its `inputs` in float64."""
    logits = inputs["logits"]
    if p.scoring == "sigmoid":
        scores = 1 / (1 + np.exp(-logits))
    else:
        scores = np.exp(logits - logits.max(axis=-1, keepdims=True))
        scores /= scores.sum(axis=-1, keepdims=True)
    ranks = scores + inputs.get("bias", 0)
    error = _ERROR * scores + 2.0**-23 * np.abs(ranks)

    size = p.experts // p.groups
    grouped, grouped_error = (own.reshape(p.tokens, p.groups, size) for own in (ranks, error))
    sums = np.sort(grouped)[..., -2:].sum(axis=-1)
    kept, groups_are_close = _best(sums, 3 * grouped_error.max(axis=-1), p.top_groups)
    is_kept = (np.arange(p.experts)[:, None] // size == kept[:, None]).any(axis=-1)
    ids, are_close = _best(np.where(is_kept, ranks, -np.inf), error, p.topk)

    weights = np.take_along_axis(scores, ids, -1)
    if p.renormalize:
        weights = weights / weights.sum(axis=-1, keepdims=True)
    # Where two are all but equal, either order is right.
    is_open = np.broadcast_to((are_close | groups_are_close)[:, None], ids.shape)
    scale = float(np.float32(p.scale))
    return {
        "out": Expected(weights * scale, np.where(is_open, 1, 2 * _ERROR * weights) * abs(scale)),
        "ids_out": Expected(
            np.where(is_open, (p.experts - 1) / 2, ids), is_open * (p.experts - 1) / 2
        ),
    }


def _with_ties(name: str, tensor: Array) -> None:
    tensor[...] = np.rint(tensor.astype(np.float32))


def cases(problem: Any, c: Any) -> Iterator[Case[Any]]:
    """Those of the class `problem` for an instance with the config `c`."""
    make, most = partial(problem, dtype=c.dtype), c.experts
    yield Case("the most experts", make(2 * c.waves + 1, most, renormalize=True))
    yield Case("a bias", make(3, most, bias="f16", scale=-2))
    yield Case("ties", make(5, most, topk=min(9, most), ids_dtype="int64"), adjust=_with_ties)
    every = min(most, 70)
    yield Case("every expert", make(2, every, topk=every, scoring="sigmoid", renormalize=True))
    for groups, size in ((min(7, most), max(most // 7 - 1, 1)), (min(32, most), 1)):
        kept = -(-groups // 2)
        options = {"groups": groups, "top_groups": kept, "topk": min(8, kept * size), "scale": 2.5}
        strides = {"logits_experts_stride": 2, "bias_experts_stride": -1, "out_topk_stride": 3}
        grouped = make(6, groups * size, scoring="sigmoid", bias="f32", **options | strides)
        yield Case("tails and strides", grouped)
    yield Case("no tokens", make(0, 1))
