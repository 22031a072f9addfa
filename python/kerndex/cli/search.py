"""kerndex search."""

import os
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np

from kerndex.cli.options import (
    Commands,
    add_command,
    add_source,
    amount,
    files_read,
    positive,
    print_json,
)
from kerndex.cli.prune import percentage, refuse_the_source, report_left_out
from kerndex.cli.tune import add_hardware
from kerndex.cli.workloads import add_workload, cards_from, status_of, workload_from
from kerndex.dispatch.devices import found_gpus
from kerndex.errors import ArgumentError, counted
from kerndex.outputs import Kind, check_output, write_output
from kerndex.search import Found, Settings, search
from kerndex.search.searcher import speedup
from kerndex.select import Card
from kerndex.targets import TARGETS
from kerndex.tune.pruning import manifest_of
from kerndex.tune.tuner import check_timeout
from kerndex.workload import problem_to_json

_MINUTES, _WITHIN, _WORST = 10.0, 1.0, 3.0
_USUAL_WORK = Path("build", "search")


def add_commands(commands: Commands) -> None:
    """Adds `search` to `commands`."""
    parser = add_command(commands, "search", run_search)
    add_workload(parser)
    add_source(parser)
    add_hardware(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--minutes", type=amount, default=_MINUTES, help="the budget (default: %(default)g)"
    )
    parser.add_argument(
        "--within",
        type=percentage,
        default=_WITHIN,
        metavar="PERCENT",
        help="how much of the best time a smaller manifest may cost (default: %(default)g)",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=_USUAL_WORK,
        metavar="DIR",
        help="where to build and time, and to resume from (default: %(default)s)",
    )
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="default: $KERNDEX_CACHE, else the library's"
    )
    parser.add_argument("-j", "--jobs", type=positive, help="default: every core")


def _card(options: Namespace) -> Card:
    present = [gpu.architecture for gpu in found_gpus() if gpu.architecture in TARGETS]
    options.target = [options.target] if options.target else present[:1] * (not options.ray)
    (card,) = cards_from(options)
    if options.ray and card.selector.target.emulated:
        raise ArgumentError(
            "an emulator's timings say nothing of a card, so there is nothing for --ray to do; "
            f"leave it out, or name --target {card.selector.target.real.name}"
        )
    return card


def _settings(options: Namespace, card: Card) -> Settings:
    stored = card.selector.records.path
    if stored and stored.resolve().is_relative_to(
        (options.work / card.selector.target.real.name).resolve()
    ):
        raise ArgumentError(f"the search would replace {stored.parent}; name another --work")
    beside = stored and stored.with_name("cache")
    usual = beside if beside and os.access(beside, os.W_OK) else options.work / "cache"
    return Settings(
        options.work,
        options.cache or Path(os.environ.get("KERNDEX_CACHE") or usual),
        options.minutes * 60,
        options.jobs or len(os.sched_getaffinity(0)),
        options.within,
        max(_WORST, options.within),
        options.compute_units,
        check_timeout(options.timeout),
        options.ray,
    )


def _summary(target: str, found: Found, gain: float) -> list[str]:
    pruned = found.pruned
    declared = len(pruned.tuned) + len(pruned.fallbacks) - len(found.new)
    served = np.isfinite(found.after)
    lines = [
        f"{target}: kept {counted(len(found.new), 'new instance')} of {found.tried} that were "
        f"tried, and {declared} declared.",
        *(f"    {own.id}" for own in found.new),
        *(f"Dropped {n}: {cause}." for cause, n in Counter(found.dropped.values()).most_common()),
    ]
    if found.is_timed:
        lines.append(
            f"The workload runs {gain:.3f}x as fast, by the timings of "
            f"{counted(pruned.measured, 'problem')} and the cost model for "
            f"{served.sum() - pruned.measured}."
        )
    else:
        lines.append(
            f"Nothing was timed, as this search had no GPU. By the cost model the workload "
            f"runs {gain:.3f}x as fast; confirm that on a card."
        )
    if newly := int((served & ~np.isfinite(found.before)).sum()):
        lines.append(f"It now also serves {counted(newly, 'problem')} that had no instance.")
    if found.new and found.verified_on:
        lines.append(f"The new instances passed kerndex verify on {found.verified_on}.")
    elif found.new:
        lines.append("kerndex verify cannot run here; run it on the card.")
    if not found.is_finished:
        lines.append("The time ran out. Run the same command to go on from here.")
    return lines


def run_search(options: Namespace) -> int:
    """Propose, build, verify and time new instances for a workload, and write those that gain."""
    card = _card(options)
    target, settings = card.selector.target.real.name, _settings(options, card)
    # By this copy a resumed search tells its own output from a manifest that the user wrote.
    copy = settings.work / target / "found.manifest"
    if options.out:
        check_output(options.out, Kind.MANIFEST, files_read(options))
        refuse_the_source(options.out, [card], copy.read_text("utf-8") if copy.exists() else None)
    workload = workload_from(options, [target])
    entries = workload.entries_for(target)
    found = search(card, entries, settings)
    is_whole = report_left_out(workload, {target: found.pruned})
    gain = speedup(entries, found.before, found.after)
    print(*_summary(target, found, gain), sep="\n", file=sys.stderr)
    manifest = manifest_of([*found.pruned.tuned, *found.pruned.fallbacks])
    if options.out:
        write_output(options.out, Kind.MANIFEST, manifest)
        write_output(copy, Kind.MANIFEST, manifest)
    if options.json:
        times = (
            [own if own < np.inf else None for own in row] for row in (found.before, found.after)
        )
        rows = [
            {"problem": problem_to_json(entry.problem), "before": before, "after": after}
            for entry, before, after in zip(entries, *times, strict=True)
        ]
        print_json(
            {
                "target": target,
                "timed": found.pruned.measured,
                "verified_on": found.verified_on,
                "finished": found.is_finished,
                "speedup": gain,
                "tried": found.tried,
                "new": [own.id for own in found.new],
                "dropped": {own.id: cause for own, cause in found.dropped.items()},
                "problems": rows,
                "manifest": manifest,
            }
        )
    elif not options.out:
        print(manifest, end="")
    return status_of(workload, is_whole)
