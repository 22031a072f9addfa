"""How highly the portable cost model ranks the tiles that won on AMD's cards.

    python benchmarks/amd_winners.py FOLDER [--fit]

FOLDER holds tuning results of AITER (github.com/ROCm/aiter, aiter/configs); docs/amd.md names them.
They time AMD's kernels, not ours, so each is modelled as the instance with its tile and threads.
--fit needs SciPy, and prints the PortableRates for kerndex/pipeline/cost.py.
"""

import argparse
import csv
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kerndex
from kerndex.config import Run
from kerndex.formula import Tracer
from kerndex.manifest import read_manifests
from kerndex.ops import op_named
from kerndex.ops.gemm.cost import portable_microseconds
from kerndex.ops.gemm.tiling import Tiling
from kerndex.pipeline.cost import PORTABLE, PortableRates
from kerndex.select.bulk import run_on_arrays

# Each file's kind of scales.
GEMM_FILES = {
    "bf16_tuned_batched_gemm.csv": "none",
    "a8w8_tuned_gemm.csv": "row_column",
    "a8w8_blockscale_tuned_gemm_ds_v3.csv": "block",
}
MOE_FILE = "moe_allcandidates_gfx950_cu256.csv"
# Some weights were tuned at thousands of M, and would otherwise outvote the rest.
ROWS_A_WEIGHT = 30
# Threads, M, N and K, in the name of a kernel of Composable Kernel.
CK_BLOCK = re.compile(r"_(\d+)x(\d+)x(\d+)x(\d+)_")
DTYPES = {"torch.int8": "int8", "torch.float8_e4m3fn": "fp8", "torch.bfloat16": "bf16"}
GUESSES = PortableRates(1.2, 1, 25, 900, 100, 20, 1800, 25, 3)
Block = tuple[int, ...]


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def block_in(row: dict[str, str]) -> Block | None:
    found = CK_BLOCK.search(row["kernelName"])
    return tuple(map(int, found.groups())) if found else None


