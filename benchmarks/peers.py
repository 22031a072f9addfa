"""The libraries that servers use. Each is optional, and a benchmark times those that it finds."""

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from kerndex.bench.timing import device_microseconds

Call = Callable[[Any], Any]


@cache
def optional(*names: str) -> Any:
    """The first of these modules that imports, or None."""
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            cause = error
    print(f"{names[0]} is not timed: {cause}", file=sys.stderr)
    return None


def deep_gemm() -> Any:
    module = optional("deep_gemm", "vllm.third_party.deep_gemm")
    if module:
        # It is faster with programmatic dependent launch, which is off by default.
        module.set_pdl(True)
    return module


def finalists(peers: Mapping[str, Call], sets: Any) -> dict[str, Call]:
    """The two of the `peers` that are fastest in a short race over those `sets`."""
    times = device_microseconds(peers, sets, 3, 1)
    return {name: peers[name] for name in sorted(times, key=times.__getitem__)[:2]}
