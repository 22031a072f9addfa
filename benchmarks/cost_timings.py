"""Times a problem's candidates for cost_model.py, and keeps the timings in a file.

The file is gzipped JSON, an object a line. The first has the format's version, the card, and the
rates that a fit starts from. Each other has a problem, and microseconds by instance and k_batch.
"""

import gzip
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from kerndex.bench.timing import tensor_sets
from kerndex.dispatch.arguments import nested
from kerndex.dispatch.native import NativeLibrary
from kerndex.ops import op_of
from kerndex.problems import problem_from_json, problem_to_json
from kerndex.select import Query, Selector
from kerndex.select.bulk import Batch

VERSION = 1
# So many of the fastest are timed twice more, since a card's clock drifts.
_FINALISTS = 5
_MICROSECONDS_A_GRAPH, _MOST_LAUNCHES = 200, 128
# MLA's values are so many columns of its keys.
_MLA_VALUES = 512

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


def measured(library: NativeLibrary, query: Query, chosen: list[Candidate]) -> Times:
    """Times the `library`'s `chosen` candidates for a `query`, on the first GPU.

    Results are not checked: `kerndex verify` does that. The host never waits between candidates.
    """
    op, fields = op_of(query.problem), library.fields(query.problem)
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    queries = {own: query._replace(instance=own[0], k_batch=own[1]) for own in chosen}
    choices = {own: found for own in chosen if (found := library.best(queries[own], fields))}
    sets = tensor_sets(op.layouts(query.problem))
    for name, values in op.structure(query.problem).items():
        for own in sets:
            own[name].copy_(torch.from_numpy(values.copy()))
    if op.name == "attention" and query.problem.v_dim == _MLA_VALUES:
        sets = [own | {"v": own["k"][..., :_MLA_VALUES]} for own in sets]
    size = max(own.workspace_bytes for own in choices.values())
    workspace = torch.empty(size + 1, dtype=torch.int8, device="cuda")
    addresses = [nested({name: own.data_ptr() for name, own in each.items()}) for each in sets]
    arguments = [[*map(own.get, op.tensors), workspace.data_ptr()] for own in addresses]
    shortest = min(own.microseconds for own in choices.values())
    arguments *= math.ceil(min(_MICROSECONDS_A_GRAPH / shortest, _MOST_LAUNCHES) / len(sets))
    graphs, events = dict[Candidate, Any](), defaultdict(list)

    def replay(candidate: Candidate) -> None:
        # The first replay keeps the GPU busy while the timed one is queued.
        for _ in range(2):
            graphs[candidate].replay()
            events[candidate].append(torch.cuda.Event(enable_timing=True))  # type: ignore[no-untyped-call]
            events[candidate][-1].record()

    def medians() -> Times:
        stream.synchronize()
        return {
            candidate: statistics.median(map(torch.cuda.Event.elapsed_time, own[::2], own[1::2]))
            * (1e3 / len(arguments))
            for candidate, own in events.items()
        }

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for candidate, choice in choices.items():
            plan = library.plan(queries[candidate], choice, 0)
            graph = graphs[candidate] = torch.cuda.CUDAGraph()
            graph.capture_begin()
            for each in arguments:
                plan.bound(each, stream.cuda_stream)()
            graph.capture_end()
            replay(candidate)
        times = medians()
        # The first candidate found the card idle, which can triple a short time.
        fastest = sorted(times, key=times.__getitem__)[:_FINALISTS]
        finalists = [*dict.fromkeys((*fastest, next(iter(times))))]
        for candidate in (*finalists[::-1], *finalists):
            replay(candidate)
        return medians()
