"""The search's rounds: propose, build, time, and at the end prune and verify."""

import math
import sys
import time
from collections.abc import Callable, Container, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kerndex.catalog import catalog_of
from kerndex.dispatch.devices import found_gpus
from kerndex.dtypes import Array
from kerndex.errors import BuildError, counted
from kerndex.instance import Instance
from kerndex.ops import op_of
from kerndex.search.compile_queue import Compiled
from kerndex.search.proposals import Proposer
from kerndex.search.work_folder import WorkFolder
from kerndex.select import Card, Choice, Selector
from kerndex.select.store import merge
from kerndex.targets import EMULATED, TARGETS
from kerndex.tune import tune
from kerndex.tune.pruning import Pruned, estimates_of, measurements_of, prune_by
from kerndex.workload import Entry

# It works on the problems that take the most time, up to so many.
_MOST_PROBLEMS = 100
# A new instance must take no more than this share of the declared ones' time on some problem.
_GAIN = 0.99
# With a GPU, a proposal is built if it is predicted within this of a problem's best.
_SLACK = 1.08
# A candidate is timed only if the model puts it within this of its own choice.
_REACH = 1.5
# A new one must at first be predicted within _SLACK of the best too. Each round adds so much.
_MARGIN_A_ROUND = 0.02
# A round times at least so many new instances, and queues enough to compile until the next.
_BUILDS_A_JOB, _LEAST_BUILDS, _ROUNDS_QUEUED = 2, 8, 3
# Of the time that is left, the most for one round's proposals; and the most while a GPU waits.
_SHARE_FOR_PROPOSALS, _SECONDS_FOR_PROPOSALS = 0.2, 3

# Whether to time a candidate on a problem.
Only: TypeAlias = Callable[[Any, Choice], bool]


class Settings(NamedTuple):
    """How to search.

    Attributes:
        work: The folder to work in. Each target gets one of its own inside.
        cache: The folder of compiled objects.
        seconds: After this long, no more is proposed, compiled for trial or timed.
        jobs: How many compilers run at once.
        within: How many percent of the whole workload's best time may go for a smaller manifest.
        worst: The same for any one problem.
        compute_units: How many to plan for. If None, the GPU's, or without one the card's.
        timeout: As for `tune`.
        ray: As for `tune`.
    """

    work: Path
    cache: Path
    seconds: float
    jobs: int
    within: float
    worst: float
    compute_units: int | None
    timeout: float
    ray: str | None


class Found(NamedTuple):
    """What a search found.

    Attributes:
        pruned: The instances to keep, declared and new.
        new: Those of them that were not declared.
        before: Each problem's best time with the declared instances; infinite if there is none.
        after: The same with those that are kept.
        is_timed: Whether it ran on a GPU.
        verified_on: The target where `kerndex verify` passed the new instances, if any can run.
        tried: How many proposals went to the compiler, in this search or in one that it resumed.
        dropped: Why each instance was given up that was not simply slower.
        is_finished: Whether it ran out of proposals, and not of time.
    """

    pruned: Pruned
    new: list[Instance]
    before: Array
    after: Array
    is_timed: bool
    verified_on: str | None
    tried: int
    dropped: dict[Instance, str]
    is_finished: bool


def search(card: Card, entries: Sequence[Entry], settings: Settings) -> Found:
    """Looks for instances that run a workload's `entries` faster than those of `card` do.

    It only reads the card's library and tuning file, and works as the `settings` say.
    """
    target = card.selector.target.real
    folder = WorkFolder(settings.work / target.name, target, settings.cache, settings.jobs)
    with folder.held():
        return _Search(card, entries, settings, folder).run()


class _Times(NamedTuple):
    """Of a `card`'s instances, by instance and problem."""

    card: Card
    microseconds: Array
    # By problem.
    is_measured: Array
    # The rows of the declared instances, and of their fallbacks.
    is_declared: Array
    fallbacks: list[int]

    def by_instance(self) -> dict[Instance, Array]:
        return dict(zip(self.card.selector.catalog.instances, self.microseconds, strict=True))

    def best(self, rows: Array | list[int] | slice = slice(None)) -> Array:
        return np.asarray(self.microseconds[rows].min(axis=0, initial=np.inf))


