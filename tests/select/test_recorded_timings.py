"""The untuned choice is near the best, by the timings that the rates were fitted to."""

import statistics

import pytest

import kerndex
from kerndex.select import card_of
from support.building import benchmark

cost_model, cost_timings = map(benchmark, ("cost_model", "cost_timings"))


@pytest.fixture(scope="module")
def shipped():
    return card_of(kerndex.ManifestRegistry(), cost_model.TARGET).selector


@pytest.mark.parametrize("family", sorted(set(cost_model.MODELS) - {"gemm-int4"}))
def test_the_choice_averages_97_per_cent_of_the_best(shipped, family):
    timings = cost_timings.read(cost_model.TIMINGS / f"{family}.jsonl.gz")
    shares = cost_model.shares(shipped, timings.problems, timings.compute_units).values()
    timed = [own for own in shares if own > 0]
    assert len(timed) > 0.9 * len(shares)
    assert statistics.mean(timed) >= 0.97
