"""Times several choices for one problem."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kerndex.bench.timing import device_microseconds, tensor_sets
from kerndex.dispatch.arguments import nested
from kerndex.dispatch.library import Library
from kerndex.ops import op_of
from kerndex.select import Choice


def time_choices(
    library: Library, problem: Any, choices: Sequence[Choice], **effort: Any
) -> dict[Choice, float]:
    """Microseconds a call, for each of the `choices` that `library` has for `problem`.

    `effort` goes to `device_microseconds`.
    """

    def call_of(choice: Choice) -> Callable[[dict[str, Any]], object]:
        plan = library.plan(
            problem, choice.instance.target, instance=choice.instance.id, k_batch=choice.k_batch
        )
        return lambda tensors: plan(**nested(tensors), workspace=workspace)

    with torch.cuda.device(library.place_for(choices[0].instance.target).ordinal):
        size = max(choice.workspace_bytes for choice in choices)
        workspace = torch.empty(size + 1, dtype=torch.uint8, device="cuda")
        op = op_of(problem)
        sets = tensor_sets(op.layouts(problem))
        for tensors in sets:
            for name, values in op.structure(problem).items():
                tensors[name].copy_(torch.from_numpy(values))
        return device_microseconds({choice: call_of(choice) for choice in choices}, sets, **effort)
