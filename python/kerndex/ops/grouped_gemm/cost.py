"""How long a grouped_gemm instance should take: as gemm on a batch of typical groups."""

from typing import Any

from kerndex.config import Estimate, Run
from kerndex.formula import round_up
from kerndex.ops.gemm import cost
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig
from kerndex.ops.grouped_gemm.tiling import typical_batch
from kerndex.pipeline.wgmma_cost import FITTED

# The next kernel to start is a small one, so leaving half of the chip empty gains nothing.
_RATES = FITTED._replace(crowded_launch=0)


def estimate(c: GroupedGemmConfig, p: Any, run: Run) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`."""
    typical = typical_batch(p)
    if c.is_wgmma:
        # TMA loads a whole tile of A: past the group's end lie the next group's rows.
        typical = typical._replace(m=round_up(typical.m, c.tile.m))
    return cost.estimate(c, typical, run, _RATES)
