"""Swaps the modules of Hugging Face's transformers. Each file has one kind of module."""

from torch import nn

from kerndex.torch.conditions import Coverage
from kerndex.torch.huggingface.attention import swap_attention
from kerndex.torch.huggingface.experts import swap_experts
from kerndex.torch.huggingface.mlp import swap_mlp
from kerndex.torch.huggingface.norms import swap_norm
from kerndex.torch.huggingface.rope import swap_rope
from kerndex.torch.huggingface.routers import swap_router


def swap_transformers(model: nn.Module, coverage: Coverage) -> None:
    """Swaps what `coverage` allows in a `model` whose linear layers have been swapped."""
    swap_attention(model, coverage)
    swap_experts(model, coverage)
    for module in model.modules():
        for swap in (swap_norm, swap_rope, swap_mlp, swap_router):
            swap(module, coverage)
