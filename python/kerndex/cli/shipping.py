"""kerndex init and package."""

import shutil
from argparse import Namespace
from pathlib import Path

from kerndex.cli.options import FINE, Commands, add_command, add_filters
from kerndex.errors import ArgumentError
from kerndex.extend.project import CODE
from kerndex.resources import STARTER


def add_commands(commands: Commands) -> None:
    """Adds this module's subcommands to `commands`."""
    parser = add_command(commands, "init", run_init)
    parser.add_argument("folder", metavar="DIR")

    parser = add_command(commands, "package", run_package)
    parser.add_argument("--library", default="build", metavar="DIR", help="default: build")
    parser.add_argument("--out", default="dist", metavar="DIR", help="default: dist")
    parser.add_argument("--name", default="kerndex-kernels", help="default: kerndex-kernels")
    parser.add_argument("--version", default="1.0", help="default: 1.0")
    add_filters(parser, "target")


def run_init(options: Namespace) -> int:
    """Start a project, for instances, epilogues and ops of your own."""
    folder = Path(options.folder)
    sources = [STARTER / CODE, *sorted(STARTER.glob("instances/*.yaml"))]
    files = {folder / source.relative_to(STARTER): source for source in sources}
    if present := [str(file) for file in files if file.exists()]:
        raise ArgumentError(f"{', '.join(present)}: already there, so nothing was written")
    if not (folder / "README.md").exists():
        files[folder / "README.md"] = STARTER / "README.md"
    for name in ("instances", "templates"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for file, source in files.items():
        print(shutil.copyfile(source, file))
    return FINE


def run_package(options: Namespace) -> int:
    """Write a wheel of built libraries and their tuning records."""
    from kerndex.build.wheel import write_wheel

    places = Path(options.library), Path(options.out)
    code = [] if options.project is None else [Path(options.project, CODE)]
    print(write_wheel(*places, options.name, options.version, options.target, code))
    return FINE
