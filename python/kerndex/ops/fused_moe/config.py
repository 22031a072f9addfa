"""The manifest keys of fused_moe, and the two GEMMs that follow from them."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

from kerndex.config import Config
from kerndex.dtypes import DTYPES, FLOATS, INDICES, SPELLINGS, bits_of, bytes_of, elements_in
from kerndex.formula import round_up
from kerndex.keys import Choice, Extents, Flag, Integer, Params, Record, Shape, data_type, key
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.fused_moe.problem import SCALES, SPANS
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.activations import ACTIVATION_ALIASES, GATE_ACTIVATIONS
from kerndex.pipeline.block_gemm import MAX_STAGES, MAX_WAVE_GROUPS, BlockGemm, tile_bytes
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.instruction import WGMMA_LINES, accumulator_type
from kerndex.pipeline.launch import block_size_key
from kerndex.pipeline.quantization import EIGHT_BIT
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, ScaleFormat
from kerndex.targets import Target

# For the small tensors: whichever type the call has.
ANY = "any"
_SHAPE3, _SHAPE2 = Shape("32x128x64"), Shape("1x4")
_INPUT = data_type(*FLOATS, *EIGHT_BIT)
_FACTOR = Choice("data type", (ANY, *FLOATS), SPELLINGS)
_TYPES = (
    {"a": _INPUT}
    | dict.fromkeys("gd", data_type(*FLOATS, *EIGHT_BIT, "int4", "fp4"))
    | {"acc": data_type("f32", "int32"), "o": data_type(*FLOATS)}
    | dict.fromkeys((*SCALES, "topk_weight"), _FACTOR)
    | {"index": Choice("data type", (ANY, *INDICES), SPELLINGS)}
)
# Beside a stage's scales for its rows, there is room for those of this many panels of weights.
MAX_PANELS = 8
HELPER_THREADS = 256
# A wgmma thread reads its scales of this many rows at once.
_SCALE_ROWS = 16
_MOST_ROWS_BY_TMA = 16
_IN_REGISTERS = ("wgmma", "skinny")


class _Types(Record):
    """Keeps the types that are left open out of an id, and so must name the others."""

    def label(self, value: Any) -> str:
        fixed = [value[name] for name in list(self.fields)[:5]]
        small = [f"{name}_{value[name]}" for name in list(self.fields)[5:] if value[name] != ANY]
        return "_".join(fixed + small)


def _default_dtypes(target: Target, params: Params) -> Params:
    given = params.get("dtypes", {})
    a = given.get("a", "bf16")
    g = given.get("g", a)
    acc = accumulator_type(a)
    return dict.fromkeys(_TYPES, ANY) | {
        "a": a,
        "g": g,
        "d": g,
        "acc": acc,
        "o": "bf16" if a in EIGHT_BIT else a,
    }


def _is_wgmma(target: Target, wave_tile: str) -> bool:
    return target.family == "hopper" and WGMMA_LINES in _SHAPE3.load(wave_tile)[:2]


def _scale_bytes(tile: Extents) -> int:
    """One stage's, as StageScales lays them out."""
    scales: int = round_up(tile.m, _SCALE_ROWS) + MAX_PANELS
    return bytes_of(tile.k // A_BLOCK_SCALES.depth * scales, A_BLOCK_SCALES.dtype)


def _quantizer_bytes(tile: Extents, wave_groups: int) -> int:
    """What TileQuantizer keeps: two words for each row."""
    return wave_groups * tile.m * 8


def _stages_for(prefix: str) -> Any:
    def default(target: Target, params: Params) -> int:
        tile = _SHAPE3.load(params[f"{prefix}tile"])
        # Narrower weights are widened to the type of a on their way to shared memory.
        stage_bytes = tile_bytes(tile, params["dtypes"]["a"], params["dtypes"]["a"])
        if params["pipeline"] == "wgmma":
            stage_bytes = tile_bytes(tile, params["dtypes"]["a"], params["dtypes"]["g"])
            stage_bytes += 16 * tile.n * params["packed"]
            room = target.shared_bytes - 512
            if params["y_span"] == "block":
                stage_bytes += _scale_bytes(tile)
                room -= 0 if prefix else _quantizer_bytes(tile, params["wave_groups"])
            return max(2, min(room // stage_bytes, 12))
        if params["pipeline"] == "skinny":
            return 2
        alone = params["pipeline"] == "two_stage"
        return 2 if 2 * stage_bytes <= target.shared_bytes // (1 if alone else 2) else 1

    return default


def _default_vector(target: Target, params: Params) -> Params:
    inputs, output = (full_vector(params["dtypes"][name]) for name in "ao")
    vector = dict.fromkeys("agd", inputs) | {"o": output}
    if params["pipeline"] in _IN_REGISTERS and not params["packed"]:
        vector |= {name: min(full_vector(params["dtypes"][name]), 16) for name in "gd"}
    return vector


class Operand(NamedTuple):
    """An operand as it is stored. With `on_chip` it is y, left in shared memory."""

    dtype: str
    vector: int
    # Its scales' type, which may be ANY; and their block, which counts only with block scales.
    scale: ScaleFormat
    shuffled: bool = False
    on_chip: bool = False
    packed: bool = False


@dataclass(frozen=True)
class Product:
    """One of the two GEMMs: rows of x or y, by an expert's weights."""

    name: str
    # What its manifest keys start with.
    prefix: str
    gemm: BlockGemm
    operands: tuple[Operand, Operand]
    # The rows of the weights that make one column of its results: 2 for gate and up.
    parts: int
    pads_k: bool
    # Whether the rows, or either operand, have block scales.
    row_blocks: bool
    by_block: bool
    # Whether its warps find y's scales through shared memory.
    quantizes: bool = False

    @property
    def columns(self) -> int:
        """The result columns of a tile. With gate and up, that is half of its N."""
        return self.gemm.tile.n // self.parts

    @property
    def scale_bytes(self) -> int:
        """wgmma: the shared memory for the block scales of all the stages, and for finding y's."""
        gemm = self.gemm
        staged = gemm.stages * _scale_bytes(gemm.tile) * (gemm.is_wgmma and self.by_block)
        return staged + self.quantizes * _quantizer_bytes(gemm.tile, gemm.wave_groups)

    @property
    def shared_bytes(self) -> int:
        """The shared memory of a block that does only this GEMM."""
        gemm = self.gemm
        # With wgmma, results go straight from registers to the workspace.
        return gemm.shared_bytes - (gemm.staging_bytes if gemm.is_wgmma else 0) + self.scale_bytes


@dataclass(frozen=True)
class FusedMoeConfig(Config):
    """The parameters of a fused_moe instance."""

    dtypes: SimpleNamespace = key(
        _Types(_TYPES, spread=("a",)),
        "The eleven types. One type stands for a. Those of the small tensors default to any.",
        _default_dtypes,
        always=True,
    )
    packed: bool = key(
        Flag(),
        "The rows of g and d hold a scale for each group of K. The default for int4 and fp4.",
        lambda target, params: bits_of(params["dtypes"]["g"]) == 4,
        tag="packed",
        searched=False,
    )
    gate_only: bool = key(Flag(), "g has no up projection.", False, tag="gateonly")
    activation: str = key(
        Choice("activation", (ANY, *GATE_ACTIVATIONS), ACTIVATION_ALIASES),
        "The gate's. With any, the call's.",
        ANY,
        searched=False,
    )
    scales: str = key(
        Choice("kind of scales", SPANS, {"row_column": "row"}),
        "row takes a scale for each token and each row of the weights, or none.",
        "row",
        tag="scales_",
    )
    y_span: str = key(
        Choice("span", SPANS, {"128": "block"}),
        "What one scale of an 8-bit intermediate covers: a row, or a block of 128 columns.",
        lambda target, params: params["scales"] if params["dtypes"]["a"] in EIGHT_BIT else "row",
        tag="y_",
    )
    shuffled: bool = key(Flag(), "g and d come from shuffle_weights.", False, tag="shuffled")
    atomic: bool = key(
        Flag(), "Adds a token's experts by atomics. Chosen only on request.", False, tag="atomic"
    )
    pad_h: bool = key(
        Flag(), "H need not be a multiple of the tiles.", True, tag="padh", searched=False
    )
    pad_i: bool = key(
        Flag(), "I need not be a multiple of the tiles.", True, tag="padi", searched=False
    )
    tile: Extents = key(
        _SHAPE3, "The first GEMM's block tile: tokens, rows of g (gate and up), and H.", tag="t"
    )
    waves: Extents = key(_SHAPE2, "Its waves, MxN. With wgmma, warpgroups.", tag="w")
    wave_tile: Extents = key(
        _SHAPE3, "Its matrix instruction. With wgmma, M is the step in a tile's rows.", tag="i"
    )
    down_tile: Extents = key(
        _SHAPE3,
        "The second GEMM's block tile: the same tokens, H, and I. By default the first's.",
        lambda target, params: params["tile"],
        tag="dt",
    )
    down_waves: Extents = key(
        _SHAPE2,
        "Its waves. By default the first's.",
        lambda target, params: params["waves"],
        tag="dw",
    )
    down_wave_tile: Extents = key(
        _SHAPE3,
        "Its matrix instruction. By default the first's.",
        lambda target, params: params["wave_tile"],
        tag="di",
    )
    pipeline: str = key(
        Choice(
            "pipeline",
            ("two_stage", "on_chip", "wgmma", "skinny"),
            {"portable": "two_stage", "single_kernel": "on_chip"},
        ),
        "on_chip is one kernel. wgmma is Hopper's two-stage one, the default for its instructions. "
        "skinny is the two-stage one for few tokens, whose weights go straight to registers.",
        lambda target, params: "wgmma" if _is_wgmma(target, params["wave_tile"]) else "two_stage",
    )
    wave_groups: int = key(
        Integer(1, MAX_WAVE_GROUPS),
        "The first GEMM's ping-pong warpgroups, or with skinny its groups of waves that split K.",
        1,
        tag="g",
    )
    down_wave_groups: int = key(
        Integer(1, MAX_WAVE_GROUPS),
        "The same for the second.",
        lambda target, params: params["wave_groups"],
        tag="dg",
    )
    cluster: Extents = key(
        _SHAPE2, "wgmma: with 2x1, two blocks share the weights by TMA multicast.", "1x1", tag="c"
    )
    stages: int = key(
        Integer(1, MAX_STAGES),
        "The first GEMM's operand tiles in shared memory. By default as many as fit.",
        _stages_for(""),
        tag="s",
        always=True,
    )
    down_stages: int = key(
        Integer(1, MAX_STAGES),
        "The same for the second.",
        _stages_for("down_"),
        tag="ds",
        always=True,
    )
    vector: SimpleNamespace = key(
        Record(dict.fromkeys("agdo", Integer(1, 16)), spread=tuple("agdo"), separator="x"),
        "Elements a global access. By default 16 bytes of a or o; 1 takes any address and stride.",
        _default_vector,
        tag="v",
    )
    gpt_oss: bool = key(
        Flag(),
        "Also takes any of what gpt-oss's experts have: biases, interleaved rows and swiglu_oai.",
        False,
        tag="gptoss",
        searched=False,
    )
    transposed: bool = key(
        Flag(), "g and d lie in memory as [E,H,2I] and [E,I,H].", False, tag="transposed"
    )
    block_size: int = block_size_key()

    @property
    def is_wgmma(self) -> bool:
        """Whether the mainloops are Hopper's warp-specialised ones."""
        return self.pipeline == "wgmma"

    @property
    def widens_in_registers(self) -> bool:
        """Whether narrower weights stay narrow until they are multiplied."""
        return self.pipeline in _IN_REGISTERS

    @property
    def on_chip(self) -> bool:
        """Whether one kernel does both GEMMs, and keeps y in shared memory."""
        return self.pipeline == "on_chip"

    @property
    def tile_rows(self) -> int:
        """The tokens that a whole cluster takes."""
        return self.tile.m * self.cluster.m

    @property
    def projections(self) -> int:
        """How many g holds: the gate, and perhaps the up projection."""
        return 1 if self.gate_only else 2

    @property
    def qmax(self) -> int:
        """The largest value of a quantised intermediate; 0 if it is not quantised."""
        return DTYPES[self.dtypes.a].qmax or 0

    @property
    def swapped(self) -> bool:
        """wgmma: whether the weights, and not the tokens, are the instruction's 64-line operand."""
        return self.wave_tile.n == WGMMA_LINES

    @property
    def shares_panel(self) -> bool:
        """Whether the gate and the up projection share the 64 lines of one wgmma."""
        return self.is_wgmma and self.tile.n == WGMMA_LINES * self.waves.n and not self.gate_only

    @property
    def gathers_by_tma(self) -> bool:
        """Whether wgmma's first product loads each row of x by TMA, and not by cp.async."""
        return self.is_wgmma and self.packed and self.tile.m <= _MOST_ROWS_BY_TMA

    @property
    def splits_k(self) -> bool:
        """Whether its second product takes a k_batch. A few rows have too few tiles without."""
        return self.gathers_by_tma and not self.atomic and self.down_wave_groups == 1

    @property
    def fuses_quantize(self) -> bool:
        """Whether wgmma's first product narrows y itself: its tile must be one block of scales."""
        is_a_block = self.tile.n == A_BLOCK_SCALES.depth * self.projections
        fits = is_a_block and self.tile.m % _SCALE_ROWS == 0
        return self.is_wgmma and self.y_span == "block" and fits

    @property
    def has_quantize_kernel(self) -> bool:
        """Whether a kernel between the two products narrows y to 8 bits."""
        return bool(self.qmax) and not (self.on_chip or self.fuses_quantize)

    @property
    def combine_width(self) -> int:
        """The columns that a thread of the combine kernel adds up."""
        return max(int(self.vector.o), 4)

    @property
    def y_box_rows(self) -> int:
        """The rows of each TMA box in which y is loaded."""
        return min(self.tile.m & -self.tile.m, 32)

    @property
    def takes_passes(self) -> bool:
        """Whether the second product and the sum may take H in several passes."""
        if self.atomic or self.on_chip:
            return False
        return self.target.vendor == "amd" or (self.is_wgmma and not self.packed)

    @property
    def woven_terms(self) -> bool:
        """Whether the terms are stored in the order of wgmma's registers, as combine.h says."""
        return (
            self.is_wgmma and not self.atomic and self.down_tile.n % (128 * self.down_waves.n) == 0
        )

    @property
    def helper_shared_bytes(self) -> int:
        """The shared memory of the quantize and combine kernels."""
        return HELPER_THREADS * self.combine_width * 4 if self.woven_terms else 64

    @property
    def widths(self) -> list[int]:
        """The rows of each wgmma instruction in use."""
        steps = {self.wave_tile.m, self.down_wave_tile.m}
        return sorted({width for step in steps for width in range(step, self.tile.m + 1, step)})

    def _gemm(self, prefix: str, row_vector: int, weights: str) -> BlockGemm:
        shape = ("tile", "waves", "wave_tile", "wave_groups", "stages")
        a = self.dtypes.a
        # Otherwise narrower weights are as wide as a by the time they are in shared memory.
        b = getattr(self.dtypes, weights) if self.packed or self.widens_in_registers else a
        weight_vector = full_vector(b) if self.packed else getattr(self.vector, weights)
        return BlockGemm(
            self.target,
            dtypes=SimpleNamespace(a=a, b=b, acc=self.dtypes.acc, c="f32"),
            packed=self.packed,
            layouts="rrr" if self.transposed else "rcr",
            specialization="MNKPadding",
            pipeline=self.pipeline if self.widens_in_registers else "portable",
            cluster=self.cluster,
            min_width=0,
            vector=SimpleNamespace(a=row_vector, b=weight_vector, c=1 if self.is_wgmma else 4),
            repack=False,
            direct_loads=False,
            scales="none",
            a_op=PASS_THROUGH,
            b_op=PASS_THROUGH,
            **{name: getattr(self, prefix + name) for name in shape},
        )

    @cached_property
    def up(self) -> Product:
        """The first GEMM: x by the gate and up weights."""
        types, vector, by_block = self.dtypes, self.vector, self.scales == "block"
        return Product(
            "up",
            "",
            self._gemm("", vector.a, "g"),
            (
                Operand(types.a, vector.a, A_BLOCK_SCALES._replace(dtype=types.a_scale)),
                Operand(
                    types.g,
                    vector.g,
                    B_BLOCK_SCALES._replace(dtype=types.g_scale),
                    self.shuffled,
                    packed=self.packed,
                ),
            ),
            parts=self.projections,
            pads_k=self.pad_h,
            row_blocks=by_block,
            by_block=by_block,
            quantizes=self.fuses_quantize and self.swapped,
        )

    @cached_property
    def down(self) -> Product:
        """The second GEMM: y by the down weights."""
        # d's vectors divide I, so y can have the same.
        types, y_blocks = self.dtypes, self.y_span == "block"
        width = min(self.vector.d, full_vector(types.a))
        return Product(
            "down",
            "down_",
            self._gemm("down_", width, "d"),
            (
                Operand(types.a, width, A_BLOCK_SCALES, on_chip=self.on_chip),
                Operand(
                    types.d,
                    self.vector.d,
                    B_BLOCK_SCALES._replace(dtype=types.d_scale),
                    self.shuffled,
                    packed=self.packed,
                ),
            ),
            parts=1,
            pads_k=self.pad_i,
            row_blocks=y_blocks,
            by_block=y_blocks or self.scales == "block",
        )

    @property
    def products(self) -> tuple[Product, Product]:
        """Both GEMMs, in order."""
        return self.up, self.down

    @property
    def held_pitch(self) -> int:
        """From one row of y on chip to the next. Neighbours must not start in the same bank."""
        columns, has_64_banks = self.up.columns, self.target.bank_row_bytes == 256
        is_aligned = bytes_of(columns, self.dtypes.a) % 256 == 0
        return columns + elements_in(128, self.dtypes.a) * (has_64_banks and is_aligned)

    @property
    def held_bytes(self) -> int:
        """What the on-chip pipeline keeps beside its stages, as Held in portable.h."""
        rows, columns = self.tile.m, self.up.columns
        scales = rows * (1 + -(-columns // self.down.operands[0].scale.depth)) * 4
        unrounded = rows * self.held_pitch * 4 if self.qmax else VECTOR_BYTES
        return (bytes_of(rows * self.held_pitch, self.dtypes.a) + scales + unrounded) * self.on_chip

    @property
    def shared_bytes(self) -> int:
        """The first kernel's shared memory."""
        return self.held_bytes + max(self.up.shared_bytes, self.down.shared_bytes * self.on_chip)
