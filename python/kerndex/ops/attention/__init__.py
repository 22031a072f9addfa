"""attention: softmax(scale * Q K^T) V over dense, packed or paged sequences."""

from collections.abc import Mapping
from typing import ClassVar

from kerndex.formula import round_up
from kerndex.keys import Params
from kerndex.ops.attention import cases, cost, faults, order, rules, tiling
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import MAX_HEAD_DIM, MAX_V_DIM, Attention, AttentionResult
from kerndex.ops.attention.reference import reference, reference_problem, structure
from kerndex.ops.base import Op
from kerndex.pipeline.access import full_vector
from kerndex.targets import Target


class AttentionOp(Op[AttentionConfig, Attention]):
    name = "attention"
    config = AttentionConfig
    problem = Attention
    settings = tiling.Settings
    kernels = ("main", "shared_kv", "schedule", "combine")
    template = "attention/instance.hip.j2"
    launcher = "attention/launch.cc"
    follows_size = (
        *("k_tokens", "table_columns", "pages", "block_table_batch_stride", "lse_batch_stride"),
        *("lse_head_stride", "mask_batch_stride", "mask_head_stride", "mask_token_stride"),
    )
    largest: ClassVar[Mapping[str, int]] = {"head_dim": MAX_HEAD_DIM, "heads": rules.MAX_HEADS}
    offsets = ("cu_seqlens_q", "cu_seqlens_k", "block_table")
    exports = (AttentionResult,)

    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    typical_batches = staticmethod(order.typical_batches)
    summation_order = staticmethod(order.summation_order)
    estimate = staticmethod(cost.estimate)
    arrange = staticmethod(tiling.arrange)
    cases = staticmethod(cases.cases)
    reference = staticmethod(reference)
    structure = staticmethod(structure)
    reference_problem = staticmethod(reference_problem)

    def kernels_of(self, config: AttentionConfig) -> tuple[str, ...]:
        if config.is_skinny:
            return ("main",)
        has = (True, config.shared_kv, config.pad_seqlen or config.is_wgmma, config.split_keys)
        return tuple(name for name, is_there in zip(self.kernels, has, strict=True) if is_there)

    def operations(self, problem: Attention) -> int:
        """Of the pairs that causal and window keep, if all sequences have the mean length."""
        p, (left, right) = problem, problem.window
        batch = max(p.batch, 1)
        queries = min(p.q_tokens // batch, p.max_seqlen_q) if p.q_tokens else p.max_seqlen_q
        keys = min(p.k_tokens // batch, p.max_seqlen_k) if p.k_tokens else p.max_seqlen_k

        def beyond(distance: int, rows: int, columns: int) -> int:
            """The pairs that lie in a corner of the matrix, more than so far from its diagonal."""
            longest = max(columns - distance - 1, 0)
            shortest = max(longest - rows, 0)
            return (longest * (longest + 1) - shortest * (shortest + 1)) // 2

        pairs = queries * keys - beyond(left, queries, keys) * (left >= 0)
        if p.causal or right >= 0:
            pairs -= beyond(0 if p.causal else right, keys, queries)
        return int(2 * p.batch * p.heads * pairs * (p.head_dim + p.v_dim))

    def suggest(self, problem: Attention, target: Target) -> Params:
        # RDNA 3 holds Q twice, and so needs more waves to a large head.
        is_small = max(problem.head_dim, problem.v_dim) <= 128
        shares = 2 if is_small else 8 if target.family == "rdna" else 4
        entry: Params = {
            "dtypes": {"q": problem.out_dtype, "kv": problem.kv_dtype},
            "head_dim": round_up(min(problem.head_dim, MAX_HEAD_DIM), 16 * shares),
            "v_dim": round_up(min(problem.v_dim, MAX_V_DIM), 32 * shares),
        }
        block: Params = {"tile": "32x16", "waves": "2x2"}
        block = block if is_small else {"tile": "16x16", "waves": f"1x{shares}"}
        if target.family == "cdna5":
            block["tile"] = "32x32" if is_small else "16x32"
            entry["head_dim"] = max(entry["head_dim"], 32 * shares)
        for name in ("q", "k", "v", "out"):
            dtype, shape, (*strides, step), alignment = problem.tensor(name)
            width = full_vector(dtype)
            if (
                step != 1
                or alignment < 16
                or any(own % width or own < 0 for own in (shape[-1], *strides))
            ):
                block["vector"] = 1
        return entry | ({"mask": True} if problem.mask else {}) | {"block": block}


OPS = (AttentionOp(),)
