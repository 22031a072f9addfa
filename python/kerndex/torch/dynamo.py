"""What Dynamo must not trace. This is a module of its own, as its decorators import Dynamo."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def while_tracing(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` with constant `arguments` once, and makes its result a constant."""
    return function(*arguments)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_the_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    """Breaks the graph, and calls `function` with `arguments` as if nothing were compiled."""
    return function(*arguments)
