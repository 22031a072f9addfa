"""The fitted rates of the wgmma loop for narrow weights, and the cost of one step of it."""

from typing import NamedTuple

from kerndex.dtypes import bits_of
from kerndex.formula import Number
from kerndex.pipeline.block_gemm import BlockGemm
from kerndex.pipeline.cost import slowest


class NarrowRates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    launch: Number = 1.51
    # One K tile in one block: a fixed part, a million multiply-adds, and a megabyte delivered.
    step: Number = 0.00396
    multiply: Number = 0.222
    load: Number = 4.71
    # To widen a million weights of 4 bits, and of 8.
    nibbles: Number = 12.1
    octets: Number = 24.1
    # The fraction that this adds with one warpgroup, whose latencies no other hides.
    alone: Number = 0.266
    # A load's latency.
    latency: Number = 1.03
    # A megabyte from HBM, and through L2.
    memory: Number = 0.33
    cache: Number = 0.04
    # A million multiply-adds of the whole card, at the clock that its power allows.
    power: Number = 0.00204
    # The epilogue of one tile: a fixed part, and a million results by TMA and by element.
    tile: Number = 0.507
    store: Number = 99.5
    element_store: Number = 213.0
    # Split-K's sum in a cluster: a fixed part, each slice, and a million sums.
    cluster_sum: Number = 0.863
    cluster_slice: Number = 0.059
    cluster_sums: Number = 99.5
    # The same through the workspace: a fixed part, and a megabyte.
    workspace_sum: Number = 1.73
    workspace_bytes: Number = 0.48


NARROW = NarrowRates()


def delivered_megabytes(c: BlockGemm, rows: Number) -> Number:
    """What one K tile brings to a block of `c` that has so many `rows` of A."""
    return c.as_a_lines(rows, c.tile.n) * (c.a_bytes * c.tile.k / 1e6)


def narrow_step(c: BlockGemm, width: Number, rows: Number, rates: NarrowRates = NARROW) -> Number:
    """The microseconds for one K tile in a block of `c`, by the fitted `rates`.

    Its instructions have that `width`, for so many `rows` of A. Their time adds to the widening's.
    """
    widening = rates.nibbles if bits_of(c.dtypes.b) == 4 else rates.octets
    widening *= 1 + rates.alone * (c.multiplying_waves == 1)
    return rates.step + slowest(
        (widening + width * rates.multiply) * (c.tile.n * c.tile.k / 1e6),
        delivered_megabytes(c, rows) * rates.load,
        rates.latency / (c.stages - 1),
    )
