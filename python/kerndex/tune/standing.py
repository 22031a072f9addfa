"""Where one problem stands: what is timed, what is left to time, and what has won."""

import time
from typing import Any, NamedTuple

from kerndex.dispatch.native import NativeLibrary
from kerndex.select import Query
from kerndex.select.store import Store, Timing, stored
from kerndex.tune.contest import Contest, Result
from kerndex.tune.timings import Candidate, latest


class Outcome(NamedTuple):
    problem: Any
    # The winner, or None with the cause.
    best: Timing | None
    cause: str | None
    # The latest timing of each candidate, the cost model's choice first.
    timings: list[Timing]


class Standing:
    """A problem's candidates, and the latest timing of each whose code is still the same."""

    def __init__(self, query: Query, library: NativeLibrary, store: Store) -> None:
        self.query, self._store, self._problem = query, store, stored(query.problem)
        self.choices = {(own.instance.id, own.k_batch): own for own in library.candidates(query)}
        self._card: dict[str, Any] = {
            "target": library.target.name,
            "compute_units": query.compute_units,
        }
        timed = latest(library, store.rows("timings", self._problem, **self._card))
        self.latest = {own: timing for own, timing in timed.items() if own in self.choices}
        self.cause = None if self.choices else "no instance accepts it; kerndex coverage says why"

    def times(self) -> dict[Candidate, float]:
        rows = self.latest.items()
        return {own: row.microseconds for own, row in rows if row.microseconds is not None}

    def contest(self, top: int | None, again: bool, timeout: float) -> Contest:
        untimed = [own for own in list(self.choices)[:top] if again or own not in self.latest]
        timed = {own: time for own, time in self.times().items() if own not in untimed}
        workspace = max(
            (self.choices[own].workspace_bytes for own in (*untimed, *timed)), default=0
        )
        return Contest(*self.query[:2], workspace, untimed, timed, timeout)

    def note(self, result: Result) -> Timing:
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

    def winner(self) -> Timing | None:
        times = self.times()
        return self.latest[min(times, key=times.__getitem__)] if times and not self.cause else None

    def new_record(self) -> list[Timing]:
        """The winner, unless it is the newest record already."""
        winner, newest = self.winner(), self._store.rows("records", self._problem, **self._card)[:1]
        if winner is None or [row[1:-1] for row in newest] == [winner[1:-1]]:
            return []
        return [winner._replace(at=time.time())]

    def outcome(self) -> Outcome:
        problem, winner = self.query.problem, self.winner()
        timings = [
            self.latest[own]._replace(problem=problem) for own in self.choices if own in self.latest
        ]
        if winner is None:
            return Outcome(problem, None, self.cause or "every candidate failed", timings)
        return Outcome(problem, winner._replace(problem=problem), None, timings)
