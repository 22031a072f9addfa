"""One problem's candidates: each is verified and timed, and the fastest are then timed again."""

import random
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from kerndex.errors import KerndexError
from kerndex.tune.timings import Candidate
from kerndex.tune.worker import Worker

_FINALISTS, _ROUNDS = 6, 3
_CLOSE = 1.12


class Trials(NamedTuple):
    """The work for one problem. It is sent to a worker, perhaps on another machine."""

    problem: Any
    compute_units: int
    workspace_bytes: int
    untimed: list[Candidate]
    # From earlier runs, in microseconds. The fastest of these are among the finalists too.
    timed: dict[Candidate, float]
    timeout: float


class Result(NamedTuple):
    """How one candidate did."""

    candidate: Candidate
    # Microseconds, or why it is disqualified.
    outcome: float | str
    device: str


def run_trials(trials: Trials, worker: Worker) -> Iterator[Result]:
    """Runs the `trials` in `worker`. A finalist has a second result, which replaces its first.

    Raises if the problem cannot be set up, as when its tensors do not fit.
    """
    device, _ = worker.call("device")
    is_prepared = False

    def trial(candidate: Candidate) -> float | str:
        nonlocal is_prepared
        is_fresh = not is_prepared
        if is_fresh:
            worker.call("prepare", *trials[:3])
        try:
            outcome: float | str = worker.call("trial", *candidate, timeout=trials.timeout)
        except KerndexError as error:
            is_prepared = False
            return str(error)
        is_prepared = not isinstance(outcome, str)
        # An earlier candidate may have written over the inputs, and this one is not to blame.
        return outcome if is_prepared or is_fresh else trial(candidate)

    times = dict(trials.timed)
    for candidate in trials.untimed:
        outcome = trial(candidate)
        if not isinstance(outcome, str):
            times[candidate] = outcome
        yield Result(candidate, outcome, device)

    # They take turns in a new order each round, since a card's clock drifts under load.
    fastest = sorted(times, key=times.__getitem__)[:_FINALISTS]
    samples: dict[Candidate, list[float]] = {
        candidate: [] for candidate in fastest if times[candidate] <= _CLOSE * times[fastest[0]]
    }
    if len(samples) < 2:
        return
    shuffled = random.Random(0).sample
    for candidate in [own for _ in range(_ROUNDS) for own in shuffled([*samples], len(samples))]:
        if candidate in samples:
            outcome = trial(candidate)
            if isinstance(outcome, str):
                del samples[candidate]
                yield Result(candidate, outcome, device)
            else:
                samples[candidate].append(outcome)
    for candidate, own in samples.items():
        yield Result(candidate, statistics.median(own), device)
