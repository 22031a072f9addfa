"""What makes a gemm instance impossible, each with a value that would be legal."""

from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.ops.gemm.config import DS, GemmConfig
from kerndex.ops.gemm.gating import gating_faults
from kerndex.pipeline.block_gemm_faults import block_gemm_faults
from kerndex.pipeline.shuffling import GROUP_ROWS


def faults(c: GemmConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    if c.pads("o"):
        legal = (
            c.specialization.replace("OPadding", "Padding")
            if len(c.specialization) > 8
            else "Default"
        )
        yield Fault(
            "specialization", f"{c.specialization} pads O, which only gemm_gemm has; use {legal}"
        )
    yield from block_gemm_faults(c, c.block_size, _fusions(c))


def _fusions(c: GemmConfig) -> Iterator[Fault]:
    if c.shuffled and (c.is_wgmma or c.layouts[1] != "c" or c.tile.n % GROUP_ROWS):
        yield Fault(
            "shuffled",
            f"shuffled weights are K-major, in groups of {GROUP_ROWS} columns; use layouts: "
            f"{c.layouts[0]}c{c.layouts[2]}, a tile whose N is a multiple of {GROUP_ROWS}, and a "
            "pipeline other than wgmma",
        )
    if c.shuffled and c.packed:
        yield Fault("shuffled", "a packed instance takes rows in either order; use shuffled: false")
    if c.gated:
        yield from gating_faults(c)
    count = len(c.d_tensors)
    if tuple(vars(c.ds)) != DS[:count]:
        yield Fault("ds", f"the Ds are numbered from d0 without gaps; use {', '.join(DS[:count])}")
    if bool(count) != c.functor_kind.takes_ds:
        advice = "takes no Ds; use epilogue: add" if count else "needs a D; add ds: {d0: f32}"
        yield Fault("epilogue", f"the epilogue {c.epilogue} {advice}")
