"""kerndex doctor."""

import platform
from argparse import Namespace

import kerndex
from kerndex.build import toolchain
from kerndex.cli.options import FINE, Commands, add_command
from kerndex.dispatch.devices import VENDORS, query_gpus
from kerndex.dispatch.loading import library_path
from kerndex.errors import KerndexError
from kerndex.targets import TARGETS


def add_commands(commands: Commands) -> None:
    """Adds this module's subcommands to `commands`."""
    parser = add_command(commands, "doctor", run_doctor)
    parser.add_argument(
        "--library", metavar="DIR", help="default: build, else the installed package"
    )


def run_doctor(options: Namespace) -> int:
    """Say what this machine can build and run."""

    def report(topic: str, text: str) -> None:
        print(f"{topic:15}{text}")

    report("kerndex", f"{kerndex.__version__}, on Python {platform.python_version()}")
    compilers = {
        "AMD and emu-": toolchain.clang,
        "sm_90a": toolchain.nvcc,
        "host code": toolchain.host_compiler,
    }
    for topic, find in compilers.items():
        try:
            lines = find().run("--version").splitlines()
            version = next((line for line in lines if "release" in line), lines[0])
            report(topic, f"{' '.join(find().command)}: {version}")
        except KerndexError as error:
            report(topic, f"cannot be built: {error}")

    for vendor in VENDORS:
        gpus, reason = query_gpus(vendor)
        if not gpus:
            report(f"{vendor.upper()} GPUs", f"none: {reason}")
        for place, name, architecture, compute_units in gpus:
            known = "" if architecture in TARGETS else ", which is not a kerndex target"
            report(str(place), f"{name}, {compute_units} compute units, {architecture}{known}")

    try:
        folder = library_path(options.library)
        library = kerndex.load(folder)
    except KerndexError as error:
        report("library", str(error))
        return FINE
    for target in library.targets:
        state = "runs here" if target in library.runnable_targets() else "has no GPU here"
        report(
            target,
            f"{len(library.instances(target=target))} instances in {folder}; {state}",
        )
    return FINE
