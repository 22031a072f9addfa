"""kerndex list, select and explain."""

from argparse import Namespace

from kerndex.cli.options import (
    FINE,
    NO,
    Commands,
    add_command,
    add_filters,
    add_source,
    filtered,
    print_json,
    registry_from,
)
from kerndex.cli.problems import add_problem, problem_from


def add_commands(commands: Commands) -> None:
    """Adds `list`, `select` and `explain` to `commands`."""
    parser = add_command(commands, "list", run_list)
    add_filters(parser)
    add_source(parser)
    for name, run in (("select", run_select), ("explain", run_explain)):
        parser = add_command(commands, name, run)
        add_problem(parser)
        parser.add_argument(
            "--batch-invariant",
            action="store_true",
            help="choose as load(batch_invariant=True) does",
        )
        add_source(parser)


def run_list(options: Namespace) -> int:
    """List instances, with their resources once they are built."""
    registry = registry_from(options)
    instances = filtered(registry, options, options.target or registry.targets)
    if options.json:
        print_json([instance.to_json() for instance in instances])
        return FINE
    width = max((len(instance.id) for instance in instances), default=0)
    for instance in instances:
        usage = " ".join(
            f"{name}={value}" for name, value in instance.resources.get("main", {}).items()
        )
        print(f"{instance.target:12} {instance.id:{width}}  {usage}".rstrip())
    return FINE


def run_select(options: Namespace) -> int:
    """Print the instance that would run a problem."""
    problem, steering = problem_from(options)
    choice = registry_from(options).select(problem, options.target, **steering)
    if options.json:
        print_json(choice.to_json())
    else:
        print(
            f"{choice.instance.id} k_batch={choice.k_batch} "
            f"workspace_bytes={choice.workspace_bytes} source={choice.source}"
        )
    return FINE


def run_explain(options: Namespace) -> int:
    """Rank the instances that accept a problem, and say why the others do not."""
    problem, steering = problem_from(options)
    explanation = registry_from(options).explain(problem, options.target, **steering)
    if options.json:
        print_json(explanation.to_json())
    else:
        print(explanation)
    return FINE if explanation.ranking else NO
