"""The order in which a block's GEMM adds along K."""

from kerndex.pipeline.block_gemm import BlockGemm


def order_along_k(c: BlockGemm) -> str:
    """Words that two GEMMs like `c` share only if their sums have the same bits.

    A matrix instruction treats all its rows and columns alike, so the tile's M and N do not count,
    nor which operand wgmma takes first.
    """
    if c.is_wgmma:
        # As kPromotes in hopper/narrow_fragments.h.
        scales_sums = c.packed and c.accumulators_per_lane <= 64
        return f"by wgmma, and scales the sum of each {c.tile.k}" if scales_sums else "by wgmma"
    instruction = c.instruction
    assert instruction is not None
    # The deeper the wave tile, the further apart are the k that meet in one instruction.
    text = (
        f"by {instruction.m}x{instruction.n}x{instruction.k} instructions "
        f"in runs of {c.wave_tile.k}"
    )
    if c.wave_groups > 1 or c.is_skinny:
        text += f", in {c.wave_groups} {c.pipeline} wave groups that take turns of {c.tile.k}"
    return text
