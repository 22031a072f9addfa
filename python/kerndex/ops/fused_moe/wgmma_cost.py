"""The cost of the wgmma pipeline: each product's slowest limit, and the kernels around them."""

from typing import NamedTuple

from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root, where
from kerndex.ops.fused_moe.config import Product
from kerndex.ops.fused_moe.tiling import Tiling
from kerndex.pipeline.block_gemm import SLAB_BYTES
from kerndex.pipeline.cost import slowest
from kerndex.pipeline.instruction import WGMMA_LINES
from kerndex.pipeline.narrow_cost import narrow_step

# The middles of the quarters of a normal distribution, in standard deviations.
_QUARTERS = (-1.15, -0.32, 0.32, 1.15)
# The microseconds that rows gathered by cp.async add to a step of the loop for narrow weights.
_NARROW_GATHER = 0.25


class Rates(NamedTuple):
    """Fitted on an H100 by benchmarks/cost_model.py. Times are in microseconds."""

    # 64 lines of weights by 128 bytes of K: a fixed part, each row, and each row's promotion.
    panel: Number = 0.0401
    multiply: Number = 0.00143
    promote: Number = 0.000314
    # The same where the tokens are the 64-line operand.
    unswapped_panel: Number = 0.169
    unswapped_multiply: Number = 0.000486
    # What a panel waits for its sums, where no other warpgroup multiplies meanwhile.
    lone_promote: Number = 0.0534
    # One K tile in one block, a megabyte into its stages, and a load's latency.
    step: Number = 0.00927
    load: Number = 5.69
    latency: Number = 1.31
    # A megabyte that one SM asks of HBM. The blocks of a cluster each ask for a part of a tile.
    draw: Number = 12.6
    # A megabyte read from L2 and from HBM, and one written to HBM.
    cache: Number = 0.0769
    memory: Number = 0.329
    written: Number = 0.511
    # What a megabyte of weights adds each time that another tile of rows reads it.
    reread: Number = 0.0417
    # A tile's epilogue: a fixed part, and a million results of the first and the second product.
    tile: Number = 0.425
    activation: Number = 56.1
    store: Number = 181.0
    # The fraction of the epilogue that ping-pong does not hide.
    unhidden: Number = 0.0925
    # The fraction of its idle blocks' time that a last wave still takes.
    last_wave: Number = 1.0
    # All the launches, and what clusters add.
    launch: Number = 7.9
    cluster_launch: Number = 1.28
    # The quantize kernel: its launch, and a megabyte of unrounded y.
    quantize: Number = 3.29
    quantize_bytes: Number = 0.724
    # A megabyte of terms in the combine kernel.
    combine: Number = 0.32
    # Each pass after the first, and the share of their usual cost that terms in L2 have.
    later_pass: Number = 3.16
    cached_terms: Number = 0.685


FITTED = Rates()


