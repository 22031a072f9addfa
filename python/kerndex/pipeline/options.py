"""The options that the signatures of several ops have: an activation, and a functor."""

from collections.abc import Collection
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number
from kerndex.pipeline.activations import (
    ACTIVATION_ALIASES,
    ACTIVATIONS,
    GATE_ACTIVATIONS,
    is_newer_activation,
)
from kerndex.pipeline.functors import ALIASES, FUNCTORS, OPERAND_OPS, PASS_THROUGH, Functor
from kerndex.signature import Option
from kerndex.signature.parameters import Parameter
from kerndex.signature.symbols import float_bits, lookup, otherwise
from kerndex.signature.words import Words


class ActivationOption(Option):
    """An op's `activation`."""

    def __init__(self, what: str, default: str | None = None, gated: bool = False) -> None:
        """`what` it is applied to, its `default`, and whether the op has an up projection."""
        names = GATE_ACTIVATIONS if gated else tuple(ACTIVATIONS)
        doc = f"Applied to {what}: {', '.join(names)}."
        super().__init__(doc, names, default, aliases=ACTIVATION_ALIASES)

    def fields(self, value: Any) -> dict[str, Number]:
        """The code of that `value`, and whether a library of format 1 lacks it."""
        return super().fields(value) | {"newer_activation": is_newer_activation(value)}


class _TracedFunctor(NamedTuple):
    name: Number
    kind: Number
    activation: Number
    alpha: Number
    beta: Number

    def without_activation(self) -> "_TracedFunctor":
        return self._replace(name=self.kind, activation=None)


class FunctorOption(Parameter):
    """A Functor, its name, or text such as bilinear(0.5, 2)."""

    def __init__(
        self, doc: str, names: Collection[str], default: Any = lambda p: PASS_THROUGH
    ) -> None:
        """`names` are the legal ones, and `default` gives a name from the problem."""
        super().__init__(doc, default, option=True)
        self.names = names

    def clean(self, value: Any) -> Functor:
        """The Functor that a user's `value` means, if it is a legal one."""
        functor = Functor.of(value)
        if functor.name not in self.names:
            raise ArgumentError(unknown(self.name, functor.name, self.names))
        return functor

    def read(self, words: Words) -> Any:
        """The functor as traced values, read from a C caller's `words`."""
        functors = {name: Functor(name) for name in self.names}
        for alias, kind in (ALIASES | ACTIVATION_ALIASES | {"none": PASS_THROUGH}).items():
            functors |= {text.replace(kind, alias, 1): own for text, own in functors.items()}

        def part(name: str) -> Any:
            spellings = {text: getattr(own, name) for text, own in functors.items()}
            head, kinds = ("head", 0, 0), list(dict.fromkeys(own.kind for own in functors.values()))
            return words.read(
                self.name, "choice", None, spellings=spellings, listing=kinds, piece=head
            )

        one, kind, scalars = float_bits(1), part("kind"), []
        for place, name in enumerate(("alpha", "beta")):
            piece = ("argument", place, 2)
            bits = words.read(self.name, "scalar", one, least=-3.4e38, most=3.4e38, piece=piece)
            takes = lookup(
                kind, FUNCTORS, {key: name in own.scalars for key, own in FUNCTORS.items()}.get
            )
            words.check((bits == one) | takes, f"the {self.name} {kind} has no {name}")
            scalars.append(bits)
        return _TracedFunctor(part("name"), kind, part("activation"), *scalars)

    def complete(self, p: Any, value: Any) -> Any:
        """The `value`, or else the default for the problem `p`."""
        if not isinstance(value, _TracedFunctor):
            return value or Functor.of(None if (name := self.default(p)) == PASS_THROUGH else name)
        name, kind = (otherwise(own, self.default(p)) for own in value[:2])
        return value._replace(name=name, kind=kind)

    def fields(self, value: Any) -> dict[str, Number]:
        """The code of that `value`'s kind, and its scalars."""
        scalars = {"alpha_bits": float_bits(value.alpha), "beta_bits": float_bits(value.beta)}
        return {"functor": lookup(value.kind, FUNCTORS, FUNCTORS.code)} | scalars


class OperandOption(FunctorOption):
    """The `a_op` or `b_op` of a product."""

    def __init__(self, operand: str) -> None:
        """`operand` is a or b."""
        doc = f"A functor for {operand.upper()}'s elements: scale, an activation, or both."
        super().__init__(doc, OPERAND_OPS)
        self._alpha = f"{operand}_alpha_bits"

    def fields(self, value: Any) -> dict[str, Number]:
        """The code of that `value`, and its scalar."""
        code = lookup(value.name, OPERAND_OPS, OPERAND_OPS.index)
        return {self.name: code, self._alpha: float_bits(value.alpha)}
