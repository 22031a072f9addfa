"""The manifest keys of gemm, and what follows from them."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

from kerndex.dtypes import DTYPES, size_of
from kerndex.keys import Choice, Extents, Flag, Integer, Params, Record, Shape, data_type, key
from kerndex.ops.base import VECTOR_BYTES, Config
from kerndex.ops.block import block_size_key
from kerndex.ops.gemm.functors import ALIASES, FUNCTORS, NAMES, OPERAND_OPS, PASS_THROUGH
from kerndex.ops.gemm.specialization import GemmSpecialization
from kerndex.targets import Instruction, Target

LAYOUTS = tuple("".join(letters) for letters in product("rc", repeat=3))
DS = tuple(f"d{index}" for index in range(8))
SCALES = ("none", "row_column", "block")
SCALE_BLOCK = 128
WGMMA_LINES = 64
WIDTH_STEP = 8
WARPGROUP_THREADS = 128
# One TMA box is 128 bytes wide, the span of its widest swizzle.
SLAB_BYTES = 128
MAX_CLUSTER_SLICES = 8
MAX_STAGES = 16
REDUCE_THREADS = 256
_BARRIER_BYTES = (2 * MAX_STAGES + 2) * 8
_SHAPE3, _SHAPE2 = Shape("128x128x32"), Shape("2x2")
_DTYPE = data_type(*(name for name in DTYPES if name != "int64"))


_D = Record(
    {"dtype": _DTYPE, "layout": Choice("layout", "rc")},
    ("dtype",),
    "",
    {"dtype": "f32", "layout": "r"},
)
_OPERAND_OP = Choice("functor", OPERAND_OPS, ALIASES)
_BIAS_ACTIVATION = "bias_activation"


def default_output(dtype: str) -> str:
    return "int32" if dtype == "int8" else "bf16" if size_of(dtype) == 1 else dtype


def _default_dtypes(target: Target, params: Params) -> Params:
    given = params.get("dtypes", {})
    a = given.get("a", given.get("b", "bf16"))
    return {"a": a, "b": a, "acc": "int32" if a == "int8" else "f32", "c": default_output(a)}


def _default_pipeline(target: Target, params: Params) -> str:
    warpgroup_wide = WGMMA_LINES in _SHAPE3.load(params["wave_tile"])[:2]
    return "wgmma" if target.family == "hopper" and warpgroup_wide else "portable"


def transposable(rows: int, dtype: str) -> bool:
    """Whether results from swapped operands can be turned in shared memory for vectors."""
    return rows % 16 == 0 and size_of(dtype) == 2


def _default_vector(target: Target, params: Params) -> Params:
    vector = {name: VECTOR_BYTES // size_of(params["dtypes"][name]) for name in "abc"}
    rows = _SHAPE3.load(params["wave_tile"]).m
    swapped = params["pipeline"] == "wgmma" and rows != WGMMA_LINES
    by_element = swapped and not (rows > WGMMA_LINES and transposable(rows, params["dtypes"]["c"]))
    return vector | {"c": 1} if by_element or params["layouts"][2] == "c" else vector


def _default_stages(target: Target, params: Params) -> int:
    tile = _SHAPE3.load(params["tile"])
    stage_bytes = (tile.m + tile.n) * tile.k * size_of(params["dtypes"]["a"])
    if params["pipeline"] == "wgmma":
        # What is left holds two store buffers for each of eight warps.
        return max(2, min((target.shared_bytes - 33 * 1024) // stage_bytes, 8))
    return 2 if params["wave_groups"] == 1 and 2 * stage_bytes <= target.shared_bytes else 1


@cache
def deepest_instruction(target: Target, dtype: str, wave_tile: Extents) -> Instruction | None:
    """Of those that the wave tile holds a power of two of."""
    m, n, k = wave_tile
    fitting = (
        instruction
        for instruction in target.instructions.get(dtype, ())
        if (instruction.m, instruction.n) == (m, n)
        and k % instruction.k == 0
        and k // instruction.k in (1, 2, 4, 8)
    )
    return max(fitting, key=lambda instruction: instruction.k, default=None)


class Operand(NamedTuple):
    """A or B. A "line" is a row of A or a column of B."""

    name: str
    dimension: str
    dtype: str
    lines: int
    along_k: bool
    vector: int
    # The blocks of a cluster that need the same tile of it.
    sharers: int
    op: str

    @property
    def functor(self) -> str:
        return NAMES[self.op][0]

    @property
    def activation(self) -> str:
        return NAMES[self.op][1]


@dataclass(frozen=True)
class GemmConfig(Config):
    dtypes: SimpleNamespace = key(
        Record(dict.fromkeys(("a", "b", "acc", "c"), _DTYPE), spread=("a",)),
        "The types of A, B, the sum and C. One type stands for a; the others follow from it.",
        _default_dtypes,
        always=True,
    )
    layouts: str = key(
        Choice("layout", LAYOUTS),
        "A letter each for A, B and C: r row-major, c column-major.",
        "rcr",
        always=True,
    )
    specialization: str = key(
        Choice("specialization", GemmSpecialization.__members__),
        "The dimensions that need not be multiples of the tile.",
        "MNKPadding",
        always=True,
    )
    tile: Extents = key(_SHAPE3, "The block tile, MxNxK.", tag="t")
    waves: Extents = key(_SHAPE2, "The waves of a group, MxN. With wgmma, warpgroups.", tag="w")
    wave_tile: Extents = key(_SHAPE3, "A matrix instruction, or a multiple of it in K.", tag="i")
    pipeline: str = key(
        Choice("pipeline", ("portable", "wgmma")),
        "The main loop. By default wgmma where wave_tile is one of its instructions.",
        _default_pipeline,
    )
    wave_groups: int = key(
        Integer(1, 2), "Groups of waves that take turns to multiply.", 1, tag="g"
    )
    stages: int = key(
        Integer(1, MAX_STAGES),
        "Operand tiles held in shared memory. By default as many as fit, up to 2 (wgmma: 8).",
        _default_stages,
        tag="s",
        always=True,
    )
    cluster: Extents = key(_SHAPE2, "wgmma: blocks that share operand loads, MxN.", "1x1", tag="c")
    min_width: int = key(
        Integer(0, 256),
        "wgmma: the tile may narrow to this many lines, to fill whole waves of blocks. 0: it "
        "never does.",
        0,
        tag="min",
    )
    vector: SimpleNamespace = key(
        Record(dict.fromkeys("abc", Integer(1, 16)), spread=("a", "b", "c"), separator="x"),
        "Elements a global access. By default 16 bytes' worth; 1 takes any address and stride.",
        _default_vector,
        tag="v",
    )
    repack: bool = key(
        Flag(), "wgmma: first copy A or B to the workspace if it is unaligned.", False, tag="repack"
    )
    direct_loads: bool = key(
        Flag(), "gfx950: load A and B straight into shared memory.", False, tag="direct"
    )
    scales: str = key(
        Choice("kind of scales", SCALES),
        "row_column takes scales by tensor, row and column, or none. The default for 8-bit inputs.",
        lambda target, params: SCALES[size_of(params["dtypes"]["a"]) == 1],
        tag="scales_",
    )
    a_op: str = key(_OPERAND_OP, "What is done to each element of A.", PASS_THROUGH, tag="a_")
    b_op: str = key(_OPERAND_OP, "What is done to each element of B.", PASS_THROUGH, tag="b_")
    ds: SimpleNamespace = key(
        Record(dict.fromkeys(DS, _D), spread=()),
        "The D tensors of the epilogue: d0, d1 and so on, each with a dtype and a layout.",
        lambda target, params: {},
        tag="ds_",
    )
    epilogue: str = key(
        Choice(
            "epilogue",
            ("none", _BIAS_ACTIVATION, *list(FUNCTORS)[1:]),
            {"bias": "add", PASS_THROUGH: _BIAS_ACTIVATION},
        ),
        "The functor. All but none are followed by any bias and activation, chosen at run time.",
        lambda target, params: "add" if params["ds"] else _BIAS_ACTIVATION,
        tag="e",
    )
    block_size: int = block_size_key()

    def pads(self, dimension: str) -> bool:
        return GemmSpecialization[self.specialization].pads(dimension)

    @property
    def is_wgmma(self) -> bool:
        return self.pipeline == "wgmma"

    @property
    def has_epilogue(self) -> bool:
        return self.epilogue != "none"

    @property
    def functor(self) -> str:
        return self.epilogue if self.epilogue in FUNCTORS else PASS_THROUGH

    @property
    def d_tensors(self) -> list[SimpleNamespace]:
        return list(vars(self.ds).values())

    @property
    def sum_type(self) -> str:
        return "f32" if self.scales == "block" else str(self.dtypes.acc)

    @cached_property
    def operands(self) -> tuple[Operand, Operand]:
        dtypes, tile, vector = self.dtypes, self.tile, self.vector
        return (
            Operand(
                "a",
                "m",
                dtypes.a,
                tile.m,
                self.layouts[0] == "r",
                vector.a,
                self.cluster.n,
                self.a_op,
            ),
            Operand(
                "b",
                "n",
                dtypes.b,
                tile.n,
                self.layouts[1] == "c",
                vector.b,
                self.cluster.m,
                self.b_op,
            ),
        )

    @property
    def input_bytes(self) -> int:
        return size_of(self.dtypes.a)

    @property
    def output_bytes(self) -> int:
        return size_of(self.dtypes.c)

    @property
    def multiplying_waves(self) -> int:
        return self.waves.m * self.waves.n * self.wave_groups

    @property
    def threads(self) -> int:
        if self.is_wgmma:
            return (self.multiplying_waves + 1) * WARPGROUP_THREADS
        return self.multiplying_waves * self.target.wave_size

    @property
    def sums_a_lane(self) -> int:
        lanes = WARPGROUP_THREADS if self.is_wgmma else self.target.wave_size
        return self.tile.m * self.tile.n // (self.waves.m * self.waves.n * lanes)

    @property
    def stage_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * self.tile.k * self.input_bytes

    @property
    def operand_bytes(self) -> int:
        return self.stages * self.stage_bytes * (1 if self.is_wgmma else self.wave_groups)

    @cached_property
    def shared_bytes(self) -> int:
        if self.is_wgmma:
            return self.operand_bytes + self.staging_bytes + _BARRIER_BYTES
        return max(self.operand_bytes, self._piece_bytes(1))

    @property
    def reduce_width(self) -> int:
        return max(int(self.vector.c), 4)

    @property
    def reduce_parts(self) -> int:
        """Teams of threads that share out the K slices; wgmma leaves only deep splits to them."""
        return 8 if self.is_wgmma else 4

    # The portable pipeline.

    @property
    def instruction(self) -> Instruction | None:
        return deepest_instruction(self.target, self.dtypes.a, self.wave_tile)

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
        return self.is_wgmma and self.wave_tile.m != WGMMA_LINES

    @property
    def promotes(self) -> bool:
        """Whether each 128 of K is summed apart, and then added in f32."""
        return self.is_wgmma and (self.dtypes.a == "fp8" or self.scales == "block")

    @property
    def stores_by_tma(self) -> bool:
        return self.is_wgmma and bool(self.vector.c * self.output_bytes == VECTOR_BYTES)

    @property
    def wgmma_width(self) -> int:
        return self.wave_tile.m if self.swapped else self.wave_tile.n

    @property
    def widths(self) -> range:
        return range(self.min_width or self.wgmma_width, self.wgmma_width + 1, WIDTH_STEP)

    @property
    def narrows(self) -> bool:
        return len(self.widths) > 1

    @property
    def stages_results(self) -> bool:
        """Whether results leave through shared memory, and not straight from registers."""
        return not self.swapped or bool(self.vector.c > 1)

    @property
    def store_rows(self) -> int:
        """Of the boxes in which a warp's 16 lines leave."""
        rows = self.tile.m // self.waves.m
        return min(rows & -rows, 32) if self.swapped else 16

    @property
    def store_row_bytes(self) -> int:
        row_bytes = (16 if self.swapped else self.tile.n // self.waves.n) * self.output_bytes
        return min(row_bytes & -row_bytes, SLAB_BYTES)

    @cached_property
    def staging_bytes(self) -> int:
        """A store buffer for each warp, and as many more as fit, up to the whole tile."""
        if not self.stages_results:
            return 0
        one_each = self.multiplying_waves * 4 * self.store_rows * self.store_row_bytes
        whole = self.tile.m * self.tile.n * self.output_bytes * self.wave_groups
        spare = self.target.shared_bytes - self.operand_bytes - _BARRIER_BYTES
        return max(min(whole, spare) // one_each, 1) * one_each

    @property
    def cluster_slices(self) -> int:
        """The most K slices that can meet in a cluster's shared memory."""
        alone = self.is_wgmma and self.cluster.m * self.cluster.n * self.wave_groups == 1
        fits = self.tile.m * (self.tile.n + 8) * 4 <= self.operand_bytes
        return MAX_CLUSTER_SLICES if alone and fits else 1
