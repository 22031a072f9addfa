"""Measures the instances on a workload's problems, and keeps the timings."""

from kerndex.select.store import Timing
from kerndex.tune.standing import Outcome
from kerndex.tune.timings import read_timings
from kerndex.tune.tuner import tune

__all__ = ["Outcome", "Timing", "read_timings", "tune"]
