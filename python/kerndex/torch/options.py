"""An op's options, as the arguments of a custom op."""

from typing import Any, NamedTuple

from kerndex.dispatch.arguments import STREAM
from kerndex.ops.base import AnyOp


class Option(NamedTuple):
    place: int
    name: str
    # As a schema spells it. Data types and functors travel as text.
    kind: str
    default: Any

    def __str__(self) -> str:
        shown = f'"{self.default}"' if isinstance(self.default, str) else self.default
        return f"{self.kind} {self.name}={shown}"


def options_of(op: AnyOp) -> tuple[list[Any], list[Option]]:
    """The options that a plain call dispatches, and which of its parameters sets each."""

    own = [(each.name, each.schema_type, each.usual) for each in op.signature.options]
    steering = [(0, "instance", "str"), (1, "target", "str"), (2, "k_batch", "int")]
    found = [
        Option(place, name, kind + "?" * (kind == "str" or usual is None), usual)
        for place, (name, kind, usual) in enumerate(own, STREAM + 1)
    ]
    found += [
        Option(place, name, f"{kind}?", None)
        for place, name, kind in steering[: 2 + bool(op.signature.problem.split)]
    ]
    return [None] * (STREAM + 1) + [usual for *_, usual in own], found
