"""The keys that every op with a tiled mainloop has."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from kerndex.config import Config
from kerndex.formula import Number, Rule
from kerndex.keys import Choice, Extents, Integer, Params, Record, Shape, key
from kerndex.pipeline.instruction import WARPGROUP_THREADS, WGMMA_LINES, deepest_instruction
from kerndex.pipeline.specialization import GemmSpecialization
from kerndex.targets import Instruction, Target

TILE, GRID = Shape("128x128x32"), Shape("2x2")


def specialization_key(default: str) -> Any:
    """The key that names the padded dimensions, with that `default`."""
    return key(
        Choice("specialization", GemmSpecialization.__members__),
        "The dimensions that need not be multiples of the tile.",
        default,
        always=True,
        searched=False,
    )


def pipeline_key(wgmma_axes: str, *others: str) -> Any:
    """The key that names the mainloop: portable, wgmma, or one of the `others`.

    `wgmma_axes` are those where wave_tile may be wgmma's 64.
    """

    def default(target: Target, params: Params) -> str:
        wave_tile = TILE.load(params["wave_tile"])
        is_wgmma = any(getattr(wave_tile, axis) == WGMMA_LINES for axis in wgmma_axes)
        return "wgmma" if target.family == "hopper" and is_wgmma else "portable"

    return key(
        Choice("pipeline", ("portable", "wgmma", *others)),
        "The mainloop. By default wgmma where wave_tile is one of its instructions.",
        default,
    )


def vector_key(tensors: Iterable[str], default: Callable[[Target, Params], Params]) -> Any:
    """The key that gives each of the `tensors` its vector width, with that `default`."""
    return key(
        Record(dict.fromkeys(tensors, Integer(1, 32)), spread=tuple(tensors), separator="x"),
        "Elements a global access. By default 16 bytes' worth; 1 takes any address and stride.",
        default,
        tag="v",
    )


class TiledConfig(Config):
    """A subclass declares each of these as a key, in the order that its ids have them."""

    dtypes: SimpleNamespace
    specialization: str
    tile: Extents
    waves: Extents
    wave_tile: Extents
    pipeline: str
    stages: int
    cluster: Extents
    vector: SimpleNamespace

    def pads(self, dimension: str) -> bool:
        """Whether the `dimension`, such as "m", need not be a multiple of the tile."""
        return GemmSpecialization[self.specialization].pads(dimension)

    def padding_rule(
        self, dimension: str, extent: Number, tile: int, k_batch: Number = None
    ) -> Rule:
        """The `extent` of an unpadded `dimension` must be a multiple of `tile`.

        For K, `k_batch` is the split-K factor, and each slice must be whole tiles.
        """
        name = dimension.upper()
        step, of = (tile, "") if k_batch is None else (tile * k_batch, f"k_batch {k_batch} times ")
        return Rule(
            "padding",
            extent % step == 0,
            f"{name} = {extent} is not a multiple of {of}the tile's {tile}, and "
            f"{self.specialization} does not pad {name}",
        )

    @property
    def is_wgmma(self) -> bool:
        """Whether the mainloop is Hopper's warp-specialised one."""
        return self.pipeline == "wgmma"

    @property
    def instruction(self) -> Instruction | None:
        """The portable mainloop's matrix instruction, if wave_tile is one."""
        return deepest_instruction(self.target, self.operand_type, self.wave_tile)

    @property
    def operand_type(self) -> str:
        """The type in which the operands are multiplied."""
        return str(self.dtypes.a)

    @property
    def wave_threads(self) -> int:
        """The threads that issue one matrix instruction: a wave, or with wgmma a warpgroup."""
        return WARPGROUP_THREADS if self.is_wgmma else self.target.wave_size
