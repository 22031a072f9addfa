"""What makes a gemm instance impossible, each with a value that would be legal."""

from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.ops.gemm.config import DS, GemmConfig
from kerndex.pipeline.block_gemm_faults import block_gemm_faults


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
    count = len(c.d_tensors)
    if tuple(vars(c.ds)) != DS[:count]:
        yield Fault("ds", f"the Ds are numbered from d0 without gaps; use {', '.join(DS[:count])}")
    if bool(count) != c.functor_kind.takes_ds:
        advice = "takes no Ds; use epilogue: add" if count else "needs a D; add ds: {d0: f32}"
        yield Fault("epilogue", f"the epilogue {c.epilogue} {advice}")
