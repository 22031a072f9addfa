"""The fitted rates of the wgmma mainloop, and the cost of one step of it."""

from typing import NamedTuple

from kerndex.formula import Number
from kerndex.pipeline.block_gemm import SLAB_BYTES, BlockGemm
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.instruction import WGMMA_LINES, wgmma_depth

_PROMOTING_REGISTERS = 192


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds.

    The defaults are those for 8-bit operands.
    """

    # One K tile in one block: a fixed part, and what a cluster of more than two adds.
    step: Number = 0.00272
    wide_step: Number = 0.01
    # Issuing one wgmma, and a million multiply-adds.
    instruction: Number = 0.0142
    multiply: Number = 0.205
    # Promotion: a wait for the sums that nothing overlaps, with two warpgroups and with one; a
    # million multiply-adds; and reading one slab's block scales.
    sums_wait: Number = 0.0129
    lone_sums_wait: Number = 0.0316
    promote: Number = 0.0489
    block_scales: Number = 0.0113
    # A megabyte that wgmma reads from shared memory, that TMA writes there, and that TMA delivers.
    shared_read: Number = 0.68
    shared_write: Number = 1.14
    load: Number = 7.29
    # A load's latency, and what a cluster and an L2 miss add to it.
    latency: Number = 0.458
    cluster_latency: Number = 0.047
    miss: Number = 0.101
    # The fraction of the time in HBM that adds to that latency, as loads queue.
    queue: Number = 0.304
    # `multiply`, `shared_read` and `load` again, for the power limit, which lowers the clock.
    power_multiply: Number = 0.286
    power_shared_read: Number = 0.162
    power_load: Number = 0.183
    # A megabyte read from L2, and what is added if a TPC (a pair of SMs) holds two blocks.
    cache: Number = 0.00887
    pair_cache: Number = 0.0598
    # The fraction that split-K adds to L2 reads.
    sliced_cache: Number = 0.0678
    # The fraction of a multicast load that each block still pays in full.
    unshared: Number = 0.0914
    # A megabyte written to L2.
    written: Number = 0.0367
    # A megabyte into one GPC: in L2's time, and in the GPC's own with and without cluster split-K.
    merged: Number = 0.363
    sliced_group: Number = 0.669
    group: Number = 0.287
    # A megabyte from HBM, and the fraction added if only some TPCs hold two blocks.
    memory: Number = 0.261
    uneven: Number = 0.568
    # A megabyte into such a TPC, once the others have finished.
    pair: Number = 1.03
    # A launch, and what a cluster of more than two and a run-time tile width add to it.
    launch: Number = 1.55
    wide_launch: Number = 0.0307
    narrowing: Number = 0.45
    # What is added if no SM has room for PDL to start the next kernel early; more with split-K.
    crowded_launch: Number = 0.286
    crowded_slices: Number = 0.683
    # The fraction by which split-K is slower: if its clusters need more than one wave, if each
    # block has a TPC to itself, and if its clusters are packed into half of the device.
    late_slices: Number = 0.101
    lone_slices: Number = 0.113
    packed: Number = 0.23
    # The fraction by which a wide cluster is slower if it has few rows of A to share.
    lockstep: Number = 0.04
    # The epilogue of one tile: a fixed part, and a megabyte stored by TMA.
    tile: Number = 0.192
    store: Number = 31.7
    # The fraction that TMA boxes under 128 bytes wide add to `store`.
    short_box: Number = 0.127
    # What a megabyte adds if a narrowed tile ends inside a TMA box, and inside a 32-byte sector.
    ragged_store: Number = 13.6
    split_sector: Number = 16.6
    # A megabyte of the last tiles, whose stores nothing overlaps.
    drain: Number = 18.6
    # A megabyte stored with swapped operands: transposed for TMA, and by element.
    turned_store: Number = 48.7
    swapped_store: Number = 193.0
    # A million activations.
    activation: Number = 128.0
    # The fraction of the epilogue that ping-pong does not hide.
    unhidden: Number = 0.0104
    # Split-K's sum in a cluster: a fixed part, one round of loads, and a megabyte.
    cluster_sum: Number = 0.715
    cluster_slice: Number = 0.424
    cluster_bytes: Number = 40.6
    # The same through the workspace: a fixed part, a megabyte, and a block of the second kernel.
    workspace_sum: Number = 1.76
    workspace_bytes: Number = 0.591
    workspace_block: Number = 0.00149
    # What a megabyte of results adds to memory's time, with ping-pong.
    alternate_stores: Number = 0.1
    # A launch without PDL: its start, and the fractions by which its blocks' places speed up their
    # reads of L2 and their GPC's.
    serialized_launch: Number = 0.678
    serialized_cache: Number = 0.304
    serialized_merged: Number = 0.387


FITTED = Rates()


def step_work(c: BlockGemm, sums: Number, width: Number) -> tuple[Number, Number]:
    """One K tile of `c`, for so many `sums` and instructions of that `width`.

    Gives millions of multiply-adds, an 8-bit one counting as half, and the megabytes of shared
    memory that they read.
    """
    multiplies = sums * (c.tile.k * c.a_bytes / 2e6)
    return multiplies, multiplies * (2 / WGMMA_LINES + 2 / width)


def _promotion_microseconds(c: BlockGemm, multiplies: Number, rates: Rates) -> Number:
    slabs = c.tile.k // SLAB_BYTES
    # As multiply_promoting decides.
    overlaps = c.accumulators_per_lane + c.wgmma_width <= _PROMOTING_REGISTERS
    waits = 1 if overlaps else slabs * c.accumulators_per_lane * 2 // c.wgmma_width
    wait = rates.lone_sums_wait if c.waves.m * c.waves.n == 1 else rates.sums_wait
    scaling = (c.scales == "block") * slabs * rates.block_scales
    return waits * wait + multiplies * rates.promote + scaling


def step_microseconds(
    c: BlockGemm, sums: Number, width: Number, loaded_lines: Number, rates: Rates = FITTED
) -> Number:
    """The time for one K tile in a block of `c`, by the fitted `rates`.

    It adds to so many `sums` with instructions of that `width`, and loads as many bytes as
    `loaded_lines` lines of A have.
    """
    multiplies, read = step_work(c, sums, width)
    delivered = loaded_lines * (c.tile.k * c.a_bytes / 1e6)
    instructions = (
        c.tile.k
        // wgmma_depth(c.dtypes.a)
        * (c.accumulators_per_lane * 2 // (c.tile.m if c.swapped else c.wgmma_width))
    )
    return (
        rates.step
        + rates.wide_step * (c.cluster.m * c.cluster.n > 2)
        + (_promotion_microseconds(c, multiplies, rates) if c.promotes else 0)
        + slowest(
            instructions * rates.instruction,
            multiplies * rates.multiply,
            read * rates.shared_read + delivered * rates.shared_write,
            delivered * rates.load,
        )
    )
