"""Measured speed against what a card's data sheet allows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from kerndex.dtypes import bits_of, bytes_of
from kerndex.ops import op_of
from kerndex.select import Card
from kerndex.tune import Timing
from kerndex.tune.timings import latest


def fastest(card: Card, timings: Sequence[Timing]) -> list[Timing]:
    """Each problem's best among the `timings` of those instances that `card` can still choose."""
    by_problem: dict[Any, list[Timing]] = {}
    for timing in timings:
        if (
            timing.target == card.selector.target.name
            and timing.instance not in card.selector.disqualified
        ):
            by_problem.setdefault((timing.problem, timing.compute_units), []).append(timing)
    best = []
    for own in by_problem.values():
        current = latest(card.selector, own).values()
        passed = [timing for timing in current if 0 < _time(timing) < math.inf]
        best += sorted(passed, key=_time)[:1]
    return sorted(best, key=_time)


def _time(timing: Timing) -> float:
    return timing.microseconds or 0


def points(card: Card, timings: Sequence[Timing]) -> Iterator[dict[str, Any]]:
    """A point of `card`'s roofline chart for each of the `timings`."""
    for timing in timings:
        op = op_of(timing.problem)
        tensors = op.layouts(timing.problem).values()
        # What a stride of 0 repeats is moved once.
        elements = (
            (
                math.prod(extent for extent, step in zip(t.shape, t.strides, strict=True) if step),
                t.dtype,
            )
            for t in tensors
        )
        yield {
            "problem": str(timing.problem),
            "instance": card.selector.places[timing.instance],
            "k_batch": timing.k_batch,
            "microseconds": timing.microseconds,
            "device": f"{timing.device}, {timing.compute_units} compute units",
            "operations": op.operations(timing.problem),
            "bytes": sum(bytes_of(count, dtype) for count, dtype in elements),
        }


def roofs(card: Card, timings: Sequence[Timing]) -> dict[str, Any] | None:
    """The peak rates of `card` for the types in `timings`, per microsecond; None if emulated."""
    selector, target = card.selector, card.selector.target
    if target.emulated:
        return None
    units = max((timing.compute_units for timing in timings), default=card.compute_units)
    dtypes = {selector.catalog.instances[selector.places[t.instance]].dtype for t in timings}
    rates = {32: target.f32_rate, 16: target.f16_rate, 8: 2 * target.f16_rate}
    return {
        "bandwidth": target.terabytes_a_second * 1e6,
        "peaks": {
            f"{bits}-bit": rates[bits] * units * target.gigahertz * 1e3
            for bits in sorted(set(map(bits_of, dtypes)) & rates.keys())
        },
    }
