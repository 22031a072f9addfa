"""The state of one problem's tuning: what is timed, what is left to time, and what has won."""

import time
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from kerndex.dispatch.native import NativeLibrary
from kerndex.select import Choice, Query
from kerndex.select.store import Store, Timing, stored
from kerndex.tune.timings import Candidate, latest
from kerndex.tune.trials import Result, Trials


class Outcome(NamedTuple):
    """What `tune` found for one problem.

    Attributes:
        problem: The problem.
        best: The timing of the winner, or None if there is none.
        cause: Why there is no winner, or None.
        timings: The latest timing of each candidate, in the cost model's order.
    """

    problem: Any
    best: Timing | None
    cause: str | None
    timings: list[Timing]


class TuningState:
    """The candidates of `library` for a `query`, each with its latest timing in `store`.

    `disqualified` holds the ids of the instances that cannot win. It may grow as tuning goes on.
    """

    def __init__(
        self, query: Query, library: NativeLibrary, store: Store, disqualified: Container[str]
    ) -> None:
        self.query, self._store, self._problem = query, store, stored(query.problem)
        self._disqualified = disqualified
        self.choices = {(own.instance.id, own.k_batch): own for own in library.candidates(query)}
        self._card: dict[str, Any] = {
            "target": library.target.name,
            "compute_units": query.compute_units,
        }
        timed = latest(library, store.rows("timings", self._problem, **self._card))
        self.latest = {own: timing for own, timing in timed.items() if own in self.choices}
        self.cause = None if self.choices else "no instance accepts it; kerndex coverage says why"

    def _times(self) -> dict[Candidate, float]:
        return {
            own: row.microseconds
            for own, row in self.latest.items()
            if row.microseconds is not None and row.instance not in self._disqualified
        }

    def trials(
        self,
        top: int | None,
        reach: float,
        only: Callable[[Any, Choice], bool],
        again: bool,
        timeout: float,
    ) -> Trials:
        """What is left to do, with `top`, `reach`, `only`, `again` and `timeout` as for `tune`."""
        allowed = [own for own in self.choices if again or own[0] not in self._disqualified]
        estimates = [self.choices[own].microseconds for own in allowed]
        allowed = allowed[: sum(estimate / reach <= estimates[0] for estimate in estimates)]
        untimed = [own for own in allowed[:top] if again or own not in self.latest]
        untimed = [own for own in untimed if only(self.query.problem, self.choices[own])]
        timed = {own: time for own, time in self._times().items() if own not in untimed}
        workspace = max(
            (self.choices[own].workspace_bytes for own in (*untimed, *timed)), default=0
        )
        return Trials(*self.query[:2], workspace, untimed, timed, timeout)

    def note(self, result: Result) -> Timing:
        """Takes in a `result`, and gives the row to store for it."""
        (instance, k_batch), outcome, device = result
        row = self.latest[result.candidate] = Timing(
            self._problem,
            **self._card,
            instance=instance,
            code=str(self.choices[result.candidate].instance.code),
            k_batch=k_batch,
            microseconds=None if isinstance(outcome, str) else outcome,
            failure=outcome if isinstance(outcome, str) else None,
            device=device,
            at=time.time(),
        )
        return row

    def _winner(self) -> Timing | None:
        times = self._times()
        return self.latest[min(times, key=times.__getitem__)] if times and not self.cause else None

    def new_record(self) -> list[Timing]:
        """The winner, unless there is none or it is the newest record already."""
        winner = self._winner()
        newest = self._store.rows("records", self._problem, **self._card)[:1]
        if winner is None or [row[1:-1] for row in newest] == [winner[1:-1]]:
            return []
        return [winner._replace(at=time.time())]

    def outcome(self) -> Outcome:
        """What `tune` returns for the problem."""
        problem, winner = self.query.problem, self._winner()
        timings = [
            self.latest[own]._replace(problem=problem) for own in self.choices if own in self.latest
        ]
        if winner is None:
            cause = self.cause or "every candidate failed, here or on another problem"
            return Outcome(problem, None, cause, timings)
        return Outcome(problem, winner._replace(problem=problem), None, timings)
