"""The named elementwise functors. templates/pipeline/functors.h has the same for the device."""

import math
import numbers
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerndex.dtypes import Array
from kerndex.errors import ArgumentError, unknown
from kerndex.pipeline.activations import (
    ACTIVATION_ALIASES,
    ACTIVATIONS,
    FIRST_ACTIVATIONS,
    activation_name,
)

PASS_THROUGH = "pass_through"
# The most D tensors that an epilogue takes.
MAX_DS = 8
ALIASES = {"bias": "add", "passthrough": PASS_THROUGH}

_NUMBER = r"\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)\s*"
_WITH_SCALARS = re.compile(rf"([\w-]+)\({_NUMBER}(?:,{_NUMBER})?\)")


@dataclass(frozen=True)
class FunctorKind:
    """An elementwise formula of a value, that element of each D tensor, alpha and beta."""

    name: str
    # The formula in NumPy.
    reference: Callable[[Array, Sequence[Array], float, float], Any]
    # How many D tensors it takes. None: one or more.
    ds: int | None = None
    # Which of alpha and beta it reads.
    scalars: tuple[str, ...] = ()
    # A project's formula in C++. The shipped ones are in functors.h.
    device: str | None = None

    @property
    def takes_ds(self) -> bool:
        """Whether it needs D tensors."""
        return self.ds != 0


class FunctorRegistry(Mapping[str, FunctorKind]):
    """The kinds of functor by name: the `shipped` ones, and then those that projects add."""

    def __init__(self, *shipped: FunctorKind) -> None:
        self._kinds: dict[str, FunctorKind] = {}
        self._fused: dict[str, tuple[str, str]] = {}
        for kind in shipped:
            self.add(kind)
        self.shipped = tuple(self)

    def __getitem__(self, name: str) -> FunctorKind:
        return self._kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def add(self, kind: FunctorKind) -> None:
        """Adds a `kind`, alone and followed by each activation, unless such a name is taken."""
        fused = {_spelling(kind.name, after): (kind.name, after) for after in ACTIVATIONS}
        first_word = kind.name.partition("_")[0]
        if fused.keys() & {*self._fused, "none"} or first_word in ALIASES:
            raise ArgumentError(f"the name {kind.name} is taken by another functor")
        self._kinds[kind.name] = kind
        self._fused |= fused

    def remove(self, name: str) -> None:
        """Takes back the kind of that `name`, when its project fails to load."""
        del self._kinds[name]
        self._fused = {fused: parts for fused, parts in self._fused.items() if parts[0] != name}

    @property
    def fused_names(self) -> Collection[str]:
        """Each kind with each activation, such as add, add_relu and relu."""
        return self._fused.keys()

    def split(self, fused_name: str) -> tuple[str, str]:
        """The kind and the activation of a `fused_name`: add_relu is add and relu."""
        return self._fused[fused_name]

    def code(self, name: str) -> int:
        """The code in problems of the kind of that `name`.

        A project's is a hash of the name, so that the order of loading does not change it.
        """
        if name in self.shipped:
            return self.shipped.index(name)
        return len(self.shipped) + zlib.crc32(name.encode())


def _spelling(functor: str, activation: str) -> str:
    if activation == "none":
        return functor
    return activation if functor == PASS_THROUGH else f"{functor}_{activation}"


# Stored libraries and tuning files hold the codes, which follow from this order.
FUNCTORS = FunctorRegistry(
    FunctorKind(PASS_THROUGH, lambda x, ds, alpha, beta: x, ds=0),
    FunctorKind("scale", lambda x, ds, alpha, beta: alpha * x, ds=0, scalars=("alpha",)),
    FunctorKind("add", lambda x, ds, alpha, beta: x + sum(ds)),
    FunctorKind("multiply", lambda x, ds, alpha, beta: math.prod(ds, start=x)),
    FunctorKind(
        "bilinear", lambda x, ds, alpha, beta: alpha * x + beta * sum(ds), scalars=("alpha", "beta")
    ),
)
# What a_op and b_op may be. An index here is a code in problems too, so those of version 1 lead.
_OPERAND_KINDS = (PASS_THROUGH, "scale")
OPERAND_OPS = (
    *(_spelling(kind, after) for kind in _OPERAND_KINDS for after in FIRST_ACTIVATIONS),
    *(
        _spelling(kind, after)
        for after in ACTIVATIONS
        if after not in FIRST_ACTIVATIONS
        for kind in _OPERAND_KINDS
    ),
)


