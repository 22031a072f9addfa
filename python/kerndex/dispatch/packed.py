"""A PackedWeight in the place of a tensor. Plans, memos and custom ops see only its own tensors."""

from typing import Any

from kerndex.dispatch.arguments import WORKSPACE
from kerndex.errors import ArgumentError
from kerndex.ops.base import AnyOp
from kerndex.targets import EMULATED, target_named
from kerndex.weights.packed import PackedWeight

# A call that names no target gets this and its weights' target in the place of one. The library
# checks it when it has found where the call runs. Being text, it passes through a traced graph.
PACKED_FOR = "packed for "
_COMMON_OPTIONS = ("instance", "target", "k_batch", "stream")


def _weights_in(tensors: tuple[Any, ...]) -> list[PackedWeight]:
    lists = [own if isinstance(own, (list, tuple)) else [own] for own in tensors]
    return [item for own in lists for item in own if isinstance(item, PackedWeight)]


def has_packed(tensors: tuple[Any, ...]) -> bool:
    """Whether any of a call's `tensors` is a PackedWeight, or a list that starts with one."""
    for own in tensors:
        if own is not None and isinstance(
            own[0] if isinstance(own, (list, tuple)) and own else own, PackedWeight
        ):
            return True
    return False


def check_target(packed_for: str, target: str) -> None:
    """Refuses weights that are `packed_for` one target, on another `target`."""
    if target.removeprefix(EMULATED) != packed_for:
        raise ArgumentError(
            f"the weights are packed for {packed_for}, but the call runs on {target}; pack them "
            f"from their checkpoint with target={target.removeprefix(EMULATED)!r}"
        )


def unpacked(
    op: AnyOp, tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A call's `tensors` and `options`, with what the `op` takes for its packed weights.

    Dynamo traces this.
    """
    names = (*op.tensors, WORKSPACE, *_COMMON_OPTIONS, *op.option_names)
    given = (*tensors, *options)
    call = dict(zip(names, given, strict=False))
    weights, target = _weights_in(tensors), call["target"]
    packed_for = weights[0].target
    for weight in weights:
        if weight.target != packed_for:
            raise ArgumentError(
                f"one weight is packed for {packed_for}, and one for {weight.target}"
            )
    if target is None:
        call["target"] = PACKED_FOR + packed_for
    elif target not in (packed_for, EMULATED + packed_for):
        check_target(packed_for, target_named(target).name)
    call.update(op.unpacked(call))
    values = (*[call[name] for name in names], *given[len(names) :])
    if has_packed(values[: len(tensors)]):
        name = next(name for name in names if has_packed((call[name],)))
        raise ArgumentError(f"{name} of {op.name} cannot be a packed weight")
    return values[: len(tensors)], values[len(tensors) :]