class _Costs:
    """The parts of a call's time, if tokens choose their experts at random."""

    def __init__(self, tiling: Tiling, rates: Rates) -> None:
        self.tiling, self.rates = tiling, rates
        c, p = self.c, self.p = tiling.c, tiling.p
        experts, share = maximum(p.local_experts, 1), minimum(p.topk / maximum(p.experts, 1), 1)
        self.rows = maximum(p.tokens * p.topk * p.local_experts / maximum(p.experts, 1), 1)
        # The first terms of (1 - share) ** -tokens, whose inverse is the share of idle experts.
        odds, term = 0, 1
        for power in range(4):
            term = term * (maximum(p.tokens, 1) + power) * share / (power + 1)
            odds = odds + term
        self.busy = maximum(minimum(experts * odds / (1 + odds) * 1.02, self.rows, experts), 1)
        mean = self.rows / self.busy
        spread = root(maximum(mean - 1, 0) * (1 - share))
        tiles = sum(ceil_div(maximum(mean + own * spread, 1), c.tile_rows) for own in _QUARTERS)
        # How many tiles of rows read an expert's weights.
        self.reads = tiles / len(_QUARTERS)
        self.row_tiles = self.busy * self.reads * c.cluster.m
        # The second product runs once for each pass over H.
        self.passes = maximum(ceil_div(p.hidden, maximum(tiling.terms.columns, 1)), 1)

    def weights(self, product: Product) -> Number:
        """The megabytes of that `product`'s weights that some token needs."""
        columns, depth = self.tiling.extents(product)
        return (
            self.busy * bytes_of(columns * product.parts * depth, product.operands[1].dtype) / 1e6
        )

    def product(self, product: Product, written: Number) -> Number:
        """The time of that `product`, which leaves so many megabytes `written`."""
        gemm, rates, units = product.gemm, self.rates, self.tiling.run.compute_units
        rows, step = self.rows / self.row_tiles, gemm.wave_tile.m
        width = minimum(maximum(rows + step / 2, step), gemm.tile.m)
        # The weights count as so many lines of x.
        lines = gemm.as_a_lines(0, gemm.tile.n) if gemm.widens_b else gemm.tile.n
        line_megabytes = gemm.tile.k * gemm.a_bytes / 1e6
        panels = gemm.tile.n // WGMMA_LINES * gemm.tile.k * gemm.a_bytes / SLAB_BYTES
        panel = rates.panel + width * rates.multiply
        if not self.c.swapped:
            panel = rates.unswapped_panel + width * rates.unswapped_multiply
        elif gemm.promotes or product.by_block:
            panel += width * rates.promote + (gemm.waves.n == 1) * rates.lone_promote
        limits = [
            panels * panel,
            (width + lines) * line_megabytes * rates.load,
            lines * line_megabytes * rates.draw / (gemm.cluster.m * self.reads),
            rates.latency / (gemm.stages - 1),
        ]
        if gemm.widens_b:
            is_fenced = product is self.c.up and not self.c.gathers_by_tma
            limits = [narrow_step(gemm, width, width) + _NARROW_GATHER * is_fenced]
        splits = self.tiling.splits(product)
        k_tiles = ceil_div(self.tiling.extents(product)[1], gemm.tile.k * splits)
        multiplying = k_tiles * (rates.step + slowest(*limits))
        rate = rates.activation if product is self.c.up else rates.store
        finishing = rates.tile + rows * product.columns * rate / 1e6
        tile = multiplying + finishing
        if gemm.wave_groups == 2:
            tile = maximum(multiplying, finishing) + rates.unhidden * finishing
        items = self.row_tiles * self.tiling.column_tiles(product) * splits
        passes = self.passes if product is self.c.down else 1
        waves, whole = items / (units * passes), ceil_div(items / passes, units)
        waves = passes * maximum(waves + rates.last_wave * (whole - waves), 1)
        loaded = items * k_tiles * (width + lines / gemm.cluster.m) * line_megabytes
        reading = self.weights(product) * (rates.memory + (self.reads - 1) * rates.reread)
        return slowest(waves * tile, loaded * rates.cache, reading + written * rates.written)


def wgmma_microseconds(tiling: Tiling, rates: Rates) -> Number:
    """The time for that `tiling` on the wgmma pipeline, by the fitted `rates`."""
    c, p, costs = tiling.c, tiling.p, _Costs(tiling, rates)
    y = costs.rows * p.intermediate * (4 if c.has_quantize_kernel else c.up.gemm.a_bytes) / 1e6
    terms = costs.rows * p.hidden * tiling.k_batch * 4 / 1e6
    terms *= where(tiling.discards_terms, rates.cached_terms, 1)
    total = rates.launch + rates.cluster_launch * (c.cluster.m > 1) + costs.product(c.up, y)
    total += (costs.passes - 1) * rates.later_pass
    # An atomic addition moves its bytes both ways, one element at a time.
    total += costs.product(c.down, terms * (3 if c.atomic else 1))
    total += (p.tokens * p.hidden * 8 / 1e6 if c.atomic else terms) * rates.combine
    total += rates.quantize * (c.atomic + (p.g_order_type > 0) + (p.d_order_type > 0))
    if c.has_quantize_kernel:
        total += rates.quantize + y * rates.quantize_bytes
    return total
