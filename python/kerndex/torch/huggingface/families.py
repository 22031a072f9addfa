"""The classes of transformers whose code kerndex knows. Any other may compute something else."""

from typing import Any

import transformers
from torch import nn

from kerndex.torch.conditions import require_unchanged
from kerndex.torch.records import CannotSwapError, record_of

# Before this, routers gave other results and the interfaces took other arguments.
OLDEST_VERSION = (5, 17)
FAMILIES = (
    *("DeepseekV3", "Gemma", "Gemma2", "Gemma3", "GptOss", "Llama"),
    *("Mistral", "Mixtral", "Phi3", "Qwen2", "Qwen3", "Qwen3Moe"),
)
_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.QuickGELUActivation": "quick_gelu",
    "transformers.activations.ReLUSquaredActivation": "relu2",
    "transformers.activations.SiLUActivation": "silu",
}


def original_class(module: nn.Module) -> type[nn.Module]:
    """The class that `module` had before any swap."""
    record = record_of(module)
    return record.original if record else type(module)


def family_of(module: nn.Module, *suffixes: str) -> str | None:
    """The family, such as Llama, if the `module`'s class is that name and one of the `suffixes`."""
    kind = original_class(module)
    if kind.__module__.startswith("transformers.models."):
        for family in FAMILIES:
            if kind.__name__ in (family + suffix for suffix in suffixes):
                return family
    return None


def require_known_version() -> None:
    """Raises CannotSwapError if transformers is too old."""
    if tuple(map(int, transformers.__version__.split(".")[:2])) < OLDEST_VERSION:
        raise CannotSwapError("it needs transformers {}.{} or later".format(*OLDEST_VERSION))


def has_hooks(module: nn.Module) -> bool:
    """Whether calling `module` runs more than its class's forward."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in module.__dict__


def activation_of(module: Any) -> str:
    """kerndex's name for an activation `module` that will no longer be called."""
    kind = type(module)
    name = _ACTIVATIONS.get(f"{kind.__module__}.{kind.__name__}")
    if name is None:
        raise CannotSwapError(f"kerndex has no activation like {kind.__name__}")
    if has_hooks(module):
        raise CannotSwapError("its activation has a hook")
    require_unchanged(type(module), module)
    return name
