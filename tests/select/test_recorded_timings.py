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


@pytest.mark.parametrize("family", cost_model.MODELS)
def test_the_choice_averages_97_per_cent_of_the_best_and_is_seldom_under_85(shipped, family):
    timings = cost_timings.read(cost_model.TIMINGS / f"{family}.jsonl.gz")
    shares = cost_model.shares(shipped, timings.problems, timings.compute_units).values()
    timed = [own for own in shares if own > 0]
    assert len(timed) > 0.9 * len(shares)
    assert statistics.mean(timed) >= 0.97
    assert sum(own < 0.85 for own in timed) < 0.015 * len(timed)


@pytest.mark.parametrize("kind", [kerndex.Quantize, kerndex.ActAndMul])
@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize(("m", "n"), [(1, 14336), (3, 9856), (57, 23168)])
def test_a_few_long_rows_with_a_scale_each_get_the_largest_block(kind, target, m, n):
    choice = kerndex.ManifestRegistry().select(kind(m, n, "bf16", quant="int8"), target)
    assert choice.instance.config.threads == 512
