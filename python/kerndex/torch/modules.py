"""Inference modules with the parameters of PyTorch's own, and a call that swaps them in."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import library_named
from kerndex.dispatch.torch_state import is_plain, overrides_functions
from kerndex.errors import ArgumentError

Model = TypeVar("Model", bound=nn.Module)
# Only recent versions of PyTorch run rms_norm in f32 under autocast.
_AUTOCASTS_RMS_NORM = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)


class _LibraryModule(nn.Module):
    """Takes its base's arguments, and `library`."""

    def __init__(self, *arguments: Any, library: Library | None = None, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.library = library or library_named(None)

    def _check(self, *parameters: Tensor | None) -> None:
        """A quantised weight, say, redefines F.linear, and its memory alone means nothing."""
        for each in parameters:
            if each is not None and type(each) is not nn.Parameter and overrides_functions(each):
                raise ArgumentError(
                    f"a parameter of this {type(self).__name__} is a {type(each).__name__}, which "
                    "may redefine PyTorch's op; set it before swap_modules, which then leaves the "
                    "module alone"
                )

    def _linear(self, x: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            dtype = torch.get_autocast_dtype(x.device.type)
            x, b = x.to(dtype), b.to(dtype)
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y: Tensor = self.library.gemm(rows, b, bias=bias)
        return y.view(*x.shape[:-1], b.shape[1])


def _rows(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With the normalised dimensions as one, and the others as few as the norms take."""
    if tuple(x.shape[-len(shape) :]) != tuple(shape):
        raise ArgumentError(f"the input must end in {list(shape)}; it is {list(x.shape)}")
    rows = x.flatten(-len(shape))
    return rows if rows.dim() <= 3 else rows.flatten(0, -2)


def _norm_weight(weight: Tensor | None, x: Tensor) -> Tensor | None:
    """As a vector of x's type or of f32, which are what the norms ship for."""
    if weight is None:
        return None
    return weight.flatten() if weight.dtype == x.dtype else weight.flatten().float()


def _autocast(x: Tensor) -> Tensor:
    """PyTorch's norms run in f32 under a GPU's autocast."""
    return x.float() if x.is_cuda and torch.is_autocast_enabled("cuda") else x


class Linear(_LibraryModule, nn.Linear):
    """`nn.Linear`, computed by `gemm` with the bias fused.

    Args:
        in_features: The length of each input row.
        out_features: The length of each output row.
        bias: Whether to add a bias.
        device: Where the parameters are made.
        dtype: The parameters' type.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Gives [..., out_features] for an `input` of [..., in_features]."""
        weight, bias = self.weight, self.bias
        self._check(weight, bias)
        return self._linear(input, weight.t(), bias)


class _Conv1D(nn.Module):
    def __init__(self, nf: int, nx: int) -> None:
        super().__init__()
        self.nf, self.nx = nf, nx
        self.weight = nn.Parameter(torch.randn(nx, nf) * 0.02)
        self.bias = nn.Parameter(torch.zeros(nf))

    def extra_repr(self) -> str:
        return f"nf={self.nf}, nx={self.weight.shape[0]}"


class Conv1D(_LibraryModule, _Conv1D):
    """The linear layer of transformers' GPT-2, whose weight is [nx, nf], computed by `gemm`.

    Args:
        nf: The length of each output row.
        nx: The length of each input row.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Gives [..., nf] for an `x` of [..., nx]."""
        weight, bias = self.weight, self.bias
        self._check(weight, bias)
        return self._linear(x, weight, bias)


class LayerNorm(_LibraryModule, nn.LayerNorm):
    """`nn.LayerNorm`, computed by `layernorm2d`.

    Args:
        normalized_shape: The last dimensions of the input, over which it is normalised.
        eps: What is added to the variance.
        elementwise_affine: Whether it has a weight.
        bias: Whether it has a bias too.
        device: Where the parameters are made.
        dtype: The parameters' type.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Normalises `input`, whose shape ends in `normalized_shape`."""
        x, weight, bias = _autocast(input), self.weight, self.bias
        self._check(weight, bias)
        rows, gamma, beta = (
            _rows(x, self.normalized_shape),
            _norm_weight(weight, x),
            _norm_weight(bias, x),
        )
        y: Tensor = self.library.layernorm2d(rows, gamma, beta, self.eps).y
        return y.view(x.shape)


class RMSNorm(_LibraryModule, nn.RMSNorm):
    """`nn.RMSNorm`, computed by `rmsnorm2d`.

    Args:
        normalized_shape: The last dimensions of the input, over which it is normalised.
        eps: What is added to the mean square; by default f32's machine epsilon.
        elementwise_affine: Whether it has a weight.
        device: Where the weight is made.
        dtype: The weight's type.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    # Llama's norm rounds to the input's type and then multiplies by the weight, so its result has
    # the wider of their types. PyTorch's has the input's.
    _is_llamas = False

    def forward(self, x: Tensor) -> Tensor:
        """Normalises `x`, whose shape ends in `normalized_shape`."""
        weight = self.weight
        self._check(weight)
        if self._is_llamas:
            is_fused = weight.dtype == x.dtype
            return self._normalize(x, weight) if is_fused else weight * self._normalize(x, None)
        return self._normalize(_autocast(x) if _AUTOCASTS_RMS_NORM else x, weight)

    def _normalize(self, x: Tensor, weight: Tensor | None) -> Tensor:
        # PyTorch's default is that of the type in which it sums.
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        rows = _rows(x, self.normalized_shape)
        y: Tensor = self.library.rmsnorm2d(rows, _norm_weight(weight, x), eps).y
        return y.view(x.shape)


_REPLACEMENTS = {nn.Linear: Linear, nn.LayerNorm: LayerNorm, nn.RMSNorm: RMSNorm}
# Those of transformers' norms that are weight * x / rms(x). Others, such as Gemma's, are not.
_LLAMA_NORMS = {
    f"{model}RMSNorm" for model in ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe")
}


def _has_plain_parameters(module: nn.Module) -> bool:
    held = (getattr(module, name, None) for name in ("weight", "bias"))
    return all(
        is_plain(each) and each.layout == torch.strided for each in held if isinstance(each, Tensor)
    )


def swap_modules(model: Model, library: Library | None = None) -> Model:
    """Makes a model's Linear, LayerNorm, RMSNorm and Conv1D modules kerndex's, and returns it.

    Their parameters, hooks and names stay. A module is left alone if it may compute something
    else: if it is of a subclass, or its weight or bias is sparse or of a tensor subclass.

    Args:
        model: The model, which is changed in place.
        library: The library that runs them; by default the one that `kerndex.load()` finds.
    """
    library = library or library_named(None)
    for module in model.modules():
        kind = type(module)
        name = kind.__name__ if kind.__module__.startswith("transformers.") else None
        is_known = kind in _REPLACEMENTS or name == "Conv1D" or name in _LLAMA_NORMS
        if is_known and _has_plain_parameters(module):
            if name in _LLAMA_NORMS:
                vars(module).update(
                    eps=module.variance_epsilon,
                    normalized_shape=tuple(module.get_parameter("weight").shape),
                    elementwise_affine=True,
                    _is_llamas=True,
                )
            module.__class__ = _REPLACEMENTS.get(kind, Conv1D if name == "Conv1D" else RMSNorm)
        if isinstance(module, _LibraryModule):
            module.library = library
    return model
