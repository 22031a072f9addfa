"""Tunes a library's problems: times what is not timed yet, and records each winner."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Protocol

from tqdm import tqdm

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import load
from kerndex.dispatch.native import NativeLibrary
from kerndex.errors import ArgumentError, KerndexError, counted
from kerndex.limits import MAX_EXTENT
from kerndex.select import Choice, Query, card_of
from kerndex.select.store import STORE_NAME, Store, Timing, stored
from kerndex.signature.layout import whole
from kerndex.tune.trials import Result, Trials, run_trials
from kerndex.tune.tuning_state import Outcome, TuningState
from kerndex.tune.worker import Worker

TIMEOUT = 60.0
_SECONDS_BETWEEN_SAVES = 1.0


class Hardware(Protocol):
    """Where the trials run: this machine, or a cluster."""

    def compute_units(self) -> int:
        """Those of its GPU."""

    def run(self, all_trials: list[Trials]) -> Iterator[tuple[int, Result | str | None]]:
        """With each index into `all_trials`: its results, and then None or why it had to stop."""

    def close(self) -> None:
        """Ends its workers."""


class _ThisMachine:
    def __init__(self, library: NativeLibrary, compute_units: int) -> None:
        self._compute_units, self._worker = compute_units, Worker(library.descriptor_path)

    def compute_units(self) -> int:
        return self._compute_units

    def run(self, all_trials: list[Trials]) -> Iterator[tuple[int, Result | str | None]]:
        for place, trials in enumerate(all_trials):
            # Without a device there is no use in going on.
            self._worker.call("device")
            try:
                yield from ((place, result) for result in run_trials(trials, self._worker))
            except KerndexError as error:
                yield place, str(error)
            else:
                yield place, None

    def close(self) -> None:
        self._worker.close()


def only_target(library: Library) -> str:
    """The target of `library` to tune: the GPU's if there is one, and an emulator only if alone."""
    real = [name for name in library.targets if not library.native(name).target.emulated]
    present = [name for name in library.runnable_targets() if name in real]
    if len(possible := present or real or library.targets) > 1:
        raise ArgumentError(f"name a target, one of {', '.join(possible)}")
    return possible[0]


def check_timeout(timeout: float) -> float:
    """Gives back a `timeout` in seconds, or raises ArgumentError."""
    if not 0 < timeout < 1e6:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout}")
    return timeout


def tune(
    folder: str | os.PathLike[str],
    problems: Iterable[Any],
    target: str | None = None,
    *,
    compute_units: int | None = None,
    top: int | None = None,
    reach: float = math.inf,
    only: Callable[[Any, Choice], bool] = lambda problem, choice: True,
    seconds: float = math.inf,
    timeout: float = TIMEOUT,
    again: bool = False,
    ray: str | None = None,
) -> list[Outcome]:
    """Verifies and times the candidates for each problem, and records the fastest.

    The results go into the folder's tuning file. A library that is loaded afterwards uses them.

    Args:
        folder: The folder of built libraries.
        problems: The problems, such as `kerndex.Gemm(16, 1280, 8192, "bf16")`.
        target: The target to tune. By default, that of the GPU that is present.
        compute_units: How many compute units to plan for. By default, all of the GPU's.
        top: Time only this many candidates, the cost model's best. By default, all.
        reach: Time only those that the cost model expects to take at most this many times as long
            as its own choice. By default, all.
        only: Time only those of which this function, of the problem and the Choice, says so.
        seconds: Stop after this long. The timings so far are kept.
        timeout: After this many seconds a candidate counts as hung.
        again: Also run the candidates that have a timing, have failed or are disqualified.
        ray: The address of a Ray cluster to run on, or "auto". By default, this machine.

    Returns:
        An Outcome for each distinct problem, in order.
    """
    top = None if top is None else whole("top", top, 1)
    check_timeout(timeout)
    if not (reach >= 1 and seconds >= 0):
        raise ArgumentError(
            f"reach must be 1 or more and seconds 0 or more, not {reach}, {seconds}"
        )
    deadline = time.monotonic() + seconds
    libraries = load(folder)
    library = libraries.native(target or only_target(libraries))
    hardware: Hardware
    if ray is None:
        hardware = _ThisMachine(library, card_of(libraries, library.target.name).compute_units)
    else:
        from kerndex.tune.cluster import Cluster

        hardware = Cluster(ray, library)
    with closing(hardware), Store(library.path.with_name(STORE_NAME), writable=True) as store:
        units = hardware.compute_units() if compute_units is None else compute_units
        units = whole("compute_units", units, 1, MAX_EXTENT)
        distinct: dict[tuple[str, ...], Query] = {}
        for problem in problems:
            distinct.setdefault(stored(problem)[:2], Query(problem, units))
        disqualified = set(library.disqualified)
        states = [TuningState(query, library, store, disqualified) for query in distinct.values()]
        work = {own: own.trials(top, reach, only, again, timeout) for own in states}
        decided = [own for own in states if not work[own].untimed]
        store.add(records=[record for own in decided for record in own.new_record()])
        left = {own: trials for own, trials in work.items() if trials.untimed}
        _run(left, hardware, store, deadline)
        # An instance that won one problem may have been found wrong on a later one.
        disqualified.update(store.disqualified(library.catalog))
        store.add(records=[record for own in states for record in own.new_record()])
    return [state.outcome() for state in states]


def _run(
    work: dict[TuningState, Trials], hardware: Hardware, store: Store, deadline: float
) -> None:
    states = list(work)
    unfinished = set(states)
    waiting = [set(trials.untimed) for trials in work.values()]
    total = sum(map(len, waiting))
    print(
        f"{counted(total, 'candidate')} to time, for {counted(len(states), 'problem')}",
        file=sys.stderr,
    )
    timings: list[Timing] = []
    records: list[Timing] = []
    saved = time.monotonic()
    progress = tqdm(total=total, unit="candidate", file=sys.stderr, disable=None, leave=False)
    try:
        for place, event in hardware.run(list(work.values())):
            state = states[place]
            if isinstance(event, Result):
                timings.append(state.note(event))
                progress.update(event.candidate in waiting[place])
                waiting[place].discard(event.candidate)
            else:
                state.cause = event
                unfinished.remove(state)
                done = len(states) - len(unfinished)
                records += state.new_record()
                if progress.disable:
                    print(f"[{done}/{len(states)}] {state.query.problem}", file=sys.stderr)
            if not isinstance(event, Result) or time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                store.add(timings, records)
                timings, records, saved = [], [], time.monotonic()
            if time.monotonic() > deadline:
                break
        for state in unfinished:
            state.cause = "the time ran out"
    finally:
        progress.close()
        store.add(timings, records)
