"""RoPE. An attention module calls a function of its file for that, and there is no interface.

So a swapped module runs its class's own forward, with other globals. No other module is affected.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor

from kerndex.dispatch.library import Library
from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.huggingface.families import family_of, original_class, require_known_version
from kerndex.torch.huggingface.subclasses import Mixin, extend
from kerndex.torch.records import CannotSwapError, attempt


class Rope(Mixin):
    """An attention module whose RoPE the library computes."""

    op = "rope"

    def __init_subclass__(cls) -> None:
        cls._forward = _with_our_functions(cls._parts[-1].forward)  # type: ignore[attr-defined]

    def forward(
        self: Any, hidden_states: Tensor, position_embeddings: Any, *others: Any, **named: Any
    ) -> Any:
        """Takes the original's arguments. `position_embeddings` are the cosines and the sines."""
        cos, sin = position_embeddings
        if self._repeats_angles:
            cos, sin = cos[..., : cos.shape[-1] // 2], sin[..., : sin.shape[-1] // 2]
        # The original only unpacks this pair and passes it on.
        pair = self.library, torch.cat((cos, sin), dim=-1)
        return self._forward(hidden_states, pair, *others, **named)


def _rotate(q: Tensor, k: Tensor, library: Library, cos_sin: Tensor) -> tuple[Tensor, Tensor]:
    """For `q` and `k` of [B, H, L, D], and a `cos_sin` of [B or 1, L, R]."""
    # The op works in place, and a hook may have kept the projections' results.
    heads = torch.cat((q.transpose(1, 2), k.transpose(1, 2)), dim=2).contiguous()
    batch, length = heads.shape[:2]
    rows = cos_sin.expand(batch, length, -1).flatten(0, 1)
    positions = torch.arange(batch * length, device=q.device).view(batch, length)
    library.rope(heads, None, positions, rows)
    heads = heads.transpose(1, 2)
    return heads[:, : q.shape[1]], heads[:, q.shape[1] :]


def _rotate_pairs(q: Tensor, k: Tensor, library: Library, cos_sin: Tensor) -> tuple[Tensor, Tensor]:
    """DeepSeek's pairs are neighbours, and its result has the first of each pair first."""
    q, k = (each.unflatten(-1, (-1, 2)).mT.flatten(-2) for each in (q, k))  # type: ignore[no-untyped-call]
    return _rotate(q, k, library, cos_sin)


_FUNCTIONS = {"apply_rotary_pos_emb": _rotate, "apply_rotary_pos_emb_interleave": _rotate_pairs}


def _with_our_functions(function: Any) -> Callable[..., Any]:
    """A copy of `function`, and of the decorators around it, that calls `_FUNCTIONS`."""
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        ours = CellType(_with_our_functions(inner))
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    else:
        # With a __name__, Dynamo would look for the globals in the module of that name.
        scope = {name: value for name, value in scope.items() if name != "__name__"} | _FUNCTIONS
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@cache
def _turns_as_known(function: Callable[..., Any], repeats_angles: bool, in_pairs: bool) -> bool:
    """Whether it turns (1, 5) and (2, 7). Packages that stretch a context replace this function."""
    with torch.device("cpu"):
        x = torch.tensor([[[[1.0, 5, 2, 7] if in_pairs else [1.0, 2, 5, 7]]]])
        cos, sin = torch.tensor([[[[2.0, 3]]], [[[4.0, 6]]]]).repeat(1, 1, 1, 1 + repeats_angles)
    turned = [1 * 2 - 5 * 4, 2 * 3 - 7 * 6, 5 * 2 + 1 * 4, 7 * 3 + 2 * 6]
    return all(each.flatten().tolist() == turned for each in function(x, x, cos, sin))


def swap_rope(module: Any, coverage: Coverage) -> None:
    """Swaps the RoPE of `module`, if it is a known attention module that `coverage` has."""
    if not (family := family_of(module, "Attention")):
        return
    with attempt(module, Rope.op):
        require_known_version()
        require_unchanged(original_class(module), module)
        forward, repeats_angles = inspect.unwrap(original_class(module).forward), family != "GptOss"
        called = _FUNCTIONS.keys() & forward.__code__.co_names
        if not called or not all(
            _turns_as_known(forward.__globals__[name], repeats_angles, name.endswith("interleave"))
            for name in called
        ):
            raise CannotSwapError("its rotation is not the one that kerndex knows")
        config = module.config
        if family == "DeepseekV3":
            heads, size, share = config.num_attention_heads + 1, module.qk_rope_head_dim, 1
        else:
            heads, size = config.num_attention_heads + config.num_key_value_heads, module.head_dim
            share = (
                config.rope_parameters.get("partial_rotary_factor", 1) if family == "Phi3" else 1
            )
        coverage.require(
            Rope.op,
            lambda tokens: (tokens, heads, size, coverage.dtype),
            r=int(size * share),
            cos_sin_dtype=coverage.dtype,
        )
        extend(module, Rope, coverage.library, _repeats_angles=repeats_angles)
