"""How an instance divides a problem and its workspace: for its rules, its cost and its launcher."""

from functools import cached_property
from math import lcm
from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.dtypes import bits_of, bytes_of, elements_in
from kerndex.formula import Number, ceil_div, maximum, minimum, round_up, where
from kerndex.ops.fused_moe.config import HELPER_THREADS, FusedMoeConfig, Product
from kerndex.scales import B_BLOCK_SCALES

# As in fused_moe/arguments.h.
MAX_EXPERTS = 1024
_BAND_BYTES = 16
_FEW_PAIRS = 2048
_TURN_ROWS = 8
_WORDS_PER_PAIR, _WORDS_PER_ROUTE = 4, 2

# Of the second product's split-K.
MOST_SLICES = 4
_PAIRS_PER_SORT_BLOCK = 1024
_MOST_SORT_BLOCKS = 64
_QUANTIZE_BLOCKS_PER_UNIT = 4
_PORTABLE_BLOCKS_PER_UNIT = 32
_PREFETCHED_WAVES = 4
# Past this many bytes of terms, AMD takes H in up to so many passes. On an MI300X the terms of a
# pass then fit the 256 MiB of Infinity Cache.
_TERM_BYTES_PER_UNIT = 768 * 1024
_MOST_PASSES = 4
# wgmma takes passes whose terms stay in L2: 35 MB at most on an H100, and better half of that. With
# longer rows of y, the second product is bound by arithmetic, and short passes only waste SMs.
_CACHED_BYTES_PER_UNIT = 256 * 1024
_LONGEST_Y_BYTES = 1024
# Rows of the workspace start on a cache line, and hold the widest store that reaches their end.
_PITCH_BYTES = 128


class Settings(NamedTuple):
    """What fused_moe/launch.cc needs. Offsets are into the workspace. 0 blocks: no such kernel."""

    sort_blocks: Number
    up_blocks: Number
    up_threads: Number
    up_shared_bytes: Number
    up_column_tiles: Number
    quantize_blocks: Number
    down_blocks: Number
    down_threads: Number
    down_shared_bytes: Number
    down_tile_columns: Number
    pass_columns: Number
    combine_columns: Number
    token_shift: Number
    discards_terms: Number
    tma_element_bits: Number
    y_box_rows: Number
    # Whether the gate and the up projection each have a TMA tensor map.
    maps_each_part: Number
    # Unless 0, one map deals them into the tile in turns of so many rows.
    turn_rows: Number
    gathers_by_tma: Number
    # The pairs whose weights the first product may prefetch while the sort runs: all, or none.
    prefetched_pairs: Number
    helper_shared_bytes: Number
    cluster: Number
    atomic: Number
    k_batch: Number
    slices: Number
    slice_stride: Number
    y_pitch: Number
    # From one row of y's scales to the next, and from one block to the next.
    y_scales_pitch: Number
    y_scales_step: Number
    # The rows of d that share a scale.
    lines_per_scale: Number
    terms_pitch: Number
    rows_offset: Number
    counts_offset: Number
    u_offset: Number
    y_offset: Number
    y_scales_offset: Number
    terms_offset: Number
    # For g_order and d_order: the grid that gathers, a number for each row, and the rows' copy.
    row_tiles: Number
    own_rows_offset: Number
    gathered_offset: Number


class Terms(NamedTuple):
    """The terms of one pass."""

    columns: Number
    pitch: Number
    # Never less for more tokens, so that a workspace for a large problem serves a smaller one.
    bytes: Number


