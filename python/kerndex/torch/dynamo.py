"""What Dynamo must not trace. This is a module of its own, as its decorators import Dynamo."""

from collections.abc import Callable
from typing import Any

import torch

from kerndex.torch.operators import option_kinds


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def constant_option_kinds(op_name: str) -> tuple[tuple[int, str], ...]:
    """`option_kinds(op_name)`, run once when the graph is traced."""
    return option_kinds(op_name)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_the_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    """Breaks the graph, and calls `function` with `arguments` as if nothing were compiled."""
    return function(*arguments)
