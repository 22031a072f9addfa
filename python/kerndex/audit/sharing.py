"""Asks one instance on behalf of all that are sure to give the same answer.

A large manifest is a product of lists, and a rule looks at few of its keys. So an answer is kept
under the values of just the keys that were read to reach it.
"""

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any, Generic, TypeVar

from kerndex.instance import Instance
from kerndex.keys import Record, keys_of
from kerndex.ops import op_named
from kerndex.targets import TARGETS

Answer = TypeVar("Answer")


class _Watched:
    """A key that notes its first reading. Its value then lies in the config, and hides this."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, config: Any, _: type) -> Any:
        value = vars(config)[self._name] = config.value_of(self._name)
        return value


@cache
def _watching(config: type) -> Any:
    """A subclass, so that the keys that its own properties read are noted too."""
    keys = {name: _Watched(name) for name in ("target", *keys_of(config))}
    return type(config.__name__, (config,), keys)


def _lazy_config(instance: Instance) -> Any:
    """A config that holds just the keys that have been read."""
    op = op_named(instance.op)

    def value_of(name: str) -> Any:
        if name in instance.params:
            return op.keys[name].kind.load(instance.params[name])
        return TARGETS[instance.target].real if name == "target" else getattr(instance.config, name)

    kind: type = op.config
    config = object.__new__(_watching(kind))
    vars(config)["value_of"] = value_of
    return config


@cache
def _maps_of(op: str) -> list[str]:
    return [name for name, key in op_named(op).keys.items() if isinstance(key.kind, Record)]


class Subject:
    """An instance, with its values in a form that can be looked up."""

    __slots__ = ("instance", "values")

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.values = {"op": instance.op, "target": instance.target, **instance.params}
        for name in _maps_of(instance.op):
            self.values[name] = repr(self.values.get(name))


class Shared(Generic[Answer]):
    """`question` is a function of a config, and of nothing else that varies. It is for one op."""

    def __init__(self, question: Callable[[Any], Answer]) -> None:
        self._question = question
        self._known: dict[frozenset[str], tuple[Callable[[Any], Any], dict[Any, Answer]]] = {}

    def __call__(self, subject: Subject) -> Answer:
        for values_of, answers in self._known.values():
            if (values := values_of(subject.values)) in answers:
                return answers[values]
        config = _lazy_config(subject.instance)
        answer = self._question(config)
        names = frozenset({"op", *(vars(config).keys() & subject.values.keys())})
        values_of, answers = self._known.setdefault(names, (itemgetter(*names), {}))
        answers[values_of(subject.values)] = answer
        return answer
