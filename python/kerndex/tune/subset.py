"""The fewest instances that keep a workload's total time, and each problem's, within limits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerndex.dtypes import Array

# The search gives up on a proof after looking at this many times. A step costs at least the second.
_EFFORT, _LEAST_A_STEP = 2 * 10**8, 5000


class Limits(NamedTuple):
    """The most time that each problem may take, and that their weighted sum may."""

    each: Array
    total: float


class Subset(NamedTuple):
    """The rows that were chosen, and whether it was proved that fewer will not do."""

    members: list[int]
    is_smallest: bool


class _Search:
    def __init__(self, times: Array, weights: Array, limits: Limits) -> None:
        self._times, self._weights, self._limits = times, weights, limits
        self._serves = times <= limits.each
        self.steps_left = _EFFORT // max(times.size, _LEAST_A_STEP)

    def suffices(self, current: Array) -> bool:
        each, total = self._limits
        return bool((current <= each).all() and current @ self._weights <= total)

    def worth_adding(self, current: Array, allowed: Array, room: int) -> Iterator[int]:
        """Any answer with `room` more of those allowed has one of these. The likeliest is first."""
        gains = np.maximum(current - self._times[allowed], 0) @ self._weights
        order = np.argsort(-gains, kind="stable")
        allowed, gains = allowed[order], gains[order]
        serves = self._serves[allowed][:, current > self._limits.each]
        if serves.shape[1]:
            # The problem that the fewest can serve needs one of them.
            serves = serves[:, np.argsort(serves.sum(axis=0), kind="stable")]
            if _needed(serves) <= room:
                yield from allowed[serves[:, 0]]
        else:
            excess = current @ self._weights - self._limits.total
            for place, member in enumerate(allowed):
                if gains[place : place + room].sum() < excess * (1 - 1e-9):
                    return
                yield member

    def complete(self, current: Array, allowed: Array, room: int) -> list[int] | None:
        if self.suffices(current):
            return []
        self.steps_left -= 1
        for member in self.worth_adding(current, allowed, room) if room else ():
            if self.steps_left < 0:
                break
            allowed = allowed[allowed != member]
            rest = self.complete(np.minimum(current, self._times[member]), allowed, room - 1)
            if rest is not None:
                return [int(member), *rest]
        return None


def _needed(serves: Array) -> int:
    """At least so many: problems that share no instance need one each."""
    count = 0
    while serves.shape[1] and serves[:, 0].any():
        serves, count = serves[:, ~serves[serves[:, 0]].any(axis=0)], count + 1
    return count


def smallest_subset(times: Array, weights: Array, kept: list[int], limits: Limits) -> Subset:
    """The fewest instances to add to those `kept`, so that the times meet the `limits`.

    `times` is by instance and problem, and infinite for a refusal. `weights` says how often each
    problem occurs. All of the instances together must meet the limits.
    """
    # Any time past its limit is as bad as another.
    times = np.minimum(times, 2 * limits.each + 1)
    start = times[kept].min(axis=0, initial=np.inf).clip(max=2 * limits.each + 1)
    search = _Search(times, weights, limits)
    allowed = np.setdiff1d(np.flatnonzero((times < start).any(axis=1)), kept)

    def with_these(members: list[int]) -> Array:
        return np.asarray(np.minimum(start, times[members].min(axis=0, initial=np.inf)))

    members: list[int] = []
    while not search.suffices(current := with_these(members)):
        others = np.setdiff1d(allowed, members)
        members.append(int(next(search.worth_adding(current, others, len(others)))))
    for member in list(members):
        if search.suffices(with_these([other for other in members if other != member])):
            members.remove(member)
    while members and (fewer := search.complete(start, allowed, len(members) - 1)) is not None:
        members = fewer
    return Subset(sorted(members), search.steps_left >= 0)
