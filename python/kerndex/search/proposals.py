"""Which instances to build next: a climb from each problem's fastest, led by the cost model."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from kerndex.catalog import SPLITS
from kerndex.dtypes import Array
from kerndex.errors import ManifestError
from kerndex.instance import Instance
from kerndex.keys import Choice, Flag, Kind, Shape
from kerndex.manifest import manifest_text, read_text
from kerndex.ops import op_named, op_of
from kerndex.problems import fields_of
from kerndex.search.correction import Correction
from kerndex.search.neighbours import neighbours, with_blocks
from kerndex.select.bulk import OTHER_SIGNATURE, Batch
from kerndex.targets import Target

# A round climbs so many steps.
_STEPS = 3
# Each step must pay for itself, or a proposal would collect changes that do nothing.
_STEP_COST = 1.005
# A change of no shape that gains less than this by the model is one that only a timing can judge.
_GAIN = 0.99
# It is tried on one instance. Until it has gained there, it is taken to cost the others so much.
_UNPROVEN = 1.1


class _Estimates(NamedTuple):
    """By problem: the cost model's time, and whether the types, layouts and fusions match."""

    microseconds: Array
    matches: Array


class Proposer:
    """Proposes instances of `target` for some `problems`, on so many `compute_units`."""

    def __init__(self, target: Target, problems: Sequence[Any], compute_units: int) -> None:
        self._problems, self._units = problems, compute_units
        columns: dict[str, list[int]] = {}
        for column, problem in enumerate(problems):
            columns.setdefault(op_of(problem).name, []).append(column)
        self._batches = {
            op: (own, Batch([fields_of(problems[column]) for column in own]))
            for op, own in columns.items()
        }
        self._estimates: dict[Instance, _Estimates] = {}
        self._neighbours: dict[Instance, list[Instance]] = {}
        # The changes of a word, such as a layout, that were seen to compute something else.
        self._foreign: set[object] = set()
        self._fitted: dict[tuple[object, int], list[Instance]] = {}
        # For each change that only a timing can judge, the parent and child that are to show it.
        self._probes: dict[object, tuple[Instance, Instance]] = {}
        self._penalties: dict[Instance, float] = {}
        self._suggested = list(dict.fromkeys(_suggestions(target, problems)))

    @property
    def considered(self) -> int:
        """How many instances it has given to the cost model."""
        return len(self._estimates)

    def _estimate(self, instance: Instance) -> _Estimates:
        if instance not in self._estimates:
            microseconds, distance = np.full((2, len(self._problems)), np.inf)
            columns, batch = self._batches[instance.op]
            with suppress(ArithmeticError):
                microseconds[columns], _, distance[columns] = batch.judge(
                    instance, SPLITS, self._units
                )
            self._estimates[instance] = _Estimates(microseconds, distance < OTHER_SIGNATURE)
        return self._estimates[instance]

    def _neighbours_of(self, parent: Instance) -> list[Instance]:
        """Those that accept one of the problems."""
        if parent not in self._neighbours:
            found = self._neighbours[parent] = []
            signature = self._estimate(parent).matches.tobytes()
            for child in dict.fromkeys(neighbours(parent)):
                words = _values(child, Choice, Flag) - _values(parent, Choice, Flag)
                if (signature, words) in self._foreign:
                    continue
                microseconds, matches = self._estimate(child)
                if words and not matches.any():
                    self._foreign.add((signature, words))
                elif np.isfinite(microseconds).any():
                    found.append(child)
        return self._neighbours[parent]

    def _fitted_to(self, parent: Instance, column: int, deadline: float) -> list[Instance]:
        """The `parent` with each block that its op fits to the problem in that `column`."""
        key = _values(parent, Choice, Flag), column
        if key not in self._fitted and time.monotonic() < deadline:
            op, fields = op_named(parent.op), fields_of(self._problems[column])[0]
            blocks = op.fitted_blocks(parent.config, op.fields(*fields), self._units)
            self._fitted[key] = list(dict.fromkeys(with_blocks(parent, blocks)))
        return self._fitted.get(key, [])

    def unmodelled(self, parent: Instance, child: Instance, known: dict[Instance, Array]) -> float:
        """The factor that the model misses from `parent` to `child`, by the `known` times."""
        before, after = (self._estimate(own).microseconds for own in (parent, child))
        if _values(parent, Shape) != _values(child, Shape) or (after < before * _GAIN).any():
            return 1
        change = _values(child, Kind) - _values(parent, Kind)
        if change not in self._probes:
            # A round takes only one child with its parent's shapes, so each parent gets one.
            waiting = [old for old, new in self._probes.values() if new not in known]
            if parent not in known or parent in waiting:
                return _UNPROVEN
            self._probes[change] = parent, child
        old, new = self._probes[change]
        if new not in known:
            return 1 if new == child else _UNPROVEN
        both = np.isfinite(known[old]) & np.isfinite(known[new])
        ratio = float(np.median(known[new][both] / known[old][both])) if both.any() else 1
        return ratio if ratio < _GAIN else _UNPROVEN

    def correction(self, known: dict[Instance, Array]) -> Correction:
        """What the `known` times show of the cost model's errors."""
        useful = {own: times for own, times in known.items() if np.isfinite(times).any()}
        estimates = [self._estimate(own).microseconds for own in useful]
        return Correction(useful, np.reshape(estimates, (len(useful), len(self._problems))))

    def propose(
        self, known: dict[Instance, Array], starts: int, slack: float, each: int, deadline: float
    ) -> list[Instance]:
        """New instances, the most promising first. The problems take turns, in their order.

        `known` has the times, by problem, of the instances that are declared or were tried:
        measured or modelled, and infinite where it is of no use. Each step of the climb goes from
        so many `starts`, a problem's best so far. A problem gets up to `each` proposals, which are
        predicted to take under `slack` times its best. The climb ends early at the `deadline`, a
        time of `time.monotonic`.
        """
        correction = self.correction(known)
        best = np.min([np.full(len(self._problems), np.inf), *known.values()], axis=0)
        predicted, penalties = dict(known), dict[Instance, float]()

        def predict(instance: Instance, penalty: float) -> None:
            if instance not in predicted:
                penalties[instance] = penalty * _STEP_COST
                factors = correction.factors(instance) * penalties[instance]
                predicted[instance] = self._estimate(instance).microseconds * factors

        for instance in self._suggested:
            predict(instance, 1)
        for column, fastest in enumerate(_rankings(known, np.full_like(best, np.inf), 1)):
            for parent in fastest:
                for child in self._fitted_to(parent, column, deadline):
                    predict(child, 1)
        for _ in range(_STEPS):
            parents = _in_turns(_rankings(predicted, np.full_like(best, np.inf), starts))
            for parent in (*parents, *self._suggested):
                if time.monotonic() < deadline or parent in self._neighbours:
                    for child in self._neighbours_of(parent):
                        if child not in predicted:
                            penalty = penalties.get(parent, 1)
                            predict(child, penalty * self.unmodelled(parent, child, known))
        # An instance stays in the running when the one that led to it turns out to be of no use.
        self._penalties |= penalties
        for instance, penalty in self._penalties.items():
            predict(instance, penalty / _STEP_COST)
        new = {own: times for own, times in predicted.items() if own not in known}
        return _in_turns(_rankings(new, best * slack, each))


