"""Which problems a grouped_gemm instance accepts: gemm's rules, for each group."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Run
from kerndex.formula import Rule, minimum
from kerndex.limits import MAX_EXTENT
from kerndex.ops.gemm import tiling
from kerndex.ops.gemm.rules import rules as gemm_rules
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.tiling import typical_batch


def rules(c: GroupedGemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    # With offsets, M is all groups' rows, which must not be multiplied by their number again.
    for rule in gemm_rules(c, p._replace(batch=minimum(p.batch, 1)), run):
        yield (
            rule._replace(refusal=f"in group {p.place}, {rule.refusal}")
            if rule.name in ("padding", "vector", "stride", "address")
            else rule
        )
    if c.scales != "none":
        in_f32 = p.a_scale_dtype + p.b_scale_dtype == 0
        yield Rule("data type", in_f32 | (p.has_offsets == 1), "in lists, scales must be f32")
    if not c.pads("m"):
        yield Rule(
            "padding",
            p.has_offsets == 0,
            f"with offsets each group's M is unknown, and {c.specialization} does not pad M",
        )
    if (c.layouts[0] == "c" and c.vector.a > 1) or (c.layouts[2] == "c" and c.vector.c > 1):
        yield Rule(
            "vector",
            p.has_offsets == 0,
            "with offsets a group may start at any row, where vectors along M cannot",
        )
    yield Rule(
        "limit",
        tiling.Tiling(c, typical_batch(p), run).items <= MAX_EXTENT // 4,
        "the groups have too many tiles to number",
    )
