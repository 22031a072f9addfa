"""The activations, by their definitions."""

import math
from collections.abc import Callable

import numpy as np

from kerndex.dtypes import Array
from kerndex.errors import ArgumentError, unknown

_erf = np.vectorize(math.erf, otypes=[np.float64])

# An activation's index is its code in problems, so new ones go last.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def activation_name(value: object) -> str | None:
    """The activation that a user's `value` names, or None for none."""
    name = str(value).strip().lower()
    if name not in ACTIVATIONS:
        raise ArgumentError(unknown("activation", value, ACTIVATIONS))
    return None if name == "none" else name


def activation_code(name: str | None) -> int:
    """The code in problems of the activation of that `name`."""
    return list(ACTIVATIONS).index(name or "none")
