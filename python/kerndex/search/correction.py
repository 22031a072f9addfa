"""Learns from the timings so far where the cost model errs.

A model is fitted to the instances that ship, and a search that trusted it would go just where it
is too hopeful. Its error is taken to be a sum over an instance's traits, such as "stages is 3":
one part for all problems, and a smaller one for each.
"""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from kerndex.dtypes import Array
from kerndex.instance import Instance
from kerndex.keys import Integer, Shape
from kerndex.ops import op_named

# Ridge regression's penalties on the two parts, as so many timings that saw no error.
_SHARED_PENALTY, _OWN_PENALTY = 20.0, 8.0
# A timing that is so many times its problem's best says little about those that might win.
_RELEVANT = 1.4


def traits_of(instance: Instance) -> dict[object, float]:
    """Each value of the `instance`, and the size of each number and of ratios between shapes."""
    keys, traits, shapes = op_named(instance.op).keys, dict[object, float](), {}
    for name, value in instance.params.items():
        traits[name, str(value)] = 1
        if isinstance(keys[name].kind, Shape):
            shapes[name] = list(map(int, value.split("x")))
            traits |= {(name, *axis): 1 for axis in enumerate(shapes[name])}
            traits[name] = math.log2(math.prod(shapes[name]))
        elif isinstance(keys[name].kind, Integer):
            traits[name] = 2 * math.log2(1 + value)
    for (name, extents), (other, others) in combinations(shapes.items(), 2):
        if len(extents) == len(others):
            traits[name, other, math.prod(extents[:2]) // math.prod(others[:2])] = 1
    return traits


class Correction:
    """From the `times` of some instances, and the model's `estimates`, each by problem."""

    def __init__(self, times: Mapping[Instance, Array], estimates: Array) -> None:
        traits = list(map(traits_of, times))
        self._places = {name: at for at, name in enumerate({n: 0 for own in traits for n in own})}
        rows = np.reshape(list(map(self._row, traits)), (len(traits), len(self._places)))
        table = np.reshape(list(times.values()), estimates.shape)
        with np.errstate(all="ignore"):
            errors = np.log(table / estimates)
        counts = np.isfinite(errors) & (table <= _RELEVANT * table.min(axis=0, initial=np.inf))
        # Each problem has an error of its own, whatever the instance, so only differences count.
        samples = [(rows[own], errors[own, at]) for at, own in enumerate(counts.T)]
        means = [(_mean(x), _mean(y)) for x, y in samples]
        centred = [(x - a, y - b) for (x, y), (a, b) in zip(samples, means, strict=True)]
        all_x, all_y = map(np.concatenate, zip(*centred, strict=True))
        shared = _ridge(all_x, all_y, _SHARED_PENALTY)
        weights = [shared + _ridge(x, y - x @ shared, _OWN_PENALTY) for x, y in centred]
        self._weights = np.array(weights)
        self._offsets = np.array([b - a @ own for (a, b), own in zip(means, weights, strict=True)])

    def _row(self, traits: Mapping[object, float]) -> Array:
        row = np.zeros(len(self._places))
        for name in traits.keys() & self._places.keys():
            row[self._places[name]] = traits[name]
        return row

    def factors(self, instance: Instance) -> Array:
        """What the `instance` should take, as a multiple of the model's time for each problem."""
        return np.asarray(np.exp(self._weights @ self._row(traits_of(instance)) + self._offsets))


def _mean(values: Array) -> Array:
    return np.asarray(values.sum(axis=0) / max(len(values), 1))


def _ridge(x: Array, y: Array, penalty: float) -> Array:
    return np.asarray(np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y))
