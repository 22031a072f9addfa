"""The packed rows of a problem's g and d, as `verify` and `tune` make and read them."""

from collections.abc import Mapping

import numpy as np

from kerndex.dtypes import Array, bits_of
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.pipeline.packing import RUN, random_rows, unpacked
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffle_weights, unshuffled

_F32_MANTISSA_BITS = 23


def _extents(problem: FusedMoe, name: str) -> tuple[bool, int, int]:
    """Whether the rows of that `name` are shuffled, their K, and their group."""
    rows, k, group = {
        "g": (problem.g_rows, problem.hidden, problem.group_size),
        "d": (problem.hidden, problem.intermediate, problem.down_group_size),
    }[name]
    return rows % GROUP_ROWS == 0, k, int(group)


def random_weights(problem: FusedMoe) -> dict[str, Array]:
    """The g and d of a packed `problem`, whose products are near 1, and their orders."""
    random, layouts, found = np.random.default_rng(0), problem.layouts(), {}
    for name in "gd":
        is_shuffled, k, group = _extents(problem, name)
        rows = random_rows(layouts[name].shape, k, problem.packed, group, random)
        scales, halvings = rows[..., -(-k // RUN) * bits_of(problem.packed) :], k.bit_length() // 2
        if problem.packed == "fp4":
            exponents = scales.view(np.uint8)
            exponents[exponents > 0] -= halvings
        else:
            scales[scales != 0] -= halvings << _F32_MANTISSA_BITS
        found[name] = shuffle_weights(rows) if is_shuffled else rows
        if order := layouts.get(f"{name}_order"):
            found[f"{name}_order"] = random.random(order.shape).argsort()
    return found


def weights_at(problem: FusedMoe, inputs: Mapping[str, Array], name: str, place: int) -> Array:
    """The weights of that `name` among the `inputs` of `problem`, of the expert at `place`."""
    (is_shuffled, k, group), rows = _extents(problem, name), inputs[name][place]
    weights = unpacked(unshuffled(rows, "int32") if is_shuffled else rows, k, problem.packed, group)
    order = inputs.get(f"{name}_order")
    return weights if order is None else weights[:, order[place].argsort()]
