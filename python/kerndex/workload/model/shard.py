"""The sizes of one rank's share of a model, divided as vLLM's tensor parallelism divides it."""

import math
from typing import NamedTuple

from kerndex.dtypes import FLOATS, dtype_name
from kerndex.errors import ArgumentError
from kerndex.formula import round_up
from kerndex.targets import Target
from kerndex.workload.model.config import ModelConfig
from kerndex.workload.model.quantization import SCHEMES, Scheme, scheme_of

_VOCABULARY_STEP = 64
_MOST_LAYERS = 4096


class Layer(NamedTuple):
    """A kind of layer: the keys in its `window`, or 0 for all; and whether it `has_experts`."""

    window: int
    has_experts: bool


class Latent(NamedTuple):
    """MLA's sizes: the ranks of q and of the cache, and a head's columns. A q_rank may be 0."""

    q_rank: int
    kv_rank: int
    unturned: int
    turned: int
    v_dim: int


class Shard(NamedTuple):
    """What a rank holds. Sizes of parts that the model lacks are 0."""

    config: ModelConfig
    kind: str
    dtype: str
    scheme: Scheme
    layers: list[Layer]
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    latent: Latent | None
    # Of attention's scores, if it is not the usual one.
    scale: float | None
    mlp_width: int
    experts: int
    expert_width: int
    shared_width: int
    vocabulary: int


def _windows(config: ModelConfig, kind: str, count: int) -> list[int]:
    is_used = kind != "llama" and config.get("use_sliding_window", bool, "qwen" not in kind)
    window = config.size("sliding_window", 0) if is_used else 0
    if types := config.get("layer_types", list, None):
        if len(types) != count:
            raise config.error(f"it has {len(types)} layer_types for {count} layers")
        return [window * (own == "sliding_attention") for own in types]
    period = config.size("sliding_window_pattern", count + 1)
    first = config.size("max_window_layers", 0, 0) if kind == "qwen3" else 0
    return [window * (at >= first and (at + 1) % period > 0) for at in range(count)]


def _layers(config: ModelConfig, kind: str, has_experts: bool) -> list[Layer]:
    if (count := config.size("num_hidden_layers")) > _MOST_LAYERS:
        raise config.error(f"num_hidden_layers is {count}, which is past {_MOST_LAYERS}")
    first = config.size("first_k_dense_replace", 0, 0)
    step, dense = config.size("decoder_sparse_step", 1), config.get("mlp_only_layers", list, [])
    return [
        Layer(window, has_experts and at >= first and (at + 1) % step == 0 and at not in dense)
        for at, window in enumerate(_windows(config, kind, count))
    ]


def _latent(config: ModelConfig) -> tuple[Latent, float]:
    """With the scale of its scores, which YaRN raises."""
    names = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    latent = Latent(config.size("q_lora_rank", 0), *map(config.size, names))
    rope = config.part("rope_parameters" if "rope_parameters" in config.values else "rope_scaling")
    stretch = math.log(max(rope.get("factor", float, 1), 1))
    gain = 1 + 0.1 * rope.get("mscale_all_dim", float, 0) * stretch
    return latent, gain * gain / math.sqrt(latent.unturned + latent.turned)


def _dtype(config: ModelConfig, asked: str | None) -> str:
    stated = config.get("dtype", str, None) or config.get("torch_dtype", str, "bf16")
    if (dtype := dtype_name(asked or stated)) not in FLOATS:
        raise ArgumentError(f"the model's type must be one of {', '.join(FLOATS)}, not {dtype}")
    return dtype


def _for_target(scheme: Scheme, target: Target | None) -> Scheme:
    if scheme.weights != "fp8":
        return scheme
    if target is None:
        raise ArgumentError("the model is in fp8, whose kind depends on the card; give --target")
    if "fp8_fnuz" in target.instructions:
        return scheme._replace(weights="fp8_fnuz")
    # A card that cannot multiply fp8 widens the weights.
    return scheme if "fp8" in target.instructions else scheme._replace(span=None)


def shard_of(
    config: ModelConfig,
    ranks: int = 1,
    dtype: str | None = None,
    quantization: str | None = None,
    target: Target | None = None,
) -> Shard:
    """One of so many `ranks`' share of the model with that `config`.

    Its `dtype` and its `quantization`, one of SCHEMES, are by default the config's. fp8 needs the
    `target`.
    """
    kind, values = config.values["model_type"], config.values
    scheme = _for_target(SCHEMES[quantization] if quantization else scheme_of(config), target)

    def share(name: str, size: int, step: int = 1) -> int:
        if size % ranks or (ranks > 1 and size // ranks % step):
            groups = f" into multiples of {step}, the quantisation's group" * (size % ranks == 0)
            raise config.error(f"{ranks} ranks cannot divide {name} = {size}{groups}")
        return size // ranks

    def width(name: str, times: int = 1) -> int:
        size, step = config.size(name) * times, scheme.group or 1
        # gpt-oss's 2,880 is padded, since no usual number of ranks divides it into groups.
        return share(name, round_up(size, ranks * step) if kind == "gpt_oss" else size, step)

    hidden, all_heads = config.size("hidden_size"), config.size("num_attention_heads")
    heads, kv_heads = share("num_attention_heads", all_heads), config.size("num_key_value_heads", 0)
    # With more ranks than KV heads, each head has several copies.
    is_copied = kv_heads and ranks % kv_heads == 0
    kv_heads = 1 if is_copied else share("num_key_value_heads", kv_heads or all_heads)
    latent, scale = _latent(config) if kind == "deepseek_v3" else (None, None)
    if kind == "gemma3_text":
        scale = config.size("query_pre_attn_scalar") ** -0.5
    experts = 0
    if kind not in ("llama", "qwen3", "gemma3_text"):
        names = ("n_routed_experts", "num_experts")
        experts = config.size(next((own for own in names if own in values), "num_local_experts"))
    layers = _layers(config, kind, experts > 0)
    inner = "intermediate_size" if kind in ("mixtral", "gpt_oss") else "moe_intermediate_size"
    shared, vocabulary = config.size("n_shared_experts", 0, 0), config.size("vocab_size")
    return Shard(
        *(config, kind, _dtype(config, dtype), scheme, layers, hidden, heads, kv_heads),
        head_dim=config.size("head_dim", hidden // all_heads),
        latent=latent,
        scale=scale,
        mlp_width=0 if all(own.has_experts for own in layers) else width("intermediate_size"),
        experts=experts,
        expert_width=experts and width(inner),
        shared_width=shared and width(inner, shared),
        vocabulary=-(-round_up(vocabulary, _VOCABULARY_STEP if ranks > 1 else 1) // ranks),
    )
