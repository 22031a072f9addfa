"""The small tensors that, repeated, make those of a large problem, and their reference.

Tokens, experts' weights and the rows of g and d repeat. Each sum keeps its whole length, and the
routing all of its experts, so the small tensors are of no problem that FusedMoe could state.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, Array
from kerndex.ops.base import Expected
from kerndex.ops.fused_moe import arithmetic, checking
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.pipeline.accuracy import SUM_ERROR
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import Layout, replace

# Enough tokens are kept for each expert to get about this many, so that the load stays even.
_PICKS_AN_EXPERT = 16
_TOKEN_PERIODS, _EXPERT_PERIOD = (61, 127, 257, 509), 3


class ReferenceProblem(FusedMoe):
    """Has the large problem's extents, but for its tokens."""

    def _row_period(self) -> int:
        is_grouped = self.shuffled or self.packed
        unit = B_BLOCK_SCALES.lines if self.block_scales else GROUP_ROWS if is_grouped else 1
        # A period that divided I would make the gate and the up projection alike.
        periods = [unit * prime for prime in ((37, 41, 43) if unit == 1 else (3, 5, 7))]
        return next((period for period in periods if self.intermediate % period), periods[0])

    def layouts(self) -> dict[str, Layout]:
        rows = self._row_period()
        scales = (_EXPERT_PERIOD, rows // B_BLOCK_SCALES.lines if self.block_scales else rows)
        periods = {
            **dict.fromkeys(("g", "d", "g_bias", "d_bias"), (_EXPERT_PERIOD, rows)),
            **dict.fromkeys(("g_scale", "d_scale"), scales),
            **dict.fromkeys(("y_smooth_scale", "g_order", "d_order"), (_EXPERT_PERIOD,)),
            "out": (self.tokens, rows),
        }
        tensors = super().layouts()
        for name in periods.keys() & tensors.keys():
            shape = tensors[name].shape
            small = tuple(map(min, shape, periods[name]))
            tensors[name] = tensors[name]._replace(shape=small + shape[len(small) :])
        return tensors


def reference_problem(problem: FusedMoe) -> ReferenceProblem:
    wanted = _PICKS_AN_EXPERT * problem.experts / max(problem.topk, 1)
    period = next((own for own in _TOKEN_PERIODS if own >= wanted), _TOKEN_PERIODS[-1])
    return ReferenceProblem(
        **vars(replace(problem, tokens=min(problem.tokens, period), storage=()))
    )


def structure(problem: FusedMoe) -> dict[str, Array]:
    """For a reference problem, also values of such a size that no stage overflows."""
    inputs = checking.structure(problem)
    if isinstance(problem, ReferenceProblem):
        random = np.random.default_rng(0)
        for name, (dtype, shape, *_) in problem.layouts().items():
            if name not in (*inputs, "out"):
                values = random.standard_normal(shape, np.float32) * (48 if dtype == "int8" else 1)
                inputs[name] = values.clip(-127, 127).astype(DTYPES[dtype].numpy)
                checking.normalize_input(problem, name, inputs[name])
        # Experts with the same weights would otherwise cancel.
        inputs["topk_weights"] = np.abs(inputs["topk_weights"])
    return inputs


def _expert(problem: ReferenceProblem, inputs: Mapping[str, Array], x: Array, place: int) -> Any:
    g, d = arithmetic.weights_of(problem, inputs, place)
    columns = np.arange(problem.intermediate * (2 - problem.gate_only)) % len(g.values)
    u, error = arithmetic.gated(
        problem, inputs, place, *(own[:, columns] for own in arithmetic.multiplied(problem, x, g))
    )
    smooth = inputs["y_smooth_scale"][place] if "y_smooth_scale" in inputs else 1
    # Long sums drift further than verify's, but the allowance for fp8 covers that already.
    error = (1 if problem.dtype == "fp8" else 4) * (error + SUM_ERROR * np.abs(u)) * np.abs(smooth)
    y, slack = arithmetic.narrowed(problem, u * smooth, error)
    terms, error = arithmetic.multiplied(problem, y, d)
    # So many roundings of y never all fall one way. Their plain sum would exceed the result.
    return terms, error + 2 * np.sqrt(slack**2 @ (d.values**2).T)


def reference(problem: FusedMoe, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    if not isinstance(problem, ReferenceProblem):
        return arithmetic.reference(problem, inputs)
    x = arithmetic.scaled(problem, inputs["x"], inputs.get("a_scale"))
    out, tolerance = np.zeros((2, *problem.layouts()["out"].shape))
    places = arithmetic.places_of(problem, inputs)
    for place in range(min(places.max(initial=-1) + 1, _EXPERT_PERIOD)):
        is_own = (places >= 0) & (places % _EXPERT_PERIOD == place)
        tokens, rows, weights = np.arange(len(x)), x, inputs["topk_weights"] * is_own
        if problem.apply_router_weight_on_input:
            # Each of a token's slots then has an input of its own.
            tokens, slots = np.nonzero(is_own)
            rows, weights = x[tokens] * weights[tokens, slots, None], np.ones((len(tokens), 1))
        found = _expert(problem, inputs, rows, place) if problem.intermediate else (0, 0)
        terms, error = arithmetic.biased(inputs, place, *found)
        np.add.at(out, tokens, weights.sum(axis=1, keepdims=True) * terms)
        np.add.at(tolerance, tokens, np.abs(weights).sum(axis=1, keepdims=True) * error)
    return {"out": Expected(out, tolerance)}
