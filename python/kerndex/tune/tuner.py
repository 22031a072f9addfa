"""Tunes a library's problems: times what is not timed yet, and records each winner."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, Protocol

from tqdm import tqdm

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import load
from kerndex.dispatch.native import NativeLibrary
from kerndex.errors import ArgumentError, KerndexError, counted
from kerndex.limits import MAX_EXTENT
from kerndex.ops.access import whole
from kerndex.select import Query, card_of
from kerndex.select.store import STORE_NAME, Store, Timing, stored
from kerndex.tune.contest import Contest, Result, hold
from kerndex.tune.standing import Outcome, Standing
from kerndex.tune.worker import Worker

TIMEOUT = 60.0
_SECONDS_BETWEEN_SAVES = 1.0


class Hardware(Protocol):
    def compute_units(self) -> int: ...

    def hold(self, contests: list[Contest]) -> Iterator[tuple[int, Result | str | None]]:
        """By each contest's place: its results, and then None or why it could not be held."""

    def close(self) -> None: ...


class _ThisMachine:
    def __init__(self, library: NativeLibrary, compute_units: int) -> None:
        self._compute_units, self._worker = compute_units, Worker(library.lasting_path)

    def compute_units(self) -> int:
        return self._compute_units

    def hold(self, contests: list[Contest]) -> Iterator[tuple[int, Result | str | None]]:
        for place, contest in enumerate(contests):
            # Without a device there is no use in going on.
            self._worker.call("device")
            try:
                yield from ((place, result) for result in hold(contest, self._worker))
            except KerndexError as error:
                yield place, str(error)
            else:
                yield place, None

    def close(self) -> None:
        self._worker.close()


def _only_target(library: Library) -> str:
    """The GPU's if there is one. An emulator is tuned only when it is named."""
    real = [name for name in library.targets if not library.native(name).target.emulated]
    present = [name for name in library.runnable_targets() if name in real]
    if len(possible := present or real or library.targets) > 1:
        raise ArgumentError(f"name a target, one of {', '.join(possible)}")
    return possible[0]


def tune(
    folder: str | os.PathLike[str],
    problems: Iterable[Any],
    target: str | None = None,
    *,
    compute_units: int | None = None,
    top: int | None = None,
    timeout: float = TIMEOUT,
    again: bool = False,
    ray: str | None = None,
) -> list[Outcome]:
    """Verifies and times every candidate of each problem, or the cost model's `top` ones.

    Those that the folder has a timing for are passed over, unless `again`. A library that is
    loaded afterwards uses the records.
    """
    top = None if top is None else whole("top", top, 1)
    if not 0 < timeout < 1e6:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout}")
    libraries = load(folder)
    library = libraries.native(target or _only_target(libraries))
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
        standings = [Standing(query, library, store) for query in distinct.values()]
        contests = {own: own.contest(top, again, timeout) for own in standings}
        decided = [own for own in standings if not contests[own].untimed]
        store.add(records=[record for own in decided for record in own.new_record()])
        _run(
            {own: contest for own, contest in contests.items() if contest.untimed}, hardware, store
        )
    return [standing.outcome() for standing in standings]


def _run(contests: dict[Standing, Contest], hardware: Hardware, store: Store) -> None:
    standings = list(contests)
    waiting = [set(contest.untimed) for contest in contests.values()]
    total = sum(map(len, waiting))
    print(
        f"{counted(total, 'candidate')} to time, for {counted(len(standings), 'problem')}",
        file=sys.stderr,
    )
    timings: list[Timing] = []
    records: list[Timing] = []
    saved, done = time.monotonic(), 0
    progress = tqdm(total=total, unit="candidate", file=sys.stderr, disable=None, leave=False)
    try:
        for place, event in hardware.hold(list(contests.values())):
            standing = standings[place]
            if isinstance(event, Result):
                timings.append(standing.note(event))
                progress.update(event.candidate in waiting[place])
                waiting[place].discard(event.candidate)
            else:
                standing.cause, done = event, done + 1
                records += standing.new_record()
                if progress.disable:
                    print(f"[{done}/{len(standings)}] {standing.query.problem}", file=sys.stderr)
            if not isinstance(event, Result) or time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                store.add(timings, records)
                timings, records, saved = [], [], time.monotonic()
    finally:
        progress.close()
        store.add(timings, records)
