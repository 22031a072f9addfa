"""Fits each op's cost model to an H100, and scores it on problems that it never saw.

    python benchmarks/cost_model.py measure gemm    # on the GPU; adds to timings/gemm.jsonl.gz
    python benchmarks/cost_model.py fit gemm        # anywhere; needs SciPy
    python benchmarks/cost_model.py score           # on the GPU, for every family
    python benchmarks/cost_model.py score gemm --timings FILE    # anywhere, from what was measured

From the committed timings, `fit` prints the rates that ship.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import cost_timings
import kerndex
from cost_timings import Times, Timings
from kerndex.config import Estimate, Run
from kerndex.dispatch.native import NativeLibrary
from kerndex.dtypes import Array
from kerndex.formula import Tracer
from kerndex.ops import op_of
from kerndex.ops.attention import cost as attention_cost
from kerndex.ops.attention import hopper_cost
from kerndex.ops.fused_moe import cost as moe_cost
from kerndex.ops.fused_moe import wgmma_cost as moe_wgmma_cost
from kerndex.ops.gemm import cost as gemm_cost
from kerndex.ops.gemm.fma_cost import FMA
from kerndex.ops.gemm.wgmma_cost import SIXTEEN_BIT
from kerndex.ops.gemm_gemm import cost as gemm_gemm_cost
from kerndex.ops.grouped_gemm import cost as grouped_cost
from kerndex.ops.norm import cost as norm_cost
from kerndex.ops.rowwise import OPS as ROWWISE_OPS
from kerndex.pipeline import wgmma_cost
from kerndex.pipeline.narrow_cost import NARROW
from kerndex.select import Query, Selector, card_of
from kerndex.select.bulk import Batch, run_on_arrays
from random_problems import FAMILIES

TARGET = "sm_90a"
TIMINGS = Path(__file__).with_name("timings")
FITTING_SEED, SCORING_SEED = 1, 9


class Model(NamedTuple):
    """A function of a config, a problem's fields, a run and rates; and the named tuple of rates."""

    estimate: Callable[[Any, Any, Run, Any], Estimate]
    rates: Any


# The families of random_problems.py that can be fitted. Every one can be scored.
MODELS = {
    "gemm": Model(gemm_cost.estimate, SIXTEEN_BIT),
    "gemm-8bit": Model(gemm_cost.estimate, wgmma_cost.FITTED),
    "gemm-f32": Model(lambda c, p, run, own: gemm_cost.estimate(c, p, run, fma=own), FMA),
    "gemm_gemm": Model(gemm_gemm_cost.estimate, gemm_gemm_cost.FITTED),
    "grouped_gemm": Model(grouped_cost.estimate, grouped_cost.FITTED),
    "rmsnorm2d": Model(norm_cost.estimate, norm_cost.FITTED),
    "fused_moe": Model(moe_cost.estimate, moe_wgmma_cost.FITTED),
    "gemm-int4": Model(lambda c, p, run, own: gemm_cost.estimate(c, p, run, narrow=own), NARROW),
    "attention": Model(attention_cost.estimate, hopper_cost.FITTED),
    **{op.name: Model(op.estimate, op.rates) for op in ROWWISE_OPS},
}


def timed(
    library: NativeLibrary, family: str, problems: list[Any], reach: float, top: int
) -> Iterator[Timings]:
    """For each of a `family`'s `problems`, the `library`'s `top` candidates within that `reach`."""
    card = torch.cuda.get_device_properties(0)
    device, units = card.name, card.multi_processor_count
    rates = MODELS[family].rates._asdict() if family in MODELS else {}
    lists = cost_timings.candidates(library, problems, units, reach, top)
    for problem, chosen in zip(problems, lists, strict=True):
        if not chosen:
            raise SystemExit(f"no instance accepts {problem}")
        times = cost_timings.measured(library, Query(problem, units), chosen)
        yield Timings(device, units, rates, {problem: times})


def _predictor(
    model: Model, config: Any, problems: list[Any], splits: list[int], compute_units: int
) -> Callable[[Array], Array]:
    """An instance's estimates as a function of the rates. Each row of rates gives a row."""
    op, tracer = op_of(problems[0]), Tracer()
    rows = [(k, compute_units, *op.encode(own)) for own, k in zip(problems, splits, strict=True)]
    columns = list(np.array(rows, np.float64).T)
    inputs = [tracer.input(index) for index in range(len(columns) + len(model.rates))]
    fields, rates = op.fields(*inputs[2 : len(columns)]), model.rates._make(inputs[len(columns) :])
    tracer.output(model.estimate(config, fields, Run(*inputs[:2]), rates).microseconds)
    return lambda rates: np.broadcast_to(
        run_on_arrays(tracer.steps, [*columns, *rates.T[:, :, None]])[1][0], (len(rates), len(rows))
    )


