"""What batch invariance needs to know of grouped_gemm."""

from kerndex.ops.base import Order
from kerndex.ops.gemm import order
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.signature import replace
from kerndex.signature.resizing import dense

_GROUPS, _WIDTH = 8, 4096


def typical_batches(p: GroupedGemm) -> tuple[GroupedGemm, ...]:
    """Problems like `p`. In lists the other groups are the batch, so their shapes do not count."""
    if p.has_offsets:
        members = order.typical_batches(p.members[0], p.groups)
        return tuple(GroupedGemm.of([replace(own, stride_a=0, stride_c=0)], 1) for own in members)
    # Block scales look like others in a group with only one block.
    member = dense(max(p.members, key=lambda own: own.k), n=_WIDTH, k=_WIDTH)
    return tuple(GroupedGemm.of([own] * _GROUPS) for own in order.typical_batches(member))


def summation_order(c: GroupedGemmConfig, p: GroupedGemm, k_batch: int) -> Order:
    """How the instance `c` adds for the problem `p`, in so many slices as `k_batch`."""
    if k_batch > 1 and not p.has_offsets:
        return Order("in lists, K is never cut, since each group has its own", False)
    return order.summation_order(c, p.members[0], k_batch)
