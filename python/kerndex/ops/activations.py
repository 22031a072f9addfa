"""The activations, by their definitions."""

import math
from collections.abc import Callable

import numpy as np

from kerndex.errors import ArgumentError, unknown
from kerndex.ops.base import Array

_erf = np.vectorize(math.erf, otypes=[np.float64])

# The order gives each its number in problems, as in tile/types.h.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def activation_name(value: object) -> str | None:
    name = str(value).strip().lower()
    if name not in ACTIVATIONS:
        raise ArgumentError(unknown("activation", value, ACTIVATIONS))
    return None if name == "none" else name


def activation_code(name: str | None) -> int:
    return list(ACTIVATIONS).index(name or "none")
