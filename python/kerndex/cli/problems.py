"""The op and the NAME=VALUE words that several commands take."""

import inspect
import textwrap
from argparse import Action, ArgumentParser, Namespace
from typing import Any

from kerndex.errors import ArgumentError, unknown
from kerndex.extend.project import use_project
from kerndex.ops import all_ops, op_named
from kerndex.problems import constructed, parameters_of, required_of, usable
from kerndex.select import Query
from kerndex.workload.values import arguments_of

_CHOICE_WORDS = ("instance", "k_batch", "compute_units")


def _ops_help(op_name: str | None) -> str:
    """Each op with its parameters; or for the op of that name, what each one means."""
    if op_name in all_ops():
        return f"{op_name}: {inspect.getdoc(op_named(op_name).problem)}"
    lines = ["The ops and their parameters. `OP --help` says what each means."]
    for name, op in sorted(all_ops().items()):
        needed = required_of(op.problem)
        others = " ".join(own for own in parameters_of(op.problem) if own not in needed)
        text = f"{name}: {' '.join(needed)} [{others}]"
        lines.append(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent=" " * 6))
    return "\n".join([*lines, f"Each also takes {', '.join(_CHOICE_WORDS)}, to steer the choice."])


class _Help(Action):
    def __call__(self, parser: ArgumentParser, options: Namespace, *_: Any) -> None:
        if options.project is not None:
            use_project(options.project)
        print(parser.format_help(), _ops_help(options.op), sep="\n")
        parser.exit()


def add_problem(parser: ArgumentParser) -> None:
    """Adds the op, its words and --target to a command's `parser`."""
    parser.add_argument("-h", "--help", action=_Help, nargs=0, help="show this, and the parameters")
    parser.add_argument("op", help="such as gemm")
    parser.add_argument(
        "words", nargs="*", metavar="NAME=VALUE", help="the problem, as in m=16 dtype=bf16"
    )
    parser.add_argument("--target", help="by default the GPU that is present")


def problem_from(options: Namespace) -> tuple[Any, dict[str, Any]]:
    """The problem that the words state, and those of them that steer the choice."""
    if "=" in options.op:
        taken = vars(options).get("manifests")
        hint = f", and --manifests took {taken} as its PATH; put it last" if taken else ""
        raise ArgumentError(f"the op, such as gemm, must come before {options.op}{hint}")
    op = op_named(options.op)
    legal, needed = [*parameters_of(op.problem), *_CHOICE_WORDS], required_of(op.problem)
    texts: dict[str, str] = {}
    for word in options.words:
        spelled, equals, text = word.partition("=")
        name = spelled.strip().lower().replace("-", "_")
        if not equals:
            raise ArgumentError(f"{word!r} is not NAME=VALUE, as in m=16")
        if name not in legal:
            needs = f". A problem needs {', '.join(needed)}"
            raise ArgumentError(unknown(f"{op.name} parameter", spelled, legal) + needs)
        if name in texts:
            raise ArgumentError(f"{name} is given twice")
        texts[name] = text.strip()
    if missing := [f"{name}=" for name in needed if name not in texts]:
        raise ArgumentError(f"a {op.name} problem also needs {', '.join(missing)}")
    steering = {name: texts.pop(name) for name in _CHOICE_WORDS if name in texts}
    problem = constructed(op.problem, arguments_of(op.problem, texts), f"a {op.name} problem")
    return usable(problem), arguments_of(Query, steering)