def _suggestions(target: Target, problems: Sequence[Any]) -> Iterator[Instance]:
    """Each op's own entry for a problem, which is the only start where nothing is declared."""
    entries = (
        (op_of(problem).name, {"targets": target.name} | op_of(problem).suggest(problem, target))
        for problem in problems
    )
    for text in dict.fromkeys(manifest_text(op, [entry]) for op, entry in entries):
        with suppress(ManifestError):
            yield from read_text(text)


def _values(instance: Instance, *kinds: type) -> frozenset[tuple[str, Any]]:
    keys = op_named(instance.op).keys
    items = instance.params.items()
    return frozenset((name, str(own)) for name, own in items if isinstance(keys[name].kind, kinds))


def _rankings(times: dict[Instance, Array], limits: Array, count: int) -> Iterator[list[Instance]]:
    """For each problem, its `count` fastest instances under its limit."""
    instances, table = list(times), np.reshape(list(times.values()), (len(times), len(limits)))
    for column, limit in zip(table.T, limits, strict=True):
        rows = np.argsort(column, kind="stable")[: (column < limit).sum()]
        yield list(islice(_varied(instances[row] for row in rows), count))


def _varied(instances: Iterable[Instance]) -> Iterator[Instance]:
    """The first with each set of shapes. The model often cannot tell the others from it."""
    seen = set()
    for instance in instances:
        if (shapes := _values(instance, Shape) or instance) not in seen:
            seen.add(shapes)
            yield instance


def _in_turns(rankings: Iterable[list[Instance]]) -> list[Instance]:
    return list(dict.fromkeys(own for turn in zip_longest(*rankings) for own in turn if own))
