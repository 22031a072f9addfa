"""What batch invariance needs to know of fused_moe."""

from kerndex.ops.base import OWN_ORDER, Order
from kerndex.ops.fused_moe.config import FusedMoeConfig
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.pipeline.order import order_along_k


def summation_order(c: FusedMoeConfig, p: FusedMoe, k_batch: int) -> Order:
    """How the instance `c` adds for the problem `p`, with its second GEMM in `k_batch` slices."""
    if c.atomic:
        return Order("it adds a token's experts by atomics", False)
    # on_chip cuts I by its tile. A compiler may fuse a scale and a bias in only some instances.
    if c.on_chip or (p.g_bias and (p.a_scale or p.g_scale)):
        return OWN_ORDER
    up, down = (order_along_k(own.gemm) for own in c.products)
    if k_batch > 1:
        down += f" in {k_batch} slices of whole tiles of {c.down_tile.k}"
    return Order(up if up == down else f"{up}, and then {down}")