def block_params(block: Block, prefix: str = "") -> dict[str, Any]:
    """With the waves that read the fewest fragments, and one stage, as CK's kernels have."""
    threads, m, n, k = block
    waves = threads // 64
    splits = [(rows, waves // rows) for rows in (1, 2, 4) if rows <= waves]
    fitting = [(r, c) for r, c in splits if m % (16 * r) == n % (16 * c) == 0]
    rows, columns = min(fitting, key=lambda split: m * split[1] + n * split[0])
    params = {"tile": f"{m}x{n}x{k}", "waves": f"{rows}x{columns}", "stages": 1}
    return {prefix + name: value for name, value in (params | {"wave_tile": "16x16x128"}).items()}


def config_of(op: str, target: str, params: dict[str, Any]) -> Any:
    return kerndex.Instance("", op, target, params).config


class Table:
    """One file's problems for one card. The field is every block that won any of them."""

    def __init__(self, target: str, units: int, dtype: str, scales: str, rows: list[Any]) -> None:
        self.name = f"{target}, {units} CUs, {dtype}" + ", block scales" * (scales == "block")
        self.signature, self.units = (target, dtype, scales), units
        self.blocks = sorted({block_in(row) or () for row in rows})
        shared = {"dtypes": {"a": dtype, "c": "bf16"}, "scales": scales}
        self.configs = [config_of("gemm", target, shared | block_params(b)) for b in self.blocks]
        by_weight = defaultdict(list)
        for row in sorted(rows, key=lambda row: int(row["M"])):
            by_weight[row["N"], row["K"]].append(row)
        rows = [row for own in by_weight.values() for row in own[:: -(-len(own) // ROWS_A_WEIGHT)]]
        self.columns = [np.array([float(row.get(name, 1)) for row in rows]) for name in "MNKB"]
        self.k_batch = np.array([2.0 ** int(row["splitK"]) for row in rows])
        self.winners = np.array([self.blocks.index(block_in(row) or ()) for row in rows])
        self.microseconds = np.array([float(row["us"]) for row in rows])
        # A third of the weights, with every M of each.
        weights = (f"{row['N']}x{row['K']}".encode() for row in rows)
        self.held_out = np.array([zlib.crc32(weight) % 3 == 0 for weight in weights])

    def predict(self, rates: PortableRates) -> Any:
        """[block, problem], with K split as the winner split it."""
        times = []
        for config in self.configs:
            tracer = Tracer()
            *extents, k_batch = map(tracer.input, range(5))
            tiling = Tiling(config, Extents(*extents), Run(k_batch, self.units))
            tracer.output(portable_microseconds(tiling, rates))
            times += run_on_arrays(tracer.finish().steps, [*self.columns, self.k_batch])[1]
        return np.array(times)

    def of_winners(self, times: Any) -> Any:
        return times[self.winners, np.arange(len(self.winners))]


class Extents(NamedTuple):
    m: Any
    n: Any
    k: Any
    batch: Any


def tables(folder: Path) -> Iterator[Table]:
    for name, scales in GEMM_FILES.items():
        groups = defaultdict(list)
        for row in filter(block_in, rows_of(folder / name)):
            fp8 = "fp8_fnuz" if row["gfx"] == "gfx942" else "fp8"
            dtype = fp8 if scales == "block" else DTYPES[row.get("q_dtype_w", "torch.bfloat16")]
            groups[row["gfx"], int(row["cu_num"]), dtype].append(row)
        for card, rows in groups.items():
            yield Table(*card, scales, rows)


def fit(everything: list[Table]) -> PortableRates:
    from scipy.optimize import least_squares

    def residuals(logarithms: Any) -> Any:
        rates, parts = PortableRates(*np.exp(logarithms).tolist()), []
        for table in everything:
            times, used = np.log(table.predict(rates)), ~table.held_out
            own = table.of_winners(times)
            # How far the winner is from being the model's choice, softly; and from its true time.
            behind = np.logaddexp.reduce((own - times) * 20) / 20
            level = own - np.log(table.microseconds)
            parts += [np.sqrt(behind[used] + 1e-6), 0.4 * level[used]]
        # A pull keeps each rate near a round guess, where the data cannot tell.
        return np.concatenate([*parts, 0.3 * (logarithms - np.log(GUESSES))])

    fitted = least_squares(residuals, np.log(GUESSES), max_nfev=25, diff_step=1e-3).x
    return PortableRates(*(float(f"{rate:.3g}") for rate in np.exp(fitted)))


def report_gemm(everything: list[Table], rates: PortableRates) -> None:
    shipped = defaultdict(set)
    for instance in read_manifests():
        if instance.op == "gemm" and instance.params["layouts"] == "rcr":
            signature = instance.target, instance.dtype, instance.params["scales"]
            shipped[signature].add(instance.config.tile[:2])
    print(
        "| Card and type | Tiles | Problems | Winner first | In the first three | Median rank | "
        "Commonest winner | Winner's MxN ships |\n" + "|---" * 8 + "|"
    )
    for table in everything:
        times = table.predict(rates)
        # A tie counts against the winner.
        ranks = (times <= table.of_winners(times)).sum(axis=0)
        ships = np.array([block[1:3] in shipped[table.signature] for block in table.blocks])
        for label, rows in (("fitted", ~table.held_out), ("held out", table.held_out)):
            if not rows.any():
                continue
            winners = table.winners[rows]
            print(
                f"| {table.name} | {len(table.blocks)} | {rows.sum()} {label} | "
                f"{np.mean(ranks[rows] == 1):.0%} | {np.mean(ranks[rows] <= 3):.0%} | "
                f"{np.median(ranks[rows]):g} | {max(Counter(winners).values()) / rows.sum():.0%} | "
                f"{np.mean(ships[winners]):.0%} |"
            )


def moe_timings(folder: Path) -> dict[kerndex.FusedMoe, dict[tuple[str, Block], float]]:
    """For each problem, the best time of each stage's block. N counts both projections' lines."""
    timings: dict[kerndex.FusedMoe, dict[tuple[str, Block], float]] = defaultdict(dict)
    for row in rows_of(folder / MOE_FILE):
        block, stage = block_in(row), row["stage"]
        if stage == "asm_1stage" and (found := re.search(r"_(\d+)x(\d+)E$", row["kernelName"])):
            block = (256, int(found[1]), int(found[2]), 128)
        if block is None or not float(row["us"]) > 0 or not float(row["err"].rstrip("%")) <= 5:
            continue
        if stage != "stage2":
            block = (*block[:2], 2 * block[2], block[3])
        columns = ("token", "model_dim", "inter_dim", "expert", "topk")
        tokens, hidden, width, experts, topk = (int(row[name]) for name in columns)
        problem = kerndex.FusedMoe(
            *(tokens, hidden, width, experts, topk),
            dtype=DTYPES[row["q_dtype_a"]],
            activation=row["act_type"].rpartition(".")[2].lower(),
            block_scales=row["q_type"].endswith("1x128"),
        )
        own = timings[problem]
        own[stage, block] = min(float(row["us"]), own.get((stage, block), np.inf))
    return timings


def moe_candidates(timings: dict[tuple[str, Block], float]) -> Iterator[tuple[Any, float]]:
    for (first, up), (second, down) in product(timings, repeat=2):
        if (first, second) == ("stage1", "stage2") and up[1] == down[1]:
            params = block_params(up) | block_params(down, "down_")
            yield params, timings[first, up] + timings[second, down]
    for (stage, block), time in timings.items():
        if stage == "asm_1stage":
            down_params = block_params((*block[:2], 128, min(block[2] // 2, 128)), "down_")
            yield block_params(block) | down_params | {"pipeline": "on_chip"}, time


def report_moe(folder: Path) -> None:
    op, outcomes = op_named("fused_moe"), defaultdict(list)
    for problem, timings in moe_timings(folder).items():
        scales = {"scales": "block"} if problem.block_scales else {}
        # AITER adds the experts' terms atomically.
        shared = {"dtypes": {"a": problem.dtype}, "atomic": True} | scales
        configs, measured = [], []
        for params, time in moe_candidates(timings):
            configs.append(config_of("fused_moe", "gfx950", shared | params))
            measured.append(time)
        fields, run = op.encode(problem), Run(1, 256)
        predicted = np.array([op.estimate(c, fields, run).microseconds for c in configs])
        two_stage = np.array([not c.on_chip for c in configs], bool)
        for name, among in (("Two-stage", two_stage), ("With one-stage", two_stage | True)):
            if among.sum() > 1:
                times, guesses = np.array(measured)[among], predicted[among]
                rank = (guesses <= guesses[times.argmin()]).sum()
                shares = times.min() / times
                outcomes[name].append((len(times), rank, shares[guesses.argmin()], shares.mean()))
    print(
        "| fused_moe on gfx950 | Problems | Mean candidates | Winner first | In the first three | "
        "Choice's share of the best speed | At worst | A random choice's |\n" + "|---" * 8 + "|"
    )
    for name, rows in outcomes.items():
        counts, ranks, chosen, by_chance = np.array(rows).T
        print(
            f"| {name} | {len(rows)} | {counts.mean():.1f} | {np.mean(ranks == 1):.0%} | "
            f"{np.mean(ranks <= 3):.0%} | {chosen.mean():.0%} | {chosen.min():.0%} | "
            f"{by_chance.mean():.0%} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    gemms = list(tables(options.folder))
    chosen_rates = fit(gemms) if options.fit else PORTABLE
    print(chosen_rates, end="\n\n")
    report_gemm(gemms, chosen_rates)
    # fused_moe's estimate takes its rates from cost.py, so a new fit would not show there.
    if not options.fit:
        print()
        report_moe(options.folder)
