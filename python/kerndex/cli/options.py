"""What the commands share: their options, and how those are read."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from kerndex.dispatch.loading import load
from kerndex.errors import LibraryError
from kerndex.instance import Instance
from kerndex.manifest.entries import manifest_files
from kerndex.select import ManifestRegistry, Registry

FINE, NO, BAD_INPUT = range(3)
# What add_subparsers returns.
Commands: TypeAlias = Any
_FILTERS = {"target": "target", "op": "op", "dtype": "input type"}


def add_command(commands: Commands, name: str, run: Callable[[Namespace], int]) -> ArgumentParser:
    """Adds the command `name` to `commands`. It calls `run`, whose docstring is its help."""
    parser: ArgumentParser = commands.add_parser(
        name, help=run.__doc__, description=run.__doc__, conflict_handler="resolve"
    )
    parser.set_defaults(run=run)
    return parser


def positive(text: str) -> int:
    """An argparse type: `text` as a whole number above 0."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def amount(text: str) -> float:
    """An argparse type: `text` as a number that is not negative."""
    if not 0 <= (value := float(text)) <= 1e9:
        raise ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return value


def add_repeated(parser: ArgumentParser, name: str, help: str) -> None:
    """Adds --`name` to `parser`, with that `help`. It may be repeated, or take a list: a,b."""
    parser.add_argument(
        f"--{name}",
        action="extend",
        type=lambda text: text.split(","),
        default=[],
        help=f"{help}; may be repeated",
    )


def add_filters(parser: ArgumentParser, *only: str) -> None:
    """Adds --target, --op and --dtype to `parser`, or `only` some of them."""
    for name in only or _FILTERS:
        add_repeated(parser, name, f"only this {_FILTERS[name]}")


def add_manifests_path(parser: ArgumentParser) -> None:
    """Adds the optional PATH of the manifests to `parser`."""
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a manifest, or a folder of them (default: the shipped ones)",
    )


def add_source(parser: ArgumentParser, manifests: bool = True) -> None:
    """Adds --library and --json to `parser`, and --manifests if `manifests`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--library",
        metavar="DIR",
        help="a folder of built libraries (default: build, else the installed package)",
    )
    if manifests:
        group.add_argument(
            "--manifests",
            metavar="PATH",
            nargs="?",
            const="",
            help="read manifests instead, with no build; without PATH, the shipped ones",
        )
    add_json(parser)


def add_json(parser: ArgumentParser) -> None:
    """Adds --json to `parser`."""
    parser.add_argument("--json", action="store_true", help="print JSON")


def registry_from(options: Namespace) -> Registry:
    """The library or the manifests that `options` name."""
    batch_invariant = vars(options).get("batch_invariant", False)
    if options.manifests is not None:
        return ManifestRegistry(options.manifests or None, batch_invariant=batch_invariant)
    try:
        return load(options.library, batch_invariant=batch_invariant)
    except LibraryError as error:
        if options.library or Path("build").is_dir():
            raise
        raise LibraryError(
            f"{error}\nor add --manifests to ask the shipped manifests, with no build"
        ) from None


def filtered(registry: Registry, options: Namespace, targets: list[str]) -> list[Instance]:
    """Those of `registry`'s instances for `targets` that pass the filters in `options`."""
    found = (
        instance
        for target in targets
        for op in options.op or [None]
        for dtype in options.dtype or [None]
        for instance in registry.instances(op, target, dtype)
    )
    return list(dict.fromkeys(found))


def files_read(options: Namespace) -> list[Path]:
    """The workload and the manifests that a command's `options` name, for `check_output`."""
    files = []
    if workload := vars(options).get("workload"):
        files.append(Path("/dev/stdin" if workload == "-" else workload))
    if (manifests := vars(options).get("manifests")) is not None:
        files += manifest_files(manifests or None)
    return files


def print_json(value: Any) -> None:
    """Prints `value` for --json."""
    print(json.dumps(value, indent=2, default=vars))
