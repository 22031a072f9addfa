"""Runs a Llama or Qwen3 checkpoint as a server would, on kerndex's kernels.

It has a paged cache, batches that mix prefill and decode, and on a GPU captured decode steps.
PyTorch holds the tensors, looks up the embeddings and samples. docs/serving.md is its guide.

python examples/model_runner.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
"""

import argparse
import json
import math
from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

import kerndex

PAGE_SIZE = 16
_WEIGHTS = "model*.safetensors"


class Batch(NamedTuple):
    """A step's inputs, under vLLM's names. The sequences' new tokens lie one after another."""

    input_ids: torch.Tensor  # [tokens]
    positions: torch.Tensor  # [tokens]
    slot_mapping: torch.Tensor  # [tokens]: page * PAGE_SIZE + place, or -1 for padding
    query_start_loc: torch.Tensor  # int32 [sequences + 1]
    seq_lens: torch.Tensor  # int32 [sequences], the new tokens included
    block_table: torch.Tensor  # int32 [sequences, pages of the longest sequence]
    # The host needs only upper bounds.
    max_query_len: int
    max_seq_len: int


def rope_table(config: dict[str, Any], head_dim: int, length: int) -> torch.Tensor:
    """For each of so many positions as `length`, the cosines and then the sines of a head."""
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    rates = rope.get("rope_theta", 1e4) ** -(torch.arange(0, head_dim, 2) / head_dim)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":
        turns = rates * rope["original_max_position_embeddings"] / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        rates = torch.lerp(
            rates / rope["factor"], rates, ((turns - low) / (high - low)).clamp(0, 1)
        )
    elif kind != "default":
        raise ValueError(f"rope_type is {kind}; this runner has default and llama3")
    angles = torch.outer(torch.arange(length), rates)
    return torch.cat([angles.cos(), angles.sin()], 1)


