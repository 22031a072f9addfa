"""kerndex prune."""

import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from kerndex.cli.options import Commands, add_command, files_read, print_json
from kerndex.cli.workloads import add_instances, add_workload, cards_from, status_of, workload_from
from kerndex.errors import ArgumentError, ManifestError, NoInstanceError, counted
from kerndex.manifest import read_manifests
from kerndex.outputs import Kind, check_output, write_output
from kerndex.select import Card
from kerndex.targets import TARGETS
from kerndex.tune.pruning import Pruned, manifest_of, prune
from kerndex.workload import Workload

_WITHIN, _WORST = 3.0, 10.0


def percentage(text: str) -> float:
    """An argparse type: `text` as a percentage, with or without its sign."""
    value = float(text.removesuffix("%"))
    if not 0 <= value <= 1e6:
        raise ArgumentTypeError(f"{text!r} is not a percentage")
    return value


def add_commands(commands: Commands) -> None:
    """Adds `prune` to `commands`."""
    parser = add_command(commands, "prune", run_prune)
    add_workload(parser)
    add_instances(parser)
    parser.add_argument(
        "--within",
        type=percentage,
        default=_WITHIN,
        metavar="PERCENT",
        help="how much slower the whole workload may be (default: %(default)g)",
    )
    parser.add_argument(
        "--worst",
        type=percentage,
        metavar="PERCENT",
        help=f"how much slower any one problem may be (default: {_WORST:g}, or --within if more)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")


def _summary(target: str, pruned: Pruned, problems: int) -> str:
    served = problems - len(pruned.unserved)
    emulated = " An emulator's timings are not used." * TARGETS[target].emulated
    proof = "" if pruned.is_smallest else " (the fewest found; the search was cut short)"
    return (
        f"{target}: {counted(len(pruned.tuned), 'tuned instance')}{proof} and "
        f"{counted(len(pruned.fallbacks), 'fallback')}. The workload is {pruned.total_loss:.1f}% "
        f"slower, and no problem more than {pruned.worst_loss:.1f}%, by the timings of "
        f"{counted(pruned.measured, 'problem')} and the cost model for "
        f"{served - pruned.measured}.{emulated}"
    )


def refuse_the_source(out: Path, cards: list[Card], unless: str | None = None) -> None:
    """Raises if `out` is the manifest of the `cards`' library, `unless` it holds that text.

    A library does not name the manifest that it was built from, but that declares all of it.
    """
    if not out.is_file() or (unless and out.read_bytes() == unless.encode()):
        return
    try:
        declared = {instance.id for instance in read_manifests(out)}
    except ManifestError:
        return
    if all(own.id in declared for card in cards for own in card.selector.catalog.instances):
        raise ArgumentError(
            f"{out} is the manifest of the library that this command reads; name another output"
        )


def report_left_out(workload: Workload, results: dict[str, Pruned]) -> bool:
    """Prints the problems of `workload` that a target's `results` do not serve; True if none.

    Raises NoInstanceError if that is all of them.
    """
    left_out = [(foreign.line, foreign.reason) for foreign in workload.inexpressible]
    for target, pruned in results.items():
        left_out += [
            (own.line, f"no instance of {target} serves {own.problem}") for own in pruned.unserved
        ]
    for line, cause in sorted(left_out):
        print(f"{workload.file}:{line}: left out: {cause}", file=sys.stderr)
    if not any(pruned.tuned or pruned.fallbacks for pruned in results.values()):
        raise NoInstanceError("no problem is served, so there is no manifest; see kerndex coverage")
    return not left_out


def run_prune(options: Namespace) -> int:
    """Write the smallest manifest that keeps a workload near its best time, fallbacks kept."""
    cards = cards_from(options)
    if options.out:
        check_output(options.out, Kind.MANIFEST, files_read(options))
    names = [card.selector.target.name for card in cards]
    workload = workload_from(options, names)
    worst = max(_WORST, options.within) if options.worst is None else options.worst
    results = {
        name: prune(card, workload.entries_for(name), options.within, worst)
        for name, card in zip(names, cards, strict=True)
    }
    is_whole = report_left_out(workload, results)
    kept = [own for pruned in results.values() for own in (*pruned.tuned, *pruned.fallbacks)]

    summaries = [
        _summary(target, pruned, len(workload.entries)) for target, pruned in results.items()
    ]
    print(*summaries, sep="\n", file=sys.stderr)
    manifest = manifest_of(kept)
    if options.out:
        refuse_the_source(options.out, cards, manifest)
        write_output(options.out, Kind.MANIFEST, manifest)
    if options.json:
        targets = {
            target: pruned._asdict()
            | {name: [own.id for own in getattr(pruned, name)] for name in ("tuned", "fallbacks")}
            | {"unserved": len(pruned.unserved)}
            for target, pruned in results.items()
        }
        print_json({"targets": targets, "manifest": manifest})
    elif not options.out:
        print(manifest, end="")
    return status_of(workload, is_whole)
