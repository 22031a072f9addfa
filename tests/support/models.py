"""Tiny checkpoints with random weights, and the example that runs them."""

import importlib
import json
import sys

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from . import checkpoints
from .building import ROOT

sys.path.append(str(ROOT / "examples"))
model_runner = importlib.import_module("model_runner")

_SIZES = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 96,
    "rms_norm_eps": 1e-3,
}
_LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0}
_LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA_3 |= {"original_max_position_embeddings": 32}
# Each token takes every expert, so that rounding cannot change its route.
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 128}
_TYPES = {
    "llama": {"rope_parameters": _LLAMA_3},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": _EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": True},
}
_QUANTIZATIONS = {
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128},
    "fp8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


def tiny_model(folder, kind, format=None):
    """Saves a model to the folder, in bf16 or that `format`. Gives transformers' own, in f32."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **_SIZES | _TYPES[kind]))
    for own in model.requires_grad_(False).parameters():
        own.normal_(*((1, 0.2) if own.ndim == 1 else (0, own.shape[-1] ** -0.5)))
    model.bfloat16().save_pretrained(folder)
    if format is None:
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    file, config = folder / "model.safetensors", folder / "config.json"
    exact = {name: own.float() for name, own in load_file(file).items()}
    stored = {name: own.bfloat16() for name, own in exact.items()}
    for name in [name for name in exact if name.endswith("_proj.weight")]:
        shape = stored.pop(name).shape
        parts, weight = checkpoints.layer(format, shape, None if format == "fp8" else 128)
        stored |= {name.removesuffix("weight") + part: own for part, own in parts.items()}
        exact[name] = weight.float()
    save_file(exact, file, {"format": "pt"})
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    # The model may still map the file.
    file.unlink()
    save_file(stored, file)
    quantization = {"quantization_config": _QUANTIZATIONS[format]}
    config.write_text(json.dumps(json.loads(config.read_text()) | quantization))
    return model
