"""The manifest keys of layernorm2d and rmsnorm2d, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

from kerndex.config import Config
from kerndex.dtypes import FLOATS, SPELLINGS, bits_of
from kerndex.keys import (
    Choice,
    Extents,
    Flag,
    Integer,
    Params,
    Record,
    Schema,
    Shape,
    data_type,
    key,
)
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.launch import block_size_key
from kerndex.pipeline.quantization import EIGHT_BIT
from kerndex.targets import Target

NEVER, ALWAYS, OPTIONAL = "never", "always", "optional"
_TYPES = (
    "x",
    "x_bias",
    "gamma",
    "beta",
    "compute",
    "y",
    "mean",
    "inv_std",
    "smooth_scale",
    "y_scale",
)
_LIKE_X = ("x", "x_bias", "gamma", "beta", "y")
_SHAPE = Shape("1x4")
# For a weight or the residual: whichever of f32, f16 and bf16 the call has.
ANY = "any"
_OPEN_TYPE = Choice("data type", (*FLOATS, ANY), SPELLINGS)
_REDUCTION_ROUNDS, _SLOT_BYTES, _BARRIER_BYTES = 3, 16, 8


class _Trait(Flag):
    """true, false, or optional: the instance then serves calls with and without."""

    def parse(self, text: str) -> Any:
        if text.strip().lower() == OPTIONAL:
            return OPTIONAL
        try:
            return super().parse(text)
        except ValueError:
            raise ValueError(f"{text[:40]!r} is not true, false or optional") from None

    def schema(self) -> Schema:
        return {"enum": [True, False, OPTIONAL]}

    def load(self, value: Any) -> str:
        return OPTIONAL if value == OPTIONAL else ALWAYS if value else NEVER

    def label(self, value: Any) -> str:
        return "Opt" if value == OPTIONAL else super().label(value)


class _Fusion(Choice):
    def label(self, value: Any) -> str:
        return "Opt" if OPTIONAL in value else str(value).title().replace("_", "")


def _dtypes_key(names: tuple[str, ...]) -> Any:
    def default(target: Target, params: Params) -> Params:
        x = params.get("dtypes", {}).get("x", "bf16")
        return {name: x if name in _LIKE_X else "f32" for name in names}

    kinds = {name: data_type(*FLOATS, *(EIGHT_BIT if name == "y" else ())) for name in names}
    kinds |= {name: _OPEN_TYPE for name in ("gamma", "beta") if name in names}
    doc = "One type stands for x. x_bias, gamma, beta and y default to it, and the rest to f32."
    return key(Record(kinds, spread=("x",)), doc, default, always=True)


@dataclass(frozen=True)
class RmsNormConfig(Config):
    """The parameters of an rmsnorm2d instance."""

    centered: ClassVar[bool] = False

    dtypes: SimpleNamespace = _dtypes_key(
        tuple(name for name in _TYPES if name not in ("beta", "mean"))
    )
    tile: Extents = key(Shape("1x4096"), "The rows and columns that a block holds, MxN.", tag="t")
    waves: Extents = key(_SHAPE, "A block's waves in each direction, MxN.", tag="w")
    lanes: Extents = key(
        _SHAPE,
        "A wave's threads in each direction, MxN. By default all lie along the row.",
        lambda target, params: f"1x{target.wave_size}",
        tag="l",
    )
    vector: int = key(
        Integer(1, 8),
        "Elements a global access. By default 16 bytes of x; 1 takes any address and stride.",
        lambda target, params: full_vector(params["dtypes"]["x"]),
        tag="v",
    )
    cluster: Extents = key(_SHAPE, "sm_90a: the most blocks that share a row, 1xN.", "1x1", tag="c")
    pad_n: bool = key(
        Flag(), "N need not be a multiple of the tile.", True, tag="pad", searched=False
    )
    unaligned: bool = key(
        Flag(), "Takes any N, row stride and address, still in vectors.", False, tag="unaligned"
    )
    two_pass: bool = key(
        Flag(), "Takes rows longer than it holds, and reads them again.", False, tag="twopass"
    )
    fast_division: bool = key(
        Flag(),
        "Divides by the hardware's approximate reciprocals.",
        False,
        tag="fastdiv",
        searched=False,
    )
    save_stats: str = key(_Trait(), "Writes each row's mean and inv_std.", False, tag="stats")
    x_bias: str = key(_Trait(), "Adds a bias to x first.", False, tag="bias")
    fused_add: str = key(
        _Fusion(
            "fused add",
            ("none", "add", "add_and_store", OPTIONAL),
            {"add_store": "add_and_store", "false": "none"},
        ),
        "Adds a residual to x first, and stores the sum. optional serves all three.",
        "none",
        tag="add",
    )
    fused_quant: str = key(
        _Fusion(
            "fused quant",
            ("none", "dynamic", "smooth_dynamic", "optional_smooth"),
            {"smooth": "smooth_dynamic", "false": "none"},
        ),
        "Scales each row to fit an 8-bit y. By default dynamic if y is 8-bit.",
        lambda target, params: "dynamic" if params["dtypes"]["y"] in EIGHT_BIT else "none",
        tag="quant",
    )
    residual_dtype: str = key(
        _OPEN_TYPE,
        "The type of the residual and of the stored sum. By default x's.",
        lambda target, params: params["dtypes"]["x"],
        tag="res_",
    )
    gamma_offset: bool = key(
        Flag(), "Takes a gamma_offset, or none.", False, tag="offset", searched=False
    )
    quant_options: bool = key(
        Flag(),
        "Also quantises by span or by a static scale, and can store y unquantised too.",
        False,
        tag="quantoptions",
        searched=False,
    )
    block_size: int = block_size_key()

    @property
    def uses_welford(self) -> bool:
        """Whether the mean and the variance come from one reduction."""
        return False

    @property
    def quantized(self) -> bool:
        """Whether each row of y is scaled to fit an 8-bit type."""
        return self.fused_quant != "none"

    @cached_property
    def uses(self) -> dict[str, str]:
        """Whether it takes each optional tensor never, always, or as the call has it."""
        residual = {"none": NEVER, OPTIONAL: OPTIONAL}.get(self.fused_add, ALWAYS)
        return {
            "x_bias": self.x_bias,
            "residual": residual,
            "residual_out": NEVER if self.fused_add == "add" else residual,
            "smooth_scale": {"smooth_dynamic": ALWAYS, "optional_smooth": OPTIONAL}.get(
                self.fused_quant, NEVER
            ),
            "statistics": self.save_stats,
        }

    @property
    def stored_types(self) -> dict[str, str]:
        """The type of each tensor."""
        types = {name: dtype for name, dtype in vars(self.dtypes).items() if name != "compute"}
        return types | {"residual": self.residual_dtype}

    def bits(self, name: str) -> int:
        """The most bits in an element of the tensor of that `name`, as `stored_types` has it."""
        return bits_of(self.stored_types[name].replace(ANY, "f32"))

    @property
    def threads(self) -> int:
        """A block's threads."""
        return self.waves.m * self.waves.n * self.target.wave_size

    @property
    def at_once(self) -> Extents:
        """The rows and columns that one access by every thread covers."""
        return Extents(self.waves.m * self.lanes.m, self.waves.n * self.lanes.n * self.vector)

    @property
    def values_per_thread(self) -> int:
        """The elements of a row that each thread holds in registers."""
        return self.tile.n // (self.waves.n * self.lanes.n)

    @property
    def shared_bytes(self) -> int:
        """The shared memory through which the waves of a row reduce."""
        slots = self.waves.n * self.cluster.n
        a_round = self.at_once.m * slots * _SLOT_BYTES + _BARRIER_BYTES
        return _REDUCTION_ROUNDS * a_round if slots > 1 else 0

    @property
    def resident_blocks(self) -> int:
        """How many blocks fit in 64K registers, going by what a thread must hold."""
        held = self.values_per_thread
        widest = max(map(self.bits, ("x", "gamma")))
        registers = (
            max(held + held * widest // 32, 24) + 16 * (1 + self.unaligned) + 24 * self.two_pass
        )
        registers += 8 * self.quant_options + held * (self.bits("residual") > self.bits("x")) // 2
        if self.vector == 1:
            registers += 4 * held
        return max(min(65536 // (registers * self.threads), 2048 // self.threads, 32), 1)


@dataclass(frozen=True)
class LayerNormConfig(RmsNormConfig):
    """The parameters of a layernorm2d instance."""

    centered: ClassVar[bool] = True

    dtypes: SimpleNamespace = _dtypes_key(_TYPES)
    welford: bool = key(
        Flag(), "Finds the mean and the variance in one reduction, not two.", False, tag="welford"
    )

    @property
    def uses_welford(self) -> bool:
        """Whether the mean and the variance come from one reduction."""
        return self.welford
