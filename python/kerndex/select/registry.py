"""Queries and selection over the instances of several targets. Needs no build and no GPU."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from kerndex.catalog import catalog_of
from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, NoInstanceError, unknown
from kerndex.instance import Instance
from kerndex.manifest import read_manifests
from kerndex.ops import all_ops, op_named, op_of
from kerndex.select.explanation import Explanation
from kerndex.select.selector import Choice, Query, Selector
from kerndex.signature.layout import whole
from kerndex.targets import TARGETS, Target, target_named

REMEMBERED = 4096
_MOST_IN_32_BITS = 2**31 - 1


class Registry:
    """Lists and chooses instances. It has one of the `selectors` for each target.

    With `batch_invariant`, its choices give a token the same bits in any batch.
    """

    def __init__(self, selectors: Iterable[Selector], batch_invariant: bool = False) -> None:
        if not isinstance(batch_invariant, bool):
            raise ArgumentError(f"batch_invariant must be True or False, not {batch_invariant!r}")
        self._batch_invariant = batch_invariant
        self._selectors = {selector.target.name: selector for selector in selectors}
        self._choose = lru_cache(REMEMBERED)(self._choose_anew)

    @property
    def targets(self) -> list[str]:
        """The names of the targets that have instances."""
        return list(self._selectors)

    @property
    def batch_invariant(self) -> bool:
        """Whether a token's result has the same bits whatever else is in the batch."""
        return self._batch_invariant

    def instances(
        self, op: str | None = None, target: str | None = None, dtype: Any = None, **params: Any
    ) -> list[Instance]:
        """The instances that match every argument that is given.

        Args:
            op: An op's name, such as "gemm".
            target: A target's name, such as "gfx942".
            dtype: The type of the first input, as a name or a NumPy or PyTorch dtype.
            **params: Values of manifest keys, as `Instance.params` spells them: tile="64x64x32".
        """
        ops = all_ops() if op is None else {op_named(op).name: op_named(op)}
        keys = {name: key for known in ops.values() for name, key in known.keys.items()}
        for name in params.keys() - keys.keys():
            raise ArgumentError(unknown("key", name, keys))
        selectors = (
            self._selectors.values() if target is None else [self._selector(target_named(target))]
        )
        wanted = None if dtype is None else dtype_name(dtype)
        return [
            instance
            for selector in selectors
            for instance in selector.catalog.instances
            if instance.op in ops
            and wanted in (None, instance.dtype)
            and all(instance.params.get(key) == value for key, value in params.items())
        ]

    def select(
        self,
        problem: Any,
        target: str | None = None,
        *,
        instance: str | None = None,
        k_batch: int | None = None,
        compute_units: int | None = None,
    ) -> Choice:
        """The instance and k_batch that would run a problem.

        Args:
            problem: The problem, such as `kerndex.Gemm(16, 1280, 8192, "bf16")`.
            target: The target. By default, that of the GPU that is present, or the only one.
            instance: An instance or its id, to force it.
            k_batch: Into how many slices to split the work, to force that.
            compute_units: How many to plan for. By default, those of the GPU that is present, or
                of the target's largest card.

        Raises:
            NoInstanceError: If none accepts it. The message has the fix, and then the causes.
        """
        return self._choose(*self._query(problem, target, instance, k_batch, compute_units))

    def explain(
        self,
        problem: Any,
        target: str | None = None,
        *,
        instance: str | None = None,
        k_batch: int | None = None,
        compute_units: int | None = None,
    ) -> Explanation:
        """Why `select` chooses as it does: the records, the ranking and each refusal's cause.

        `problem`, `target`, `instance`, `k_batch` and `compute_units` are as for `select`. Where
        that would raise NoInstanceError, this returns an Explanation whose `choice` is None.
        """
        return Explanation(*self._query(problem, target, instance, k_batch, compute_units))

    def _query(
        self, problem: Any, target: str | None, instance: Any, k_batch: Any, compute_units: Any
    ) -> tuple[Selector, Query]:
        op_of(problem)
        known = self._selectors.get(target) if isinstance(target, str) else None
        selector = known or self._selector(
            self._default_target() if target is None else target_named(target)
        )
        if compute_units is None:
            compute_units = self._compute_units(selector.target)
        return selector, Query(
            problem,
            whole("compute_units", compute_units, 1, _MOST_IN_32_BITS),
            None if instance is None else str(getattr(instance, "id", instance)),
            None if k_batch is None else whole("k_batch", k_batch, 1, _MOST_IN_32_BITS),
            self._batch_invariant,
        )

    @staticmethod
    def _choose_anew(selector: Selector, query: Query) -> Choice:
        choice = selector.choose(query)
        if choice is None:
            raise NoInstanceError(Explanation(selector, query).as_error())
        return choice

    def _selector(self, target: Target) -> Selector:
        if target.name not in self._selectors:
            others = f", only for {', '.join(self.targets)}" if self.targets else ""
            raise ArgumentError(f"there are no instances for {target.name}{others}")
        return self._selectors[target.name]

    def _compute_units(self, target: Target) -> int:
        return target.compute_units

    def _default_target(self) -> Target:
        """A target and its emulator hold the same instances, so the two leave no doubt."""
        targets = [selector.target for selector in self._selectors.values()]
        if len({target.real for target in targets}) != 1:
            raise ArgumentError(
                f"name a target, one of {', '.join(self.targets)}"
                if targets
                else "no instance is declared"
            )
        return min(targets, key=lambda target: target.emulated)


class Card(NamedTuple):
    """A target's instances, and the size of the GPU to choose for."""

    selector: Selector
    compute_units: int


def card_of(
    registry: Registry, target: str | None = None, compute_units: int | None = None
) -> Card:
    """The instances that `registry` has for a `target`, on so many `compute_units`.

    The defaults are those of `select`. It is no method, since a registry's methods are public.
    """
    known = registry._default_target() if target is None else target_named(target)
    return Card(registry._selector(known), compute_units or registry._compute_units(known))


class ManifestRegistry(Registry):
    """Lists and chooses as a build of some manifests would, with nothing compiled.

    Args:
        path: A manifest, or a folder of them. By default, the shipped ones.
        batch_invariant: As for `kerndex.load`.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, batch_invariant: bool = False
    ) -> None:
        by_target: dict[str, list[Instance]] = {}
        for instance in read_manifests(path):
            by_target.setdefault(instance.target, []).append(instance)
        super().__init__(
            (Selector(catalog_of(TARGETS[name], mine)) for name, mine in by_target.items()),
            batch_invariant,
        )

    def _selector(self, target: Target) -> Selector:
        if not target.emulated:
            return super()._selector(target)
        real = super()._selector(target.real).catalog.instances
        return Selector(
            catalog_of(target, [replace(instance, target=target.name) for instance in real])
        )
