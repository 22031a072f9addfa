"""kerndex import."""

import sys
from argparse import Namespace

from kerndex.cli.options import FINE, NO, Commands, add_command, add_json, add_repeated, print_json
from kerndex.errors import counted
from kerndex.manifest.ck import import_lists
from kerndex.targets import target_named


def add_commands(commands: Commands) -> None:
    """Adds import to the `commands`."""
    parser = add_command(commands, "import", run_import)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="C++ instance lists, or tile_engine's JSON"
    )
    parser.add_argument("--target", required=True, help="the card to declare the instances for")
    add_repeated(parser, "dtype", "the input type, for JSON that names none")
    add_repeated(parser, "layout", "the layout, such as rcr, for JSON that names none")
    add_json(parser)


def run_import(options: Namespace) -> int:
    """Print Composable Kernel's instance lists as a manifest."""
    target = target_named(options.target).real
    found = import_lists(options.files, target, options.dtype, options.layout)
    summary = (
        f"Imported {found.imported_rows} of {counted(found.rows, 'row')}, as "
        f"{counted(found.instances, 'instance')} for {target.name}"
    )
    print(*found.left_out, *found.notes, summary, sep="\n", file=sys.stderr)
    if options.json:
        print_json(found._asdict() | {"left_out": [own._asdict() for own in found.left_out]})
    else:
        print(found.manifest, end="")
    return NO if found.left_out else FINE
