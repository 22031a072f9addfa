"""Runs kerndex with a stand-in for a Ray cluster, whose cards do not agree with the cost model."""

import sys

from kerndex.cli import main
from kerndex.tune import cluster
from kerndex.tune.trials import Result

OUTCOMES = {"_b8x128": 50.0, "_b8x256": "wrong result: planted"}


class Cluster:
    def __init__(self, address, library):
        assert address == "stand-in"

    def compute_units(self):
        return 80

    def run(self, all_trials):
        for place, trials in enumerate(all_trials):
            for candidate in trials.untimed:
                planted = (own for tag, own in OUTCOMES.items() if candidate[0].endswith(tag))
                yield place, Result(candidate, next(planted, 100.0), "stand-in")
            yield place, None

    def close(self):
        pass


cluster.Cluster = Cluster
sys.exit(main())
