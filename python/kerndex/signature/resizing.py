"""A problem at other sizes, with nothing left of how its own tensors happened to lie in memory."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from kerndex.signature.problem import replace
from kerndex.signature.storage import StorageMap


def dense(problem: Any, but: Container[str] = (), **changes: Any) -> Any:
    """The `problem` with those `changes`, and every tensor dense and aligned `but` those named."""
    parameters, usual = problem.signature.parameters, dict[str, Any]()
    for name, tensor in problem.signature.tensors.items():
        words = () if name in but else (*tensor.words, tensor.align_word)
        usual |= {word: parameters[word].usual for word in words if word in parameters}
    for name, own in parameters.items():
        if isinstance(own, StorageMap):
            usual[name] = tuple(entry for entry in getattr(problem, name) if entry[0] in but)
    return replace(problem, **usual | changes)


def resized(problem: Any, sizes: Iterable[Mapping[str, Any]]) -> tuple[Any, ...]:
    """The `problem` with each of those `sizes`, which are values of its parameters.

    A tensor that has one shape in all of them, as weights do, keeps its strides and alignment.
    """
    changes = list(sizes)
    first, *others = (dense(problem, **own).layouts() for own in changes)
    kept = [
        name
        for name, layout in first.items()
        if all(name in own and own[name].shape == layout.shape for own in others)
    ]
    return tuple(dense(problem, kept, **own) for own in changes)
