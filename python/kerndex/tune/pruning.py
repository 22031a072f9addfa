"""Which instances a workload can do without: by its timings, or else by the cost model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kerndex.dtypes import Array
from kerndex.instance import Instance, fewest_keys
from kerndex.keys import Params
from kerndex.manifest import manifest_text
from kerndex.ops import op_named, op_of
from kerndex.select import Card
from kerndex.select.bulk import OTHER_SIGNATURE, Batch
from kerndex.select.fallbacks import is_fallback
from kerndex.select.store import Store, stored
from kerndex.targets import TARGETS
from kerndex.tune.subset import Limits, smallest_subset
from kerndex.tune.timings import latest
from kerndex.workload import Entry


class Pruned(NamedTuple):
    """The instances to keep for one target, and what that costs."""

    tuned: list[Instance]
    fallbacks: list[Instance]
    # Whether it was proved that fewer will not do.
    is_smallest: bool
    # The problems that no instance serves, and how many of the others have timings.
    unserved: list[Entry]
    measured: int
    # How much slower than with every instance, in percent.
    total_loss: float
    worst_loss: float


def estimates_of(card: Card, entries: Sequence[Entry]) -> tuple[Array, list[int]]:
    """The model's times, by instance of `card` and one of the `entries`; and their fallbacks."""
    selector, units = card
    instances = selector.catalog.instances
    times, fallbacks = np.full((len(instances), len(entries)), np.inf), []
    for op in selector.catalog.fields:
        columns = [place for place, entry in enumerate(entries) if op_of(entry.problem).name == op]
        batch = Batch([selector.fields(entries[place].problem) for place in columns])
        for row, instance in enumerate(instances):
            if columns and instance.op == op and instance.id not in selector.disqualified:
                verdicts = batch.judge(instance, selector.catalog.splits, units)
                times[row, columns] = verdicts.microseconds
                if is_fallback(instance) and (verdicts.distance < OTHER_SIGNATURE).any():
                    fallbacks.append(row)
    return times, fallbacks


def measurements_of(card: Card, entries: Sequence[Entry]) -> Array:
    """Timings by instance of `card` and one of the `entries`: NaN if none, infinite if failed."""
    selector, units = card
    instances, path = selector.catalog.instances, selector.records.path
    times = np.full((len(instances), len(entries)), np.nan)
    # A manifest is for a card, of whose speed an emulator's times say nothing.
    if path is None or not path.exists() or selector.target.emulated:
        return times
    with Store(path) as store:
        for column, entry in enumerate(entries):
            rows = store.rows(
                "timings", stored(entry.problem), target=selector.target.name, compute_units=units
            )
            for timing in latest(selector, rows).values():
                cell = selector.places[timing.instance], column
                time = np.inf if timing.microseconds is None else timing.microseconds
                if timing.instance not in selector.disqualified:
                    times[cell] = np.fmin(times[cell], time)
    return times


def prune(card: Card, entries: Sequence[Entry], within: float, worst: float) -> Pruned:
    """The fewest instances of `card` that serve a workload's `entries` nearly as fast as all do.

    The total may be `within` percent slower than at best, and one problem `worst` percent.
    """
    estimates, fallbacks = estimates_of(card, entries)
    measurements = measurements_of(card, entries)
    # Timings that lack the model's own choice are too few to judge by, as after a change of code.
    is_measured = ~np.isnan(measurements[estimates.argmin(axis=0), range(len(entries))])
    times = np.where(is_measured, np.where(np.isnan(measurements), np.inf, measurements), estimates)
    instances = card.selector.catalog.instances
    return prune_by(instances, entries, times, is_measured, fallbacks, within, worst)


def prune_by(
    instances: Sequence[Instance],
    entries: Sequence[Entry],
    times: Array,
    is_measured: Array,
    fallbacks: list[int],
    within: float,
    worst: float,
) -> Pruned:
    """As `prune` with `within` and `worst`, for the `times` of these `instances` on the `entries`.

    `is_measured` says which entries' times are timings. The rows in `fallbacks` are always kept.
    """
    is_served = np.isfinite(times.min(axis=0, initial=np.inf))
    times, weights = (
        times[:, is_served],
        np.array([entry.weight for entry in entries], float)[is_served],
    )
    best = times.min(axis=0, initial=np.inf)
    limits = Limits(best * (1 + worst / 100), best @ weights * (1 + within / 100 + 1e-12))
    members, is_smallest = smallest_subset(times, weights, fallbacks, limits)
    reached = times[members + fallbacks].min(axis=0, initial=np.inf)
    return Pruned(
        [instances[place] for place in members],
        [instances[place] for place in fallbacks],
        is_smallest,
        [entry for entry, served in zip(entries, is_served, strict=True) if not served],
        int(is_measured[is_served].sum()),
        _percent_over(reached @ weights, best @ weights),
        max(map(_percent_over, reached, best), default=0.0),
    )


def _percent_over(time: float, best: float) -> float:
    return float(100 * (time / best - 1)) if best else 0.0


def _entry(instance: Instance) -> Params:
    """Without the keys that the others imply."""
    op, target = op_named(instance.op), TARGETS[instance.target].real
    always = [name for name, key in op.keys.items() if key.always]
    params = fewest_keys(op, target, instance.params, always)
    allowance = {"allow_spills": True} if instance.allow_spills or instance.spills else {}
    return {"targets": target.name} | params | allowance


def manifest_of(instances: Iterable[Instance]) -> str:
    """The manifest that declares these `instances`. A target and its emulator share an entry."""
    by_op: dict[str, dict[str, Params]] = {}
    for instance in instances:
        by_op.setdefault(instance.op, {})[instance.id] = _entry(instance)
    return "---\n".join(manifest_text(op, entries.values()) for op, entries in by_op.items())
