"""What a gated GEMM asks of a problem and of an instance.

B's N columns are a gate and an up projection, so C has N / 2. The kernels count B's columns.
"""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Fault
from kerndex.formula import Number, Rule, maximum
from kerndex.limits import TMA_STRIDE
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.tiling import matrix
from kerndex.pipeline.access import window_rule
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.pipeline.faults import unmet
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import B_BLOCK_SCALES

C_SHAPE = "batch? m? n//(1+gated)"


def gating_checks(p: Any) -> Iterator[tuple[Number, str]]:
    """What must hold for the gate of the problem `p` to make sense."""
    yield p.interleaved <= p.gated, "interleaved needs gated"
    yield (p.activation == SWIGLU_OAI) <= p.gated, f"the activation {SWIGLU_OAI} needs gated"
    if p.gated is not False:
        yield (p.n % 2 == 0) >= p.gated, "if gated, b must have an even number of columns"
        plain = p.epilogue.kind == PASS_THROUGH
        yield plain >= p.gated, "if gated, there can be no ds and no functor as the epilogue"
        yield (p.out_dtype != "int32") >= p.gated, "if gated, out_dtype cannot be int32"


def gating_faults(c: GemmConfig) -> Iterator[Fault]:
    """What makes the gated config `c` impossible."""
    needs = {
        "epilogue: bias_activation, with no ds": c.has_epilogue and c.functor == PASS_THROUGH,
        "a C that is not int32": c.dtypes.c != "int32",
    }
    if c.is_wgmma:
        needs |= {
            f"layouts: {c.layouts[0]}c{c.layouts[2]}": c.layouts[1] == "c",
            "repack: false": not c.repack,
            "vector: {c: 1} with swapped operands": not c.swapped or c.vector.c == 1,
            "a wave_tile whose N is a multiple of 32": c.wave_tile.n % 32 == 0,
        }
    else:
        run = 2 * c.vector.c
        needs |= {
            "vector: {b: 1} with a row-major B": c.layouts[1] == "c" or c.vector.b == 1,
            "direct_loads: false": not c.direct_loads,
            "wave_groups: 1": c.is_skinny or c.wave_groups == 1,
            f"waves times wave_tile a multiple of {run} in N, or a narrower vector for c": (
                c.waves.n * c.wave_tile.n % run == 0
            ),
        }
    if missing := unmet(needs):
        yield Fault(
            "gated",
            f"a gated tile pairs each gate with its up projection; use {missing}, or gated: false",
        )


def half_multiple(c: GemmConfig) -> int:
    """What N / 2 must be a multiple of for the gated config `c`, beside its vectors."""
    if c.is_wgmma and c.scales == "block":
        # Then the columns that one instruction takes of each half lie in one block.
        return B_BLOCK_SCALES.lines // 2
    return GROUP_ROWS if c.is_wgmma and c.packed else c.pair_lines // 2


def gating_rules(c: GemmConfig, p: Any) -> Iterator[Rule]:
    """What the gated instance `c` asks of the problem's fields `p`, beside gemm's other rules."""
    leading, columns = matrix(c, p, "b").leading, maximum(p.n, 1)
    if c.is_wgmma:
        multiple = half_multiple(c)
        yield Rule(
            "limit",
            p.n // 2 % multiple == 0,
            f"the halves of b have {p.n // 2} columns, and wgmma needs a multiple of {multiple}",
        )
        within = leading < TMA_STRIDE // columns
        yield Rule("limit", within, "the halves of b are further apart than TMA takes, 2^38")
    elif c.vector.b > 1 and not c.packed:
        yield window_rule("b", c.dtypes.b, leading, columns)
