"""The activations and gates, by their definitions. tile/numeric.h has the same for the device."""

import math
from collections.abc import Callable

import numpy as np

from kerndex.dtypes import Array
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number
from kerndex.pipeline.accuracy import SUM_ERROR

_erf = np.vectorize(math.erf, otypes=[np.float64])

# An activation's index is its code in problems, so new ones go last.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "quick_gelu": lambda x: x * (1 + np.tanh(1.702 * x / 2)) / 2,
}
# As Hugging Face's configs spell them.
ACTIVATION_ALIASES = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
# Those that the kernels of a version 1 library know.
FIRST_ACTIVATIONS = tuple(ACTIVATIONS)[:5]

# gpt-oss's gate. It also changes the up projection, so only an op that has one takes it.
SWIGLU_OAI, _SWIGLU_LIMIT = "swiglu_oai", 7.0
GATE_ACTIVATIONS = (*ACTIVATIONS, SWIGLU_OAI)
# No activation but relu2 is steeper than this.
STEEPEST = 1.2


def activation_name(value: object) -> str | None:
    """The activation that a user's `value` names, or None for none."""
    spelled = str(value).strip().lower()
    name = ACTIVATION_ALIASES.get(spelled, spelled)
    if name not in ACTIVATIONS:
        raise ArgumentError(unknown("activation", value, ACTIVATIONS))
    return None if name == "none" else name


def activation_code(name: str | None) -> int:
    """The code in problems of the activation of that `name`."""
    return GATE_ACTIVATIONS.index(name or "none")


def is_newer_activation(name: Number) -> Number:
    """Whether version 1 lacks the activation of that `name`, which may be traced.

    Its kernels would skip a code that they do not know. So the ops of version 1 have this as a
    field, and a library from before that field refuses the problem.
    """
    return sum(name == newer for newer in GATE_ACTIVATIONS[len(FIRST_ACTIVATIONS) :])


def activation_error(name: str | None, x: Array, error: Array) -> Array:
    """What an `error` in `x` becomes in the activation of that `name`.

    Only relu2 has a slope far from 1.
    """
    return error * (2 * np.maximum(x, 0) + error) if name == "relu2" else error


def gate_product(
    name: str | None,
    gate: Array,
    up: Array | None,
    gate_error: Array | float = 0.0,
    up_error: Array | float = 0.0,
) -> tuple[Array, Array]:
    """activation(gate) * up, and how far an f32 kernel may be from it.

    Args:
        name: One of GATE_ACTIVATIONS, or None.
        gate: The activation's argument.
        up: What multiplies its result, or None for nothing.
        gate_error: How far the kernel's `gate` may be off already.
        up_error: The same for `up`.
    """
    if name == SWIGLU_OAI and up is not None:
        name, gate = "quick_gelu", np.minimum(gate, _SWIGLU_LIMIT)
        up = np.clip(up, -_SWIGLU_LIMIT, _SWIGLU_LIMIT) + 1
    y = ACTIVATIONS[name or "none"](gate)
    error = activation_error(name, gate, STEEPEST * gate_error + SUM_ERROR * np.abs(gate))
    if up is None:
        return y, error
    return y * up, error * (np.abs(up) + up_error) + np.abs(y) * up_error
