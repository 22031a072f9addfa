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


def packed_places(tensors: tuple[Any, ...]) -> list[int]:
    """Which of a call's `tensors` are a PackedWeight, or a list that starts with one."""
    return [
        place
        for place, own in enumerate(tensors)
        if own is not None
        and isinstance(own[0] if isinstance(own, (list, tuple)) and own else own, PackedWeight)
    ]


def check_target(packed_for: str, target: str) -> None:
    """Refuses weights that are `packed_for` one target, on another `target`."""
    if target.removeprefix(EMULATED) != packed_for:
        raise ArgumentError(
            f"the weights are packed for {packed_for}, but the call runs on {target}; pack them "
            f"from their checkpoint with target={target.removeprefix(EMULATED)!r}"
        )


def unpacked(
    op: AnyOp, places: list[int], tensors: tuple[Any, ...], options: tuple[Any, ...]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A call's `tensors` and `options`, with what the `op` takes for the weights at those `places`.

    Dynamo traces this.
    """
    names = (*op.tensors, WORKSPACE, *_COMMON_OPTIONS, *op.option_names)
    given = (*tensors, *options)
    call, packed_for = dict(zip(names, given, strict=False)), ""
    for place in places:
        own = tensors[place]
        for weight in own if isinstance(own, (list, tuple)) else (own,):
            if isinstance(weight, PackedWeight):
                if packed_for not in ("", weight.target):
                    raise ArgumentError(
                        f"one weight is packed for {packed_for}, and one for {weight.target}"
                    )
                packed_for = weight.target
    if (target := call["target"]) is None:
        call["target"] = PACKED_FOR + packed_for
    elif target not in (packed_for, EMULATED + packed_for):
        check_target(packed_for, target_named(target).name)
    found = op.unpacked(call)
    for place in places:
        if found.get(names[place], tensors[place]) is tensors[place]:
            raise ArgumentError(f"{names[place]} of {op.name} cannot be a packed weight")
    call.update(found)
    values = tuple(call.values())
    return values[: len(tensors)], values[len(tensors) : len(names)] + given[len(names) :]
