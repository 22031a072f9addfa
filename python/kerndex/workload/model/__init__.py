"""The workload of a language model, from its config.json alone."""

from kerndex.workload.model.calls import Step, calls_of, steps_for
from kerndex.workload.model.config import read_config
from kerndex.workload.model.quantization import SCHEMES
from kerndex.workload.model.shard import Shard, shard_of

__all__ = ["SCHEMES", "Shard", "Step", "calls_of", "read_config", "shard_of", "steps_for"]
