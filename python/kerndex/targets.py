"""The GPUs that kerndex builds for: a row of facts for each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kerndex.errors import ArgumentError, unknown

EMULATED = "emu-"


class Instruction(NamedTuple):
    """A wave-wide matrix instruction. `unit` is its struct in tile/mma.h."""

    unit: str
    m: int
    n: int
    k: int


@dataclass(frozen=True, eq=False)
class Target:
    """The rates are those of the family's flagship, and feed only the cost model."""

    name: str
    family: str
    generation: int
    wave_size: int
    shared_bytes: int
    instructions: Mapping[str, tuple[Instruction, ...]]
    # As the driver counts them: on RDNA and CDNA 5, workgroup processors.
    compute_units: int
    gigahertz: float
    terabytes_a_second: float
    # Operations a cycle for one compute unit, in f16 and in f32.
    f16_rate: int
    f32_rate: int
    chiplets: int = 1

    @property
    def bank_row_bytes(self) -> int:
        """The bytes in one row of shared memory's banks."""
        return 256 if self.family.startswith("cdna") and self.generation >= 4 else 128

    @property
    def vendor(self) -> str:
        """Either "amd" or "nvidia"."""
        return "nvidia" if self.family == "hopper" else "amd"

    def instructions_for(self, dtype: str) -> tuple[Instruction, ...]:
        """Those that multiply `dtype`, if any. Each of fp8's has a twin for bf8."""
        return self.instructions.get(dtype.replace("bf8", "fp8"), ())

    @property
    def emulated(self) -> bool:
        """Whether it runs a card's kernels on the CPU."""
        return self.name.startswith(EMULATED)

    @property
    def real(self) -> "Target":
        """The card that it emulates, or itself."""
        return TARGETS[self.name.removeprefix(EMULATED)]


def _mfma(*depths: int) -> tuple[Instruction, ...]:
    return tuple(
        Instruction("Mfma", size, size, depth * 32 // size) for depth in depths for size in (32, 16)
    )


_FMA = (Instruction("Fma", 4, 8, 1),)
_WMMA = (Instruction("Wmma", 16, 16, 16),)
_CDNA = {"f32": _mfma(2), "f16": _mfma(8), "bf16": _mfma(8)}
_CDNA4 = {"f16": _mfma(8, 16), "bf16": _mfma(8, 16), "int8": _mfma(16, 32), "fp8": _mfma(16, 64)}
_RDNA = {"f32": _FMA, "f16": _WMMA, "bf16": _WMMA, "int8": _WMMA}
_CDNA5 = {"f32": _FMA} | {
    dtype: (Instruction("Wmma", 16, 16, k),)
    for dtype, k in (("f16", 32), ("bf16", 32), ("int8", 64), ("fp8", 64))
}
_HOPPER = {"f32": _FMA} | {
    dtype: (Instruction("MmaSync", 16, 8, k),)
    for dtype, k in (("f16", 16), ("bf16", 16), ("int8", 32), ("fp8", 32))
}
_KIB = 1024

# fmt: off
_REAL = (
    Target("gfx90a", "cdna", 2, 64, 64 * _KIB, _CDNA | {"int8": _mfma(8)},
           compute_units=110, gigahertz=1.7, terabytes_a_second=1.6, f16_rate=1024, f32_rate=256),
    Target("gfx942", "cdna", 3, 64, 64 * _KIB, _CDNA | {"int8": _mfma(16), "fp8_fnuz": _mfma(16)},
           compute_units=304, gigahertz=2.1, terabytes_a_second=5.3, f16_rate=2048, f32_rate=256,
           chiplets=8),
    Target("gfx950", "cdna", 4, 64, 160 * _KIB, _CDNA | _CDNA4,
           compute_units=256, gigahertz=2.4, terabytes_a_second=8.0, f16_rate=4096, f32_rate=256,
           chiplets=8),
    Target("gfx1100", "rdna", 3, 32, 64 * _KIB, _RDNA,
           compute_units=48, gigahertz=2.5, terabytes_a_second=0.96, f16_rate=1024, f32_rate=256),
    Target("gfx1101", "rdna", 3, 32, 64 * _KIB, _RDNA,
           compute_units=30, gigahertz=2.43, terabytes_a_second=0.624, f16_rate=1024, f32_rate=256),
    Target("gfx1102", "rdna", 3, 32, 64 * _KIB, _RDNA,
           compute_units=16, gigahertz=2.65, terabytes_a_second=0.288, f16_rate=1024, f32_rate=256),
    Target("gfx1151", "rdna", 3, 32, 64 * _KIB, _RDNA,
           compute_units=20, gigahertz=2.9, terabytes_a_second=0.256, f16_rate=1024, f32_rate=256),
    Target("gfx1200", "rdna", 4, 32, 64 * _KIB, _RDNA | {"fp8": _WMMA},
           compute_units=16, gigahertz=3.13, terabytes_a_second=0.32, f16_rate=2048, f32_rate=256),
    Target("gfx1201", "rdna", 4, 32, 64 * _KIB, _RDNA | {"fp8": _WMMA},
           compute_units=32, gigahertz=2.9, terabytes_a_second=0.64, f16_rate=2048, f32_rate=256),
    # CDNA 5 has gfx12's instructions and waves of 32, and so is a family of its own.
    Target("gfx1250", "cdna5", 5, 32, 320 * _KIB, _CDNA5,
           compute_units=256, gigahertz=2.4, terabytes_a_second=23.3, f16_rate=8192, f32_rate=512,
           chiplets=8),
    Target("sm_90a", "hopper", 9, 32, 227 * _KIB, _HOPPER,
           compute_units=132, gigahertz=1.75, terabytes_a_second=3.35, f16_rate=4096, f32_rate=256),
)
# fmt: on
REAL_TARGETS = tuple(target.name for target in _REAL)
TARGETS = {target.name: target for target in _REAL} | {
    EMULATED + target.name: replace(target, name=EMULATED + target.name)
    for target in _REAL
    if target.vendor == "amd"
}


def canonical_name(text: str) -> str:
    """Kerndex's spelling of `text`, a driver's name such as gfx942:sramecc+:xnack- or sm_90."""
    name = text.strip().lower().partition(":")[0].removeprefix("amdgcn-amd-amdhsa--")
    return "sm_90a" if re.fullmatch(r"(sm_?)?9\.?0a?", name) else name


def target_named(text: str) -> Target:
    """The target that `text` names. Raises ArgumentError if there is none."""
    target = TARGETS.get(canonical_name(str(text)))
    if target is None:
        raise ArgumentError(unknown("target", text, TARGETS))
    return target
