"""The manifest keys of gemm_gemm, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

from kerndex.dtypes import FLOATS, size_of
from kerndex.keys import Choice, Extents, Integer, Params, Record, Shape, data_type, key
from kerndex.ops.base import VECTOR_BYTES, Config
from kerndex.ops.block import block_size_key
from kerndex.ops.gemm.config import WARPGROUP_THREADS, WGMMA_LINES, deepest_instruction
from kerndex.ops.gemm.specialization import GemmSpecialization
from kerndex.targets import Instruction, Target

# The dimensions of each matrix's rows and columns, in the order of a layout's letters.
DIMENSIONS = {"a": "mk", "b0": "kn", "b1": "no", "c": "mo"}
# Attention's comes first. An A or a C in any other order is a row-major one with strided rows.
LAYOUTS = ("rcrr", "rccr", "rrrr", "rrcr")
_MAX_STAGES = 8
# Room for the barriers, and for two stages of the widest bias.
_BOOKKEEPING_BYTES = 2048
_SHAPE3, _SHAPE2 = Shape("128x128x32"), Shape("2x2")


def _default_dtypes(target: Target, params: Params) -> Params:
    a = params.get("dtypes", {}).get("a", "bf16")
    return {"a": a, "b0": a, "b1": a, "acc": "f32", "c": a}


def _default_pipeline(target: Target, params: Params) -> str:
    warpgroup_wide = _SHAPE3.load(params["wave_tile"]).m == WGMMA_LINES
    return "wgmma" if target.family == "hopper" and warpgroup_wide else "portable"


def _default_stages(target: Target, params: Params) -> int:
    m, n, k = _SHAPE3.load(params["tile"])
    size = size_of(params["dtypes"]["a"])
    if params["pipeline"] != "wgmma":
        return 2 if 2 * (m + n) * k * size <= target.shared_bytes else 1
    room = target.shared_bytes - m * WGMMA_LINES * size - _BOOKKEEPING_BYTES
    stage_bytes: int = ((m + n) * k + n * params["tile_o"]) * size
    return max(2, min(int(room // stage_bytes), 4))


def _default_vector(target: Target, params: Params) -> Params:
    return {name: VECTOR_BYTES // size_of(params["dtypes"][name]) for name in DIMENSIONS}


class Operand(NamedTuple):
    """A, B0 or B1. Its product sums over the dimension `depth`; `lines` is its other one."""

    name: str
    lines: str
    depth: str
    along_k: bool
    vector: int
    # With wgmma: the blocks of a cluster that need the same tile of it.
    sharers: int


@dataclass(frozen=True)
class GemmGemmConfig(Config):
    dtypes: SimpleNamespace = key(
        Record(dict.fromkeys(("a", "b0", "b1", "acc", "c"), data_type(*FLOATS)), spread=("a",)),
        "The types of A, B0, B1, the sums and C. One type stands for a; the others follow from it.",
        _default_dtypes,
        always=True,
    )
    layouts: str = key(
        Choice("layout", LAYOUTS),
        "A letter each for A, B0, B1 and C: r row-major, c column-major.",
        LAYOUTS[0],
        always=True,
    )
    specialization: str = key(
        Choice("specialization", GemmSpecialization.__members__),
        "The dimensions that need not be multiples of the tile.",
        "MNKOPadding",
        always=True,
    )
    tile: Extents = key(_SHAPE3, "The block tile of the first product, MxNxK.", tag="t")
    tile_o: int = key(
        Integer(1, 1024), "The columns of C that a block holds.", 64, tag="o", always=True
    )
    waves: Extents = key(_SHAPE2, "The waves of a block, MxN. With wgmma, warpgroups.", tag="w")
    wave_tile: Extents = key(_SHAPE3, "A matrix instruction, or a multiple of it in K.", tag="i")
    pipeline: str = key(
        Choice("pipeline", ("portable", "wgmma")),
        "The main loop. By default wgmma where wave_tile is one of its instructions.",
        _default_pipeline,
    )
    stages: int = key(
        Integer(1, _MAX_STAGES),
        "Operand tiles held in shared memory. By default as many as fit, up to 2 (wgmma: 4).",
        _default_stages,
        tag="s",
        always=True,
    )
    cluster: Extents = key(_SHAPE2, "wgmma: 2x1 shares the loads of B0 and B1.", "1x1", tag="c")
    vector: SimpleNamespace = key(
        Record(dict.fromkeys(DIMENSIONS, Integer(1, 16)), spread=tuple(DIMENSIONS), separator="x"),
        "Elements a global access. By default 16 bytes' worth; 1 takes any address and stride.",
        _default_vector,
        tag="v",
    )
    block_size: int = block_size_key()

    def pads(self, dimension: str) -> bool:
        return GemmSpecialization[self.specialization].pads(dimension)

    @property
    def is_wgmma(self) -> bool:
        return self.pipeline == "wgmma"

    @cached_property
    def tiles(self) -> dict[str, int]:
        return self.tile._asdict() | {"o": self.tile_o}

    def row_major(self, name: str) -> bool:
        return self.layouts[list(DIMENSIONS).index(name)] == "r"

    def contiguous(self, name: str) -> str:
        """The dimension along which that matrix's elements are neighbours."""
        return DIMENSIONS[name][self.row_major(name)]

    @cached_property
    def operands(self) -> tuple[Operand, Operand, Operand]:
        return (
            Operand("a", "m", "k", True, self.vector.a, 1),
            Operand("b0", "n", "k", not self.row_major("b0"), self.vector.b0, self.cluster.m),
            Operand("b1", "o", "n", not self.row_major("b1"), self.vector.b1, self.cluster.m),
        )

    @property
    def input_bytes(self) -> int:
        return size_of(self.dtypes.a)

    def tile_bytes(self, operand: Operand) -> int:
        return self.tiles[operand.lines] * self.tiles[operand.depth] * self.input_bytes

    @property
    def multiplying_threads(self) -> int:
        lanes = WARPGROUP_THREADS if self.is_wgmma else self.target.wave_size
        return self.waves.m * self.waves.n * lanes

    @property
    def threads(self) -> int:
        return self.multiplying_threads + WARPGROUP_THREADS * self.is_wgmma

    @property
    def sums_a_lane(self) -> int:
        """The registers that hold both products. wgmma keeps the narrowed S in registers too."""
        columns = self.tile.n + self.tile_o + self.tile.n // 2 * self.is_wgmma
        return self.tile.m * columns // self.multiplying_threads

    @property
    def ring_bytes(self) -> int:
        return self.stages * sum(map(self.tile_bytes, self.operands))

    @property
    def staging_bytes(self) -> int:
        """wgmma: 64 columns of C's tile, and as many more as fit."""
        one = self.tile.m * WGMMA_LINES * size_of(self.dtypes.c)
        spare = self.target.shared_bytes - self.ring_bytes - _BOOKKEEPING_BYTES
        return max(min(self.tile_o // WGMMA_LINES, spare // one), 1) * one

    @cached_property
    def shared_bytes(self) -> int:
        if self.is_wgmma:
            return self.ring_bytes + self.staging_bytes + _BOOKKEEPING_BYTES
        # The first product, the second and the result each have all of it in turn.
        (m, n, k), o = self.tile, self.tile_o
        return max(
            self.stages * (m + n) * k * self.input_bytes,
            (m + o) * n * self.input_bytes,
            m * (o * size_of(self.dtypes.c) + VECTOR_BYTES),
        )

    @property
    def instruction(self) -> Instruction | None:
        """The portable pipeline's."""
        return deepest_instruction(self.target, self.dtypes.a, self.wave_tile)
