"""kerndex build and schema."""

from argparse import Namespace

from kerndex.build.running import build_in_this_process
from kerndex.cli.options import (
    FINE,
    Commands,
    add_command,
    add_filters,
    add_manifests_path,
    positive,
    print_json,
)
from kerndex.manifest import manifest_schema


def add_commands(commands: Commands) -> None:
    """Adds this module's subcommands to `commands`."""
    parser = add_command(commands, "build", run_build)
    add_manifests_path(parser)
    add_filters(parser)
    parser.add_argument("--out", default="build", metavar="DIR", help="default: build")
    parser.add_argument("--cache", metavar="DIR", help="default: $KERNDEX_CACHE, else DIR/cache")
    parser.add_argument("-j", "--jobs", type=positive, help="default: every core")

    add_command(commands, "schema", run_schema)


def run_build(options: Namespace) -> int:
    """Compile manifests into a shared library for each target."""
    filters = {"targets": options.target, "ops": options.op, "dtypes": options.dtype}
    places = {"out": options.out, "cache": options.cache}
    for library in build_in_this_process(options.path, **filters, **places, jobs=options.jobs):
        print(library)
    return FINE


def run_schema(options: Namespace) -> int:
    """Print the JSON Schema of manifests, for editors."""
    print_json(manifest_schema())
    return FINE
