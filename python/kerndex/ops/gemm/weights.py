"""A PackedWeight as the b of a gemm, or a list of them as that of a grouped_gemm."""

from collections.abc import Mapping
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.weights.calls import check_input, check_unscaled, input_scale
from kerndex.weights.layout import PLAIN, SHUFFLED_ROWS
from kerndex.weights.packed import PackedWeight


def _tensors(a: Any, weight: PackedWeight) -> dict[str, Any]:
    # fp4 pairs have half of K, which the signature then holds to the rows' length.
    if weight.dtype != "fp4" or not str(getattr(a, "dtype", "")).endswith("int8"):
        check_input("a", a, weight)
    scales = weight.tensors.get("scales")
    return {
        "b": weight.values.mT,
        "b_scale": None if scales is None else scales.mT,
        "a_scale": input_scale(a, weight),
        "k_order": weight.tensors.get("order"),
    }


def _options(weight: Any) -> dict[str, Any]:
    if not isinstance(weight, PackedWeight):
        raise ArgumentError("b must have packed weights for all of its groups, or for none")
    if weight.layout == PLAIN:
        return {"shuffled": False}
    shuffled = weight.layout == SHUFFLED_ROWS
    return {"packed": weight.dtype, "group_size": weight.group, "shuffled": shuffled}


def _listed(inputs: Any, weights: Any) -> dict[str, Any]:
    options = _options(weights[0])
    if any(_options(own) != options for own in weights):
        raise ArgumentError("the packed weights of b must share their type, group and layout")
    if not isinstance(inputs, (list, tuple)) or len(inputs) != len(weights):
        raise ArgumentError(f"b is a list of {len(weights)}, so a must be one too")
    each = [_tensors(a, weight) for a, weight in zip(inputs, weights, strict=True)]
    lists = {name: [own[name] for own in each] for name in each[0]}
    return options | {name: own for name, own in lists.items() if any(x is not None for x in own)}


def unpacked(call: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that stand for a packed b in that `call`."""
    a, b = call["a"], call["b"]
    if isinstance(b, PackedWeight):
        found = _options(b) | _tensors(a, b)
    elif "offsets" in call and isinstance(b, (list, tuple)) and b:
        found = _listed(a, b)
    else:
        return {}
    check_unscaled(call, "b")
    if call["a_scale"] is not None:
        found["a_scale"] = call["a_scale"]
    if found.get("k_order") is not None and "offsets" in call:
        raise ArgumentError("b has an unsorted g_idx, which grouped_gemm does not take; use gemm")
    return found
