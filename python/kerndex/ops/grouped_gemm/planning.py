"""A grouped instance's rules, cost and launch: gemm's, for each group or for a typical one."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Estimate, Run
from kerndex.formula import Number, Rule, minimum, root, round_up, where
from kerndex.limits import MAX_EXTENT
from kerndex.ops.base import named_numbers
from kerndex.ops.gemm import cost, tiling
from kerndex.ops.gemm.rules import rules as gemm_rules
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.pipeline.cost import resident_blocks
from kerndex.pipeline.wgmma_cost import FITTED

Settings = named_numbers("Settings", (*tiling.Settings._fields, "ds", "reduce_blocks"))

# At least a group's two tensor maps, its record and its first item. The launcher checks it.
_TABLE_BYTES_A_GROUP = 256 + 640 + 4
_ALIGNMENT = 128
_REDUCERS_A_UNIT = 4
# The next kernel to start is a small one, so leaving half of the chip empty gains nothing.
_RATES = FITTED._replace(crowded_launch=0)


def _typical(p: Any) -> Any:
    """The groups as a batch. Rows dealt at random vary by about their root, and tiles round up."""
    rows = (p.typical_m + root(p.typical_m)) // 1
    return p._replace(m=rows, n=p.typical_n, k=p.typical_k, batch=p.busy_groups)


def rules(c: GroupedGemmConfig, p: Any, run: Run) -> Iterator[Rule]:
    """What the instance `c` asks of the problem's fields `p`, and of the `run`."""
    # With offsets, M is all groups' rows, which must not be multiplied by their number again.
    for rule in gemm_rules(c, p._replace(batch=minimum(p.batch, 1)), run):
        yield (
            rule._replace(refusal=f"in group {p.place}, {rule.refusal}")
            if rule.name in ("padding", "vector", "stride", "address")
            else rule
        )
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
        tiling.Tiling(c, _typical(p), run).items <= MAX_EXTENT // 4,
        "the groups have too many tiles to number",
    )


def estimate(c: GroupedGemmConfig, p: Any, run: Run) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`."""
    typical = _typical(p)
    if c.is_wgmma:
        # TMA loads a whole tile of A: past the group's end lie the next group's rows.
        typical = typical._replace(m=round_up(typical.m, c.tile.m))
    return cost.estimate(c, typical, run, _RATES)


def arrange(c: GroupedGemmConfig, p: Any, run: Run) -> tuple[Number, Any]:
    """The workspace's bytes and the launcher's settings, for the instance `c`, fields `p` and
    `run`.
    """
    typical = tiling.Tiling(c, _typical(p), run)
    table_bytes = round_up(p.groups * _TABLE_BYTES_A_GROUP + 2 * _ALIGNMENT, _ALIGNMENT)
    # Any number of persistent blocks is right. Twice the typical work is plenty for a small one.
    resident = 1 if c.is_wgmma else resident_blocks(c)
    clusters = minimum(typical.clusters_at_once * resident, 2 * typical.items)
    settings = typical.arrange()[1]._replace(
        blocks=clusters * typical.cluster, cluster=typical.cluster, partials_offset=table_bytes
    )
    reduce_blocks = minimum(run.compute_units * _REDUCERS_A_UNIT, 2 * typical.items)
    workspace = table_bytes + where(run.k_batch > 1, p.partial_elements * run.k_batch * 4, 0)
    return where(p.partial_elements == 0, 0, workspace), Settings(
        *settings, len(c.d_tensors), reduce_blocks
    )
