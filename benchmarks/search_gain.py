"""What kerndex search gains over kerndex tune alone, on the GEMMs where the library does worst.

Of 400 random bf16 problems, it takes the 40 with the lowest speed against torch.mm. The library
that is named is only read. Both results are timed afresh at the end, in turns.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import kerndex
from gemm import against_mm, matrices
from harness import Row, print_family, race
from kerndex.build import build
from kerndex.cli import main as command
from kerndex.tune import tune
from kerndex.workload import read_workload
from random_problems import gemms

DRAWN, WORST, SEED = 400, 40, 23
BRIEFLY: dict[str, Any] = {"rounds": 3, "milliseconds_a_turn": 0.3}
# tune leaves out the candidates that the cost model expects to be so much slower than its choice.
REACH = 1.3
# The percentage of the best time that search may give up for a smaller manifest.
WITHIN = 0.25


def compared(searched: kerndex.Library, tuned: kerndex.Library, problem: Any) -> Row:
    # This also checks the result.
    peer = against_mm(searched, problem, **BRIEFLY)
    return race(
        peer.shape,
        lambda t: searched.gemm(t[0], t[1], out=t[2]),
        {"tune alone": lambda t: tuned.gemm(t[0], t[1], out=t[2])},
        matrices(problem),
        f"{peer.note}; {peer.theirs / peer.ours:.2f} of {peer.peer}",
        rounds=11,
        milliseconds_a_turn=2,
    )


def write_worst(shipped: kerndex.Library, workload: Path) -> None:
    rows = {problem: against_mm(shipped, problem, **BRIEFLY) for problem in gemms(DRAWN, SEED)}
    problems = sorted(rows, key=lambda own: rows[own].theirs / rows[own].ours)[:WORST]
    # Weighted so that each has the same share of the total time, as in a geometric mean.
    lines = (f"{p.m},{p.n},{p.k},bf16,{round(1e6 / rows[p].ours)}\n" for p in problems)
    workload.write_text("M,N,K,dtype,weight\n" + "".join(lines))


def main(folder: Path, minutes: float, work: Path) -> None:
    shipped = kerndex.load(folder)
    target, tuned, searched = shipped.runnable_targets()[0], work / "tuned", work / "searched"
    workload, best = work / "worst.csv", work / "best.yaml"
    tuned.mkdir(parents=True, exist_ok=True)
    if not workload.exists():
        write_worst(shipped, workload)
    problems = [entry.problem for entry in read_workload(workload).entries]

    shutil.copy(shipped.native(target).path, tuned)
    tune(tuned, problems, target, reach=REACH)
    beside = folder / "cache"
    cache = os.environ.get("KERNDEX_CACHE") or (beside if beside.is_dir() else work / "cache")
    options = [f"--library={tuned}", f"--work={work}", f"--cache={cache}", f"--out={best}"]
    options += [f"--minutes={minutes}", f"--within={WITHIN}"]
    start = time.monotonic()
    if status := command(["search", str(workload), *options]):
        raise SystemExit(status)
    print(f"The search took {(time.monotonic() - start) / 60:.1f} minutes.")

    build(best, targets=target, out=searched, cache=cache)
    command(["records", f"--library={searched}", "--merge", str(work / target)])
    # The timings are there, so this only picks each problem's record.
    tune(searched, problems, target, only=lambda *_: False)
    both = kerndex.load(searched), kerndex.load(tuned)
    print_family("search", (compared(*both, problem) for problem in problems))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--library", type=Path, default="build", help="a build of the shipped GEMMs"
    )
    parser.add_argument("--minutes", type=float, default=9, help="the search's budget")
    parser.add_argument("--work", type=Path, help="a folder to keep, and to go on from")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.library, arguments.minutes, arguments.work or Path(temporary))
