"""An instance's parameters, and what an op answers about them."""

from dataclasses import dataclass
from typing import NamedTuple

from kerndex.formula import Number
from kerndex.targets import Target


@dataclass(frozen=True)
class Config:
    """An instance's parameters. An op's subclass declares each manifest key with `key()`."""

    target: Target

    @property
    def shared_bytes(self) -> int:
        """The main kernel's shared memory."""
        return 0


class Fault(NamedTuple):
    """The `cause` for which an instance cannot exist, and the manifest `key` that is to blame."""

    key: str
    cause: str


class Run(NamedTuple):
    """What is known only at run time: the split-K factor, and the device's compute units."""

    k_batch: Number
    compute_units: Number


class Estimate(NamedTuple):
    """A run's `microseconds` by the cost model, and whether its split is `worthwhile`."""

    microseconds: Number
    # False if splitting K this far, or further, is not worth trying.
    worthwhile: Number = False