@dataclass(frozen=True)
class Functor:
    """An elementwise function, for GEMM's `a_op`, `b_op` and `epilogue`.

    Args:
        name: pass_through is x; scale is alpha x; add (or bias) is x + the Ds; multiply is x times
            the Ds; bilinear is alpha x + beta (the Ds' sum). An activation may follow, as in
            add_relu, or stand alone.
        alpha: For scale and bilinear.
        beta: For bilinear.
    """

    name: str = PASS_THROUGH
    alpha: float = 1.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        name = str(self.name).strip().lower().replace("-", "_")
        first, underscore, rest = name.partition("_")
        name = ALIASES.get(first, first) + underscore + rest
        for alias, activation in ACTIVATION_ALIASES.items():
            if name.endswith(alias) and name not in FUNCTORS.fused_names:
                name = name.removesuffix(alias) + activation
        if name not in FUNCTORS.fused_names:
            raise ArgumentError(
                unknown("functor", self.name, FUNCTORS.fused_names)
                + f"; there are {', '.join(FUNCTORS)}, each with an activation or without"
            )
        vars(self)["name"] = name
        for scalar in ("alpha", "beta"):
            value = getattr(self, scalar)
            if not isinstance(value, numbers.Real | np.floating) or not abs(float(value)) < 3.4e38:
                raise ArgumentError(f"{scalar} must be a finite number, not {value!r}")
            if value != 1 and scalar not in FUNCTORS[self.kind].scalars:
                users = (kind for kind in FUNCTORS.shipped if scalar in FUNCTORS[kind].scalars)
                raise ArgumentError(f"{name} has no {scalar}; {' and '.join(users)} do")
            vars(self)[scalar] = float(np.float32(value))

    def __str__(self) -> str:
        return f"{self.name}({self.alpha}, {self.beta})"

    @classmethod
    def of(cls, value: Any) -> "Functor":
        """From a `value` that is a Functor, a name, or text such as bilinear(0.5, 2)."""
        if value is None or isinstance(value, cls):
            return value or _NOTHING
        written = _WITH_SCALARS.fullmatch(str(value).strip())
        if written is None:
            return cls(value)
        name, *scalars = written.groups()
        return cls(name, *(float(scalar) for scalar in scalars if scalar))

    @property
    def kind(self) -> str:
        """Its name without the activation."""
        return FUNCTORS.split(self.name)[0]

    @property
    def activation(self) -> str | None:
        """The activation that follows it, if any."""
        return activation_name(FUNCTORS.split(self.name)[1])

    def without_activation(self) -> "Functor":
        """The same functor, with no activation after it."""
        return self if self.name == self.kind else replace(self, name=self.kind)

    def combine(self, x: Array, ds: Sequence[Array] = ()) -> Array:
        """Its value for `x` and the D tensors `ds`, before the activation."""
        return np.asarray(FUNCTORS[self.kind].reference(x, ds, self.alpha, self.beta))

    def error_bound(self, x: Array, error: Array, ds: Sequence[Array], unit: float) -> Array:
        """How far `combine` may be off in f32, for an `x` that is off by `error`, and these `ds`.

        The result is in multiples of `unit`, the relative error of one rounding.
        """
        sizes = [np.abs(d) for d in ds]
        if self.kind in FUNCTORS.shipped:
            bound = replace(self, alpha=abs(self.alpha), beta=abs(self.beta))
            return bound.combine(error / unit, sizes)
        # Nothing is known of a project's formula, so its slope is probed.
        value = self.combine(x, ds)
        below, above = (np.abs(self.combine(x + gap, ds) - value) for gap in (-error, error))
        return np.asarray(np.fmax(below, above) / unit + 4 * sum(sizes, np.abs(value) + np.abs(x)))


_NOTHING = Functor()
