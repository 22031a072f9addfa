"""Times a problem's candidates for cost_model.py, and keeps the timings in a file.

The file is gzipped JSON, an object a line. The first has the format's version, the card, and the
rates that a fit starts from. Each other has a problem, and microseconds by instance and k_batch.
"""

import gzip
import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerndex.ops import op_of
from kerndex.problems import problem_from_json, problem_to_json
from kerndex.select import Query, Selector
from kerndex.select.bulk import Batch
from kerndex.tune.runner import Runner

VERSION = 1
# So many of the fastest are timed a second time, since a card's clock drifts.
_FINALISTS = 3

# An instance's id, and a k_batch.
Candidate = tuple[str, int]
Times = dict[Candidate, float]


class Timings(NamedTuple):
    """What a file holds."""

    device: str
    compute_units: int
    rates: dict[str, float]
    problems: dict[Any, Times]


def read(path: Path) -> Timings:
    """The timings in the file at `path`. Of a problem that is there twice, the later count."""
    with gzip.open(path, "rt") as file:
        head, *lines = map(json.loads, file)
    if head.pop("version", None) != VERSION:
        raise SystemExit(f"{path} is not a file of timings of version {VERSION}")
    problems: dict[Any, Times] = {}
    for line in lines:
        times = {(name, k_batch): time for name, k_batch, time in line["microseconds"]}
        problems.setdefault(problem_from_json(line["problem"]), {}).update(times)
    return Timings(**head, problems=problems)


def append(path: Path, timings: Timings) -> None:
    """Adds the problems of those `timings` to the file at `path`, which may be new."""
    head: dict[str, Any] = {"version": VERSION} | timings._asdict()
    lines = [
        {
            "problem": problem_to_json(problem),
            "microseconds": [[*own, round(time, 2)] for own, time in times.items()],
        }
        for problem, times in head.pop("problems").items()
    ]
    lines = lines if path.exists() else [head, *lines]
    with gzip.open(path, "at") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def candidates(
    selector: Selector, problems: Sequence[Any], compute_units: int, reach: float, top: int
) -> Iterator[list[Candidate]]:
    """For each of the `problems`, the `selector`'s `top` candidates on so many `compute_units`.

    It leaves out those that the model expects to take over `reach` times as long as the best.
    """
    batch, splits = Batch([selector.fields(own) for own in problems]), selector.catalog.splits
    instances = [own for own in selector.catalog.instances if own.op == op_of(problems[0]).name]
    names = [(own.id, k_batch) for own in instances for k_batch in splits]
    for times in np.vstack([batch.times(own, splits, compute_units) for own in instances]).T:
        best = np.argsort(times, kind="stable")[:top]
        yield [names[place] for place in best if times[place] / reach < times[best[0]]]


def measured(runner: Runner, selector: Selector, query: Query, chosen: list[Candidate]) -> Times:
    """Checks and times the `selector`'s `chosen` candidates for a `query`, by that `runner`."""
    fields = selector.fields(query.problem)
    choices = [
        selector.best(query._replace(instance=name, k_batch=k), fields) for name, k in chosen
    ]
    runner.prepare(*query[:2], max(own.workspace_bytes for own in choices if own))

    def trial(candidate: Candidate) -> float:
        if isinstance(outcome := runner.trial(*candidate), str):
            raise SystemExit(f"{query.problem}, {candidate}: {outcome}")
        return outcome

    times = {own: trial(own) for own in chosen}
    for own in sorted(times, key=times.__getitem__)[:_FINALISTS]:
        times[own] = statistics.mean([times[own], trial(own)])
    return times
