"""How an instance divides a problem: shared by its rules, its cost and its launcher."""

from functools import cached_property
from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.dtypes import bits_of, bytes_of, elements_in
from kerndex.formula import Number, ceil_div, maximum, minimum, root, round_up, where
from kerndex.limits import TMA_STRIDE, VECTOR_BYTES
from kerndex.ops.gemm.config import DIMENSIONS, REDUCE_THREADS, GemmConfig
from kerndex.pipeline.access import MatrixView, matrix_view
from kerndex.pipeline.block_gemm import MAX_STAGES, Operand
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.launch import fair_shared_bytes, resident_clusters

# Workspace rows start on a cache line, and hold the widest vector that reaches their end.
_PITCH_BYTES = 128
# A third of an H100's L2.
_PREFETCHED_BYTES = 16e6
_GPC_UNITS = 16
# On an H100, a serialized launch pays once each block loads so much, in tiles that multiply no more
# for each byte than a square of this side does.
_SERIALIZED_BYTES, _SERIALIZED_SIDE = 2.5e6, 128


def partials_pitch(n: Number) -> Number:
    """The row pitch, in elements, of split-K's f32 or int32 partial sums for `n` columns."""
    return round_up(n, _PITCH_BYTES // 4)


class Settings(NamedTuple):
    """What gemm/launch.cc needs. A pitch or a box of 0 means that the feature is not in use."""

    blocks: Number
    threads: Number
    shared_bytes: Number
    cluster: Number
    serialized: Number
    k_batch: Number
    tile_k: Number
    width: Number
    stages: Number
    cluster_rows: Number
    cluster_columns: Number
    band_rows: Number
    halved_tiles: Number
    evicts_b_first: Number
    prefetched_tiles: Number
    cycles_a_tile: Number
    partials_offset: Number
    partials_pitch: Number
    reduce_columns: Number
    reduce_shared_bytes: Number
    a_bits: Number
    b_bits: Number
    c_bits: Number
    a_k_major: Number
    b_k_major: Number
    a_box_rows: Number
    b_box_rows: Number
    c_box_rows: Number
    c_box_columns: Number
    a_repack_pitch: Number
    b_repack_pitch: Number
    b_repack_offset: Number
    b_parts: Number
    # The f32 copies of 16-bit scales. Each is [batches, blocks along K, lines], and a's is first.
    scales_offset: Number
    a_scale_batches: Number
    a_scale_blocks: Number
    a_scale_lines: Number
    b_scale_batches: Number
    b_scale_blocks: Number
    b_scale_lines: Number


def scale_copies(c: GemmConfig, p: Any, offset: Number) -> tuple[Number, dict[str, Number]]:
    """Where f32 copies of the problem `p`'s 16-bit scales end, if they start at that `offset`.

    With that come their settings for the instance `c`. An axis that is broadcast is not copied.
    """
    settings, end = {"scales_offset": offset}, offset
    for operand, axes in zip(c.operands, (("column", "row"), ("row", "column")), strict=True):
        name, lines, blocks = f"{operand.name}_scale", getattr(p, operand.dimension), 1
        if scale := operand.scale:
            lines, blocks = ceil_div(lines, scale.lines), ceil_div(p.k, scale.depth)
        extents = [
            where(getattr(p, f"{name}_{axis}_stride") == 0, minimum(extent, 1), extent)
            for axis, extent in zip(("batch", *axes), (p.batch, blocks, lines), strict=True)
        ]
        extents[0] *= getattr(p, f"{name}_dtype") * getattr(p, f"{name}_type") != 0
        if c.scales == "none":
            extents = [0] * 3
        settings |= zip(
            (f"{name}_{x}" for x in ("batches", "blocks", "lines")), extents, strict=True
        )
        end = end + 4 * extents[0] * extents[1] * extents[2]
    return end, settings


def matrix(c: GemmConfig, p: Any, name: str) -> MatrixView:
    """The matrix `name` (a, b or c) of the problem `p`, in the layout that `c` declares."""
    if c.gated and name == "c":
        p = p._replace(n=p.n // 2)
    return matrix_view(p, name, DIMENSIONS[name], c.layouts["abc".index(name)] == "r")


class Tiling:
    """How the instance `c` divides the problem whose fields are `p`, in that `run`.

    An item is one split-K slice of one output tile.
    """

    def __init__(self, c: GemmConfig, p: Any, run: Run) -> None:
        self.c, self.p, self.run = c, p, run
        self.cluster = c.cluster.m * c.cluster.n
        self.split_k_in_workspace = run.k_batch > c.cluster_slices
        self.split_k_in_cluster = (run.k_batch > 1) & (run.k_batch <= c.cluster_slices)
        # A block's share of C, and the width of the instructions that multiply it.
        self.rows: Number = c.tile.m
        self.columns: Number = c.tile.n
        self.width: Number = c.wgmma_width
        if c.narrows and c.swapped:
            self.rows = self.width = self._narrowed(
                (p.m, c.cluster.m), (p.n, c.tile.n * c.cluster.n)
            )
        elif c.narrows:
            self.columns = self.width = self._narrowed(
                (p.n, c.cluster.n), (p.m, c.tile.m * c.cluster.m)
            )
        # A tile here is what a whole cluster covers.
        self.tile_rows = ceil_div(p.m, self.rows * c.cluster.m)
        self.tile_columns = ceil_div(p.n, self.columns * c.cluster.n)
        self.halved: Number = 0
        if c.halves_tiles:
            self.halved = self._halved()
            self.tile_columns = self.tile_columns + self.halved
        self.tiles = self.tile_rows * self.tile_columns * p.batch
        self.items = self.tiles * run.k_batch
        self.k_tiles = ceil_div(p.k, c.tile.k)

    def _narrowed(self, along: tuple[Number, int], across: tuple[Number, int]) -> Number:
        """The least width that needs no more waves of blocks than the whole tile does."""
        (extent, blocks), widths = along, self.c.widths
        strip = maximum(ceil_div(*across) * self.p.batch * self.run.k_batch, 1)
        fewest = maximum(ceil_div(extent, blocks * widths[-1]), 1)
        strips = round_up(fewest * strip, self.items_per_wave) // strip
        return maximum(round_up(ceil_div(extent, strips * blocks), widths.step), widths[0])

    def _halved(self) -> Number:
        """How many tiles of each row to cut in two: one for each idle compute unit."""
        rows = maximum(self.tile_rows * self.p.batch * self.run.k_batch, 1)
        halves = ceil_div(self.p.n, self.c.tile.n // 2)
        return maximum(minimum(self.run.compute_units // rows, halves) - self.tile_columns, 0)

    @cached_property
    def stages(self) -> Number:
        """The stages in use. A narrowed tile fits more of them in the same shared memory."""
        c = self.c
        if not c.narrows:
            return c.stages
        room = c.stages * c.as_a_lines(c.tile.m, c.tile.n)
        return minimum(room // c.as_a_lines(self.rows, self.columns), MAX_STAGES)

    @cached_property
    def resident_clusters(self) -> Number:
        """The clusters that the device runs at once."""
        return resident_clusters(self.run.compute_units, self.cluster)

    @cached_property
    def items_per_wave(self) -> Number:
        """The items in one wave of blocks."""
        if self.c.cluster_slices == 1:
            return self.resident_clusters
        sliced = resident_clusters(self.run.compute_units, self.run.k_batch) * self.run.k_batch
        return where(self.split_k_in_cluster, sliced, self.resident_clusters)

    @cached_property
    def band_rows(self) -> Number:
        """The tile swizzle's group height, in tiles.

        At this height the tiles in flight on one XCD cover a square of C, and so load the fewest
        bytes.
        """
        c = self.c
        at_once = self.resident_clusters / c.target.chiplets
        aspect = (self.columns * c.cluster.n) / (self.rows * c.cluster.m)
        return maximum((root(at_once * aspect) + 0.5) // 1, 1)

    def _evened(self, band_rows: Number) -> Number:
        bands = maximum((self.tile_rows / band_rows + 0.5) // 1, 1)
        return maximum(ceil_div(self.tile_rows, bands), 1)

    @property
    def even_band_rows(self) -> Number:
        """`band_rows`, moved so that no band is much shorter: each reads all of B."""
        return self._evened(self.band_rows) if self.c.is_wgmma else self.band_rows

    @property
    def launched_band_rows(self) -> Number:
        """The same, except within one wave, where the order changes only who is whose neighbour.

        In a serialized launch, each GPC's tiles cover a square. Otherwise tall tiles go along N in
        pairs: more of them then share A, the larger operand, which was 2 to 7% faster on an H100.
        """
        in_a_gpc = self._evened(maximum(root(_GPC_UNITS * self.columns / self.rows) // 1, 1))
        in_pairs = self.paired & (self.items <= self.resident_clusters) & (self.rows > self.columns)
        return where(self.serialized, in_a_gpc, where(in_pairs, 2, self.even_band_rows))

    @cached_property
    def busy_clusters(self) -> Number:
        """The persistent grid, in clusters: the fewest that need no extra wave.

        A last wave with few items cannot keep memory busy. But it is at least 4/5 of the device, or
        some SMs would get their neighbour's bandwidth as well as their own.
        """
        evenly = ceil_div(self.items, maximum(ceil_div(self.items, self.resident_clusters), 1))
        return minimum(maximum(evenly, self.resident_clusters * 4 // 5), self.items)

    @cached_property
    def _has_neighbours(self) -> Number:
        """Whether blocks that use no multicast load the same lines, on neighbouring SMs."""
        alone = self.c.is_wgmma and self.cluster == 1
        return (
            alone
            & (self.run.k_batch == 1)
            & (self.tile_rows > 1)
            & (2 * self.items > self.run.compute_units)
        )

    @cached_property
    def serialized(self) -> Number:
        """Whether the grid starts only once the kernel before it has ended, without PDL.

        On an idle card consecutive blocks fill one GPC after another, and L2 merges the loads
        within a GPC. A grid that starts early takes the SMs in the order that they fall free.
        """
        c, lines = self.c, self.rows + self.columns
        if not c.is_wgmma or c.widens_b or self.cluster > 1:
            return False
        return (
            self._has_neighbours
            & (self.tile_rows > 2)
            & (self.items <= self.resident_clusters)
            & (lines * self.p.k * c.a_bytes >= _SERIALIZED_BYTES)
            & (2 * self.rows * self.columns <= _SERIALIZED_SIDE * lines)
        )

    @cached_property
    def paired(self) -> Number:
        """Whether blocks that use no multicast still launch as clusters of two.

        That keeps neighbouring tiles on one TPC (a pair of SMs), which merges the loads that both
        make.
        """
        return self._has_neighbours & (self.serialized == 0)

    def streaming(self, blocks: Number) -> dict[str, Number]:
        """The settings for a B that only one cluster reads, in a grid of so many `blocks`."""
        c, p, b_bytes = self.c, self.p, bits_of(self.c.dtypes.b) / 8
        once = c.is_wgmma and (self.tile_rows == 1) & ((p.batch == 1) | (p.b_batch_stride != 0))
        # What all the blocks load of B for one tile of K.
        tile_bytes = maximum(blocks * self.columns * (c.tile.k * b_bytes / c.cluster.m), 1)
        bytes_a_cycle = c.target.terabytes_a_second * 1e3 / c.target.gigahertz
        # A block that finds room beside the GEMM before would prefetch too soon to be of use.
        is_late = (
            2 * c.shared_bytes > c.target.shared_bytes and 5 * blocks > 4 * self.run.compute_units
        )
        return {
            "evicts_b_first": once,
            "prefetched_tiles": once * is_late * (_PREFETCHED_BYTES // tile_bytes),
            "cycles_a_tile": tile_bytes // bytes_a_cycle,
        }

    @property
    def launched_shared_bytes(self) -> Number:
        """A block's dynamic shared memory. FMA blocks ask for more, as crowding slows them."""
        c = self.c
        if not c.is_hopper_fma:
            return c.shared_bytes
        fair = fair_shared_bytes(c.target, self.items, self.run.compute_units)
        return maximum(c.shared_bytes, fair)

    def repack_pitch(self, operand: Operand) -> Number:
        """The row pitch of the `operand`'s copy in the workspace; 0 if TMA reads the original."""
        if not self.c.repack:
            return 0
        view = matrix(self.c, self.p, operand.name)
        readable = (view.step == 1) & (view.alignment >= VECTOR_BYTES) & tma_strides(view)
        readable &= (view.leading % operand.vector == 0) & (view.batch_stride % operand.vector == 0)
        readable &= operand.op == PASS_THROUGH
        return where(readable, 0, round_up(view.inner, elements_in(_PITCH_BYTES, operand.dtype)))

    def repack_bytes(self, operand: Operand) -> Number:
        """The size of the `operand`'s copy in the workspace."""
        if not self.c.repack:
            return 0
        view = matrix(self.c, self.p, operand.name)
        copies = where(view.batch_stride == 0, 1, self.p.batch)
        return bytes_of(self.repack_pitch(operand) * view.outer * copies, operand.dtype)

    @cached_property
    def partials_pitch(self) -> Number:
        """The row pitch of split-K's partial sums in the workspace; 0 if they are not there."""
        return where(self.split_k_in_workspace, partials_pitch(self.p.n), 0)

    @cached_property
    def partials_bytes(self) -> Number:
        """The workspace that split-K's partial sums take."""
        return self.partials_pitch * self.p.m * self.p.batch * self.run.k_batch * 4

    @property
    def reduce_columns(self) -> int:
        """The columns of C that a block of the split-K reduction kernel takes."""
        return REDUCE_THREADS // self.c.reduce_parts * self.c.reduce_width

    def arrange(self) -> tuple[Number, Settings]:
        """The workspace's bytes, and the launcher's settings."""
        c, (a, b) = self.c, self.c.operands
        blocks = self.items
        if c.is_wgmma:
            persistent = round_up(self.busy_clusters * self.cluster, 1 + self.paired)
            blocks = where(self.split_k_in_cluster, self.items, persistent)
        a_box, b_box = (
            (lines if o.k_major else o.slab_depth) // o.sharers * c.is_wgmma
            for o, lines in ((a, self.rows), (b, self.columns))
        )
        b_box = round_up(b_box, c.pair_lines) if c.gated else b_box
        b_box = 0 if c.packed else b_box
        repacked_bytes = self.repack_bytes(a) + self.repack_bytes(b)
        if c.packed:
            gathered = bytes_of(self.p.k_order * self.p.batch * self.p.m * self.p.k, c.dtypes.a)
            repacked_bytes = round_up(gathered, _PITCH_BYTES)
        workspace, copies = scale_copies(c, self.p, repacked_bytes + self.partials_bytes)
        settings = Settings(
            blocks=blocks,
            threads=c.threads,
            shared_bytes=self.launched_shared_bytes,
            cluster=where(self.split_k_in_cluster, self.run.k_batch, self.cluster + self.paired),
            serialized=self.serialized,
            k_batch=self.run.k_batch,
            tile_k=c.tile.k,
            width=self.width,
            stages=self.stages,
            cluster_rows=self.rows * c.cluster.m,
            cluster_columns=self.columns * c.cluster.n,
            band_rows=self.launched_band_rows,
            halved_tiles=self.halved,
            partials_offset=repacked_bytes,
            partials_pitch=self.partials_pitch,
            reduce_columns=self.reduce_columns,
            reduce_shared_bytes=REDUCE_THREADS * c.reduce_width * 4,
            a_bits=bits_of(a.dtype),
            b_bits=bits_of(b.stored),
            c_bits=bits_of(c.dtypes.c),
            a_k_major=a.k_major,
            b_k_major=b.k_major,
            a_box_rows=a_box,
            b_box_rows=b_box,
            c_box_rows=c.store_rows,
            c_box_columns=elements_in(c.store_row_bytes, c.dtypes.c) if c.stores_by_tma else 0,
            a_repack_pitch=self.repack_pitch(a),
            b_repack_pitch=self.repack_pitch(b),
            b_repack_offset=self.repack_bytes(a),
            b_parts=c.b_parts,
            **self.streaming(blocks),
            **copies,
        )
        return where(self.tiles == 0, 0, workspace), settings


def tma_strides(view: MatrixView) -> Number:
    """Whether a tensor map can hold the strides of `view`: unsigned, in 40 bits of bytes."""
    return (minimum(view.leading, view.batch_stride) >= 0) & (
        maximum(view.leading, view.batch_stride) < TMA_STRIDE
    )
