"""From instances to a shared library for each target."""

from kerndex.build.request import build, default_targets

__all__ = ["build", "default_targets"]
