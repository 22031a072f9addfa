"""An op's options, as the arguments of a custom op."""

import inspect
from typing import Any, NamedTuple

from kerndex.dispatch.arguments import STREAM
from kerndex.ops import all_ops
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

    def dispatched(**given: Any) -> list[Any]:
        return list(op.call(lambda tensors, options: options, **dict.fromkeys(required), **given))

    def parameters(of: AnyOp) -> dict[str, inspect.Parameter]:
        _, *rest = inspect.signature(of.call).parameters.values()
        return {each.name: each for each in rest if each.kind is not each.VAR_KEYWORD}

    own = parameters(op)
    required = [name for name, each in own.items() if each.default is each.empty]
    if len(own) < len(inspect.signature(op.call).parameters) - 1:
        # It hands its **options on, to a sibling with the same tensors.
        for sibling in all_ops().values():
            own = parameters(sibling) | own if sibling.tensors == op.tensors else own
    found, marker = [], ()
    for name in own.keys() - {*required, *op.tensors, "stream"}:
        places = (place for place, value in enumerate(dispatched(**{name: marker})) if value == ())
        found += [Option(place, name, _kind(own[name]), own[name].default) for place in places]
    # The op's own come before those that steer the choice.
    return dispatched(), sorted(found, key=lambda option: (option.place < STREAM, option.place))


def _kind(parameter: inspect.Parameter) -> str:
    for kind in (bool, int, float):
        if type(parameter.default) is kind:
            return kind.__name__
        if parameter.annotation == kind | None:
            return f"{kind.__name__}?"
    return "str?"
