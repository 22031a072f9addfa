"""Times calls by replaying captured graphs, over input sets that together exceed the L2 cache."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import torch

from kerndex.dtypes import DTYPES, bytes_of, elements_in
from kerndex.signature import Layout

_CACHE_MULTIPLE = 3
_MOST_SETS = 64
_LEAST_CALLS_A_GRAPH = 4

Key = TypeVar("Key")
Inputs = TypeVar("Inputs")


def random_tensor(layout: Layout, device: str = "cuda") -> Any:
    """A tensor of that `layout` on `device`. Zeros would draw less power, and so run faster."""
    dtype = DTYPES[layout.dtype]
    before, after = layout.reach
    first = before + -before % 16 + elements_in(layout.alignment % 16, layout.dtype)
    values = torch.randn(first + after + 1, device=device) * (32 if dtype.numpy.kind == "i" else 1)
    return values.to(getattr(torch, dtype.numpy.name)).as_strided(
        layout.shape, layout.strides, first
    )


def tensor_sets(layouts: Mapping[str, Layout]) -> list[dict[str, Any]]:
    """Enough sets of random tensors with these `layouts` to overflow the L2 cache."""
    size = sum(bytes_of(sum(layout.reach) + 1, layout.dtype) for layout in layouts.values())
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    count = min(max(-(-_CACHE_MULTIPLE * l2_bytes // size), 2), _MOST_SETS)
    return [{name: random_tensor(layout) for name, layout in layouts.items()} for _ in range(count)]


def device_microseconds(
    contenders: Mapping[Key, Callable[[Inputs], object]],
    sets: Sequence[Inputs],
    rounds: int = 21,
    milliseconds_a_turn: float = 10.0,
) -> dict[Key, float]:
    """The median GPU time of a call of each of the `contenders`, given each of `sets` in turn.

    Since the clock drifts, they take turns in a random order: so many `rounds`, of about
    `milliseconds_a_turn` each.
    """
    calls = list(sets) * -(-_LEAST_CALLS_A_GRAPH // len(sets))
    graphs = {key: _capture(call, calls) for key, call in contenders.items()}
    replays = {
        key: max(round(milliseconds_a_turn / _milliseconds(graph, 1)), 1)
        for key, graph in graphs.items()
    }
    samples: dict[Key, list[float]] = {key: [] for key in graphs}
    order = random.Random(0)
    for _ in range(rounds):
        for key, graph in order.sample(list(graphs.items()), len(graphs)):
            samples[key].append(_milliseconds(graph, replays[key]) * 1e3 / len(calls))
    return {key: statistics.median(times) for key, times in samples.items()}


def _capture(call: Callable[[Inputs], object], calls: Sequence[Inputs]) -> Any:
    graph, stream = torch.cuda.CUDAGraph(), _side_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(calls[0])
        stream.synchronize()
        graph.capture_begin()
        for inputs in calls:
            call(inputs)
        graph.capture_end()
    return graph


@cache
def _side_stream() -> Any:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def _milliseconds(graph: Any, replays: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    # The first replay keeps the GPU busy while the timed ones are queued.
    graph.replay()
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / replays


def host_microseconds(
    contenders: Mapping[Key, Callable[[], object]], rounds: int = 41
) -> dict[Key, float]:
    """The median host time of each of the `contenders`, which take turns for so many `rounds`."""
    samples: dict[Key, list[float]] = {key: [] for key in contenders}
    for _ in range(rounds):
        for key, call in contenders.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            samples[key].append((time.perf_counter() - start) * 1e6)
    return {key: statistics.median(times) for key, times in samples.items()}
