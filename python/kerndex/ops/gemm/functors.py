"""The named elementwise functors. templates/pipeline/functors.h has the same for the device."""

import math
import numbers
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerndex.errors import ArgumentError, unknown
from kerndex.ops.activations import ACTIVATIONS, activation_name
from kerndex.ops.base import Array

PASS_THROUGH = "pass_through"
# By value, Ds, alpha and beta. The order gives each its number in problems.
FUNCTORS: dict[str, Callable[[Array, Sequence[Array], float, float], Any]] = {
    PASS_THROUGH: lambda x, ds, alpha, beta: x,
    "scale": lambda x, ds, alpha, beta: alpha * x,
    "add": lambda x, ds, alpha, beta: x + sum(ds),
    "multiply": lambda x, ds, alpha, beta: math.prod(ds, start=x),
    "bilinear": lambda x, ds, alpha, beta: alpha * x + beta * sum(ds),
}
# A project adds its own to FUNCTORS, WITHOUT_DS and NAMES.
SHIPPED = tuple(FUNCTORS)
WITHOUT_DS = [PASS_THROUGH, "scale"]
WITHOUT_SCALARS = (PASS_THROUGH, "add", "multiply")
ALIASES = {"bias": "add", "passthrough": PASS_THROUGH}

_NUMBER = r"\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)\s*"
_WITH_SCALARS = re.compile(rf"([\w-]+)\({_NUMBER}(?:,{_NUMBER})?\)")


def _spelling(functor: str, activation: str) -> str:
    if activation == "none":
        return functor
    return activation if functor == PASS_THROUGH else f"{functor}_{activation}"


def names_of(functor: str) -> dict[str, tuple[str, str]]:
    """Each name, such as add_relu, as its functor and its activation."""
    return {_spelling(functor, activation): (functor, activation) for activation in ACTIVATIONS}


def functor_code(functor: str) -> int:
    """Its number in problems. A project's comes from its name, so no order of loading moves it."""
    own = len(SHIPPED) + zlib.crc32(functor.encode())
    return SHIPPED.index(functor) if functor in SHIPPED else own


NAMES = {name: parts for functor in FUNCTORS for name, parts in names_of(functor).items()}
OPERAND_OPS = tuple(name for name, (functor, _) in NAMES.items() if functor in WITHOUT_DS)


@dataclass(frozen=True)
class Functor:
    """pass_through: x. scale: alpha x. add (or bias): x + the Ds. multiply: x times the Ds.
    bilinear: alpha x + beta (the Ds' sum). An activation may follow (add_relu) or stand alone.
    """

    name: str = PASS_THROUGH
    alpha: float = 1.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        name = str(self.name).strip().lower().replace("-", "_")
        first, underscore, rest = name.partition("_")
        name = ALIASES.get(first, first) + underscore + rest
        if name not in NAMES:
            raise ArgumentError(
                unknown("functor", self.name, NAMES)
                + f"; there are {', '.join(FUNCTORS)}, each with an activation or without"
            )
        vars(self)["name"] = name
        for scalar, users in (("alpha", ("scale", "bilinear")), ("beta", ("bilinear",))):
            value = getattr(self, scalar)
            if not isinstance(value, numbers.Real | np.floating) or not abs(float(value)) < 3.4e38:
                raise ArgumentError(f"{scalar} must be a finite number, not {value!r}")
            if value != 1 and self.kind in SHIPPED and self.kind not in users:
                raise ArgumentError(f"{name} has no {scalar}; {' and '.join(users)} do")
            vars(self)[scalar] = float(np.float32(value))

    def __str__(self) -> str:
        return f"{self.name}({self.alpha}, {self.beta})"

    @classmethod
    def of(cls, value: Any) -> "Functor":
        """From a Functor, a name, or text with the scalars, such as bilinear(0.5, 2)."""
        if value is None or isinstance(value, cls):
            return value or _NOTHING
        written = _WITH_SCALARS.fullmatch(str(value).strip())
        if written is None:
            return cls(value)
        name, *scalars = written.groups()
        return cls(name, *(float(scalar) for scalar in scalars if scalar))

    @property
    def kind(self) -> str:
        return NAMES[self.name][0]

    @property
    def activation(self) -> str | None:
        return activation_name(NAMES[self.name][1])

    def without_activation(self) -> "Functor":
        return self if self.name == self.kind else replace(self, name=self.kind)

    def combine(self, x: Array, ds: Sequence[Array] = ()) -> Array:
        return np.asarray(FUNCTORS[self.kind](x, ds, self.alpha, self.beta))

    def error_bound(self, x: Array, error: Array, ds: Sequence[Array], unit: float) -> Array:
        """How many units its f32 result may be off, given x off by `error`, one rounding a unit."""
        sizes = [np.abs(d) for d in ds]
        if self.kind in SHIPPED:
            bound = replace(self, alpha=abs(self.alpha), beta=abs(self.beta))
            return bound.combine(error / unit, sizes)
        # Nothing is known of a project's formula, so its slope is probed.
        value = self.combine(x, ds)
        below, above = (np.abs(self.combine(x + gap, ds) - value) for gap in (-error, error))
        return np.asarray(np.fmax(below, above) / unit + 4 * sum(sizes, np.abs(value) + np.abs(x)))


_NOTHING = Functor()