class Tiling:
    """How the instance `c` divides the problem whose fields are `p`, in that `run`."""

    def __init__(self, c: FusedMoeConfig, p: Any, run: Run) -> None:
        self.c, self.p, self.run = c, p, run
        self.pairs = p.tokens * p.topk
        # The most that any routing can make: each expert may end in a tile of one row.
        busy = minimum(self.pairs, p.local_experts)
        self.row_tiles = busy + (self.pairs - busy) // c.tile_rows
        self.k_batch = run.k_batch if c.splits_k else 1
        self.combine_blocks_per_token = ceil_div(p.hidden, HELPER_THREADS * c.combine_width)
        self.slices = self.column_tiles(c.up) if c.on_chip and not c.atomic else self.k_batch

    def extents(self, product: Product) -> tuple[Number, Number]:
        """The N and the K of that `product`. N counts the columns of its results."""
        both = self.p.intermediate, self.p.hidden
        return both if product is self.c.up else (both[1], both[0])

    def column_tiles(self, product: Product) -> Number:
        """The tiles along the N of that `product`."""
        return ceil_div(self.extents(product)[0], product.columns)

    def most_items(self, product: Product) -> Number:
        """The most work items that any routing gives that `product`."""
        return self.row_tiles * self.column_tiles(product) * self.splits(product)

    def splits(self, product: Product) -> Number:
        """The split-K slices of each of that `product`'s tiles."""
        return self.k_batch if product is self.c.down else 1

    def _blocks(self, product: Product) -> Number:
        """The grid. Blocks are persistent: each takes several tiles if there are more."""
        cluster = self.c.cluster.m
        most = self.run.compute_units * (1 if self.c.is_wgmma else _PORTABLE_BLOCKS_PER_UNIT)
        return minimum(self.most_items(product), maximum(most // cluster, 1)) * cluster

    def _prefetched_pairs(self) -> Number:
        """An id must be its expert's place, and L2 must keep the weights until they are used."""
        p, tiles = self.p, self.pairs * self.column_tiles(self.c.up)
        is_direct = p.expert_mask_type + p.expert_map_type == 0
        return self.pairs * (is_direct & (tiles <= _PREFETCHED_WAVES * self.run.compute_units))

    @property
    def _column_bytes(self) -> Number:
        """The terms of one column of H."""
        return (self.p.tokens if self.c.atomic else self.pairs * self.slices) * 4

    @property
    def _pass_step(self) -> int:
        return lcm(self.c.down.columns, B_BLOCK_SCALES.lines)

    def _amd_pass(self) -> tuple[Number, Number]:
        """The most columns of a pass, and the most bytes of its terms."""
        step, column_bytes = self._pass_step, self._column_bytes
        narrowest = round_up(maximum(ceil_div(self.p.hidden, _MOST_PASSES), 1), step)
        room = maximum(self.run.compute_units * _TERM_BYTES_PER_UNIT, column_bytes * narrowest)
        return room // maximum(column_bytes, 1) // step * step, room

    def _wgmma_pass(self) -> tuple[Number, Number]:
        """The same. Each pass reads y again, so its terms must be at least twice y's size."""
        step, column_bytes, hidden = self._pass_step, self._column_bytes, self.p.hidden
        y_row_bytes = bytes_of(self.p.intermediate, self.c.dtypes.a)
        fitting = self._cached_bytes // 2 // maximum(column_bytes, 1) // step * step
        widest = maximum(fitting, round_up(maximum(y_row_bytes // 2, 1), step))
        gains = (y_row_bytes <= _LONGEST_Y_BYTES) & (column_bytes * widest <= self._cached_bytes)
        whole = round_up(maximum(hidden, 1), step)
        return where(gains, widest, whole), where(gains, self._cached_bytes, column_bytes * whole)

    @property
    def _cached_bytes(self) -> Number:
        """The most terms that stay in an H100's L2 from the second product to the sum."""
        return self.run.compute_units * _CACHED_BYTES_PER_UNIT

    @cached_property
    def terms(self) -> Terms:
        """A pass is the down product and the combine kernel, on some columns of H."""
        c, hidden = self.c, self.p.hidden
        pitch = round_up(hidden, 128 if c.woven_terms else _PITCH_BYTES // 4)
        whole_bytes = self._column_bytes * pitch
        if not c.takes_passes:
            return Terms(hidden, pitch, whole_bytes)
        widest, room = self._wgmma_pass() if c.is_wgmma else self._amd_pass()
        passes = maximum(ceil_div(hidden, widest), 1)
        columns = round_up(ceil_div(hidden, passes), self._pass_step)
        is_whole = passes == 1 if c.is_wgmma else whole_bytes <= room
        return Terms(
            where(is_whole, hidden, columns),
            where(is_whole, pitch, columns),
            minimum(whole_bytes, room),
        )

    @property
    def discards_terms(self) -> Number:
        """Whether the terms stay in L2, and are enough that writing them back would cost time."""
        held = self._column_bytes * self.terms.pitch
        return (self.c.is_wgmma and self.c.takes_passes) & (
            (held <= self._cached_bytes) & (8 * held >= self._cached_bytes)
        )

    def _token_shift(self) -> Number:
        """The log2 of the tokens in a block of the combine kernel. Each has whole warps."""
        if not (self.c.is_wgmma and self.c.takes_passes):
            return 0
        columns = HELPER_THREADS * self.c.combine_width
        return sum(self.terms.pitch <= columns >> shift for shift in (1, 2, 3))

    def arrange(self) -> tuple[Number, Settings]:
        """The workspace's bytes, and the launcher's settings."""
        c, p, pairs = self.c, self.p, self.pairs
        sort_blocks = minimum(ceil_div(pairs, _PAIRS_PER_SORT_BLOCK), _MOST_SORT_BLOCKS)
        if c.is_wgmma:
            sort_blocks = where(pairs <= _FEW_PAIRS, minimum(sort_blocks, 1), sort_blocks)
        y_pitch = round_up(p.intermediate, elements_in(_PITCH_BYTES, c.dtypes.a))
        y, d = c.down.operands
        y_blocks = ceil_div(p.intermediate, y.scale.depth) if c.down.row_blocks else 0
        pass_columns, terms_pitch, terms_bytes = self.terms
        stored_rows = 0 if c.on_chip else pairs
        sizes = {
            "bands": (1 + self.row_tiles) * _BAND_BYTES,
            "rows": pairs * (_WORDS_PER_PAIR + _WORDS_PER_ROUTE * c.gpt_oss) * 4,
            "counts": sort_blocks * p.experts * 4,
            "u": stored_rows * y_pitch * 4 if c.has_quantize_kernel else 0,
            "y": bytes_of(stored_rows * y_pitch, c.dtypes.a),
            "y_scales": bytes_of(stored_rows * y_blocks, y.scale.dtype),
            "terms": terms_bytes,
        }
        if c.packed:
            widest = maximum((p.g_order_type > 0) * p.hidden, (p.d_order_type > 0) * y_pitch)
            sizes["own_rows"] = (p.g_order_type > 0) * pairs * 4
            sizes["gathered"] = bytes_of(pairs * widest, c.dtypes.a)
        offsets: dict[str, Number] = {"own_rows_offset": 0, "gathered_offset": 0}
        total: Number = 0
        for name, size in sizes.items():
            offsets[f"{name}_offset"] = total
            total = total + round_up(size, _PITCH_BYTES)
        del offsets["bands_offset"]

        spans = pairs * maximum(y_blocks, 1)
        quantizers = minimum(spans, self.run.compute_units * _QUANTIZE_BLOCKS_PER_UNIT)
        settings = Settings(
            sort_blocks=sort_blocks,
            up_blocks=self._blocks(c.up),
            up_threads=c.up.gemm.threads,
            up_shared_bytes=c.shared_bytes,
            up_column_tiles=self.column_tiles(c.up),
            quantize_blocks=quantizers if c.has_quantize_kernel else 0,
            down_blocks=0 if c.on_chip else self._blocks(c.down),
            down_threads=c.down.gemm.threads,
            down_shared_bytes=c.down.shared_bytes,
            down_tile_columns=c.down.columns,
            pass_columns=pass_columns,
            combine_columns=HELPER_THREADS * c.combine_width,
            token_shift=self._token_shift(),
            discards_terms=self.discards_terms,
            tma_element_bits=bits_of(c.dtypes.a) * c.is_wgmma,
            y_box_rows=c.y_box_rows,
            maps_each_part=c.gpt_oss and not c.gate_only,
            turn_rows=_TURN_ROWS * c.shares_panel,
            gathers_by_tma=c.gathers_by_tma,
            prefetched_pairs=self._prefetched_pairs(),
            helper_shared_bytes=c.helper_shared_bytes,
            cluster=c.cluster.m,
            atomic=c.atomic,
            k_batch=self.k_batch,
            slices=self.slices,
            slice_stride=0 if c.atomic else pairs * terms_pitch,
            y_pitch=y_pitch,
            y_scales_pitch=1 if c.fuses_quantize else y_blocks,
            y_scales_step=pairs if c.fuses_quantize else 1,
            lines_per_scale=d.scale.lines if c.scales == "block" else 1,
            terms_pitch=terms_pitch,
            row_tiles=self.row_tiles,
            **offsets,
        )
        width = p.intermediate + p.d_bias_type if c.gpt_oss else p.intermediate
        return where(self.row_tiles * p.hidden * width == 0, 0, total), settings
