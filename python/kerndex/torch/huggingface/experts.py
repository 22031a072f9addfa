"""Experts, through transformers' ExpertsInterface."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from kerndex.torch.conditions import Coverage
from kerndex.torch.huggingface.families import activation_of, family_of
from kerndex.torch.huggingface.interfaces import Interface, require_swapped, take_over
from kerndex.torch.huggingface.subclasses import Mixin
from kerndex.torch.records import IMPLEMENTATION, CannotSwapError

_WEIGHTS = ("gate_up_proj", "down_proj")
_BIASES = ("gate_up_proj_bias", "down_proj_bias")


class Experts(Mixin):
    """Marks experts that the library computes."""

    op = "fused_moe"

    def __setstate__(self, state: Any) -> None:
        _register()
        super().__setstate__(state)  # type: ignore[no-untyped-call]


def swap_experts(model: nn.Module, coverage: Coverage) -> None:
    """Swaps the experts of `model`, if `coverage` has their sizes and layout."""
    key = "_experts_implementation_internal"
    replaced = (None, "auto", "eager", "grouped_mm", "batched_mm")
    take_over(model, coverage, Interface(key, replaced, Experts, _is_experts, _prepare, _register))


def _is_experts(module: nn.Module) -> bool:
    return {"config", "is_transposed", "has_gate"} <= vars(module).keys()


def _activation(module: Any) -> str:
    from transformers.integrations import moe

    if "_apply_gate" not in vars(module):
        if family_of(module, "Experts") == "GptOss" and (module.alpha, module.limit) == (1.702, 7):
            return "swiglu_oai"
        if type(module)._apply_gate is moe._default_apply_gate and module.is_concatenated:
            return activation_of(getattr(module, "act_fn", None))
    raise CannotSwapError("kerndex does not know its gate")


def _prepare(module: Any, coverage: Coverage) -> dict[str, Any]:
    if not type(module).__module__.startswith("transformers.models."):
        raise CannotSwapError("kerndex does not know this class")
    held = {name for name, _ in (*module.named_parameters(), *module.named_buffers())}
    has_more = getattr(module, "has_post_expert_norm", False)
    if has_more or held != {*_WEIGHTS, *(_BIASES if module.has_bias else ())}:
        raise CannotSwapError("it is not a plain gated MLP for each expert")
    activation, (g, d) = _activation(module), _matrices(module)
    experts, hidden, intermediate = d.shape
    topk = getattr(module.config, "num_experts_per_tok", None) or 1
    bias = module.down_proj_bias.dtype if module.has_bias else None
    coverage.require(
        "fused_moe",
        lambda tokens: (tokens, hidden, intermediate, experts, topk, g.dtype),
        activation=activation,
        interleaved=not module.is_concatenated,
        index_dtype="int64",
        g_bias=bias,
        d_bias=bias,
        storage=(("g", g.stride(), 16), ("d", d.stride(), 16)),
    )
    return {"_activation": activation}


def _matrices(module: Any) -> tuple[Tensor, Tensor]:
    """As [E, 2I, H] and [E, H, I]."""
    g, d = module.gate_up_proj, module.down_proj
    return (g.mT, d.mT) if module.is_transposed else (g, d)


@cache
def _register() -> None:
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

    ALL_EXPERTS_FUNCTIONS.register(IMPLEMENTATION, _experts)


def _experts(module: Any, hidden_states: Tensor, *routing: Tensor, **named: Tensor) -> Tensor:
    require_swapped(module, Experts)
    # Models differ in what they call these two.
    given = (*routing, *named.values())
    ids, weights = given[::-1] if given[0].is_floating_point() else given
    g_bias, d_bias = (getattr(module, name) if module.has_bias else None for name in _BIASES)
    module._check(module.gate_up_proj, module.down_proj, g_bias, d_bias)
    g, d = _matrices(module)
    output: Tensor = module.library.fused_moe(
        hidden_states.to(g.dtype),
        g,
        d,
        ids,
        weights,
        g_bias=g_bias,
        d_bias=d_bias,
        activation=module._activation,
        interleaved=not module.is_concatenated,
    )
    return output.to(hidden_states.dtype)
