"""Inference modules with the parameters of PyTorch's own."""

import math
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import library_named
from kerndex.dispatch.torch_state import overrides_functions
from kerndex.errors import ArgumentError

# Only recent versions of PyTorch run rms_norm in f32 under autocast.
_AUTOCASTS_RMS_NORM = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)


class LibraryModule(nn.Module):
    """Takes its base's arguments, and `library`."""

    # The op that computes it.
    op: ClassVar[str]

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

    def _linear(self, x: Tensor, b: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
        if (dtype := autocast_type(x)) is not None:
            x, b = x.to(dtype), b.to(dtype)
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y: Tensor = self.library.gemm(rows, b, bias=bias, **options)
        return y.view(*x.shape[:-1], b.shape[1])


def autocast_type(x: Tensor) -> torch.dtype | None:
    """The type in which autocast multiplies `x`, or None if it is off."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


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


class Linear(LibraryModule, nn.Linear):
    """`nn.Linear`, computed by `gemm` with the bias fused.

    Args:
        in_features: The length of each input row.
        out_features: The length of each output row.
        bias: Whether to add a bias.
        device: Where the parameters are made.
        dtype: The parameters' type.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    op = "gemm"

    def forward(self, input: Tensor) -> Tensor:
        """Gives [..., out_features] for an `input` of [..., in_features]."""
        return self._project(input, None)

    def _project(self, x: Tensor, out: Tensor | None) -> Tensor:
        weight, bias = self.weight, self.bias
        self._check(weight, bias)
        return self._linear(x, weight.t(), bias, out=out)


class _Conv1D(nn.Module):
    def __init__(self, nf: int, nx: int) -> None:
        super().__init__()
        self.nf, self.nx = nf, nx
        self.weight = nn.Parameter(torch.randn(nx, nf) * 0.02)
        self.bias = nn.Parameter(torch.zeros(nf))

    def extra_repr(self) -> str:
        return f"nf={self.nf}, nx={self.weight.shape[0]}"


class Conv1D(LibraryModule, _Conv1D):
    """The linear layer of transformers' GPT-2, whose weight is [nx, nf], computed by `gemm`.

    Args:
        nf: The length of each output row.
        nx: The length of each input row.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    op = "gemm"

    def forward(self, x: Tensor) -> Tensor:
        """Gives [..., nf] for an `x` of [..., nx]."""
        weight, bias = self.weight, self.bias
        self._check(weight, bias)
        return self._linear(x, weight, bias)


class LayerNorm(LibraryModule, nn.LayerNorm):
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

    op = "layernorm2d"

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


class RMSNorm(LibraryModule, nn.RMSNorm):
    """`nn.RMSNorm`, computed by `rmsnorm2d`.

    Args:
        normalized_shape: The last dimensions of the input, over which it is normalised.
        eps: What is added to the mean square; by default f32's machine epsilon.
        elementwise_affine: Whether it has a weight.
        device: Where the weight is made.
        dtype: The weight's type.
        library: The library that runs it; by default the one that `kerndex.load()` finds.
    """

    op = "rmsnorm2d"

    # Whose norm it stands for. Llama's rounds to the input's type and then multiplies by the
    # weight, so its result has the wider of their types. Gemma's multiplies by 1 + weight. Only
    # PyTorch's follows autocast.
    _style: Literal["pytorch", "llama", "gemma", "gpt_oss"] = "pytorch"

    def forward(self, x: Tensor) -> Tensor:
        """Normalises `x`, whose shape ends in `normalized_shape`."""
        weight, style = self.weight, self._style
        self._check(weight)
        if style == "llama" and weight.dtype != x.dtype:
            return weight * self._normalize(x, None)
        follows_autocast = style == "pytorch" and _AUTOCASTS_RMS_NORM
        return self._normalize(_autocast(x) if follows_autocast else x, weight)

    def _normalize(self, x: Tensor, weight: Tensor | None) -> Tensor:
        # PyTorch's default is that of the type in which it sums.
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        rows, offset = _rows(x, self.normalized_shape), 1.0 if self._style == "gemma" else 0.0
        y: Tensor = self.library.rmsnorm2d(
            rows, _norm_weight(weight, x), eps, gamma_offset=offset
        ).y
        return y.view(x.shape)
