"""Attention, through transformers' AttentionInterface and AttentionMaskInterface."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from kerndex.errors import ArgumentError
from kerndex.torch.conditions import Coverage
from kerndex.torch.huggingface.families import family_of
from kerndex.torch.huggingface.interfaces import Interface, require_swapped, take_over
from kerndex.torch.huggingface.subclasses import Mixin
from kerndex.torch.records import IMPLEMENTATION, CannotSwapError


class Attention(Mixin):
    """Marks a module whose attention the library computes."""

    op = "attention"

    def __setstate__(self, state: Any) -> None:
        _register()
        super().__setstate__(state)  # type: ignore[no-untyped-call]


def swap_attention(model: nn.Module, coverage: Coverage) -> None:
    """Swaps the attention of `model`, if `coverage` has its heads with a mask and without."""
    key, replaced = "_attn_implementation_internal", (None, "eager", "sdpa")
    take_over(model, coverage, Interface(key, replaced, Attention, _attends, _prepare, _register))


def _attends(module: nn.Module) -> bool:
    names = (kind.__name__ for kind in type(module).__mro__)
    return "config" in vars(module) and any("Attention" in name for name in names)


def _prepare(module: Any, coverage: Coverage) -> dict[str, Any]:
    family = family_of(module, "Attention")
    if family is None:
        raise CannotSwapError("kerndex does not know this class")
    config = module.config
    if config.output_attentions:
        raise CannotSwapError("the config asks for output_attentions")
    heads = config.num_attention_heads
    if family == "DeepseekV3":
        size, named = module.qk_head_dim, {"v_dim": module.v_head_dim}
    else:
        size, named = module.head_dim, {"kv_heads": config.num_key_value_heads}
    named["softcap"] = module.attn_logit_softcapping if family == "Gemma2" else None
    named["sinks"] = module.sinks.dtype if family == "GptOss" else None
    window = _window(getattr(module, "sliding_window", getattr(config, "sliding_window", None)))

    def arguments(tokens: int) -> tuple[Any, ...]:
        return 2, tokens, 77, heads, size, coverage.dtype

    coverage.require("attention", arguments, causal=True, window=window, **named)
    coverage.require("attention", arguments, mask="bool", **named)
    return {}


@cache
def _register() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(IMPLEMENTATION, _attention)
    AttentionMaskInterface.register(IMPLEMENTATION, _mask)


def _window(keys: int | None) -> tuple[int, int] | None:
    return None if keys is None else (keys - 1, 0)


def _mask(local_size: int | None = None, **named: Any) -> Any:
    """SDPA's mask. It is None where the mask would be causal, and here also in a window."""
    from transformers.masking_utils import sdpa_mask

    is_causal = named.get("allow_is_causal_skip", True)
    return sdpa_mask(local_size=None if is_causal else local_size, **named)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **named: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes [B, H, L, D], and gives [B, L, H, D] and any weights that were asked for."""
    require_swapped(module, Attention)
    if dropout:
        raise ArgumentError("kerndex's attention has no dropout; call the model's eval()")
    # Under autocast, a norm or PyTorch's RoPE may have widened the query and the key.
    q, k, v = (each.transpose(1, 2).to(value.dtype) for each in (query, key, value))
    options = {"scale": scaling, "softcap": named.get("softcap"), "sinks": named.get("s_aux")}
    is_causal, queries = named.get("is_causal"), q.shape[1]
    if attention_mask is not None:
        if attention_mask.dim() != 4:
            raise ArgumentError(
                f"attention_mask must be [B, H, Lq, Lk] by now, not {list(attention_mask.shape)}"
            )
        options["mask"] = attention_mask
    elif module.is_causal if is_causal is None else is_causal:
        options |= {"causal": True, "window": _window(named.get("sliding_window"))}
        if queries > 1:
            # With no mask, any further keys are the unused end of a static cache.
            k, v = k[:, :queries], v[:, :queries]
    output = module.library.attention(q, k, v, **options)
    if not named.get("output_attentions"):
        return output, None
    weights = _weights(module, q, k, v, options)
    return output, nn.functional.pad(weights, (0, key.shape[2] - k.shape[1]))


def _weights(module: Any, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """The kernel stores no weights, but they are its result where v is an identity matrix."""
    keys, width = v.shape[1], v.shape[3]
    identity = torch.eye(keys, keys + -keys % width, dtype=v.dtype, device=v.device)
    parts = [
        module.library.attention(q, k, columns[None, :, None].expand_as(v), **options)
        for columns in identity.split(width, dim=1)  # type: ignore[no-untyped-call]
    ]
    return torch.cat(parts, dim=-1)[..., :keys].transpose(1, 2)
