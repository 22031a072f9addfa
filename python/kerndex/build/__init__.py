"""From instances to a shared library for each target."""

from kerndex.build.request import default_targets
from kerndex.build.running import build

__all__ = ["build", "default_targets"]
