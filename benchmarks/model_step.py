"""A step of examples/model_runner.py against the same model in PyTorch, compiled and captured.

The model is some layers with random weights, and no logits. The peer has fused projections and
cuDNN's attention over a dense cache, and is in bf16 whatever the runner's weights are. The runner
is also timed with batch invariance. On an emulator the results are checked, and nothing is timed.

python benchmarks/model_step.py --model llama --step decode-1
python benchmarks/model_step.py --predict sm_90a        # the cost model's times, with no GPU
"""

import argparse
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kerndex
from fused_moe import unfused
from kerndex.bench.timing import device_microseconds
from kerndex.targets import target_named
from kerndex.workload.model import Step, calls_of, shard_of
from kerndex.workload.model.config import model_config

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from model_runner import PAGE_SIZE, Batch, Model, Request, Runner

_COMMON = {"head_dim": 128, "rms_norm_eps": 1e-5, "vocab_size": 4096, "tie_word_embeddings": True}
_LLAMA = _COMMON | {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
_QWEN = _COMMON | {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
_INT4 = {"quantization_config": {"quant_method": "awq", "group_size": 128}}
_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
# Llama 3 8B and Qwen3-30B-A3B.
MODELS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "llama-int4": _LLAMA | _INT4,
    "qwen3-moe": _QWEN,
    "qwen3-moe-fp8": _QWEN | _FP8,
}
STEPS = {
    "decode-1": Step(1, 1, 2048),
    "decode-32": Step(32, 32, 2048),
    "prefill": Step(1, 4096, 4096),
}


def random_linear(format: str | None, n: int, k: int, device: str) -> dict[str, torch.Tensor]:
    """A checkpoint's tensors for a layer that keeps its input's size."""
    if format == "awq":
        # Codes from 0 to 15, less zeros of 7 and 8 in turn.
        words = torch.randint(-(2**31), 2**31, (k, n // 8), device=device).int()
        zeros = torch.full_like(words[::128], 0x77777777)
        zeros[::2] = 0x88888888 - 2**32
        scales = torch.full((k // 128, n), (21 * k) ** -0.5, device=device).half()
        return {"qweight": words, "qzeros": zeros, "scales": scales}
    values = torch.randn(n, k, device=device)
    if format is None:
        return {"weight": (values * k**-0.5).bfloat16()}
    scales = (0.5 + torch.rand(n // 128, k // 128, device=device)) * k**-0.5
    return {"weight": values.to(torch.float8_e4m3fn), "weight_scale_inv": scales}


def random_checkpoint(config: dict[str, Any], device: str) -> dict[str, torch.Tensor]:
    """Tensors on that `device` for the model with that `config`."""
    hidden, size, experts = config["hidden_size"], config["head_dim"], config.get("num_experts", 0)
    q, kv = (size * config[f"num_{own}_heads"] for own in ("attention", "key_value"))
    width = config["moe_intermediate_size" if experts else "intermediate_size"]
    shapes = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    linears = {f"self_attn.{name}_proj": shape for name, shape in shapes.items()}
    for mlp in [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]:
        linears |= dict.fromkeys((f"{mlp}.gate_proj", f"{mlp}.up_proj"), (width, hidden))
        linears[f"{mlp}.down_proj"] = (hidden, width)
    norms = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), hidden)
    norms |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm") if experts else (), size)
    format = config.get("quantization_config", {}).get("quant_method")

    def normal(*shape: int, mean: float = 0, std: float = 1) -> torch.Tensor:
        return (mean + std * torch.randn(shape, device=device)).bfloat16()

    tensors = {"embed_tokens.weight": normal(config["vocab_size"], hidden)}
    tensors["norm.weight"] = normal(hidden)
    for layer in (f"layers.{number}" for number in range(config["num_hidden_layers"])):
        for name, shape in linears.items():
            parts = random_linear(format, *shape, device)
            tensors |= {f"{layer}.{name}.{part}": own for part, own in parts.items()}
        tensors |= {f"{layer}.{own}.weight": normal(n, mean=1, std=0.1) for own, n in norms.items()}
        if experts:
            tensors[f"{layer}.mlp.gate.weight"] = normal(experts, hidden, std=hidden**-0.5)
    return {f"model.{name}": tensor for name, tensor in tensors.items()}


def pytorch_layer(
    x: Any, residual: Any, w: dict[str, Any], positions: Any, cos_sin: Any, config: dict[str, Any]
) -> tuple[Any, Any]:
    """For an `x` of [sequences, queries, hidden]. A decode sees all of its cache."""
    size, heads, eps = config["head_dim"], config["num_attention_heads"], config["rms_norm_eps"]

    def norm(x: Any, gamma: Any) -> Any:
        return x if gamma is None else functional.rms_norm(x, gamma.shape, gamma, eps)

    def turned(x: Any) -> Any:
        (a, b), (cos, sin) = x.float().chunk(2, -1), cos_sin[positions].chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    residual = residual + x
    qkv = (norm(residual, w["attention_gamma"]) @ w["qkv"]).unflatten(-1, (-1, size))
    q, k, v = qkv.transpose(1, 2).split([heads, *[config["num_key_value_heads"]] * 2], 1)
    q, k = turned(norm(q, w["q_gamma"])), turned(norm(k, w["k_gamma"]))
    w["k_cache"][:, :, positions], w["v_cache"][:, :, positions] = k, v
    if not (is_prefill := len(positions) > 1):
        k, v = w["k_cache"], w["v_cache"]
    y = functional.scaled_dot_product_attention(q, k, v, is_causal=is_prefill, enable_gqa=True)
    residual = residual + y.transpose(1, 2).flatten(2) @ w["out"]
    y = norm(residual, w["mlp_gamma"]).flatten(0, 1)
    if w["router"] is None:
        gate, up = (y @ w["gate_up"]).chunk(2, -1)
        return ((functional.silu(gate) * up) @ w["down"]).view_as(x), residual
    top, ids = (y @ w["router"].T).topk(config["num_experts_per_tok"])
    return unfused(y, w["gate_up"], w["down"], ids, top.float().softmax(-1)).view_as(x), residual


def pytorch_weights(layer: Any, batch: Batch, step: Step) -> dict[str, Any]:
    """The runner's `layer` in bf16, with a dense copy of the cache of that `batch` and `step`."""
    found = dict(vars(layer))
    for name, own in vars(layer).items():
        if isinstance(own, kerndex.PackedWeight):
            values = own.dequantize().bfloat16()
            found[name] = values.T if values.ndim == 2 else values
    for name, cache in zip(("k_cache", "v_cache"), found.pop("caches"), strict=True):
        keys = cache[batch.block_table.long()].flatten(1, 2)[:, : step.keys]
        found[name] = keys.transpose(1, 2).contiguous()
    return found


def contenders(
    model: Model, invariant: kerndex.Library, step: Step
) -> dict[str, Callable[[Any, int], Any]]:
    """Each takes the embeddings through so many layers, and gives the last MLP's result."""
    each, twin = model.pages // step.sequences, copy.copy(model)
    twin.lib = invariant
    work = []
    for first in range(0, each * step.sequences, each):
        tokens = torch.randint(len(model.embedding), (step.keys,)).tolist()
        request = Request(tokens, [*range(first, first + each)], step.keys - step.queries)
        work.append((request, step.queries))
    twin.max_length = step.keys
    batch = Runner(twin).batch(work)
    weights = [pytorch_weights(layer, batch, step) for layer in model.layers]
    positions = batch.positions[: step.queries]
    is_gpu = model.device == "cuda"
    torch.compiler.reset()
    layer = torch.compile(pytorch_layer, dynamic=False, fullgraph=True, disable=not is_gpu)
    backend = SDPBackend.CUDNN_ATTENTION if torch.version.cuda else SDPBackend.FLASH_ATTENTION
    zeros = model.embedding.new_zeros(step.sequences, step.queries, model.embedding.shape[1])

    def theirs(embedding: Any, layers: int) -> Any:
        x, residual = embedding[batch.input_ids].view_as(zeros), zeros
        with sdpa_kernel(backend if is_gpu else SDPBackend.MATH):
            for own in weights[:layers]:
                x, residual = layer(x, residual, own, positions, model.cos_sin, model.config)
        return x.flatten(0, 1)

    def ours(model: Model) -> Callable[[Any, int], Any]:
        return lambda embedding, layers: model.decoder(
            embedding[batch.input_ids], batch, model.layers[:layers]
        )[0]

    return {"pytorch": theirs, "kerndex": ours(model), "invariant": ours(twin)}


def checked(model: Model, calls: dict[str, Callable[[Any, int], Any]]) -> float:
    """The median row's error after one layer. Small embeddings let attention set the result."""
    theirs, *ours = (call(model.embedding / 64, 1).float() for call in calls.values())
    error = max(float(((own - theirs).norm(dim=1) / theirs.norm(dim=1)).median()) for own in ours)
    # Rounding may change one of a lone token's experts, and the peer does not round to fp8.
    bound = 0.75 if model.layers[0].router is not None else 0.03
    if not error < bound:
        raise SystemExit(f"wrong result: the median row is off by {error:.2g} of its norm")
    return error


def rows_for(
    library: str, config: dict[str, Any], steps: dict[str, Step], rounds: int
) -> Iterator[tuple[str, float, dict[str, float]]]:
    """For each of the `steps`: its name, its error, and on a GPU the times of so many `rounds`."""
    torch.manual_seed(0)
    lib, invariant = (kerndex.load(library, batch_invariant=own) for own in (False, True))
    device = "cpu" if lib.runnable_targets()[0].startswith("emu-") else "cuda"
    pages = max(own.sequences * -(-own.keys // PAGE_SIZE) for own in steps.values())
    longest = max(own.keys for own in steps.values())
    model = Model(lib, config, random_checkpoint(config, device), pages, longest)
    for name, step in steps.items():
        for cache in (cache for layer in model.layers for cache in layer.caches):
            cache.normal_()
        calls = contenders(model, invariant, step)
        error, times = checked(model, calls), {}
        if device == "cuda":
            timed = {key: lambda n, f=call: f(model.embedding, n) for key, call in calls.items()}
            times = device_microseconds(timed, [len(model.layers)], rounds)
        yield name, error, times


def predicted(
    registries: Sequence[Any], config: dict[str, Any], step: Step, target: str
) -> list[float]:
    """The sum of the cost model's times for the `step`, by each of the `registries`."""
    shard = shard_of(model_config(config), target=target_named(target))
    calls = calls_of(shard, step, step.keys, PAGE_SIZE, with_head=False).items()
    return [
        sum(count * own.select(problem, target).microseconds for problem, count in calls)
        for own in registries
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="build", help="a build of the shipped manifests")
    parser.add_argument("--model", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--step", nargs="+", choices=STEPS, default=[*STEPS])
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=9, help="of each contender, in turns")
    parser.add_argument("--predict", metavar="TARGET", help="ask the shipped manifests instead")
    options = parser.parse_args(arguments)
    configs = {name: MODELS[name] | {"num_hidden_layers": options.layers} for name in options.model}
    steps = {name: STEPS[name] for name in options.step}
    if options.predict:
        registries = [kerndex.ManifestRegistry(batch_invariant=own) for own in (False, True)]
        print("| Model | Step | Predicted µs | Invariant | Its cost |\n|---|---|---|---|---|")
        for model, config in configs.items():
            for name, step in steps.items():
                usual, fixed = predicted(registries, config, step, options.predict)
                print(f"| {model} | {name} | {usual:.0f} | {fixed:.0f} | {fixed / usual - 1:.0%} |")
        return
    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| Model | Step | Error | torch.compile µs | kerndex | Ratio | Invariant | Its cost |")
    print("|---|---|---|---|---|---|---|---|")
    for model, config in configs.items():
        for name, error, times in rows_for(options.library, config, steps, options.rounds):
            cells = [""] * 5
            if times:
                theirs, ours, fixed = times.values()
                cells = [f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}", f"{fixed:.0f}"]
                cells.append(f"{fixed / ours - 1:.0%}")
            print("| " + " | ".join([model, name, f"{error:.3f}", *cells]) + " |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
