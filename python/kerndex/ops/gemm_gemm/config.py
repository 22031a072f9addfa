"""The manifest keys of gemm_gemm, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

from kerndex.dtypes import FLOATS, bytes_of
from kerndex.keys import Choice, Extents, Integer, Params, Record, data_type, key
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.block_gemm import tile_bytes
from kerndex.pipeline.instruction import WARPGROUP_THREADS, WGMMA_LINES
from kerndex.pipeline.launch import block_size_key
from kerndex.pipeline.tiled import (
    GRID,
    TILE,
    TiledConfig,
    pipeline_key,
    specialization_key,
    vector_key,
)
from kerndex.targets import Target

# The dimensions of each matrix's rows and columns, in the order of a layout's letters.
DIMENSIONS = {"a": "mk", "b0": "kn", "b1": "no", "c": "mo"}
# Attention's comes first. An A or a C in any other order is a row-major one with strided rows.
LAYOUTS = ("rcrr", "rccr", "rrrr", "rrcr")
_MAX_STAGES = 8
# Room for the barriers, and for two stages of the widest bias.
_BOOKKEEPING_BYTES = 2048


def _default_dtypes(target: Target, params: Params) -> Params:
    a = params.get("dtypes", {}).get("a", "bf16")
    return {"a": a, "b0": a, "b1": a, "acc": "f32", "c": a}


def _default_stages(target: Target, params: Params) -> int:
    tile, dtypes = TILE.load(params["tile"]), params["dtypes"]
    first = tile_bytes(tile, dtypes["a"], dtypes["b0"])
    if params["pipeline"] != "wgmma":
        return 2 if 2 * first <= target.shared_bytes else 1
    room = target.shared_bytes - bytes_of(tile.m * WGMMA_LINES, dtypes["a"]) - _BOOKKEEPING_BYTES
    stage_bytes: int = first + bytes_of(tile.n * params["tile_o"], dtypes["b1"])
    return max(2, min(room // stage_bytes, 4))


def _default_vector(target: Target, params: Params) -> Params:
    return {name: full_vector(params["dtypes"][name]) for name in DIMENSIONS}


class Operand(NamedTuple):
    """A, B0 or B1. Its product sums over the dimension `depth`; `lines` is its other one."""

    name: str
    dtype: str
    lines: str
    depth: str
    k_major: bool
    vector: int
    # With wgmma: the blocks of a cluster that need the same tile of it.
    sharers: int


@dataclass(frozen=True)
class GemmGemmConfig(TiledConfig):
    """The parameters of a gemm_gemm instance. S is the first product, A times B0."""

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
    specialization: str = specialization_key("MNKOPadding")
    tile: Extents = key(TILE, "The block tile of the first product, MxNxK.", tag="t")
    tile_o: int = key(
        Integer(1, 1024), "The columns of C that a block holds.", 64, tag="o", always=True
    )
    waves: Extents = key(GRID, "The waves of a block, MxN. With wgmma, warpgroups.", tag="w")
    wave_tile: Extents = key(TILE, "A matrix instruction, or a multiple of it in K.", tag="i")
    pipeline: str = pipeline_key("m")
    stages: int = key(
        Integer(1, _MAX_STAGES),
        "Operand tiles held in shared memory. By default as many as fit, up to 2 (wgmma: 4).",
        _default_stages,
        tag="s",
        always=True,
    )
    cluster: Extents = key(GRID, "wgmma: 2x1 shares the loads of B0 and B1.", "1x1", tag="c")
    vector: SimpleNamespace = vector_key(DIMENSIONS, _default_vector)
    block_size: int = block_size_key()

    @cached_property
    def tiles(self) -> dict[str, int]:
        """The block tile's extent in each dimension: m, n, k and o."""
        return self.tile._asdict() | {"o": self.tile_o}

    def row_major(self, name: str) -> bool:
        """Whether the matrix of that `name` is row-major."""
        return self.layouts[list(DIMENSIONS).index(name)] == "r"

    def contiguous(self, name: str) -> str:
        """The dimension along which the matrix of that `name` is contiguous."""
        return DIMENSIONS[name][self.row_major(name)]

    @cached_property
    def operands(self) -> tuple[Operand, Operand, Operand]:
        """A, B0 and B1."""
        types, vector, sharers = self.dtypes, self.vector, self.cluster.m
        return (
            Operand("a", types.a, "m", "k", True, vector.a, 1),
            Operand("b0", types.b0, "n", "k", not self.row_major("b0"), vector.b0, sharers),
            Operand("b1", types.b1, "o", "n", not self.row_major("b1"), vector.b1, sharers),
        )

    def tile_elements(self, operand: Operand) -> int:
        """The elements in a tile of that `operand`."""
        return self.tiles[operand.lines] * self.tiles[operand.depth]

    def tile_bytes(self, operand: Operand) -> int:
        """The shared memory for a tile of that `operand`."""
        return bytes_of(self.tile_elements(operand), operand.dtype)

    @property
    def multiplying_threads(self) -> int:
        """The threads that multiply; with wgmma, the consumers'."""
        return self.waves.m * self.waves.n * self.wave_threads

    @property
    def threads(self) -> int:
        """A block's threads. With wgmma, one more warpgroup is the producer."""
        return self.multiplying_threads + WARPGROUP_THREADS * self.is_wgmma

    @property
    def accumulators_per_lane(self) -> int:
        """The registers that hold both products. wgmma keeps the narrowed S in registers too."""
        columns = self.tile.n + self.tile_o + self.tile.n // 2 * self.is_wgmma
        return self.tile.m * columns // self.multiplying_threads

    @property
    def ring_bytes(self) -> int:
        """wgmma: the shared memory for all the stages of the three operands."""
        return self.stages * sum(map(self.tile_bytes, self.operands))

    @property
    def staging_bytes(self) -> int:
        """wgmma: 64 columns of C's tile, and as many more as fit."""
        one = bytes_of(self.tile.m * WGMMA_LINES, self.dtypes.c)
        spare = self.target.shared_bytes - self.ring_bytes - _BOOKKEEPING_BYTES
        return max(min(self.tile_o // WGMMA_LINES, spare // one), 1) * one

    @cached_property
    def shared_bytes(self) -> int:
        """A block's shared memory."""
        if self.is_wgmma:
            return self.ring_bytes + self.staging_bytes + _BOOKKEEPING_BYTES
        # The first product, the second and the result each have all of it in turn.
        (m, n, _), (a, b0, b1) = self.tile, self.operands
        return max(
            self.stages * (self.tile_bytes(a) + self.tile_bytes(b0)),
            bytes_of(m * n, a.dtype) + self.tile_bytes(b1),
            m * (bytes_of(self.tile_o, self.dtypes.c) + VECTOR_BYTES),
        )