class Model:
    """The weights and the cache, and one step through them.

    Args:
        lib: The kernels. It runs on their GPU, or else on their emulator.
        config: The checkpoint's config.json.
        tensors: Its tensors by name. They are taken out as they are used.
        pages: How many the cache has.
        max_length: The most tokens that a sequence may have.
    """

    def __init__(
        self,
        lib: kerndex.Library,
        config: dict[str, Any],
        tensors: dict[str, torch.Tensor],
        pages: int = 1024,
        max_length: int = 2048,
    ) -> None:
        self.lib, self.config, self.pages, self.max_length = lib, config, pages, max_length
        self.target = lib.runnable_targets()[0]
        self.device = "cpu" if self.target.startswith("emu-") else "cuda"
        if config["model_type"] not in ("llama", "qwen3", "qwen3_moe"):
            raise ValueError(f"model_type is {config['model_type']}, not llama, qwen3 or qwen3_moe")
        if config.get("use_sliding_window") or config.get("hidden_act", "silu") != "silu":
            raise ValueError("this runner has no sliding window, and no activation but silu")
        quantization = config.get("quantization_config") or {}
        self.format = quantization.get("quant_method")
        is_fp8 = self.format == "fp8" and quantization.get("weight_block_size") == [128, 128]
        if not is_fp8 and self.format not in (None, "awq"):
            raise ValueError(
                f"of quantised weights this runs awq and block fp8, not {quantization}"
            )
        self.heads, self.eps = config["num_attention_heads"], config["rms_norm_eps"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.head_dim = config.get("head_dim") or config["hidden_size"] // self.heads
        self.cos_sin = rope_table(config, self.head_dim, max_length).to(self.device)

        self._tensors = tensors
        self.embedding = self._take("model.embed_tokens.weight")
        self.gamma, is_tied = self._take("model.norm.weight"), config.get("tie_word_embeddings")
        self.head = self._take("lm_head.weight", optional=bool(is_tied))
        self.head = self.embedding if self.head is None else self.head
        self.layers = [self._layer(f"model.layers.{n}") for n in range(config["num_hidden_layers"])]
        if left := [name for name in tensors if not name.endswith("inv_freq")]:
            raise ValueError(f"this runner has no use for {left[0]}")
        # fp8 weights get inputs of their own type, which is fp8_fnuz on gfx942.
        self.quant = {"quant": self.layers[0].qkv.dtype, "span": 128} if is_fp8 else {}

    def _take(self, name: str, optional: bool = False) -> Any:
        """A copy, since a tensor that is mapped from a file may not be aligned to 16 bytes."""
        if name in self._tensors:
            return self._tensors.pop(name).to(self.device, copy=True)
        if not optional:
            raise ValueError(f"the checkpoint lacks {name}")
        return None

    def _weight(self, prefixes: Sequence[str], parts: Sequence[str]) -> Any:
        """The `parts` side by side, as gemm takes them. With several `prefixes`, as experts."""

        def joined(name: str, axis: int = 0) -> torch.Tensor:
            each = [
                torch.cat([self._take(f"{prefix}.{part}.{name}") for part in parts], axis)
                for prefix in prefixes
            ]
            return torch.stack(each) if len(each) > 1 else each[0]

        if self.format is None:
            return joined("weight") if len(prefixes) > 1 else joined("weight").T
        if self.format == "awq":
            tensors = {name: joined(name, 1) for name in ("qweight", "scales", "qzeros")}
        else:
            tensors = {name: joined(name) for name in ("weight", "weight_scale_inv")}
        return kerndex.pack_weight(self.format, target=self.target, **tensors)

    def _layer(self, name: str) -> SimpleNamespace:
        router, mlps = self._take(f"{name}.mlp.gate.weight", optional=True), [f"{name}.mlp"]
        if router is not None:
            mlps = [f"{name}.mlp.experts.{expert}" for expert in range(len(router))]
        # vLLM keeps a head's K and V side by side, and kernels take views of them.
        cache = self.embedding.new_zeros(self.pages, self.kv_heads, PAGE_SIZE, 2 * self.head_dim)
        is_llama = self.config["model_type"] == "llama"
        return SimpleNamespace(
            attention_gamma=self._take(f"{name}.input_layernorm.weight"),
            qkv=self._weight([f"{name}.self_attn"], ("q_proj", "k_proj", "v_proj")),
            q_gamma=self._take(f"{name}.self_attn.q_norm.weight", optional=is_llama),
            k_gamma=self._take(f"{name}.self_attn.k_norm.weight", optional=is_llama),
            caches=cache.transpose(1, 2).chunk(2, dim=-1),
            out=self._weight([f"{name}.self_attn"], ("o_proj",)),
            mlp_gamma=self._take(f"{name}.post_attention_layernorm.weight"),
            router=router,
            gate_up=self._weight(mlps, ("gate_proj", "up_proj")),
            down=self._weight(mlps, ("down_proj",)),
        )

    def _norm(self, x: Any, residual: Any, gamma: Any, **options: Any) -> Any:
        """Adds `x` to the `residual` in place, and normalises the sum."""
        return self.lib.rmsnorm2d(
            x, gamma, self.eps, residual=residual, residual_out=residual, **options
        )

    def _attention(self, layer: Any, x: Any, residual: Any, batch: Batch) -> Any:
        lib, normed = self.lib, self._norm(x, residual, layer.attention_gamma, **self.quant)
        qkv = lib.gemm(normed.y, layer.qkv, a_scale=normed.y_scale, out_dtype=x.dtype)
        sizes = [self.heads, self.kv_heads, self.kv_heads]
        q, k, v = qkv.view(len(x), -1, self.head_dim).split(sizes, dim=1)
        lib.norm_rope_append(
            *(q, k, v, batch.positions, self.cos_sin, *layer.caches, batch.slot_mapping),
            q_gamma=layer.q_gamma,
            k_gamma=layer.k_gamma,
            eps=self.eps,
        )
        y = lib.attention(
            q,
            *layer.caches,
            cu_seqlens_q=batch.query_start_loc,
            seqused_k=batch.seq_lens,
            block_table=batch.block_table,
            max_seqlen_q=batch.max_query_len,
            max_seqlen_k=batch.max_seq_len,
            causal=True,
        ).flatten(1)
        y, scale = lib.quantize(y, **self.quant) if self.quant else (y, None)
        return lib.gemm(y, layer.out, a_scale=scale, out_dtype=x.dtype)

    def _mlp(self, layer: Any, x: Any, residual: Any) -> Any:
        lib, normed = self.lib, self._norm(x, residual, layer.mlp_gamma, **self.quant)
        if self.format is None:
            y, scale = lib.gemm(normed.y, layer.gate_up, activation="silu", gated=True), None
        else:
            both = lib.gemm(normed.y, layer.gate_up, a_scale=normed.y_scale, out_dtype=x.dtype)
            y = lib.act_and_mul(both, **self.quant)
            y, scale = y if self.quant else (y, None)
        return lib.gemm(y, layer.down, a_scale=scale, out_dtype=x.dtype)

    def _experts(self, layer: Any, x: Any, residual: Any) -> Any:
        # The router takes the norm's result before it is quantised, and x has room for that.
        lib, options = self.lib, self.quant and self.quant | {"unquantized_out": x}
        normed = self._norm(x, residual, layer.mlp_gamma, **options)
        weights, ids = lib.topk_routing(
            lib.gemm(x if self.quant else normed.y, layer.router.T),
            self.config["num_experts_per_tok"],
            renormalize=self.config.get("norm_topk_prob", False),
        )
        operands = (normed.y, layer.gate_up, layer.down, ids, weights)
        return lib.fused_moe(*operands, a_scale=normed.y_scale, out_dtype=x.dtype)

    def decoder(self, x: torch.Tensor, batch: Batch, layers: Sequence[Any]) -> tuple[Any, Any]:
        """Takes the embeddings `x` of a `batch` through `layers`. The results sum to the state."""
        residual = None
        for layer in layers:
            attended = self._attention(layer, x, residual, batch)
            residual = x if residual is None else residual
            x = (self._mlp if layer.router is None else self._experts)(layer, attended, residual)
        return x, residual

    def __call__(self, batch: Batch) -> Any:
        """The logits that follow each sequence's last token in the `batch`."""
        x, residual = self.decoder(self.embedding[batch.input_ids], batch, self.layers)
        y = self._norm(x, residual, self.gamma).y
        last = y if batch.max_query_len == 1 else y[batch.query_start_loc[1:] - 1]
        return self.lib.gemm(last, self.head.T)


def load_model(lib: kerndex.Library, name: str | Path, **options: int) -> Model:
    """The checkpoint of that `name`, a folder or a Hub id, with Model's `lib` and `options`."""
    if not (folder := Path(name)).is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(str(name), allow_patterns=["config.json", _WEIGHTS]))
    files = sorted(folder.glob(_WEIGHTS))
    tensors = {key: tensor for file in files for key, tensor in load_file(file).items()}
    return Model(lib, json.loads((folder / "config.json").read_bytes()), tensors, **options)


