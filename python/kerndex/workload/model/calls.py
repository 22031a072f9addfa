"""The calls that a server makes for one step of a model.

They are made on tensors that have no data, and each op's own signature turns them into problems,
so those are what a recording would hold. examples/model_runner.py makes the same calls.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kerndex.formula import ceil_div
from kerndex.ops import op_named
from kerndex.signature import Layout
from kerndex.workload.model.quantization import Scheme
from kerndex.workload.model.shard import Latent, Layer, Shard
from kerndex.workload.model.tensors import (
    by_head,
    dense,
    experts_weights,
    linear_weights,
    split,
    swapped,
)


class Step(NamedTuple):
    """So many `sequences`, with so many `tokens` among them, and at most so many `keys` each."""

    sequences: int
    tokens: int
    keys: int

    @property
    def queries(self) -> int:
        """The most tokens that one sequence has."""
        return int(ceil_div(self.tokens, self.sequences))


def steps_for(tokens: Iterable[int], context: int, most_sequences: int) -> Iterator[Step]:
    """For each number of `tokens`: a decode up to `most_sequences`, and a prefill.

    No sequence is longer than the `context`.
    """
    for count in tokens:
        if count <= most_sequences:
            yield Step(count, count, context)
        if count > (prompts := ceil_div(count, context)):
            yield Step(prompts, count, ceil_div(count, prompts))


class _Input(NamedTuple):
    """What a linear layer takes: values, and their scales if they are quantised."""

    values: Layout
    scales: Layout | None = None


class _Tracer:
    """Goes through one step, and counts its `calls`."""

    def __init__(self, shard: Shard, step: Step, context: int, page_size: int) -> None:
        self.shard, self.step, self.context, self.page_size = shard, step, context, page_size
        self.calls, self.repeats = Counter[Any](), 1
        self.config, self.dtype = shard.config, shard.dtype
        self.is_gemma, self.is_oss = shard.kind == "gemma3_text", shard.kind == "gpt_oss"
        # gpt-oss quantises only its experts.
        self.scheme = Scheme() if self.is_oss else shard.scheme
        self.state = dense(shard.dtype, step.tokens, shard.hidden)
        self.by_token = dense("int64", step.tokens)
        self.columns = ceil_div(context, page_size)
        self.eps = self.config.get("rms_norm_eps", float, 1e-6)
        self.offset = float(self.is_gemma)
        name = "hidden_activation" if self.is_gemma else "hidden_act"
        self.activation = "swiglu_oai" if self.is_oss else self.config.get(name, str, "silu")

    def call(self, op: str, **arguments: Any) -> dict[str, Layout]:
        """Counts a call of that `op` with these `arguments`, and gives the outputs it makes."""
        signature = op_named(op).signature
        tensors = {name: own for name, own in arguments.items() if isinstance(own, Layout)}
        options = (arguments.get(own.name, own.usual) for own in signature.options)
        problem, blanks = signature.infer(tensors, *options)
        self.calls[problem] += self.repeats
        return {name: Layout(own.dtype, own.shape, own.strides) for name, own in blanks.items()}

    def quantizing(self, op: str, scheme: Scheme, **arguments: Any) -> _Input:
        """Calls an `op` that can quantise its result as the `scheme` needs."""
        scale = dense("f32") if scheme.span == "tensor" else None
        if scheme.span:
            arguments |= {"quant": scheme.weights, "span": scheme.span, "scale": scale}
        made = self.call(op, **arguments)
        return _Input(made["out"], made.get("y_scale_out", scale))

    def quantized(self, x: Layout) -> _Input:
        return self.quantizing("quantize", self.scheme, x=x) if self.scheme.span else _Input(x)

    def norm(self, x: Layout, scheme: Scheme, adds: bool, **more: Any) -> _Input:
        """Of `x`, for a layer of that `scheme`. If it `adds`, it also updates the residual."""
        more |= dict.fromkeys(("residual", "residual_out"), self.state if adds else None)
        more |= {"gamma": dense(self.dtype, x.shape[-1]), "gamma_offset": self.offset}
        return self.quantizing("rmsnorm2d", scheme, x=x, eps=self.eps, **more)

    def linear(
        self, x: _Input, n: int, scheme: Scheme, has_bias: bool = False, **options: Any
    ) -> Layout:
        options |= linear_weights(scheme, self.dtype, n, x.values.shape[-1])
        options |= {"bias": dense(self.dtype, n)} if has_bias else {}
        inputs = {"a": x.values, "a_scale": x.scales, "out_dtype": self.dtype}
        return self.call("gemm", **inputs | options)["out"]

    def attend(self, q: Layout, k: Layout, v: Layout, **options: Any) -> None:
        sequences, _, keys = self.step
        starts = dense("int32", sequences + 1)
        if len(k.shape) == 3:
            options["cu_seqlens_k"] = starts
        else:
            options["seqused_k"] = dense("int32", sequences)
            options["block_table"] = dense("int32", sequences, self.columns)
        options |= {"max_seqlen_q": self.step.queries, "max_seqlen_k": keys, "causal": True}
        self.call(
            "attention", q=q, k=k, v=v, cu_seqlens_q=starts, scale=self.shard.scale, **options
        )

    def attention(self, x: _Input, window: int, has_bias: bool) -> int:
        """Gives the width of the result."""
        shard, size = self.shard, self.shard.head_dim
        widths = [heads * size for heads in (shard.heads, shard.kv_heads, shard.kv_heads)]
        qkv = self.linear(x, sum(widths), self.scheme, has_bias)
        q, k, v = (by_head(own, size) for own in split(qkv, *widths))
        pages = self.step.sequences * self.columns
        cache = dense(self.dtype, pages, shard.kv_heads, self.page_size, 2 * size)
        k_cache, v_cache = split(swapped(cache, 1), size, size)
        gamma = dense(self.dtype, size) if self.is_gemma or "qwen3" in shard.kind else None
        self.call(
            "norm_rope_append",
            q=q,
            k=k,
            v=v,
            k_cache=k_cache,
            v_cache=v_cache,
            q_gamma=gamma,
            k_gamma=gamma,
            eps=self.eps,
            gamma_offset=self.offset,
            positions=self.by_token,
            slots=self.by_token,
            cos_sin=dense("f32", self.context, size),
        )
        sinks = dense(self.dtype, shard.heads) if self.is_oss else None
        self.attend(q, k_cache, v_cache, sinks=sinks, window=(window - 1, 0) if window else None)
        return widths[0]

    def latent_attention(self, x: _Input, latent: Latent) -> int:
        """MLA. Gives the width of the result."""
        q_rank, kv_rank, unturned, turned, v_dim = latent
        tokens, heads, size = self.step.tokens, self.shard.heads, unturned + turned
        widths = (q_rank or heads * size, kv_rank, turned)
        q, kv, k_turned = split(self.linear(x, sum(widths), self.scheme), *widths)
        if q_rank:
            q = self.linear(self.norm(q, self.scheme, False), heads * size, self.scheme)
        kv, k_turned = self.norm(kv, Scheme(), False).values, by_head(k_turned, turned)
        q = by_head(q, size)
        q_unturned, q_turned = split(q, unturned, turned)
        angles = {"positions": self.by_token, "cos_sin": dense("f32", self.context, turned)}
        self.call("rope", q=q_turned, k=k_turned, style="gptj", **angles)
        pages = self.step.sequences * self.columns
        cache = dense(self.dtype, pages, self.page_size, 1, kv_rank + turned)
        halves = dict(zip(("k_cache", "v_cache"), split(cache, kv_rank, turned), strict=True))
        self.call("cache_append", k=by_head(kv, kv_rank), v=k_turned, slots=self.by_token, **halves)
        if self.step.queries > 1:
            # A prefill has keys and values for each head.
            both = self.linear(self.quantized(kv), heads * (unturned + v_dim), self.scheme)
            _, v = split(by_head(both, unturned + v_dim), unturned, v_dim)
            self.attend(q, dense(self.dtype, tokens, heads, size), v)
            return heads * v_dim
        # A decode attends to the cache itself, and applies those two projections to q and out.
        absorbed = dense(self.dtype, tokens, heads, kv_rank + turned)
        self.by_heads(q_unturned, split(absorbed, kv_rank)[0])
        self.attend(absorbed, cache, halves["k_cache"])
        self.by_heads(*(dense(self.dtype, tokens, heads, own) for own in (kv_rank, v_dim)))
        return heads * v_dim

    def by_heads(self, x: Layout, out: Layout) -> None:
        """Multiplies each head of `x` by a matrix of its own, into `out`."""
        b = dense(self.dtype, x.shape[1], out.shape[2], x.shape[2]).transposed()
        self.call("gemm", a=swapped(x, 0), b=b, out=swapped(out, 0))

    def mlp(self, x: _Input, width: int) -> None:
        scheme, has_bias = self.scheme, self.config.get("mlp_bias", bool, False)
        gate = {"activation": self.activation}
        if scheme.weights is None:
            y = _Input(self.linear(x, 2 * width, scheme, has_bias, gated=True, **gate))
        else:
            both = self.linear(x, 2 * width, scheme, has_bias)
            y = self.quantizing("act_and_mul", scheme, x=both, **gate)
        self.linear(y, self.shard.hidden, scheme, has_bias)

    def routing(self) -> dict[str, Layout]:
        shard, config = self.shard, self.config
        renormalize = config.get("norm_topk_prob", bool, shard.kind != "qwen3_moe")
        options = {"topk": config.size("num_experts_per_tok"), "renormalize": renormalize}
        out_dtype = self.dtype
        if shard.latent:
            out_dtype, scale = "f32", config.get("routed_scaling_factor", float, 1.0)
            options |= {"scoring": "sigmoid", "bias": dense("f32", shard.experts), "scale": scale}
            options |= {"groups": config.size("n_group", 1)}
            options |= {"top_groups": config.size("topk_group", None)}
        x = _Input(self.state)
        logits = self.linear(x, shard.experts, Scheme(), self.is_oss, out_dtype=out_dtype)
        made = self.call("topk_routing", logits=logits, **options)
        return {"topk_weights": made["out"], "topk_ids": made["ids_out"]}

    def experts(self) -> None:
        shard, scheme = self.shard, self.shard.scheme
        count, hidden, width = shard.experts, shard.hidden, shard.expert_width
        x = self.norm(self.state, scheme, True, unquantized_out=scheme.span and self.state)
        options = experts_weights(scheme, self.dtype, count, hidden, width)
        if self.is_oss:
            options["g_bias"] = dense(self.dtype, count, 2 * width)
            options |= {"d_bias": dense(self.dtype, count, hidden), "interleaved": True}
        self.call(
            "fused_moe",
            **{"x": x.values, "a_scale": x.scales} | self.routing() | options,
            activation=self.activation,
            out_dtype=self.dtype,
        )
        if shard.shared_width:
            self.mlp(x, shard.shared_width)

    def layer(self, layer: Layer, is_first: bool) -> None:
        shard, has_bias = self.shard, self.config.get("attention_bias", bool, self.is_oss)
        x = self.norm(self.state, self.scheme, not is_first)
        if shard.latent:
            width = self.latent_attention(x, shard.latent)
        else:
            width = self.attention(x, layer.window, has_bias)
        attended = self.quantized(dense(self.dtype, self.step.tokens, width))
        self.linear(attended, shard.hidden, self.scheme, has_bias)
        if layer.has_experts:
            self.experts()
        else:
            self.mlp(self.norm(self.state, self.scheme, True), shard.mlp_width)
        # Gemma also normalises what attention and the MLP give.
        for _ in range(2 * self.is_gemma):
            self.norm(self.state, Scheme(), False)

    def head(self) -> None:
        self.norm(self.state, Scheme(), True)
        last = dense(self.dtype, self.step.sequences, self.shard.hidden)
        self.linear(_Input(last), self.shard.vocabulary, Scheme())


def calls_of(
    shard: Shard, step: Step, context: int, page_size: int, with_head: bool = True
) -> Counter[Any]:
    """How often the `shard` calls each problem in that `step`.

    Its cache has room for the `context` of each sequence, in pages of that `page_size`. Unless
    `with_head`, the last norm and the logits are left out.
    """
    tracer = _Tracer(shard, step, context, page_size)
    tracer.layer(shard.layers[0], is_first=True)
    for layer, tracer.repeats in Counter(shard.layers[1:]).items():
        tracer.layer(layer, is_first=False)
    if with_head:
        tracer.repeats = 1
        tracer.head()
    return tracer.calls
