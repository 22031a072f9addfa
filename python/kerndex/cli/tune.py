"""kerndex tune."""

import sys
from argparse import ArgumentParser, Namespace

from kerndex.cli.options import Commands, add_command, add_source, positive, print_json
from kerndex.cli.records import described, timing_json
from kerndex.cli.workloads import add_workload, status_of, workload_from
from kerndex.dispatch.loading import library_path, load
from kerndex.errors import counted
from kerndex.tune import Outcome, tune
from kerndex.tune.tuner import TIMEOUT, only_target
from kerndex.workload import problem_to_json


def add_commands(commands: Commands) -> None:
    """Adds `tune` to `commands`."""
    parser = add_command(commands, "tune", run_tune)
    add_workload(parser)
    add_source(parser, manifests=False)
    add_hardware(parser)
    parser.add_argument(
        "--top", type=positive, metavar="N", help="time only the cost model's N best candidates"
    )
    parser.add_argument(
        "--again", action="store_true", help="also run what was timed or disqualified"
    )


def add_hardware(parser: ArgumentParser) -> None:
    """Adds to `parser` the options that say where candidates are timed."""
    parser.add_argument("--target")
    parser.add_argument(
        "--compute-units", type=positive, metavar="N", help="default: all of the device's"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT,
        metavar="SECONDS",
        help="after which a candidate counts as hung (default: %(default)g)",
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="spread the work over a Ray cluster")


def _lines(outcome: Outcome) -> list[str]:
    lines = [str(outcome.problem)]
    if best := outcome.best:
        untuned = outcome.timings[0].microseconds
        gain = (
            f", {untuned / best.microseconds:.2f}x the model's choice"
            if untuned and best.microseconds
            else ""
        )
        lines.append(described(best) + gain)
    else:
        lines.append(f"NOT TUNED: {outcome.cause}")
    return lines + [f"DISQUALIFIED {described(own)}" for own in outcome.timings if own.failure]


def run_tune(options: Namespace) -> int:
    """Verify and time the candidates for each problem of a workload, and record the fastest."""
    target = options.target or only_target(load(options.library))
    workload = workload_from(options, [target])
    for foreign in workload.inexpressible:
        print(f"{workload.file}:{foreign.line}: not tuned: {foreign.reason}", file=sys.stderr)
    outcomes = tune(
        library_path(options.library),
        (entry.problem for entry in workload.entries),
        target,
        compute_units=options.compute_units,
        top=options.top,
        timeout=options.timeout,
        again=options.again,
        ray=options.ray,
    )
    tuned = sum(outcome.best is not None for outcome in outcomes)
    problems = len(outcomes) + len(workload.inexpressible)
    failed = [own for outcome in outcomes for own in outcome.timings if own.failure]
    if options.json:
        rows = [
            {
                "problem": problem_to_json(problem),
                "best": best and timing_json(best),
                "cause": cause,
            }
            for problem, best, cause, _ in outcomes
        ]
        disqualified = list(map(timing_json, failed))
        print_json(
            {"problems": problems, "tuned": tuned, "results": rows, "disqualified": disqualified}
        )
    else:
        for outcome in outcomes:
            print(*_lines(outcome), sep="\n    ")
        print(
            f"Tuned {tuned} of {counted(problems, 'problem')}; disqualified "
            f"{counted(len(failed), 'candidate')}"
        )
    return status_of(workload, tuned == problems and not failed)
