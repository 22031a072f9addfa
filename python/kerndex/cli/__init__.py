"""The kerndex command. Each module here that has `add_commands` adds its own."""

import argparse
import importlib
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence

import kerndex
from kerndex.cli.options import BAD_INPUT, NO
from kerndex.errors import KerndexError, NoInstanceError
from kerndex.ops import all_ops


def _enter_project(options: argparse.Namespace) -> None:
    """Its manifests then stand where the shipped ones would."""
    kerndex.use_project(options.project)
    for name, unset in (("path", None), ("manifests", "")):
        if name in options and getattr(options, name) == unset:
            setattr(options, name, os.path.join(options.project, "instances"))


def command_parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    parser = argparse.ArgumentParser(
        prog="kerndex",
        description=kerndex.__doc__,
        epilog="Exit status: 0 fine, 1 the answer is no, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"kerndex {kerndex.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "add_commands"):
            module.add_commands(commands)
    for command in commands.choices.values():
        command.add_argument(
            "--project", metavar="DIR", help="run DIR/kernels.py first, for its ops and epilogues"
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command in `arguments`, by default the process's, and gives its exit status."""
    parser = command_parser()
    # argparse cannot take name=value words on both sides of an option, so they are gathered here.
    options, rest = parser.parse_known_args(arguments)
    if rest and ("words" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.words += rest
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"
    try:
        if options.project is not None:
            _enter_project(options)
        all_ops()
        status: int = options.run(options)
        sys.stdout.flush()
    except KerndexError as error:
        print(error, file=sys.stderr)
        return NO if isinstance(error, NoInstanceError) else BAD_INPUT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"{error.filename or 'kerndex'}: {error.strerror or error}", file=sys.stderr)
        return BAD_INPUT
    return status
