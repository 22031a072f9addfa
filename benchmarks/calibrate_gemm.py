"""Fits the wgmma cost model to an H100.

    python benchmarks/calibrate_gemm.py measure times.json     # on the GPU
    python benchmarks/calibrate_gemm.py fit times.json         # anywhere; needs SciPy

`fit` prints the Rates for kerndex/ops/gemm/wgmma_cost.py, and how well they choose on the third of
the shapes that it held out.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np

import kerndex
from kerndex.ops.base import Run
from kerndex.ops.gemm.problem import Gemm, encode
from kerndex.ops.gemm.tiling import Tiling
from kerndex.ops.gemm.wgmma_cost import Rates, wgmma_microseconds
from kerndex.select import Choice
from kerndex.targets import TARGETS

TARGET = TARGETS["sm_90a"]
SPLITS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64)
# Choices that the current model puts further than this behind its best are not timed.
HOPELESS = 1.6
SPLITS_TIMED = 3


def random_problems(count: int, seed: int) -> list[Gemm]:
    generator = random.Random(seed)
    problems: list[Gemm] = []
    while len(problems) < count:
        m = round(2 ** generator.uniform(0, 13.2))
        m = generator.choice([m, 1 << (m.bit_length() - 1)])
        n = round(2 ** generator.uniform(0, 8)) * 128
        k = round(2 ** generator.uniform(1, 7.2)) * 256
        if m * n * k < 3e11 and (m + n) * k > 1e6:
            problems.append(Gemm(m, n, k, "bf16"))
    return problems


def candidates(library: kerndex.Library, problem: Gemm) -> list[Choice]:
    choices = []
    for instance in library.instances("gemm", TARGET.name, "bf16", layouts="rcr", repack=False):
        tile = instance.config.tile
        tiles = -(-problem.m // tile.m) * -(-problem.n // tile.n)
        for k_batch in SPLITS if instance.params["dtypes"]["c"] == "bf16" else ():
            if k_batch == 1 or (
                tiles * k_batch <= 3 * TARGET.compute_units and k_batch * tile.k <= problem.k
            ):
                choices.append(library.select(problem, instance=instance.id, k_batch=k_batch))
    choices.sort(key=lambda choice: choice.microseconds)
    hopeful = [
        choice for choice in choices if choice.microseconds < HOPELESS * choices[0].microseconds
    ]
    by_instance = [
        [c for c in hopeful if c.instance == instance] for instance in {c.instance for c in hopeful}
    ]
    return [choice for own in by_instance for choice in own[:SPLITS_TIMED]]


def measure(options: argparse.Namespace) -> None:
    from kerndex.bench.ranking import time_choices

    library, shapes = kerndex.load(options.library), []
    for problem in random_problems(options.shapes, options.seed):
        times = time_choices(
            library, problem, candidates(library, problem), rounds=3, milliseconds_a_turn=0.5
        )
        rows = [(choice.instance.id, choice.k_batch, time) for choice, time in times.items()]
        shapes.append({"shape": (problem.m, problem.n, problem.k), "times": rows})
    params = {instance.id: instance.params for instance in library.instances("gemm", TARGET.name)}
    options.file.write_text(json.dumps({"params": params, "shapes": shapes}))


def read_times(file: Path) -> list[tuple[list[Tiling], Any]]:
    """For each shape, its choices and their measured times."""
    recorded = json.loads(file.read_text())
    configs = {
        name: kerndex.Instance(name, "gemm", TARGET.name, params).config
        for name, params in recorded["params"].items()
    }
    shapes = []
    for shape in recorded["shapes"]:
        m, n, k = shape["shape"]
        fields = encode(Gemm(m, n, k, "bf16"))
        tilings = [
            Tiling(configs[name], fields, Run(k_batch, TARGET.compute_units))
            for name, k_batch, _ in shape["times"]
        ]
        shapes.append((tilings, np.array([time for *_, time in shape["times"]])))
    return shapes


def predict(tilings: list[Tiling], rates: Rates) -> Any:
    return np.array([wgmma_microseconds(tiling, rates) for tiling in tilings])


def fit(options: argparse.Namespace) -> None:
    from scipy.optimize import least_squares

    shapes = read_times(options.file)
    training = [shape for index, shape in enumerate(shapes) if index % 3]

    def residuals(logarithms: Any) -> Any:
        rates, parts = Rates(*np.exp(logarithms).tolist()), []
        for tilings, times in training:
            errors = np.log(predict(tilings, rates) / times)
            # What matters is the order among a shape's fastest choices, more than their level.
            weights = (times.min() / times) ** 3
            weights /= np.linalg.norm(weights)
            parts.append(weights * (errors - 0.7 * np.average(errors, weights=weights)))
        # Several rates can stand in for one another. A weak pull keeps each near its old value.
        return np.concatenate([*parts, 0.08 * (logarithms - np.log(Rates()))])

    fitted = least_squares(residuals, np.log(Rates()), max_nfev=15).x
    rates = Rates(*(float(f"{rate:.3g}") for rate in np.exp(fitted)))
    print(rates)
    for name, group in (("fitted", training), ("held out", shapes[::3])):
        shares = [times.min() / times[predict(tilings, rates).argmin()] for tilings, times in group]
        print(
            f"{len(group)} shapes {name}: {np.mean(shares):.1%} of the best speed on average, "
            f"{min(shares):.1%} at worst"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=["measure", "fit"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--library", default="build")
    parser.add_argument("--shapes", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    {"measure": measure, "fit": fit}[arguments.step](arguments)
