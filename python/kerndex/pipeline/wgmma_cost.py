"""The fitted rates of the wgmma mainloop, and the cost of one step of it."""

from typing import NamedTuple

from kerndex.formula import Number
from kerndex.pipeline.block_gemm import BlockGemm
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.instruction import WGMMA_LINES, wgmma_depth


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    # One block's step through a K tile: alone, and in a wide cluster; for a wgmma; for a million
    # multiply-adds; and for a megabyte that wgmma reads from shared memory, that TMA writes there,
    # and that it delivers.
    step: Number = 0.00243
    wide_step: Number = 0.01
    instruction: Number = 0.0166
    multiply: Number = 0.28
    shared_read: Number = 0.662
    shared_write: Number = 1.13
    load: Number = 6.12
    # A load's round trip; what a cluster and a miss of L2 add;
    # and the part of memory's time that does too.
    latency: Number = 0.377
    cluster_latency: Number = 0.047
    miss: Number = 0.1
    queue: Number = 0.454
    # Multiplying, reading and loading for the whole chip, whose clock drops as it draws power.
    power_multiply: Number = 0.195
    power_shared_read: Number = 0.16
    power_load: Number = 0.176
    # A megabyte read from L2, and what the busiest pair of compute units adds; the part that K
    # slices add, and the part of a shared load that each block pays; and a megabyte written.
    cache: Number = 0.0196
    pair_cache: Number = 0.0457
    sliced_cache: Number = 0.0814
    unshared: Number = 0.09
    written: Number = 0.0353
    # A megabyte into one group of compute units: of L2's time; and of the group's own, with and
    # without K slices in clusters.
    merged: Number = 0.496
    sliced_group: Number = 1.17
    group: Number = 0.267
    # A megabyte from memory; the part added where only some pairs of compute units have two
    # blocks; and a megabyte into such a pair once it is left alone.
    memory: Number = 0.301
    uneven: Number = 0.341
    pair: Number = 1.03
    # A launch; and what wide clusters add, a choice of widths, a full chip, and K slices on one.
    launch: Number = 1.72
    wide_launch: Number = 0.0307
    narrowing: Number = 0.753
    crowded_launch: Number = 0.124
    crowded_slices: Number = 0.909
    # The part by which K slices are slower: in clusters that wait for a place, alone on a pair of
    # compute units, and in clusters that are packed together.
    late_slices: Number = 0.0659
    lone_slices: Number = 0.168
    packed: Number = 0.198
    # An output tile; a megabyte of it by TMA, and the part that short boxes add; what it adds if a
    # narrowed tile ends inside a box, and inside a sector; and a megabyte of the last tile.
    tile: Number = 0.0262
    store: Number = 27.9
    short_box: Number = 0.435
    ragged_store: Number = 20.2
    split_sector: Number = 12.4
    drain: Number = 20.6
    # A megabyte from swapped operands, by TMA and by element; a million activations; and the part
    # of all this that a second wave group does not hide.
    turned_store: Number = 44.6
    swapped_store: Number = 328.0
    activation: Number = 128.0
    unhidden: Number = 0.0104
    # Adding K slices in a cluster: alone, for a round of loads, and for a megabyte. Through the
    # workspace: alone, for a megabyte, and for a block of the second kernel.
    cluster_sum: Number = 0.527
    cluster_slice: Number = 0.689
    cluster_bytes: Number = 30.6
    workspace_sum: Number = 1.56
    workspace_bytes: Number = 0.671
    workspace_block: Number = 0.00125


FITTED = Rates()


def work_of_a_step(c: BlockGemm, sums: Number, width: Number) -> tuple[Number, Number]:
    """Millions of multiply-adds, with 8-bit ones as half; and the megabytes that they read."""
    multiplies = sums * (c.tile.k * c.a_bytes / 2e6)
    return multiplies, multiplies * (2 / WGMMA_LINES + 2 / width)


def step_microseconds(
    c: BlockGemm, sums: Number, width: Number, loaded_lines: Number, rates: Rates = FITTED
) -> Number:
    """One block's K tile, for so many elements of C, multiplied by instructions of that width."""
    multiplies, read = work_of_a_step(c, sums, width)
    delivered = loaded_lines * (c.tile.k * c.a_bytes / 1e6)
    instructions = (
        c.tile.k
        // wgmma_depth(c.dtypes.a)
        * (c.sums_a_lane * 2 // (c.tile.m if c.swapped else c.wgmma_width))
    )
    return (
        rates.step
        + rates.wide_step * (c.cluster.m * c.cluster.n > 2)
        + slowest(
            instructions * rates.instruction,
            multiplies * rates.multiply,
            read * rates.shared_read + delivered * rates.shared_write,
            delivered * rates.load,
        )
    )