@dataclass(eq=False)
class Request:
    """A sequence: its `tokens`, its `pages` in the cache, and how many tokens are `cached`."""

    tokens: list[int]
    pages: list[int] = field(default_factory=list)
    cached: int = 0


class Runner:
    """Batches requests for a `model`, with up to so many tokens a step as `max_tokens`."""

    def __init__(self, model: Model, max_tokens: int = 512) -> None:
        self.model, self.max_tokens = model, max_tokens
        self.graphs: dict[int, tuple[Any, Any, torch.Tensor]] = {}

    def batch(self, work: Sequence[tuple[Request, int]]) -> Batch:
        """The inputs for `work`, which gives each request a number of its tokens to compute."""
        counts, ends = [count for _, count in work], [own.cached + count for own, count in work]
        places = [(own, at) for own, count in work for at in range(own.cached, own.cached + count)]
        # A decode must fit its graph: a power of two of sequences, each of any length.
        is_decode = max(counts) == 1
        pad = [0] * (2 ** (len(work) - 1).bit_length() - len(work)) * is_decode
        slots = [own.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for own, at in places]
        width = math.ceil(self.model.max_length / PAGE_SIZE)
        table = [(own.pages + [0] * width)[:width] for own, _ in work] + [[0] * width] * len(pad)
        by_token = ([own.tokens[at] for own, at in places] + pad, [at for _, at in places] + pad)
        by_sequence = ([0, *accumulate(counts + [1] * len(pad))], ends + pad, table)
        device = self.model.device
        return Batch._make(
            [torch.tensor(own, device=device) for own in (*by_token, slots + [-1] * len(pad))]
            + [torch.tensor(own, dtype=torch.int32, device=device) for own in by_sequence]
            + [max(counts), self.model.max_length if is_decode else max(ends)]
        )

    def _replay(self, batch: Batch) -> torch.Tensor:
        if (size := len(batch.seq_lens)) not in self.graphs:
            # The first call loads the kernels. Running a step twice stores the same keys twice.
            self.model(batch)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.graphs[size] = graph, batch, self.model(batch)
        graph, captured, logits = self.graphs[size]
        for kept, new in zip(captured, batch, strict=True):
            if isinstance(new, torch.Tensor):
                kept.copy_(new)
        graph.replay()
        return logits.clone()

    def step(self, work: Sequence[tuple[Request, int]]) -> torch.Tensor:
        """Computes `work`, as `batch` takes it. Gives the logits after each request's part."""
        batch = self.batch(work)
        is_captured = batch.max_query_len == 1 and self.model.device == "cuda"
        logits = self._replay(batch) if is_captured else self.model(batch)
        for request, count in work:
            request.cached += count
        return logits[: len(work)]

    def generate(
        self, prompts: Sequence[Sequence[int]], new_tokens: int, stop: Container[int] = ()
    ) -> list[list[int]]:
        """The greedy answer to each of the `prompts`: so many `new_tokens`, or up to a `stop`."""
        room = min(self.model.max_length, self.model.pages * PAGE_SIZE)
        if new_tokens < 1 or not all(0 < len(own) <= room - new_tokens for own in prompts):
            raise ValueError(f"a prompt and its answer must each have a token, and {room} at most")
        requests = [(Request(list(own)), len(own) + new_tokens) for own in prompts]
        waiting, running = deque(requests), list[tuple[Request, int]]()
        free = list(range(self.model.pages))
        while waiting or running:
            # A request starts once there are pages for all of it, so none is ever evicted.
            while waiting and (needed := math.ceil(waiting[0][1] / PAGE_SIZE)) <= len(free):
                waiting[0][0].pages = [free.pop() for _ in range(needed)]
                running.append(waiting.popleft())
            # The oldest come first, so decodes go on while a long prompt is taken in chunks.
            work, budget = [], self.max_tokens
            for request, _ in running:
                if count := min(len(request.tokens) - request.cached, budget):
                    work.append((request, count))
                    budget -= count
            chosen = self.step(work).argmax(-1).tolist()
            for (request, end), token in zip(running[: len(work)], chosen, strict=True):
                if request.cached == len(request.tokens):
                    request.tokens.append(token)
                    if token in stop or len(request.tokens) == end:
                        free += request.pages
                        running.remove((request, end))
        return [request.tokens[end - new_tokens :] for request, end in requests]


def main(arguments: Sequence[str] | None = None) -> None:
    """Answers the prompts among the command line's `arguments`."""
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--library", help="the folder that kerndex build wrote")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--batch-invariant", action="store_true")
    options = parser.parse_args(arguments)
    lib = kerndex.load(options.library, batch_invariant=options.batch_invariant)
    tokenizer, prompts = AutoTokenizer.from_pretrained(options.model), options.prompts
    if is_chat := bool(tokenizer.chat_template):
        chats = [[{"role": "user", "content": text}] for text in prompts]
        prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    ids = tokenizer(prompts, add_special_tokens=not is_chat).input_ids
    runner = Runner(load_model(lib, options.model))
    for answer in runner.generate(ids, options.new_tokens, [tokenizer.eos_token_id]):
        print(tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
