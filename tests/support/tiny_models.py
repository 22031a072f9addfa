"""Small random models of transformers' families, with the traits that each is known for."""

import torch
import transformers

_SHARED = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_HEADS = {"head_dim": 32}
_WINDOW = {"sliding_window": 4}
_BOTH = _HEADS | _WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "llama": _HEADS,
    "qwen3": _HEADS,
    "qwen3_moe": _HEADS
    | {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"mlp_only_layers": [0], "norm_topk_prob": True},
    "gemma3_text": _BOTH | {"query_pre_attn_scalar": 24},
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32}
    | {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
    | {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 4, "topk_group": 2}
    | {"moe_intermediate_size": 32, "first_k_dense_replace": 1},
    "gpt_oss": _BOTH | {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 64},
    "gemma": _HEADS,
    "gemma2": _BOTH | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 24},
    "mistral": _HEADS | _WINDOW | {"hidden_act": "relu2"},
    "mixtral": _HEADS | {"num_local_experts": 4, "intermediate_size": 32},
    "phi3": _WINDOW | {"hidden_size": 128, "partial_rotary_factor": 0.5},
    "qwen2": {"num_attention_heads": 2, "num_key_value_heads": 1},
}


def tiny_config(name, **changes):
    return transformers.AutoConfig.for_model(name, **_SHARED | CONFIGS.get(name, {}) | changes)


def tiny_model(name, device="cpu", config=None, **changes):
    """In bf16. No norm's weight, bias or sink has the value at which it could be forgotten."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config or tiny_config(name, **changes))
    for key, each in model.state_dict().items():
        if each.dim() == 1:
            each += torch.randn_like(each) * (1 if "sinks" in key else 0.2)
        else:
            each.normal_(std=0.1)
    return model.to(device, torch.bfloat16).eval()
