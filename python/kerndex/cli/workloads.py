"""The WORKLOAD argument that several commands take."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from kerndex.cli.options import (
    BAD_INPUT,
    FINE,
    NO,
    add_repeated,
    add_source,
    positive,
    registry_from,
)
from kerndex.dispatch.loading import library_path
from kerndex.errors import abridged, counted
from kerndex.select import Card, Registry, card_of
from kerndex.targets import target_named
from kerndex.workload import Workload, read_workload
from kerndex.workload.aiter import SCALES


def add_workload(parser: ArgumentParser, flag: str = "workload") -> None:
    """With "--workload" as the flag, it is optional."""
    parser.add_argument(
        flag,
        metavar="WORKLOAD",
        help="a CSV, a log, or what KERNDEX_RECORD wrote; - for standard input",
    )
    group = parser.add_argument_group("for the lines of WORKLOAD that do not say")
    group.add_argument("--dtype", help="the input type")
    group.add_argument("--out-dtype", metavar="DTYPE", help="the output type of a GEMM")
    group.add_argument("--scales", choices=SCALES, help="the scales of an 8-bit GEMM")


def add_instances(parser: ArgumentParser) -> None:
    """Whose instances a command that runs nothing asks about, and for which cards."""
    add_source(parser)
    add_repeated(parser, "target", "the card to choose for")
    parser.add_argument(
        "--compute-units",
        type=positive,
        metavar="N",
        help="default: the card's that is present, else the flagship's",
    )


def cards_from(options: Namespace, every_target: bool = False) -> list[Card]:
    """Without --target, the registry's usual target, or every one that it has."""
    registry = _registry_or_shipped(options)
    names = [target_named(name).name for name in options.target or registry.targets * every_target]
    targets: list[str | None] = [*dict.fromkeys(names)] or [None]
    return [card_of(registry, target, options.compute_units) for target in targets]


def _registry_or_shipped(options: Namespace) -> Registry:
    """Where nothing is named or built, `options` come to name the manifests that stand in."""
    is_named = options.library or options.manifests is not None
    if not is_named and not any(library_path(None).glob("libkerndex-*")):
        options.manifests = os.path.join(options.project, "instances") if options.project else ""
        about = options.manifests or "the shipped manifests"
        print(f"nothing is built, so this is about {about}", file=sys.stderr)
    return registry_from(options)


def workload_from(options: Namespace, targets: Iterable[str]) -> Workload:
    """Reads the workload of `options` for `targets`, and tells standard error what it could not."""
    workload = read_workload(
        options.workload,
        options.dtype,
        out_dtype=options.out_dtype,
        scales=options.scales,
        targets=targets,
    )
    for complaint in abridged(workload.unreadable):
        print(complaint, file=sys.stderr)
    for note in workload.notes:
        print(f"{workload.file}: {note}", file=sys.stderr)
    return workload


def status_of(workload: Workload, is_fine: bool) -> int:
    """A line that could not be read is bad input, whatever came of the rest."""
    if workload.unreadable:
        print(f"{counted(len(workload.unreadable), 'line')} could not be read", file=sys.stderr)
        return BAD_INPUT
    return FINE if is_fine else NO