class _Search:
    def __init__(
        self, card: Card, entries: Sequence[Entry], settings: Settings, folder: WorkFolder
    ) -> None:
        self._deadline = time.monotonic() + settings.seconds
        self._settings, self._folder, self._entries = settings, folder, entries
        self._own, self._units = card.selector, card.compute_units
        self._target = card.selector.target.real
        present = {gpu.architecture for gpu in found_gpus()}
        self._has_gpu = settings.ray is None and card.selector.target.name in present
        self._is_timed = self._has_gpu or settings.ray is not None
        self._ops = sorted({op_of(entry.problem).name for entry in entries})
        # Each instance in its latest form, which once it is compiled has its code and resources.
        self._pool = {
            own: own
            for own in map(self._undone, self._own.catalog.instances)
            if own.op in self._ops
        }
        self._declared = set(self._pool)
        self._dropped = {
            own: "kerndex tune disqualified it"
            for own in self._pool
            if own.id in self._own.disqualified
        }
        estimates, _ = estimates_of(self._card(), entries)
        shares = estimates.min(axis=0, initial=np.inf) * [entry.weight for entry in entries]
        heaviest = np.argsort(-shares, kind="stable")[:_MOST_PROBLEMS]
        self._focus = [entries[column] for column in heaviest]
        self._most_drains: dict[str, float] = {}
        self._verified: set[Instance] = set()

    def _undone(self, instance: Instance) -> Instance:
        """As a manifest declares it, since a library may be older than today's templates."""
        spills = instance.allow_spills or instance.spills
        return Instance(instance.id, instance.op, self._target.name, instance.params, None, spills)

    def _card(self) -> Card:
        instances = [latest for own, latest in self._pool.items() if own not in self._dropped]
        store = self._folder.store if self._is_timed else None
        return Card(Selector(catalog_of(self._target, instances), store), self._units)

    def _times(self, entries: Sequence[Entry]) -> _Times:
        """A problem goes by its timings if it has any, and otherwise by the cost model."""
        card = self._card()
        estimates, fallbacks = estimates_of(card, entries)
        measurements = measurements_of(card, entries)
        is_declared = np.array([own in self._declared for own in self._instances(card)], bool)
        is_timed = ~np.isnan(measurements)
        # A timing of a new instance says nothing until a declared one that accepts has one too.
        is_served = np.isfinite(estimates[is_declared]).any(axis=0)
        is_measured = np.where(is_served, is_timed[is_declared].any(axis=0), is_timed.any(axis=0))
        if self._is_timed:
            # With a GPU at hand, the model's word is not enough for an instance that never ran.
            estimates[~is_declared & ~np.isfinite(measurements).any(axis=1)] = np.inf
        times = np.where(is_measured, np.where(is_timed, measurements, np.inf), estimates)
        return _Times(
            card, times, is_measured, is_declared, [r for r in fallbacks if is_declared[r]]
        )

    @staticmethod
    def _instances(card: Card) -> Sequence[Instance]:
        return card.selector.catalog.instances

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _compile(self, instances: Sequence[Instance], deadline: float) -> None:
        self._folder.queue.replace(instances, deadline)
        self._admit(self._folder.queue.take())

    def _admit(self, results: Compiled) -> None:
        """Adds them to the pool, and drops those whose machine code rules them out."""
        for instance, built in results.items():
            if isinstance(built, BuildError):
                if instance in self._declared:
                    raise BuildError(f"{instance.id} did not compile:\n{built}")
                self._pool[instance] = instance
                self._drop(instance, "it does not compile", str(built))
                continue
            self._pool[instance] = built
            most_drains = np.inf if instance in self._declared else self._most_drains.get(built.op)
            if built.spills and not built.allow_spills:
                self._dropped[instance] = "it spills"
            elif most_drains is not None and _drains(built) > most_drains:
                self._dropped[instance] = "its loop has more drains than the declared instances'"
        compiled = (own for own in results.values() if isinstance(own, Instance))
        self._folder.remember([own for own in compiled if own not in self._declared])

    def _drop(self, instance: Instance, cause: str, details: str) -> None:
        self._dropped[instance] = cause
        lines = details.splitlines() or [""]
        telling = next((line for line in lines if "error" in line), lines[0])
        print(f"{instance.id}: {cause}: {telling}", file=sys.stderr)

    def _time(self, instances: Container[Instance], only: Only = lambda *_: True) -> None:
        built = [own for own in self._instances(self._card()) if own.code and own in instances]
        if not (self._is_timed and built and self._has_time()):
            return
        self._folder.link(built, self._target, self._folder.path)
        outcomes = tune(
            self._folder.path,
            [entry.problem for entry in self._focus],
            self._target.name,
            compute_units=self._settings.compute_units,
            reach=_REACH,
            only=only,
            seconds=max(self._deadline - time.monotonic(), 0),
            timeout=self._settings.timeout,
            ray=self._settings.ray,
        )
        # Under Ray it is only now known how large the cluster's GPUs are.
        timings = (timing for outcome in outcomes for timing in outcome.timings)
        self._units = next((timing.compute_units for timing in timings), self._units)
        selector = self._card().selector
        for name, cause in selector.disqualified.items():
            self._drop(selector.catalog.instances[selector.places[name]], "it is wrong", cause)

    def _promising(self, proposer: Proposer, margin: float) -> Only:
        """Whether a candidate should come within that `margin` of its problem's best so far."""
        times = self._times(self._focus)
        correction = proposer.correction(times.by_instance())
        limits = cache(lambda own: margin * times.best() / correction.factors(own))
        columns = {entry.problem: column for column, entry in enumerate(self._focus)}
        return lambda problem, own: own.microseconds <= limits(own.instance)[columns[problem]]

    def _begin(self) -> None:
        """Builds the declared instances to be beaten, and what earlier searches tried."""
        card = self._card()
        estimates, _ = estimates_of(card, self._focus)
        limits = estimates.min(axis=0, initial=np.inf) * (_REACH if self._is_timed else 1)
        winners = {record.row.instance for record in self._own.records.all}
        rivals = [
            own
            for own, row in zip(self._instances(card), estimates, strict=True)
            if (np.isfinite(row) & ((row <= limits) | (own.id in winners))).any()
        ]
        self._compile(rivals, self._deadline)
        stored = self._own.records.path
        if not self._is_timed:
            for own in rivals:
                most = self._most_drains.get(own.op, 0)
                self._most_drains[own.op] = max(most, _drains(self._pool[own]))
        elif stored and stored.exists():
            merge([stored], self._folder.store, [self._target.name])
        earlier = [
            own for op in self._ops for own in self._folder.tried(op) if own not in self._pool
        ]
        if earlier:
            print(f"resuming with {counted(len(earlier), 'instance')} built", file=sys.stderr)
        self._compile(earlier, self._deadline)

    def run(self) -> Found:
        how = "timings" if self._is_timed else "the cost model and the machine code, with no GPU"
        print(f"searching for {self._target.name} by {how}", file=sys.stderr)
        self._begin()
        proposer = Proposer(self._target, [entry.problem for entry in self._focus], self._units)
        while True:
            is_finished = self._climb(proposer)
            dropped = len(self._dropped)
            found = self._conclude(is_finished)
            # One that failed only now may have stood in the way of others.
            if len(self._dropped) == dropped:
                return found

    def _climb(self, proposer: Proposer) -> bool:
        """Runs rounds, and gives whether they ran out of proposals before the time did."""
        queue, times = self._folder.queue, self._times(self._focus)
        most = max(_BUILDS_A_JOB * self._settings.jobs, _LEAST_BUILDS)
        starts, slack, margin, each = 2, _SLACK, _SLACK, most
        least, queued = 0.0, most * _ROUNDS_QUEUED
        if not self._is_timed:
            # Every problem gets its turn at once, as nothing is learnt in between.
            slack, each, least, queued = _GAIN, 1, math.inf, sys.maxsize
        # Whether there is something to time, though nothing new has been compiled.
        is_due, last_round = self._is_timed, self._deadline
        while time.monotonic() < last_round:
            proposals, is_whole = self._propose(proposer, times, starts, slack, each)
            queue.replace(proposals[:queued], last_round)
            if len(queue) or is_due:
                self._admit(queue.take(least, last_round))
                if not least:
                    # The first round waits for no compiler, and times what is to be beaten.
                    self._time(self._declared)
                started, dropped = time.monotonic(), len(self._dropped)
                self._time(self._pool, self._promising(proposer, margin))
                times = self._times(self._focus)
                self._report(proposer, times)
                least, margin = max(least, most), margin + _MARGIN_A_ROUND
                # One that was wrong may have put others out of reach.
                is_due = len(self._dropped) > dropped
                # The last round must begin in time to end by the deadline.
                last_round = self._deadline - (time.monotonic() - started)
            elif is_whole:
                # On a card the model can be wrong, so any time that is left goes to longer odds.
                is_widest = slack == _REACH and starts >= len(self._pool) - len(self._declared)
                if is_widest or not self._is_timed:
                    return True
                is_due, margin = slack == _SLACK, math.inf
                starts, slack = 2 * starts, min(slack * _SLACK, _REACH)
        return False

    def _propose(
        self, proposer: Proposer, times: _Times, starts: int, slack: float, each: int
    ) -> tuple[list[Instance], bool]:
        """The proposals, and whether there was time to look for all."""
        tried = (*self._pool, *self._folder.queue.begun)
        known = dict.fromkeys(tried, np.full(len(self._focus), np.inf))
        known |= times.by_instance()
        seconds = (self._deadline - time.monotonic()) * _SHARE_FOR_PROPOSALS
        pause = time.monotonic() + min(
            seconds, _SECONDS_FOR_PROPOSALS if self._is_timed else seconds
        )
        return proposer.propose(known, starts, slack, each, pause), time.monotonic() < pause

    def _report(self, proposer: Proposer, times: _Times) -> None:
        gain = speedup(self._focus, times.best(times.is_declared), times.best())
        print(
            f"{counted(proposer.considered, 'instance')} ranked and "
            f"{len(self._pool) - len(self._declared)} new ones tried: {gain:.3f}x so far, "
            f"{max(self._deadline - time.monotonic(), 0):.0f} s left",
            file=sys.stderr,
        )

    def _conclude(self, is_finished: bool) -> Found:
        """Prunes, and then builds and verifies what is kept, which may drop some of it."""
        times = self._times(self._entries)
        before = times.best(times.is_declared)
        gains = (times.microseconds < before * _GAIN).any(axis=1)
        pruned = prune_by(
            self._instances(times.card),
            self._entries,
            np.where((gains | times.is_declared)[:, None], times.microseconds, np.inf),
            times.is_measured,
            times.fallbacks,
            self._settings.within,
            self._settings.worst,
        )
        kept = [*pruned.tuned, *pruned.fallbacks]
        new = [own for own in kept if own not in self._declared]
        self._folder.queue.replace([])
        if unbuilt := [own for own in kept if not own.code]:
            self._compile(unbuilt, math.inf)
        runs_on = self._target if self._has_gpu else TARGETS.get(EMULATED + self._target.name)
        if runs_on and (unverified := [own for own in new if own not in self._verified]):
            self._verified.update(unverified)
            for instance, failure in self._folder.verify(unverified, runs_on).items():
                self._drop(instance, "it is wrong", failure)
        return Found(
            pruned,
            new,
            before,
            times.best([times.card.selector.places[own.id] for own in kept]),
            self._is_timed,
            runs_on.name if runs_on else None,
            len(self._pool) - len(self._declared),
            self._dropped,
            is_finished,
        )


def speedup(entries: Sequence[Entry], before: Array, after: Array) -> float:
    """How many times faster those of the `entries` have become that have a time `before`.

    `after` has their times now. Each counts as often as it occurs.
    """
    weights = np.array([entry.weight for entry in entries], float)
    both = np.isfinite(before) & np.isfinite(after)
    total = after[both] @ weights[both]
    return float(before[both] @ weights[both] / total) if total else 1.0


def _drains(instance: Instance) -> float:
    """In an AMD main loop, the waits that sit out the whole latency of memory."""
    return max((usage.get("drains", 0) for usage in instance.resources.values()), default=0)
