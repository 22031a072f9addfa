"""A linear layer and experts whose weights come from `kerndex.pack_weight`."""

import json
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kerndex.dispatch.library import Library
from kerndex.errors import ArgumentError
from kerndex.torch.modules import LibraryModule, autocast_type
from kerndex.weights.layout import PLAIN
from kerndex.weights.packed import PackedWeight

_TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}


class _Weight(nn.Module):
    """A PackedWeight as buffers, so that it moves with its module and is in a state_dict."""

    metadata: Tensor

    def __init__(self, name: str, weight: PackedWeight, rank: int) -> None:
        super().__init__()
        if not isinstance(weight, PackedWeight):
            raise ArgumentError(
                f"{name} must come from kerndex.pack_weight; it is a {type(weight).__name__}"
            )
        if len(weight.shape) != rank:
            raise ArgumentError(f"{name} must have {rank} dimensions; it is {list(weight.shape)}")
        self.shape, self._names = weight.shape, tuple(weight.tensors)
        self._blank = weight.with_tensors({})
        for key, tensor in weight.tensors.items():
            self.register_buffer(
                key, tensor if isinstance(tensor, Tensor) else torch.tensor(tensor)
            )
        # As a tensor, since safetensors stores nothing else.
        text = json.dumps(weight.metadata, sort_keys=True).encode()
        device = self.get_buffer("values").device
        self.register_buffer("metadata", torch.tensor([*text], dtype=torch.uint8, device=device))

    def packed(self) -> PackedWeight:
        return self._blank.with_tensors({name: getattr(self, name) for name in self._names})

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self._blank.metadata.items())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Moves the tensors. A cast of the model must not round the scales."""

        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(moved, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """Tensors of one shape may hold another type, or be laid out for another target."""
        if (stored := state_dict.get(prefix + "metadata")) is not None:
            text = bytes(stored.tolist()).decode(errors="replace")
            if text != (own := json.dumps(self._blank.metadata, sort_keys=True)):
                raise ArgumentError(f"{prefix[:-1]} is stored as {text}, but the module has {own}")
        super()._load_from_state_dict(state_dict, prefix, *others)


class _QuantizedModule(LibraryModule):
    def __init__(self, weight: _Weight, quantize_input: bool, library: Library | None) -> None:
        super().__init__(library=library)
        if quantize_input and weight.packed().layout != PLAIN:
            raise ArgumentError(
                "quantize_input needs fp8 or int8 weights that are scaled by tensor, row or block"
            )
        self.quantize_input = quantize_input

    def _add_bias(self, name: str, bias: Tensor | None, weight: _Weight) -> None:
        if bias is not None and not (isinstance(bias, Tensor) and bias.shape == weight.shape[:-1]):
            raise ArgumentError(f"{name} must be None or a tensor of {list(weight.shape[:-1])}")
        own = None if bias is None else nn.Parameter(bias.detach(), requires_grad=False)
        self.register_parameter(name, own)

    def _input(self, x: Tensor, weight: PackedWeight) -> tuple[Tensor, dict[str, Any]]:
        """The rows of `x` as the product takes them, and the options that go with them."""
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).to(autocast_type(x) or x.dtype)
        if not self.quantize_input:
            return rows, {}
        if weight.group:
            values, scale = self.library.quantize(rows, weight.dtype, span=weight.group)
        else:
            static = weight.tensors.get("input_scale")
            values, scale = self.library.quantize(rows, weight.dtype, scale=static)
        return values, {"a_scale": scale, "out_dtype": _TYPE_NAMES.get(rows.dtype)}


class QuantizedLinear(_QuantizedModule):
    """Stands for an `nn.Linear` whose weight is quantised. It is computed by `gemm`.

    Args:
        weight: The layer's [out_features, in_features], from `kerndex.pack_weight`.
        bias: [out_features], or None.
        quantize_input: Whether to quantise the input to the weight's 8-bit type, by the weight's
            `input_scale` if it has one. Otherwise the kernel widens the weight.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    op = "gemm"

    def __init__(
        self,
        weight: PackedWeight,
        bias: Tensor | None = None,
        *,
        quantize_input: bool = False,
        library: Library | None = None,
    ) -> None:
        held = _Weight("weight", weight, 2)
        super().__init__(held, quantize_input, library)
        self.weight, (self.out_features, self.in_features) = held, held.shape
        self._add_bias("bias", bias, held)

    def forward(self, input: Tensor) -> Tensor:
        """Gives [..., out_features] for an `input` of [..., in_features]."""
        return self._project(input, None)

    def _project(self, x: Tensor, out: Tensor | None) -> Tensor:
        weight = self.weight.packed()
        rows, options = self._input(x, weight)
        y: Tensor = self.library.gemm(rows, weight, bias=self.bias, out=out, **options)
        return y.view(*x.shape[:-1], self.out_features)


class QuantizedExperts(_QuantizedModule):
    """Stands for the experts of a block of transformers, quantised. `fused_moe` computes them.

    Args:
        gate_up_proj: [E, 2I, H], from `kerndex.pack_weight`, with the gate's rows first.
        down_proj: [E, H, I], likewise.
        gate_up_proj_bias: [E, 2I], or None.
        down_proj_bias: [E, H], or None.
        activation: The gate's, such as "silu" or "swiglu_oai".
        interleaved: Whether the gate has the even rows, and the up projection the odd ones.
        quantize_input: As for `QuantizedLinear`. The down projection's input is then quantised too.
        library: The library that runs them; by default the one that `kerndex.load()` finds.
    """

    op = "fused_moe"

    def __init__(
        self,
        gate_up_proj: PackedWeight,
        down_proj: PackedWeight,
        gate_up_proj_bias: Tensor | None = None,
        down_proj_bias: Tensor | None = None,
        *,
        activation: str = "silu",
        interleaved: bool = False,
        quantize_input: bool = False,
        library: Library | None = None,
    ) -> None:
        g, d = _Weight("gate_up_proj", gate_up_proj, 3), _Weight("down_proj", down_proj, 3)
        super().__init__(g, quantize_input, library)
        self.gate_up_proj, self.down_proj = g, d
        self.activation, self.interleaved = activation, interleaved
        self._add_bias("gate_up_proj_bias", gate_up_proj_bias, g)
        self._add_bias("down_proj_bias", down_proj_bias, d)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Gives [T, H] for `hidden_states` of [T, H], and a `top_k_index` and `top_k_weights`."""
        g = self.gate_up_proj.packed()
        rows, options = self._input(hidden_states, g)
        y: Tensor = self.library.fused_moe(
            rows,
            g,
            self.down_proj.packed(),
            top_k_index,
            top_k_weights,
            g_bias=self.gate_up_proj_bias,
            d_bias=self.down_proj_bias,
            activation=self.activation,
            interleaved=self.interleaved,
            **options,
        )
        return y.view(hidden_states.shape).to(hidden_states.dtype)
