"""How a grouped_gemm instance is launched: as gemm, on a batch of typical groups."""

from typing import Any

from kerndex.config import Run
from kerndex.formula import Number, minimum, root, round_up, where
from kerndex.ops.base import named_numbers
from kerndex.ops.gemm import tiling
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.pipeline.cost import resident_blocks

Settings = named_numbers("Settings", (*tiling.Settings._fields, "ds", "reduce_blocks"))

# At least a group's two tensor maps, its record and its first item. The launcher checks it.
_TABLE_BYTES_PER_GROUP = 256 + 640 + 4
_ALIGNMENT = 128
_REDUCERS_PER_UNIT = 4


def typical_batch(p: Any) -> Any:
    """The fields `p` of a grouped problem, as those of a batch of equal groups.

    Rows that are dealt at random vary by about their square root, and tiles round up, so each group
    gets that many more.
    """
    rows = (p.typical_m + root(p.typical_m)) // 1
    return p._replace(m=rows, n=p.typical_n, k=p.typical_k, batch=p.busy_groups)


def arrange(c: GroupedGemmConfig, p: Any, run: Run) -> tuple[Number, Any]:
    """The workspace's bytes and the launcher's settings, for the instance `c`, fields `p` and
    `run`.
    """
    typical = tiling.Tiling(c, typical_batch(p), run)
    table_bytes = round_up(p.groups * _TABLE_BYTES_PER_GROUP + 2 * _ALIGNMENT, _ALIGNMENT)
    # Any number of persistent blocks is right. Twice the typical work is plenty for a small one.
    resident = 1 if c.is_wgmma else resident_blocks(c)
    clusters = minimum(typical.resident_clusters * resident, 2 * typical.items)
    workspace = table_bytes + where(run.k_batch > 1, p.partial_elements * run.k_batch * 4, 0)
    workspace, copies = tiling.scale_copies(c, p, workspace)
    settings = typical.arrange()[1]._replace(
        blocks=clusters * typical.cluster,
        shared_bytes=c.shared_bytes,
        cluster=typical.cluster,
        # A group may have many more rows than the typical one.
        band_rows=typical.band_rows,
        partials_offset=table_bytes,
        **copies,
    )
    reduce_blocks = minimum(run.compute_units * _REDUCERS_PER_UNIT, 2 * typical.items)
    return where(p.partial_elements == 0, 0, workspace), Settings(
        *settings, len(c.d_tensors), reduce_blocks
    )
