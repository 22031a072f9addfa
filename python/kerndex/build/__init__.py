"""From instances to a shared library for each target."""

from kerndex.build.request import Request, build

__all__ = ["Request", "build"]
