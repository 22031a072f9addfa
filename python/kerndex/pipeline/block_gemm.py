"""One block's GEMM: its manifest keys, and the threads and shared memory that follow from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

from kerndex.dtypes import DTYPES, TENSOR_TYPES, bits_of, bytes_of, elements_in
from kerndex.formula import Number
from kerndex.keys import Choice, Extents, Flag, Integer, Params, Record, data_type, key
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.activations import ACTIVATION_ALIASES
from kerndex.pipeline.functors import ALIASES, FUNCTORS, OPERAND_OPS, PASS_THROUGH
from kerndex.pipeline.instruction import (
    WARPGROUP_THREADS,
    WGMMA_LINES,
    WIDTH_STEP,
    accumulator_type,
)
from kerndex.pipeline.tiled import (
    GRID,
    TILE,
    TiledConfig,
    pipeline_key,
    specialization_key,
    vector_key,
)
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, SCALE_KINDS, ScaleFormat
from kerndex.targets import Target

LAYOUTS = tuple("".join(letters) for letters in product("rc", repeat=3))
# One TMA box is 128 bytes wide, the span of its widest swizzle.
SLAB_BYTES = 128
MAX_CLUSTER_SLICES = 8
MAX_STAGES = 16
MAX_WAVE_GROUPS = 16
_BARRIER_BYTES = (2 * MAX_STAGES + 2) * 8
MATRIX_TYPE = data_type(*(name for name in TENSOR_TYPES if name not in ("int64", "e8m0")))
_B_TYPE = data_type(*(name for name in DTYPES if name not in ("int64", "e8m0")))
_A_TYPE = data_type(*MATRIX_TYPE.values, "fp4")
_OPERAND_OP = Choice("functor", OPERAND_OPS, ALIASES | ACTIVATION_ALIASES)


def default_output(dtype: str) -> str:
    """C's type for inputs of `dtype`, unless another is asked for."""
    return "int32" if dtype == "int8" else "bf16" if bits_of(dtype) <= 8 else dtype


def mixing_class(dtype: str) -> int:
    """Two types may be multiplied if these are both above 0, and differ or are both 8."""
    return 0 if dtype in ("int32", "int64", "bool", "e8m0") else bits_of(dtype)


def are_mixable(a_class: Number, b_class: Number) -> Number:
    """Whether two different types, of the mixing_class `a_class` and `b_class`, are multiplied."""
    return (a_class * b_class > 0) & ((a_class != b_class) | (a_class == 8))


def operand_type(a: str, b: str) -> str:
    """The type in which `a` is multiplied by `b`: the wider. bf16 holds any two 8-bit types.

    fp4 goes through fp8's instructions.
    """
    if bits_of(a) == 4:
        return "fp8"
    return "bf16" if a != b and bits_of(a) == bits_of(b) == 8 else max(a, b, key=bits_of)


def _operand_type(params: Params) -> str:
    return operand_type(params["dtypes"]["a"], params["dtypes"]["b"])


def _default_dtypes(target: Target, params: Params) -> Params:
    given = params.get("dtypes", {})
    b = given.get("b", "bf16")
    a = given.get("a", "bf16" if bits_of(b) == 4 else b)
    both = operand_type(a, given.get("b", a))
    return {"a": a, "b": a, "acc": accumulator_type(both), "c": default_output(both)}


def _is_microscaled(params: Params) -> bool:
    a, b = params["dtypes"]["a"], params["dtypes"]["b"]
    return params.get("scales") == "mx" or a == "fp4" or (a, b) == ("fp8", "fp4")


def _default_scales(target: Target, params: Params) -> str:
    if _is_microscaled(params):
        return "mx"
    least = min(bits_of(params["dtypes"][name]) for name in "ab")
    return "row_column" if least == 8 and not params["packed"] else "none"


def transposable(rows: int, dtype: str) -> bool:
    """Whether stmatrix can transpose so many `rows` of `dtype`, as swapped operands need."""
    return rows % 16 == 0 and bits_of(dtype) == 16


def _default_vector(target: Target, params: Params) -> Params:
    vector = {name: full_vector(params["dtypes"][name]) for name in "abc"}
    # What is widened on its way to shared memory must still be one store there.
    is_loaded_whole = params["packed"] or params["pipeline"] != "portable"
    staged = "" if _is_microscaled(params) else "a" if is_loaded_whole else "ab"
    vector |= dict.fromkeys(staged, full_vector(_operand_type(params)))
    rows = TILE.load(params["wave_tile"]).m
    widens_b = params["dtypes"]["b"] != _operand_type(params)
    swapped = params["pipeline"] == "wgmma" and (rows != WGMMA_LINES or widens_b)
    by_element = swapped and not (rows >= WGMMA_LINES and transposable(rows, params["dtypes"]["c"]))
    return vector | {"c": 1} if by_element or params["layouts"][2] == "c" else vector


