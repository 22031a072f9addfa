"""PackedWeights as the g and d of a fused_moe."""

from collections.abc import Mapping
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.pipeline.packing import RUN
from kerndex.weights.calls import check_input, check_unscaled, input_scale
from kerndex.weights.layout import PLAIN
from kerndex.weights.packed import PackedWeight


def _check_shapes(g: PackedWeight, d: PackedWeight) -> None:
    for name, own in (("g", g), ("d", d)):
        if len(own.shape) != 3:
            raise ArgumentError(
                f"{name} is one layer of {list(own.shape)}; pack the experts' tensors stacked"
            )
    (experts, rows, hidden), width = g.shape, d.shape[2]
    if d.shape[:2] != (experts, hidden) or rows not in (width, 2 * width):
        raise ArgumentError(
            f"g must be [E, 2I or I, H] and d [E, H, I], not {list(g.shape)} and {list(d.shape)}"
        )
    if d.layout != PLAIN and rows == width and 0 < width <= RUN:
        # Its rows would be as long as those of half that I, which has an up projection.
        raise ArgumentError(f"a packed g with no up projection needs an I over {RUN}, not {width}")


def _scales_of(weight: PackedWeight) -> str:
    return "group" if weight.layout != PLAIN else "block" if weight.group else "row"


def unpacked(call: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that stand for a packed g and d in that `call`."""
    g, d = call["g"], call["d"]
    if isinstance(g, PackedWeight) != isinstance(d, PackedWeight):
        raise ArgumentError("g and d must both be packed weights, or neither")
    if not isinstance(g, PackedWeight):
        return {}
    _check_shapes(g, d)
    check_input("x", call["x"], g)
    check_unscaled(call, "g")
    check_unscaled(call, "d")
    if (g.dtype, _scales_of(g)) != (d.dtype, _scales_of(d)):
        raise ArgumentError(
            f"g is {g.dtype} with scales by {_scales_of(g)}, but d is {d.dtype} with scales by "
            f"{_scales_of(d)}"
        )
    found = {"g": g.values, "d": d.values, "shuffled": False}
    if g.layout != PLAIN:
        orders = {"g_order": g.tensors.get("order"), "d_order": d.tensors.get("order")}
        return found | orders | {"packed": g.dtype, "group_size": g.group, "d_group_size": d.group}
    a_scale = input_scale(call["x"], g) if call["a_scale"] is None else call["a_scale"]
    g_scale, d_scale = (own.tensors["scales"] for own in (g, d))
    if not g.group:
        g_scale, d_scale = g_scale[..., 0], d_scale[..., 0]
    return found | {"a_scale": a_scale, "g_scale": g_scale, "d_scale": d_scale}
