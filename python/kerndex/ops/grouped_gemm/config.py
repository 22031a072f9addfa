"""The manifest keys of grouped_gemm, which are gemm's."""

from collections.abc import Iterator
from dataclasses import dataclass

from kerndex.config import Fault
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.faults import faults as gemm_faults


@dataclass(frozen=True)
class GroupedGemmConfig(GemmConfig):
    """The parameters of a grouped_gemm instance."""

    @property
    def cluster_slices(self) -> int:
        """Blocks are always persistent, so split-K always goes through the workspace."""
        return 1

    @property
    def halves_tiles(self) -> bool:
        """The launcher may not know how many tiles the groups have."""
        return False


def faults(c: GroupedGemmConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    if c.repack:
        yield Fault(
            "repack",
            "grouped_gemm does not repack; use the portable pipeline, whose vector: 1 takes any "
            "tensor",
        )
    elif c.min_width:
        yield Fault("min_width", "groups share one tile, which does not narrow; use min_width: 0")
    else:
        yield from gemm_faults(c)
