"""kerndex bench."""

import importlib.util
from argparse import Namespace

from kerndex.cli.options import FINE, Commands, add_command, add_source, positive, print_json
from kerndex.cli.problems import add_problem, problem_from
from kerndex.dispatch.devices import HOST
from kerndex.dispatch.loading import load
from kerndex.errors import DeviceError


def add_commands(commands: Commands) -> None:
    """Adds `bench` to `commands`."""
    parser = add_command(commands, "bench", run_bench)
    add_problem(parser)
    add_source(parser, manifests=False)
    parser.add_argument(
        "--top", type=positive, default=1, metavar="N", help="time the N best by the model"
    )


def run_bench(options: Namespace) -> int:
    """Time a problem on the GPU, beside the cost model's estimate."""
    problem, steering = problem_from(options)
    library = load(options.library)
    target = library.select(problem, options.target, **steering).instance.target
    if library.place_for(target) == HOST:
        raise DeviceError(f"{target} runs on the CPU, and its times say nothing about a GPU")
    if importlib.util.find_spec("torch") is None:
        raise DeviceError("kerndex bench times through PyTorch: install a build of it for this GPU")
    from kerndex.bench.ranking import time_choices

    choices = library.explain(problem, target, **steering).ranking[: options.top]
    times = time_choices(library, problem, choices)
    if options.json:
        print_json(
            [choice.to_json() | {"measured_microseconds": times[choice]} for choice in choices]
        )
        return FINE
    print("measured us  model us  k_batch  instance")
    for choice in choices:
        print(
            f"{times[choice]:11.2f}{choice.microseconds:10.2f}{choice.k_batch:9}  "
            f"{choice.instance.id}"
        )
    return FINE
