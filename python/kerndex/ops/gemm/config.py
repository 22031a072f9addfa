"""The manifest keys of gemm: those of a block's GEMM, and its epilogue."""

from dataclasses import dataclass
from types import SimpleNamespace

from kerndex.dtypes import bits_of
from kerndex.keys import Choice, Flag, Record, key
from kerndex.pipeline.block_gemm import MATRIX_TYPE, BlockGemm
from kerndex.pipeline.functors import FUNCTORS, MAX_DS, PASS_THROUGH, FunctorKind
from kerndex.pipeline.launch import block_size_key

DS = tuple(f"d{index}" for index in range(MAX_DS))
# The extents of each matrix's rows and columns.
DIMENSIONS = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}
REDUCE_THREADS = 256
# As in pipeline/gated.h: with wgmma, gate and up take turns of so many lines of B's tile.
WGMMA_TURN_LINES = 8
_D = Record(
    {"dtype": MATRIX_TYPE, "layout": Choice("layout", "rc")},
    ("dtype",),
    "",
    {"dtype": "f32", "layout": "r"},
)
_BIAS_ACTIVATION = "bias_activation"


class _EpilogueChoice(Choice):
    """Reads the registry of functors on each use, since a project may add to it."""

    @property
    def values(self) -> tuple[str, ...]:
        return (*super().values, *(name for name in FUNCTORS if name != PASS_THROUGH))


@dataclass(frozen=True)
class GemmConfig(BlockGemm):
    """The parameters of a gemm instance."""

    ds: SimpleNamespace = key(
        Record(dict.fromkeys(DS, _D), spread=()),
        "The D tensors of the epilogue: d0, d1 and so on, each with a dtype and a layout.",
        lambda target, params: {},
        tag="ds_",
    )
    epilogue: str = key(
        _EpilogueChoice(
            "epilogue", ("none", _BIAS_ACTIVATION), {"bias": "add", PASS_THROUGH: _BIAS_ACTIVATION}
        ),
        "The functor. All but none are followed by any bias and activation, chosen at run time.",
        lambda target, params: "add" if params["ds"] else _BIAS_ACTIVATION,
        tag="e",
    )
    shuffled: bool = key(Flag(), "B comes from shuffle_weights.", False, tag="shuffled")
    gated: bool = key(
        Flag(), "B holds a gate and an up projection, and C is their product.", False, tag="gated"
    )
    block_size: int = block_size_key()

    @property
    def b_parts(self) -> int:
        """The columns of B that make one of C."""
        return 1 + self.gated

    @property
    def pair_lines(self) -> int:
        """The fewest lines of B's tile that make whole columns of C."""
        return self.b_parts * (WGMMA_TURN_LINES if self.gated and self.is_wgmma else 1)

    @property
    def width_step(self) -> int:
        """The step in which the tile narrows."""
        along_pairs = self.gated and self.is_wgmma and not self.swapped
        return self.pair_lines if along_pairs else super().width_step

    @property
    def is_hopper_fma(self) -> bool:
        """Whether it multiplies f32 on Hopper, which has no exact matrix instruction for that."""
        return self.target.family == "hopper" and self.operand_type == "f32"

    @property
    def has_epilogue(self) -> bool:
        """Whether anything is done to the sums but scaling them."""
        return self.epilogue != "none"

    @property
    def scales_c(self) -> bool:
        """Whether it takes an out_scale."""
        return bits_of(self.dtypes.c) == 8 and self.a_op == self.b_op == PASS_THROUGH

    @property
    def functor(self) -> str:
        """The name of the functor that the epilogue applies."""
        return self.epilogue if self.epilogue in FUNCTORS else PASS_THROUGH

    @property
    def functor_kind(self) -> FunctorKind:
        """The registry's entry for `functor`."""
        return FUNCTORS[self.functor]

    @property
    def d_tensors(self) -> list[SimpleNamespace]:
        """The dtype and layout of each D."""
        return list(vars(self.ds).values())

    @property
    def halves_tiles(self) -> bool:
        """Whether two blocks may share a skinny tile's columns, so that no compute unit is idle.

        A half must be whole vectors of C, and lie in one block of B's scales.
        """
        divides = self.tile.n.bit_count() == 1 and self.tile.n > self.vector.c
        return self.is_skinny and divides and not self.gated

    @property
    def reduce_width(self) -> int:
        """The sums of a row that a thread of the split-K reduction kernel adds up."""
        return max(int(self.vector.c) * self.b_parts, self.pair_lines, 4)

    @property
    def reduce_parts(self) -> int:
        """The teams of threads among which the split-K reduction kernel divides the slices."""
        return 8 if self.is_wgmma else 4
