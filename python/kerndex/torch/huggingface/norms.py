"""The RMSNorm that each family of transformers defines for itself."""

from typing import Any

import torch

from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.huggingface.families import family_of
from kerndex.torch.modules import RMSNorm
from kerndex.torch.records import attempt

_STYLES = {"Gemma": "gemma", "Gemma2": "gemma", "Gemma3": "gemma", "GptOss": "gpt_oss"}


def swap_norm(module: Any, coverage: Coverage) -> None:
    """Makes `module` an RMSNorm of kerndex's, if it is a known norm that `coverage` has."""
    if not (family := family_of(module, "RMSNorm")):
        return
    with attempt(module, RMSNorm.op):
        require_unchanged(type(module), module)
        style, weight = _STYLES.get(family, "llama"), module.weight
        if style == "llama":
            # Like PyTorch's norms, it may be cast after the swap.
            coverage.require_op(RMSNorm.op)
        else:
            coverage.require(
                RMSNorm.op,
                lambda tokens: (tokens, weight.numel(), coverage.dtype),
                gamma=weight.dtype if weight.dtype == coverage.dtype else torch.float32,
                gamma_offset=float(style == "gemma"),
            )
        vars(module).update(
            eps=module.eps if style == "gemma" else module.variance_epsilon,
            normalized_shape=tuple(weight.shape),
            elementwise_affine=True,
            library=coverage.library,
            _style=style,
        )
        module.__class__ = RMSNorm
