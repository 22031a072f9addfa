"""What batch invariance needs to know of gemm."""

from kerndex.formula import ceil_div
from kerndex.ops.base import OWN_ORDER, TYPICAL_TOKENS, Order
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.order import order_along_k
from kerndex.signature.resizing import resized


def typical_batches(p: Gemm, batch: int = 1) -> tuple[Gemm, ...]:
    """So large a `batch` of products like `p`. One row has no layout, so A's and C's are r."""
    fixed = {"batch": batch, "layout": f"r{p.layout[1]}r", "stride_b": None}
    return resized(p, ({"m": m} | fixed for m in TYPICAL_TOKENS))


def summation_order(c: GemmConfig, p: Gemm, k_batch: int) -> Order:
    """How the instance `c` adds for the problem `p`, in so many slices as `k_batch`."""
    # A compiler may fuse a product and a sum of the epilogue in one instance, and not in another.
    if c.functor != PASS_THROUGH or (c.is_wgmma and p.bias and p.scales == "row_column"):
        return OWN_ORDER
    if c.sum_type == "int32":
        return Order("exactly, in integers")
    if 2 < k_batch <= c.cluster_slices:
        return Order("a cluster adds a row's slices in an order set by its place in a tile", False)
    text = order_along_k(c)
    if k_batch > 1:
        each, longer = divmod(ceil_div(p.k, c.tile.k), k_batch)
        cuts = (min((at * each + min(at, longer)) * c.tile.k, p.k) for at in range(1, k_batch))
        text += f", with K cut at {', '.join(map(str, cuts))}"
    return Order(text)
