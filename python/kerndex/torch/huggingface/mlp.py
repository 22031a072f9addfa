"""Gated MLPs. Their projections keep their own weights, and `act_and_mul` joins the results."""

import math
from typing import Any

import torch
from torch import Tensor

from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.huggingface.families import (
    activation_of,
    family_of,
    has_hooks,
    require_known_version,
)
from kerndex.torch.huggingface.subclasses import Mixin, extend
from kerndex.torch.modules import Linear, autocast_type
from kerndex.torch.quantized import QuantizedLinear
from kerndex.torch.records import CannotSwapError, attempt

# These can write their result into half of a tensor.
_PROJECTIONS = (Linear, QuantizedLinear)


class GatedMLP(Mixin):
    """One with a single `gate_up_proj`, as Phi-3 has."""

    op = "act_and_mul"

    def forward(self: Any, x: Tensor) -> Any:
        """Gives [..., H] for an `x` of [..., H]."""
        return self.down_proj(self.library.act_and_mul(self._gate_up(x), self._activation))

    def _gate_up(self: Any, x: Tensor) -> Any:
        return self.gate_up_proj(x)


class SplitGatedMLP(GatedMLP):
    """One with a `gate_proj` and an `up_proj`."""

    def _gate_up(self: Any, x: Tensor) -> Tensor:
        gate, up = self.gate_proj, self.up_proj
        if any(type(each) not in _PROJECTIONS or has_hooks(each) for each in (gate, up)):
            return torch.cat((gate(x), up(x)), dim=-1)
        width, rows = gate.weight.shape[0], x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        both = x.new_empty((rows.shape[0], 2 * width), dtype=autocast_type(x))
        gate._project(rows, both[:, :width])
        up._project(rows, both[:, width:])
        return both.view(*x.shape[:-1], 2 * width)


def swap_mlp(module: Any, coverage: Coverage) -> None:
    """Swaps `module`, if it is a known gated MLP that `coverage` has."""
    family = family_of(module, "MLP")
    # gpt-oss's only calls its router and its experts.
    if family in (None, "GptOss"):
        return
    with attempt(module, GatedMLP.op):
        require_known_version()
        require_unchanged(type(module), module)
        is_split = family != "Phi3"
        # Joining their results would cost more than the op saves.
        if is_split and not {type(module.gate_proj), type(module.up_proj)} <= {*_PROJECTIONS}:
            raise CannotSwapError("its projections are not kerndex's")
        activation = activation_of(module.act_fn if is_split else module.activation_fn)
        width = getattr(module, "intermediate_size", module.config.intermediate_size)
        coverage.require(
            GatedMLP.op, lambda tokens: (tokens, width, coverage.dtype), activation=activation
        )
        mixin = SplitGatedMLP if is_split else GatedMLP
        extend(module, mixin, coverage.library, _activation=activation)