def fitted(model: Model, selector: Selector, timings: Timings) -> Any:
    """The rates with which a `model` best orders those `timings` of the `selector`'s instances."""
    from scipy.optimize import least_squares

    problems, by_instance = list(timings.problems), defaultdict(list)
    for place, own in enumerate(timings.problems.values()):
        for (name, k_batch), time in own.items():
            if name in selector.places:
                by_instance[name].append((place, k_batch, time))
    predictors = [
        _predictor(
            model,
            selector.catalog.instances[selector.places[name]].config,
            [problems[row[0]] for row in rows],
            [row[1] for row in rows],
            timings.compute_units,
        )
        for name, rows in by_instance.items()
    ]
    owner, _, times = map(np.array, zip(*chain(*by_instance.values()), strict=True))
    best = np.full(len(problems), np.inf)
    np.minimum.at(best, owner, times)
    # What matters is the order among a problem's fastest choices, more than their level.
    weights = (best[owner] / times) ** 2
    weights /= np.sqrt(np.bincount(owner, weights**2))[owner]
    losses = np.log(times / best[owner]) ** 2
    start = np.log([timings.rates.get(*own) for own in model.rates._asdict().items()])

    def means(values: Array, shares: Array) -> Array:
        pairs = zip(*np.broadcast_arrays(values, shares), strict=True)
        return np.array([np.bincount(owner, a * b) / np.bincount(owner, b) for a, b in pairs])

    def residuals(logarithms: Array) -> Array:
        estimates = np.hstack([predict(np.exp(logarithms)) for predict in predictors])
        errors = np.log(estimates / times)
        # A close call may go either way, so each choice counts by its chance. Bad ones count most.
        regrets = means(losses, (best[owner] / estimates) ** 50)
        errors -= 0.75 * means(errors, weights)[:, owner]
        # Several rates can stand in for one another. A weak pull keeps each near its start.
        return np.hstack([weights * errors, 25 * regrets, 0.06 * (logarithms - start)])

    def slopes(logarithms: Array) -> Array:
        moved = residuals(logarithms + 1e-4 * np.eye(len(start) + 1, len(start), -1))
        return np.transpose((moved[1:] - moved[0]) / 1e-4)

    with np.errstate(all="ignore"):
        found = least_squares(
            lambda x: residuals(x[None])[0],
            start,
            slopes,
            max_nfev=40,
            loss="soft_l1",
            f_scale=0.05,
        )
    return model.rates._make(float(f"{rate:.3g}") for rate in np.exp(found.x))


def shares(selector: Selector, problems: dict[Any, Times], compute_units: int) -> dict[Any, float]:
    """For each of the `problems`, the speed of the `selector`'s choice as a share of the best.

    It chooses for so many `compute_units`. Where its choice was not timed, the share is NaN.
    """
    batch, catalog = Batch([selector.fields(own) for own in problems]), selector.catalog
    op = op_of(next(iter(problems))).name
    instances = [own for own in catalog.instances if own.op == op]
    places, verdicts = batch.rank(
        batch.judge(own, catalog.splits, compute_units) for own in instances
    )
    chosen = zip(places, verdicts.k_batch, problems.items(), strict=True)
    return {
        problem: min(times.values()) / times.get((instances[place].id, k_batch), np.nan)
        for place, k_batch, (problem, times) in chosen
    }


def _file(options: argparse.Namespace, family: str) -> Path:
    return options.timings or TIMINGS / f"{family}.jsonl.gz"


def _shipped() -> Selector:
    return card_of(kerndex.ManifestRegistry(), TARGET).selector


def measure(options: argparse.Namespace, family: str) -> None:
    """Adds the timings of the `family`'s problems that the file in the `options` still lacks."""
    path, library = _file(options, family), kerndex.load(options.library).native(TARGET)
    known = cost_timings.read(path).problems if path.exists() else {}
    drawn = FAMILIES[family](options.count or 600, options.seed or FITTING_SEED)
    problems = [own for own in drawn if own not in known]
    path.parent.mkdir(exist_ok=True)
    for own in timed(library, family, problems, options.reach, options.top) if problems else ():
        cost_timings.append(path, own)


def fit(options: argparse.Namespace, family: str) -> None:
    """Prints the `family`'s rates, from the file in the `options`, and how the shipped differ."""
    if family not in MODELS:
        raise SystemExit(f"{family} has no rates to fit; these do: {', '.join(MODELS)}")
    model = MODELS[family]
    rates = fitted(model, _shipped(), cost_timings.read(_file(options, family)))
    change = np.abs(np.divide(rates, model.rates) - 1).max()
    print(f"{family}: {rates}\nThe shipped rates differ from these by at most {change:.1%}.")


def score(options: argparse.Namespace, family: str) -> None:
    """Prints the `family`'s row, from fresh timings or from the file in the `options`."""
    if options.timings:
        selector, parts = _shipped(), [cost_timings.read(options.timings)]
    else:
        selector = library = kerndex.load(options.library).native(TARGET)
        drawn = FAMILIES[family](options.count or 40, options.seed or SCORING_SEED)
        parts = [*timed(library, family, drawn, options.reach, options.top)]
    problems = {problem: times for own in parts for problem, times in own.problems.items()}
    found = shares(selector, problems, parts[0].compute_units)
    known = {problem: share for problem, share in found.items() if share > 0}
    worst, untimed = min(known, key=known.__getitem__), len(found) - len(known)
    print(
        f"| {family} | {len(known)}{f', and {untimed} whose choice is untimed' * (untimed > 0)} "
        f"| {statistics.mean(known.values()):.1%} | {known[worst]:.1%} | {worst} |",
        flush=True,
    )


def main() -> None:
    """Runs the step that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    steps = {"measure": measure, "fit": fit, "score": score}
    parser.add_argument("step", choices=steps)
    parser.add_argument("family", nargs="?", choices=FAMILIES, help="by default, every one")
    parser.add_argument("--library", default="build")
    parser.add_argument("--timings", type=Path, help="a family's file, in place of the committed")
    parser.add_argument("--count", type=int, help="of problems; 600 to measure, and 40 to score")
    parser.add_argument("--seed", type=int, help="from which they are drawn")
    parser.add_argument("--top", type=int, default=32, help="the most candidates for a problem")
    parser.add_argument("--reach", type=float, default=2, help="as for kerndex tune")
    options = parser.parse_args()
    if options.timings and not options.family:
        parser.error("--timings needs a family")
    if options.step == "score":
        print("| Family | Problems | Mean | Worst | At |\n|---|---|---|---|---|")
    every = FAMILIES if options.step == "score" else MODELS
    for family in [options.family] if options.family else every:
        steps[options.step](options, family)


if __name__ == "__main__":
    main()
