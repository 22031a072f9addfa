"""Measures the instances on a workload's problems, and keeps the timings."""

from kerndex.select.store import Timing
from kerndex.tune.timings import read_timings
from kerndex.tune.tuner import tune
from kerndex.tune.tuning_state import Outcome

__all__ = ["Outcome", "Timing", "read_timings", "tune"]
