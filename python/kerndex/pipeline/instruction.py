"""Matrix instructions: MFMA, WMMA, mma.sync and wgmma, and which of them a wave tile is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from kerndex.config import Config, Fault
from kerndex.dtypes import elements_in
from kerndex.errors import BuildError
from kerndex.keys import Extents, Params, Shape, key
from kerndex.targets import Instruction, Target

# One of wgmma's operands has 64 lines (its M), and a line of either holds 32 bytes of K.
WGMMA_LINES = 64
_WGMMA_DEPTH_BYTES = 32
# Its other operand has a multiple of 8 lines (its N), up to 256.
WIDTH_STEP = 8
MAX_WGMMA_WIDTH = 256
WARPGROUP_THREADS = 128


def accumulator_type(dtype: str) -> str:
    """The type in which matrix instructions sum products of `dtype`."""
    return "int32" if dtype == "int8" else "f32"


def wgmma_depth(dtype: str) -> int:
    """The K of a wgmma instruction on `dtype`."""
    return elements_in(_WGMMA_DEPTH_BYTES, dtype)


@cache
def deepest_instruction(target: Target, dtype: str, wave_tile: Extents) -> Instruction | None:
    """The `target`'s deepest instruction for `dtype` that `wave_tile` holds 1, 2, 4 or 8 times."""
    m, n, k = wave_tile
    fitting = (
        instruction
        for instruction in target.instructions_for(dtype)
        if (instruction.m, instruction.n) == (m, n)
        and k % instruction.k == 0
        and k // instruction.k in (1, 2, 4, 8)
    )
    return max(fitting, key=lambda instruction: instruction.k, default=None)


def operand_type_faults(target: Target, operands: Mapping[str, str]) -> Iterator[Fault]:
    """Whether the `target` multiplies these `operands`, given as {"a": "f16", "b": "f16"}.

    Every instruction in use takes two operands of one type.
    """
    (first, dtype), *others = operands.items()
    if not target.instructions_for(dtype):
        legal = ", ".join(target.instructions)
        yield Fault("dtypes", f"{target.name} does not multiply {dtype}; it has {legal}")
    for name, other in others:
        if other != dtype:
            yield Fault("dtypes", f"{first} is {dtype} but {name} is {other}; use {name}: {dtype}")


def wave_tile_faults(
    target: Target, dtype: str, wave_tile: Extents, more_advice: str = ""
) -> Iterator[Fault]:
    """Whether `wave_tile` is an instruction of the `target` for `dtype`, which it must multiply.

    `more_advice` ends the message.
    """
    if deepest_instruction(target, dtype, wave_tile) is None:
        shapes = [str(Extents(*shape)) for _, *shape in target.instructions_for(dtype)]
        yield Fault(
            "wave_tile",
            f"{target.name} has no {wave_tile} instruction for {dtype}; use "
            f"{' or '.join(shapes)} (K may be 2, 4 or 8 times that){more_advice}",
        )


def _default_wave_tile(target: Target, params: Params) -> str:
    dtype = next(iter(params["dtypes"].values()))
    # A type that the target lacks gets any shape: `instruction_faults` then says what is wrong.
    known = target.instructions.get(dtype, target.instructions["f16"])
    _, *shape = min(known, key=lambda found: (found.m * found.n, -found.k))
    return str(Extents(*shape))


@dataclass(frozen=True)
class MatrixInstruction(Config):
    """Gives a config the key `wave_tile`, which names a matrix instruction for its first dtype.

    List it before the config that declares `dtypes`: `class Mine(MatrixInstruction, SimpleConfig)`.
    """

    wave_tile: Extents = key(
        Shape("16x16x16"),
        "A matrix instruction, or a multiple of it in K. By default the smallest in M and N.",
        _default_wave_tile,
        tag="i",
        always=True,
    )

    @property
    def _operand_type(self) -> str:
        return str(next(iter(vars(vars(self)["dtypes"]).values())))

    def instruction_faults(self) -> Iterator[Fault]:
        """Whether the target has that instruction. The op's `faults` should yield these."""
        dtype = self._operand_type
        found = list(operand_type_faults(self.target, {"a": dtype}))
        yield from found or wave_tile_faults(self.target, dtype, self.wave_tile)

    @property
    def mma(self) -> str:
        """The instruction's C++ type, from tile/mma.h, which register tiles take last."""
        dtype = self._operand_type
        found = deepest_instruction(self.target, dtype, self.wave_tile)
        if found is None:
            raise BuildError(next(self.instruction_faults()).cause)
        return f"{found.unit}<{dtype}, {found.m}, {found.n}, {found.k}>"
