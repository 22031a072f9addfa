"""The routers of mixtures of experts: a `gemm`, and then `topk_routing`."""

from typing import Any

import torch
from torch import Tensor

from kerndex.torch.conditions import Coverage, require_unchanged
from kerndex.torch.huggingface.families import family_of, require_known_version
from kerndex.torch.huggingface.subclasses import Mixin, extend
from kerndex.torch.records import attempt


class Router(Mixin):
    """The router of any known family."""

    op = "topk_routing"

    def forward(self: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the logits, the chosen experts' weights and their ids, a row for each token."""
        family, weight = self._family, self.weight
        bias = self.bias if family == "GptOss" else None
        self._check(weight, bias)
        rows = hidden_states.reshape(-1, weight.shape[1])
        logits = self._linear(rows, weight.t(), bias, out_dtype=_logits_dtype(family))
        weights, ids = self.library.topk_routing(logits, self.top_k, **_options(self, family))
        return logits, weights if family == "Mixtral" else weights.to(logits.dtype), ids


def _logits_dtype(family: str) -> str | None:
    return "f32" if family == "DeepseekV3" else None


def _options(router: Any, family: str) -> dict[str, Any]:
    # gpt-oss takes the softmax of the chosen logits, which is the same as renormalising.
    renormalize = family in ("GptOss", "Mixtral") or bool(router.norm_topk_prob)
    options = {"renormalize": renormalize, "ids_dtype": "int64"}
    if family == "DeepseekV3":
        options |= {
            "scoring": "sigmoid",
            "bias": router.e_score_correction_bias,
            "groups": router.num_group,
            "top_groups": router.topk_group,
            "scale": router.routed_scaling_factor,
        }
    return options


def swap_router(module: Any, coverage: Coverage) -> None:
    """Swaps `module`, if it is a known router that `coverage` has."""
    if not (family := family_of(module, "TopKRouter", "TopkRouter")):
        return
    with attempt(module, Router.op):
        require_known_version()
        require_unchanged(type(module), module)
        (experts, hidden), out_dtype = module.weight.shape, _logits_dtype(family)
        options = {
            name: value.dtype if isinstance(value, torch.Tensor) else value
            for name, value in _options(module, family).items()
        }
        coverage.require(
            Router.op,
            lambda tokens: (tokens, experts, out_dtype or coverage.dtype, module.top_k),
            **options,
        )
        coverage.require(
            "gemm",
            lambda tokens: (tokens, experts, hidden, coverage.dtype),
            b_dtype=module.weight.dtype,
            out_dtype=out_dtype,
            bias=module.bias.dtype if family == "GptOss" else None,
        )
        extend(module, Router, coverage.library, _family=family)
