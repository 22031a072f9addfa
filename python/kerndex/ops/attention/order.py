"""What batch invariance needs to know of attention.

Prefill and decode share one order, so a token has the same bits whichever computes it.
"""

from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import Attention
from kerndex.ops.base import Order
from kerndex.signature.resizing import resized

# Sequences, queries and keys: two decodes, a chunk of a prefill, and a whole one.
_TYPICAL = ((1, 1, 2047), (31, 1, 2047), (1, 255, 2047), (1, 4095, 4095))
_FOLLOWING = dict.fromkeys(("q_tokens", "k_tokens", "table_columns", "pages"))


def typical_batches(p: Attention) -> tuple[Attention, ...]:
    """Problems with the heads, the form and the options of `p`."""
    sizes = ({"batch": batch, "max_seqlen_q": q, "max_seqlen_k": k} for batch, q, k in _TYPICAL)
    return resized(p, (own | _FOLLOWING for own in sizes))


def summation_order(c: AttentionConfig, p: Attention, k_batch: int) -> Order:
    """How the instance `c` adds for the problem `p`, with so many slices of keys as `k_batch`."""
    if k_batch > 1:
        return Order("where the keys are cut depends on the other queries", False)
    if c.is_skinny:
        return Order(f"the keys dealt out to {c.waves.n} waves on the skinny pipeline")
    return Order(
        f"{c.tile.n} keys a step on the {c.pipeline} pipeline, and the head in {c.waves.n} x "
        f"{c.head_dim // c.waves.n} columns"
    )
