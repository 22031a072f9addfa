"""kerndex build, trim and schema."""

import math
import os
from argparse import Namespace
from pathlib import Path

from kerndex.build.running import build_in_this_process
from kerndex.build.trimming import trim
from kerndex.cli.options import (
    FINE,
    Commands,
    add_command,
    add_filters,
    add_manifests_path,
    amount,
    positive,
    print_json,
)
from kerndex.errors import counted
from kerndex.manifest import manifest_schema

_DAYS, _MEGABYTE = 30, 10**6


def add_commands(commands: Commands) -> None:
    """Adds this module's subcommands to `commands`."""
    parser = add_command(commands, "build", run_build)
    add_manifests_path(parser)
    add_filters(parser)
    parser.add_argument("--out", default="build", metavar="DIR", help="default: build")
    parser.add_argument("--cache", metavar="DIR", help="default: $KERNDEX_CACHE, else DIR/cache")
    parser.add_argument("-j", "--jobs", type=positive, help="default: every core")

    parser = add_command(commands, "trim", run_trim)
    parser.add_argument("--cache", metavar="DIR", help="default: $KERNDEX_CACHE, else build/cache")
    parser.add_argument(
        "--days",
        type=amount,
        help=f"keep what was used in so many days (default: {_DAYS}, unless a size is given)",
    )
    parser.add_argument("--megabytes", type=amount, help="keep at most so many, the latest used")

    add_command(commands, "schema", run_schema)


def run_build(options: Namespace) -> int:
    """Compile manifests into a shared library for each target."""
    filters = {"targets": options.target, "ops": options.op, "dtypes": options.dtype}
    places = {"out": options.out, "cache": options.cache}
    for library in build_in_this_process(options.path, **filters, **places, jobs=options.jobs):
        print(library)
    return FINE


def run_trim(options: Namespace) -> int:
    """Remove from the cache the objects that no build has used lately."""
    cache = Path(options.cache or os.environ.get("KERNDEX_CACHE") or "build/cache")
    days, size = (_DAYS, math.inf) if options.megabytes is None else (math.inf, options.megabytes)
    trimmed = trim(cache, days if options.days is None else options.days, size * _MEGABYTE)
    print(
        f"{cache}: removed {counted(trimmed.removed, 'object')} "
        f"({trimmed.removed_bytes / _MEGABYTE:.1f} MB), and kept {trimmed.kept} "
        f"({trimmed.kept_bytes / _MEGABYTE:.1f} MB)"
    )
    return FINE


def run_schema(options: Namespace) -> int:
    """Print the JSON Schema of manifests, for editors."""
    print_json(manifest_schema())
    return FINE
