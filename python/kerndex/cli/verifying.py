"""kerndex verify."""

import os
import sys
from argparse import Namespace

from tqdm import tqdm

from kerndex.cli.options import (
    FINE,
    NO,
    Commands,
    add_command,
    add_filters,
    add_repeated,
    add_source,
    filtered,
    positive,
    print_json,
)
from kerndex.dispatch.loading import load
from kerndex.errors import ArgumentError
from kerndex.verify import verify


def add_commands(commands: Commands) -> None:
    """Adds this module's subcommands to `commands`."""
    parser = add_command(commands, "verify", run_verify)
    add_filters(parser)
    add_source(parser, manifests=False)
    add_repeated(parser, "instance", "only the instance with this id")
    parser.add_argument("-j", "--jobs", type=positive, help="default: every core")


def run_verify(options: Namespace) -> int:
    """Run every instance against the reference."""
    library = load(options.library)
    targets = options.target or library.runnable_targets() or library.targets
    for target in targets:
        library.place_for(target)
    instances = [
        i
        for i in filtered(library, options, targets)
        if not options.instance or i.id in options.instance
    ]
    if missing := set(options.instance) - {instance.id for instance in instances}:
        raise ArgumentError(f"{', '.join(targets)} has no instance {', '.join(sorted(missing))}")
    if not instances:
        raise ArgumentError(f"nothing to verify: no instance of {', '.join(targets)} matches")

    running = verify(library, instances, options.jobs or len(os.sched_getaffinity(0)))
    verdicts = list(
        tqdm(
            running,
            total=len(instances),
            unit="instance",
            file=sys.stderr,
            disable=None,
            leave=False,
        )
    )
    failed = [verdict for verdict in verdicts if verdict.failures]
    if options.json:
        print_json(
            [
                {
                    "id": v.instance.id,
                    "target": v.instance.target,
                    "cases": v.cases,
                    "failures": v.failures,
                }
                for v in verdicts
            ]
        )
    else:
        for instance, _, failures, _ in failed:
            print(f"FAILED {instance.id} on {instance.target}", *failures, sep="\n    ")
        cases = sum(verdict.cases for verdict in verdicts)
        print(
            f"{', '.join(targets)}: {len(verdicts) - len(failed)} of {len(instances)} instances "
            f"are right, over {cases} cases"
        )
    if verdicts[-1].lost_the_gpu:
        left = len(instances) - len(verdicts)
        print(
            f"the GPU failed, so {left} instances were not run; -j1 tells whose fault it is",
            file=sys.stderr,
        )
    return NO if failed else FINE
