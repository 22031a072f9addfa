"""kerndex workload."""

import re
import sys
from argparse import ArgumentTypeError, Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from kerndex.cli.options import FINE, Commands, add_command, positive
from kerndex.errors import ArgumentError, counted
from kerndex.targets import target_named
from kerndex.workload.model import SCHEMES, calls_of, read_config, shard_of, steps_for
from kerndex.workload.recording import record_text


def token_counts(text: str) -> list[int]:
    """An argparse type: `text` as numbers. A range is its ends and the powers of two in it."""
    counts = set[int]()
    for item in text.split(","):
        if not re.fullmatch(r"[0-9]+(-[0-9]+)?", item):
            raise ArgumentTypeError(f"{item!r} is not a number, or a range such as 1-4096")
        ends = [positive(own) for own in item.split("-")]
        if ends[0] > ends[-1]:
            raise ArgumentTypeError(f"the range {item} must rise")
        counts |= {*ends, *(2**own for own in range(ends[0].bit_length(), ends[-1].bit_length()))}
    return sorted(counts)


def add_commands(commands: Commands) -> None:
    """Adds `workload` to `commands`."""
    parser = add_command(commands, "workload", run_workload)
    parser.add_argument("config", type=Path, metavar="CONFIG", help="config.json, or its folder")
    parser.add_argument(
        "--tokens",
        type=token_counts,
        default="1-4096",
        help="those of a step: a list, in which a range stands for its ends and the powers of two "
        "between (default: %(default)s)",
    )
    for name, default, meaning in (
        ("tensor-parallel", 1, "the ranks that share each layer"),
        ("context", 4096, "the most tokens that a sequence has"),
        ("max-sequences", 256, "the most that are decoded at once"),
        ("page-size", 16, "the tokens in a page of the cache"),
    ):
        help = f"{meaning} (default: {default})"
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help=help)
    parser.add_argument("--dtype", help="the type of what is not quantised (default: the config's)")
    parser.add_argument("--quantization", choices=SCHEMES, help="default: the config's")
    parser.add_argument("--target", help="the card, which decides the kind of fp8")


def run_workload(options: Namespace) -> int:
    """Print the problems that serving a model calls, from its config.json."""
    file = options.config / "config.json" if options.config.is_dir() else options.config
    config, target = read_config(file), options.target and target_named(options.target)
    shard = shard_of(config, options.tensor_parallel, options.dtype, options.quantization, target)
    steps, calls = (
        [*steps_for(options.tokens, options.context, options.max_sequences)],
        Counter[Any](),
    )
    if not steps:
        raise ArgumentError("with a --context of 1, --tokens must not pass --max-sequences")
    try:
        for step in steps:
            calls += calls_of(shard, step, options.context, options.page_size)
    except ArgumentError as error:
        raise config.error(str(error).removeprefix(f"{config.source}: ")) from None
    sys.stdout.writelines(record_text(problem, count) for problem, count in calls.items())
    summary = f"{counted(len(calls), 'problem')} in {counted(len(steps), 'step')}"
    print(f"{shard.kind}: {summary}", file=sys.stderr)
    return FINE