def tile_bytes(tile: Extents, a: str, b: str) -> int:
    """The shared memory for one stage of that `tile`, with operands of the types `a` and `b`."""
    return bytes_of(tile.m * tile.k, a) + bytes_of(tile.n * tile.k, b)


def _stage_bytes(tile: Extents, a: str, b: str, is_wgmma: bool, is_microscaled: bool) -> int:
    wide = operand_type(a, b)
    if is_microscaled:
        # With the scales, as ScaledTile lays them out.
        return tile_bytes(tile, a, b) + (tile.m + tile.n + 8) * 4 * -(-tile.k // 128)
    # wgmma's stages keep weights narrow. Each line of 4 bits has 16 bytes of scales too.
    return tile_bytes(tile, wide, b if is_wgmma else wide) + 16 * tile.n * (
        is_wgmma and bits_of(b) == 4
    )


def _default_stages(target: Target, params: Params) -> int:
    tile, a, b = TILE.load(params["tile"]), params["dtypes"]["a"], params["dtypes"]["b"]
    stage_bytes = _stage_bytes(tile, a, b, params["pipeline"] == "wgmma", _is_microscaled(params))
    if params["pipeline"] == "wgmma":
        # What is left holds two store buffers for each of eight warps.
        return max(2, min((target.shared_bytes - 33 * 1024) // stage_bytes, 8))
    if params["pipeline"] == "skinny":
        return 2
    return 2 if params["wave_groups"] == 1 and 2 * stage_bytes <= target.shared_bytes else 1


class Operand(NamedTuple):
    """A block's tile of A or B. A "line" is a row of A or a column of B."""

    name: str
    # "m" or "n".
    dimension: str
    # The type in which it is multiplied, and that in memory.
    dtype: str
    stored: str
    lines: int
    # Whether it is K-major: neighbours along K are neighbours in memory.
    k_major: bool
    vector: int
    # The blocks of a cluster that receive the same tile of it by TMA multicast.
    sharers: int
    # What is done to each element, such as scale_relu.
    op: str
    # The format of its block scales, if it has them.
    scale: ScaleFormat | None

    @property
    def functor(self) -> str:
        """The first half of `op`."""
        return FUNCTORS.split(self.op)[0]

    @property
    def activation(self) -> str:
        """The second half of `op`."""
        return FUNCTORS.split(self.op)[1]

    @property
    def slab_depth(self) -> int:
        """The elements in one row of a TMA box."""
        return elements_in(SLAB_BYTES, self.dtype)


@dataclass(frozen=True)
class BlockGemm(TiledConfig):
    """How a block multiplies a tile of A by a tile of B. An op extends it, or holds several."""

    dtypes: SimpleNamespace = key(
        Record(
            dict.fromkeys(("a", "b", "acc", "c"), MATRIX_TYPE) | {"a": _A_TYPE, "b": _B_TYPE},
            spread=("a",),
        ),
        "The types of A, B, the sum and C. One type stands for a; the others follow from it.",
        _default_dtypes,
        always=True,
    )
    packed: bool = key(
        Flag(),
        "B's rows hold its scales, one for each group of K. The default for int4 and fp4.",
        lambda target, params: bits_of(params["dtypes"]["b"]) == 4,
        tag="packed",
        searched=False,
    )
    layouts: str = key(
        Choice("layout", LAYOUTS),
        "A letter each for A, B and C: r row-major, c column-major.",
        "rcr",
        always=True,
    )
    specialization: str = specialization_key("MNKPadding")
    tile: Extents = key(TILE, "The block tile, MxNxK.", tag="t")
    waves: Extents = key(GRID, "The waves of a group, MxN. With wgmma, warpgroups.", tag="w")
    wave_tile: Extents = key(TILE, "A matrix instruction, or a multiple of it in K.", tag="i")
    pipeline: str = pipeline_key("mn", "skinny")
    wave_groups: int = key(
        Integer(1, MAX_WAVE_GROUPS),
        "2 is ping-pong: two groups of waves take turns to multiply. skinny: groups that split K.",
        1,
        tag="g",
    )
    stages: int = key(
        Integer(1, MAX_STAGES),
        "Operand tiles held in shared memory, or with skinny in each wave's registers. By default "
        "as many as fit, up to 2 (wgmma: 8).",
        _default_stages,
        tag="s",
        always=True,
    )
    cluster: Extents = key(
        GRID, "wgmma: blocks that share loads by TMA multicast, MxN.", "1x1", tag="c"
    )
    min_width: int = key(
        Integer(0, 256),
        "wgmma: the tile may narrow to this many lines, to fill whole waves of blocks. 0: it "
        "never does.",
        0,
        tag="min",
    )
    vector: SimpleNamespace = vector_key("abc", _default_vector)
    repack: bool = key(
        Flag(), "wgmma: first copy A or B to the workspace if it is unaligned.", False, tag="repack"
    )
    direct_loads: bool = key(
        Flag(), "gfx950: load A and B straight into shared memory.", False, tag="direct"
    )
    scales: str = key(
        Choice("kind of scales", SCALE_KINDS),
        "row_column takes scales by tensor, row and column, or none. The default for 8-bit inputs. "
        "mx, on gfx950: an e8m0 for each 32 of A and of B.",
        _default_scales,
        tag="scales_",
    )
    a_op: str = key(_OPERAND_OP, "What is done to each element of A.", PASS_THROUGH, tag="a_")
    b_op: str = key(_OPERAND_OP, "What is done to each element of B.", PASS_THROUGH, tag="b_")

    @property
    def is_skinny(self) -> bool:
        """Whether the operands go straight to registers, and the wave groups split K."""
        return self.pipeline == "skinny"

    @property
    def operand_type(self) -> str:
        """The type in which the operands are multiplied."""
        return operand_type(self.dtypes.a, self.dtypes.b)

    @property
    def is_microscaled(self) -> bool:
        """Whether the matrix instruction applies an e8m0 scale to each 32 of A and of B."""
        return self.scales == "mx"

    @property
    def widens_b(self) -> bool:
        """Whether B is stored in a narrower type than it is multiplied in."""
        return self.dtypes.b != self.operand_type and not self.is_microscaled

    @property
    def b_parts(self) -> int:
        """The columns of B that make one of C: 2 if they are a gate and an up projection."""
        return 1

    @property
    def sum_type(self) -> str:
        """The accumulators' type."""
        return "f32" if self.scales == "block" else str(self.dtypes.acc)

    @cached_property
    def operands(self) -> tuple[Operand, Operand]:
        """A and B."""
        a, b = (
            Operand(
                name,
                dimension,
                dtype=self.operand_type,
                stored=getattr(self.dtypes, name),
                lines=getattr(self.tile, dimension),
                k_major=k_major,
                vector=getattr(self.vector, name),
                sharers=sharers,
                op=op,
                scale=scale if self.scales == "block" else None,
            )
            for name, dimension, k_major, sharers, op, scale in (
                ("a", "m", self.layouts[0] == "r", self.cluster.n, self.a_op, A_BLOCK_SCALES),
                ("b", "n", self.layouts[1] == "c", self.cluster.m, self.b_op, B_BLOCK_SCALES),
            )
        )
        return a, b

    @property
    def a_bytes(self) -> float:
        """The size of an element of A, for the cost model. It need not be whole."""
        return bits_of(self.operand_type) / 8

    @property
    def c_bytes(self) -> float:
        """The same for C."""
        return bits_of(self.dtypes.c) / 8

    def as_a_lines(self, a_lines: Number, b_lines: Number) -> Number:
        """How many lines of A's operand type take the memory of `a_lines` and `b_lines`."""
        a, b = (bits_of(own.stored) / bits_of(own.dtype) for own in self.operands)
        return (a_lines if a == 1 else a_lines * a) + b_lines * b

    @property
    def multiplying_waves(self) -> int:
        """The waves that multiply; with wgmma, the consumer warpgroups."""
        return self.waves.m * self.waves.n * self.wave_groups

    @property
    def threads(self) -> int:
        """A block's threads. With wgmma, one more warpgroup is the producer."""
        if self.is_wgmma:
            return (self.multiplying_waves + 1) * WARPGROUP_THREADS
        return self.multiplying_waves * self.target.wave_size

    @property
    def accumulators_per_lane(self) -> int:
        """The accumulator registers of each thread."""
        return self.tile.m * self.tile.n // (self.waves.m * self.waves.n * self.wave_threads)

    @property
    def stage_bytes(self) -> int:
        """One stage: a tile of A and a tile of B."""
        a, b = self.dtypes.a, self.dtypes.b
        return _stage_bytes(self.tile, a, b, self.is_wgmma, self.is_microscaled)

    @property
    def operand_bytes(self) -> int:
        """All the stages. With portable ping-pong, each group has its own."""
        stages = self.ring_stages if self.is_wgmma else self.stages * self.wave_groups
        return stages * self.stage_bytes

    @cached_property
    def shared_bytes(self) -> int:
        """A block's shared memory. The portable epilogue reuses the stages'."""
        if self.is_wgmma:
            return self.operand_bytes + self.staging_bytes + _BARRIER_BYTES + self.stage_scale_bytes
        if self.is_skinny:
            return self._piece_bytes(self.tile.n // (self.waves.n * self.wave_tile.n))
        return max(self.operand_bytes, self._piece_bytes(1))

    # The portable pipeline.

    def _piece_bytes(self, repeats: int) -> int:
        rows = self.wave_groups * self.waves.m * self.wave_tile.m
        return rows * (repeats * self.waves.n * self.wave_tile.n + 4) * 4

    @property
    def piece_repeats(self) -> int:
        """How many of a wave's fragments along N pass through shared memory at once."""
        repeats = self.tile.n // (self.waves.n * self.wave_tile.n)
        return max(
            count
            for count in range(1, repeats + 1)
            if repeats % count == 0 and self._piece_bytes(count) <= self.shared_bytes
        )

    # The wgmma pipeline.

    @property
    def swapped(self) -> bool:
        """Whether B, not A, is the instruction's 64-line operand."""
        return self.is_wgmma and (self.wave_tile.m != WGMMA_LINES or self.widens_b)

    @property
    def promotes(self) -> bool:
        """Whether each slab of K is summed on its own, and then promoted: added to f32 sums."""
        return self.is_wgmma and (self.dtypes.a in ("fp8", "bf8") or self.scales == "block")

    @property
    def stores_by_tma(self) -> bool:
        """Whether TMA stores C."""
        return self.is_wgmma and bool(self.vector.c == full_vector(self.dtypes.c))

    @property
    def wgmma_width(self) -> int:
        """The N of the wgmma instruction, at its widest."""
        return self.wave_tile.m if self.swapped else self.wave_tile.n

    @property
    def width_step(self) -> int:
        """The step in which the tile narrows."""
        return WIDTH_STEP

    @property
    def widths(self) -> range:
        """Each wgmma N that the kernel has a loop for."""
        return range(self.min_width or self.wgmma_width, self.wgmma_width + 1, self.width_step)

    @property
    def narrows(self) -> bool:
        """Whether the tile's width is chosen at run time."""
        return len(self.widths) > 1

    @property
    def stages_results(self) -> bool:
        """Whether results leave through shared memory, and not straight from registers."""
        return not self.swapped or bool(self.vector.c > 1)

    @property
    def store_rows(self) -> int:
        """The rows of each TMA box in which a warp stores its 16 lines of results."""
        rows = self.tile.m // self.waves.m
        return min(rows & -rows, 32) if self.swapped else 16

    @property
    def store_row_bytes(self) -> int:
        """The bytes in a row of such a box."""
        columns = 16 if self.swapped else self.tile.n // self.waves.n // self.b_parts
        row_bytes = bytes_of(columns, self.dtypes.c)
        return min(row_bytes & -row_bytes, SLAB_BYTES)

    @property
    def ring_stages(self) -> int:
        """The stages in use. The last gives way to block scales, where nothing else can."""
        rest = self.stages * self.stage_bytes + self._store_buffer_bytes + _BARRIER_BYTES
        spare = self.target.shared_bytes - rest
        return self.stages - (0 <= spare < self.stages * self._scale_bytes_a_stage)

    @property
    def stage_scale_bytes(self) -> int:
        """Shared memory for the block scales of all stages."""
        return self.ring_stages * self._scale_bytes_a_stage

    @property
    def _store_buffer_bytes(self) -> int:
        warps = self.multiplying_waves * 4
        return self.stages_results * warps * self.store_rows * self.store_row_bytes

    @property
    def _scale_bytes_a_stage(self) -> int:
        """As ScaleStages lays them out."""
        run = WGMMA_LINES if self.swapped else math.gcd(self.wgmma_width, 128)
        scales = self.tile.m + self.tile.n // run * self.b_parts
        return (self.scales == "block") * (self.tile.k // SLAB_BYTES) * scales * 4

    @cached_property
    def staging_bytes(self) -> int:
        """Shared memory for results: a buffer for each warp, and more if they fit."""
        if not self.stages_results:
            return 0
        one_each = self._store_buffer_bytes
        whole = (
            bytes_of(self.tile.m * self.tile.n // self.b_parts, self.dtypes.c) * self.wave_groups
        )
        spare = self.target.shared_bytes - self.operand_bytes - _BARRIER_BYTES
        spare -= self.stage_scale_bytes
        return max(min(whole, spare) // one_each, 1) * one_each

    @property
    def cluster_slices(self) -> int:
        """The most split-K slices that a cluster can add up in distributed shared memory."""
        alone = self.is_wgmma and self.cluster.m * self.cluster.n * self.wave_groups == 1
        fits = self.tile.m * (self.tile.n + 8) * 4 <= self.operand_bytes
        return MAX_CLUSTER_SLICES if alone and fits else 1
