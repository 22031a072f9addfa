"""kerndex records."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from kerndex.cli.options import FINE, Commands, add_command, add_filters, add_source, print_json
from kerndex.dispatch.loading import library_path
from kerndex.errors import ArgumentError, counted
from kerndex.outputs import Kind, check_output
from kerndex.problems import problem_to_json
from kerndex.select.store import STORE_NAME, Store, Timing, merge, store_at
from kerndex.targets import target_named
from kerndex.tune.timings import read_table


def add_commands(commands: Commands) -> None:
    """Adds `records` to `commands`."""
    parser = add_command(commands, "records", run_records)
    add_source(parser, manifests=False)
    add_filters(parser, "target")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--all", action="store_true", help="list every timing, not the winners")
    action.add_argument("--export", type=Path, metavar="FILE", help="add the library's to FILE")
    action.add_argument(
        "--merge", type=Path, nargs="+", metavar="FILE", help="add these files' to the library's"
    )
    action.add_argument(
        "--forget",
        metavar="ID",
        help="remove an instance's timings and records, which also ends its disqualification",
    )


def timing_json(timing: Timing) -> dict[str, Any]:
    """A `timing` as `--json` prints it."""
    return timing._asdict() | {"problem": problem_to_json(timing.problem)}


def described(timing: Timing) -> str:
    """The candidate of a `timing` and how it did, on one line."""
    verdict = timing.failure or f"{timing.microseconds:.2f} us"
    return f"{timing.instance} k_batch={timing.k_batch}: {verdict}"


def run_records(options: Namespace) -> int:
    """List, export, merge or forget a library's tuning records and timings."""
    folder = library_path(options.library)
    if not folder.is_dir():
        raise ArgumentError(f"{folder} is not a library's folder")
    targets = [target_named(name).name for name in options.target]
    own = folder / STORE_NAME
    if not options.merge and not own.exists():
        absence = f"{folder} has no {STORE_NAME}; kerndex tune writes it"
        if options.export or options.forget:
            raise ArgumentError(absence)
        print(absence, file=sys.stderr)
    if options.forget:
        with Store(own, writable=True) as store:
            if not (removed := store.forget(options.forget, targets)):
                raise ArgumentError(f"{own} has no timing of {options.forget}")
        if options.json:
            print_json({"file": str(own), "removed": removed})
        else:
            print(f"{own}: {counted(removed, 'timing')} removed")
        return FINE
    if options.export or options.merge:
        sources, destination = (options.merge, own) if options.merge else ([own], options.export)
        if options.export:
            check_output(store_at(destination), Kind.TUNING_FILE, [own])
        added = merge(sources, destination, targets)
        if options.json:
            print_json({"file": str(destination), "added": added})
        else:
            print(f"{destination}: {counted(added, 'timing')} added")
        return FINE
    timings = read_table(folder, "timings" if options.all else "records")
    timings = [timing for timing in timings if not targets or timing.target in targets]
    if options.json:
        print_json(list(map(timing_json, timings)))
        return FINE
    for timing in timings:
        print(f"{timing.target} ({timing.compute_units}) {timing.problem}  {described(timing)}")
    return FINE
