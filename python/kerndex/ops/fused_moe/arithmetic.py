"""The reference: each stage in float64, with how far a right kernel may be from it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kerndex.dtypes import DTYPES, Array, rounded
from kerndex.ops.base import Expected
from kerndex.ops.fused_moe.packed_rows import weights_at
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.pipeline.accuracy import SUM_ERROR, sum_error
from kerndex.pipeline.activations import gate_product
from kerndex.pipeline.packing import rounded_weights
from kerndex.pipeline.shuffling import unshuffled
from kerndex.pipeline.subnormals import slack_with_flushing
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, expand_scales


class Weights(NamedTuple):
    """An expert's matrix, and if it is packed how far off a kernel may round each element."""

    values: Array
    slack: Array | None = None


def scaled(problem: FusedMoe, values: Array, scale: Array | None, by_row: bool = True) -> Array:
    """x, or an expert's weights, with its scales multiplied in."""
    if scale is None:
        return values
    if problem.block_scales:
        _, lines, depth = A_BLOCK_SCALES if by_row else B_BLOCK_SCALES
        return values * expand_scales(scale, values.shape, (lines, depth))
    return values * scale[:, None]


def multiplied(problem: FusedMoe, rows: Array, weights: Weights) -> tuple[Array, Array]:
    values, slack = weights
    error = sum_error(problem.dtype) * (np.abs(rows) @ np.abs(values).T)
    if slack is not None:
        # Many roundings never all fall one way. Their plain sum would hide a wrong weight.
        error += np.minimum(np.abs(rows) @ slack.T, 4 * np.sqrt(rows**2 @ (slack**2).T))
    return rows @ values.T, error


def gated(
    problem: FusedMoe, inputs: Mapping[str, Array], place: int, h: Array, error: Array
) -> tuple[Array, Array]:
    """The activations of the expert at that `place`, from its product `h` and h's `error`."""
    rows, width = np.arange(problem.g_rows), problem.intermediate
    is_up = rows % 2 == 1 if problem.interleaved else rows >= width
    if problem.g_scale_by_projection and "g_scale" in inputs:
        scale = inputs["g_scale"][place, is_up.astype(int)]
        h, error = h * scale, error * np.abs(scale)
    if "g_bias" in inputs:
        # A reference problem's rows repeat.
        bias = inputs["g_bias"][place].take(rows, mode="wrap")
        h, error = h + bias, error + SUM_ERROR * np.abs(bias)
    up = None if problem.gate_only else h[:, is_up]
    return gate_product(problem.activation, h[:, ~is_up], up, error[:, ~is_up], error[:, is_up])


def biased(inputs: Mapping[str, Array], place: int, terms: Any, error: Any) -> tuple[Array, Array]:
    """The `terms` of the expert at `place` and their `error`, with any bias in the `inputs`."""
    bias = inputs["d_bias"][place] if "d_bias" in inputs else np.zeros(1)
    return terms + bias, error + SUM_ERROR * np.abs(bias)


def _span_maxima(problem: FusedMoe, values: Array) -> Array:
    span = A_BLOCK_SCALES.depth if problem.y_span == "block" else problem.intermediate
    maxima = np.maximum.reduceat(values, np.arange(0, problem.intermediate, span), axis=1)
    return maxima.take(np.arange(problem.intermediate) // span, axis=1)


def narrowed(problem: FusedMoe, u: Array, error: Array) -> tuple[Array, Array]:
    """p * cast(u / p), as the middle and the radius of what a right kernel may have.

    An element that is close to a tie may round either way. No other gets any slack, so a y that
    was truncated, or not narrowed at all, fails.
    """
    scales: list[Any] = [1.0]
    if qmax := DTYPES[problem.dtype].qmax:
        bounds = (np.maximum(np.abs(u) - error, 0), np.abs(u) + error)
        scales = [_span_maxima(problem, bound) / qmax for bound in bounds]
        scales = [np.where(scale == 0, 1, scale) for scale in scales]
    codes = [rounded((u + sign * error) / p, problem.dtype) for p in scales for sign in (-1, 1)]
    values = np.array([code * p for code in codes for p in scales])
    low, high = values.min(axis=0), values.max(axis=0)
    y = (low + high) / 2
    return y, slack_with_flushing(y, high - y, problem.dtype)


def weights_of(problem: FusedMoe, inputs: Mapping[str, Array], place: int) -> Iterator[Weights]:
    """The g and the d of the expert held at that place, in order and with their scales."""
    for name, dtype in (("g", problem.g_dtype), ("d", problem.d_dtype)):
        # `gated` applies a scale by projection.
        is_scaled = f"{name}_scale" in inputs and not (
            name == "g" and problem.g_scale_by_projection
        )
        scale = inputs[f"{name}_scale"][place] if is_scaled else None
        if problem.packed:
            own, slack = rounded_weights(weights_at(problem, inputs, name, place), problem.dtype)
            yield Weights(scaled(problem, own, scale), np.abs(scaled(problem, slack, scale)))
        else:
            own = inputs[name][place]
            own = unshuffled(own, str(dtype)) if problem.shuffled else own
            yield Weights(scaled(problem, own, scale, by_row=False))


def places_of(problem: FusedMoe, inputs: Mapping[str, Array]) -> Array:
    """For each token and slot: where g and d hold its expert, or -1 if it adds nothing."""
    kept = inputs.get("expert_mask", np.ones(problem.experts))
    places = np.append(inputs.get("expert_map", np.where(kept, kept.cumsum() - 1, -1)), -1)
    adds = bool(problem.intermediate or problem.d_bias)
    places[(places < 0) | (places >= problem.held * adds)] = -1
    ids = inputs["topk_ids"]
    return np.asarray(
        places[np.where((ids >= 0) & (ids < problem.experts), ids, -1).astype(int)], int
    )


def _expert(
    problem: FusedMoe, inputs: Mapping[str, Array], x: Array, place: int
) -> tuple[Array, Array]:
    g, d = weights_of(problem, inputs, place)
    u, error = gated(problem, inputs, place, *multiplied(problem, x, g))
    if "y_smooth_scale" in inputs:
        smooth = inputs["y_smooth_scale"][place]
        u, error = u * smooth, error * np.abs(smooth)
    y, slack = narrowed(problem, u, error + SUM_ERROR * np.abs(u))
    terms, error = multiplied(problem, y, d)
    if problem.dtype == "f16":
        # Tensor cores align a subnormal as if it were the least normal number.
        slack = slack + SUM_ERROR * np.finfo(np.float16).smallest_normal.item()
    return terms, error + slack @ np.abs(d.values).T


def reference(problem: FusedMoe, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    x = scaled(problem, inputs["x"], inputs.get("a_scale"))
    out, tolerance = np.zeros(x.shape), np.zeros(x.shape)
    places = places_of(problem, inputs)
    for place in range(problem.held):
        tokens, slots = np.nonzero(places == place)
        if tokens.size:
            rows, weights = x[tokens], inputs["topk_weights"][tokens, slots, None]
            if problem.apply_router_weight_on_input:
                rows, weights = rows * weights, np.ones_like(weights)
            found = _expert(problem, inputs, rows, place) if problem.intermediate else (0, 0)
            terms, error = biased(inputs, place, *found)
            np.add.at(out, tokens, weights * terms)
            np.add.at(tolerance, tokens, np.abs(weights) * error)
    return {"out": Expected(out, tolerance)}
