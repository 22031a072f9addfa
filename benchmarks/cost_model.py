"""Fits the wgmma cost model to an H100, and scores each op's model on problems that it never saw.

    python benchmarks/cost_model.py measure     # on the GPU
    python benchmarks/cost_model.py fit         # anywhere; needs SciPy
    python benchmarks/cost_model.py score       # on the GPU

`measure` and `score` tune the library, so give them a copy of its folder. `fit` prints the Rates
for kerndex/pipeline/wgmma_cost.py.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

import kerndex
from kerndex.config import Run
from kerndex.dtypes import Array
from kerndex.formula import Tracer
from kerndex.ops import op_named
from kerndex.ops.gemm.tiling import Tiling
from kerndex.ops.gemm.wgmma_cost import wgmma_microseconds
from kerndex.pipeline.wgmma_cost import Rates
from kerndex.select import Registry
from kerndex.select.bulk import run_on_arrays
from kerndex.tune import Timing, read_timings, tune
from random_problems import OTHER_OPS, gemms

TARGET = "sm_90a"
GEMM = op_named("gemm")
FITTING = [
    *gemms(420, 1),
    *gemms(160, 2, layout="rrr"),
    *gemms(20, 1, bias=True, activation="gelu"),
]
SCORING_SEED = 5


def measure(options: argparse.Namespace) -> None:
    tune(options.library, FITTING, TARGET, top=32)


def predictor(instance: kerndex.Instance, timings: list[Timing]) -> Callable[[Array], Array]:
    """The model for all of an instance's timings at once, as a function of the rates."""
    rows = [(own.k_batch, own.compute_units, *GEMM.encode(own.problem)) for own in timings]
    columns, tracer = list(np.array(rows, np.float64).T), Tracer()
    inputs = [tracer.input(index) for index in range(len(columns) + len(Rates()))]
    tiling = Tiling(instance.config, GEMM.fields(*inputs[2 : len(columns)]), Run(*inputs[:2]))
    tracer.output(wgmma_microseconds(tiling, Rates(*inputs[len(columns) :])))
    return lambda rates: run_on_arrays(tracer.steps, [*columns, *rates])[1][0]


def fitted_rates(registry: Registry, stored: list[Timing]) -> Rates:
    from scipy.optimize import least_squares

    instances = {instance.id: instance for instance in registry.instances("gemm", TARGET)}
    by_instance, problems = defaultdict(list), dict[Any, int]()
    for own in {(own.problem, own.instance, own.k_batch): own for own in stored[::-1]}.values():
        if own.microseconds and own.instance in instances:
            by_instance[own.instance].append(own)
    timings = [own for group in by_instance.values() for own in group]
    owner = np.array([problems.setdefault(own.problem, len(problems)) for own in timings])
    times, best = np.array([own.microseconds for own in timings]), np.full(len(problems), np.inf)
    np.minimum.at(best, owner, times)
    # What matters is the order among a problem's fastest choices, more than their level.
    weights = (best[owner] / times) ** 2
    weights /= np.sqrt(np.bincount(owner, weights**2))[owner]
    models = [predictor(instances[name], group) for name, group in by_instance.items()]
    start = np.log(np.array(Rates()))

    def residuals(logarithms: Array) -> Array:
        estimates = np.concatenate([model(np.exp(logarithms)) for model in models])
        errors = np.log(estimates / times)
        # A close call may go either way, so each choice counts by its chance. Bad ones count most.
        chances = (best[owner] / estimates) ** 50
        losses = np.log(times / best[owner]) ** 2
        regrets = np.bincount(owner, chances * losses) / np.bincount(owner, chances)
        level = np.bincount(owner, weights * errors) / np.bincount(owner, weights)
        # Several rates can stand in for one another. A weak pull keeps each near its old value.
        return np.concatenate(
            [weights * (errors - 0.75 * level[owner]), 25 * regrets, 0.06 * (logarithms - start)]
        )

    with np.errstate(all="ignore"):
        found = least_squares(residuals, start, max_nfev=12, loss="soft_l1", f_scale=0.05).x
    return Rates(*(float(f"{rate:.3g}") for rate in np.exp(found)))


def fit(options: argparse.Namespace) -> None:
    print(fitted_rates(kerndex.load(options.library), read_timings(options.library)))


def score(options: argparse.Namespace) -> None:
    """The speed of the model's choice, as a share of the best of every instance and k_batch."""
    families = {"gemm": [own for own in gemms(120, options.seed) if own not in FITTING]}
    families |= {name: draw(16, options.seed) for name, draw in OTHER_OPS.items()}
    print("| Op | Problems | Instances | Mean | Worst | At |\n|---|---|---|---|---|---|")
    for name, problems in families.items():
        shares, instances = {}, set[str]()
        for problem, best, cause, timings in tune(options.library, problems, TARGET):
            for failed in (own for own in timings if own.failure):
                print(
                    f"FAILED {problem}, {failed.instance}, k_batch {failed.k_batch}: "
                    f"{failed.failure}"
                )
            if not (best and best.microseconds):
                raise SystemExit(f"{problem}: {cause}")
            shares[problem] = best.microseconds / (timings[0].microseconds or np.inf)
            instances |= {own.instance for own in timings}
        worst = min(shares, key=shares.__getitem__)
        print(
            f"| {name} | {len(shares)} | {len(instances)} | {statistics.mean(shares.values()):.1%} "
            f"| {shares[worst]:.1%} | {worst} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=["measure", "fit", "score"])
    parser.add_argument("--library", default="build")
    parser.add_argument("--seed", type=int, default=SCORING_SEED, help="for score")
    arguments = parser.parse_args()
    {"measure": measure, "fit": fit, "score": score}[arguments.step](arguments)
