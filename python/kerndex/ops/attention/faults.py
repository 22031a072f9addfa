"""What makes an attention instance impossible, each with a value that would be legal."""

from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import FP8S
from kerndex.pipeline.faults import first_faults
from kerndex.pipeline.launch import block_faults

# A wave's rows, keys and columns of K come in whole instructions, and those of V in pairs of them.
_FRAGMENT = 16
_SMALLER = "use fewer rows or keys, or more waves, as in tile: 16x16 with waves: 1x4"


def faults(c: AttentionConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    return first_faults(_choices(c), _waves(c), _division(c), _capacity(c))


def _choices(c: AttentionConfig) -> Iterator[Fault]:
    q, kv = c.dtypes.q, c.dtypes.kv
    if kv not in (q, *FP8S):
        yield Fault("dtypes", f"q is {q} but kv is {kv}; use kv: {q}, or an fp8 type")
    elif kv == "fp8_fnuz" and c.target.vendor == "nvidia":
        yield Fault("dtypes", f"{c.target.name} has no fp8_fnuz; use kv: fp8")
    if c.fp8_query and kv not in FP8S:
        yield Fault("fp8_query", "an fp8 query needs an fp8 cache; use fp8_query: false")
    if c.vector not in (1, 8):
        yield Fault("vector", f"there is no access of {c.vector} elements; use vector: 8 or 1")
    if c.paged and not c.pad_seqlen:
        yield Fault("paged", "a paged sequence may have any length; use pad_seqlen: true")
    if c.shared_kv and c.v_dim > c.head_dim:
        yield Fault(
            "shared_kv", "v is wider than k, and cannot be part of it; use shared_kv: false"
        )


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _waves(c: AttentionConfig) -> Iterator[Fault]:
    legal = Extents(*map(_power_of_two_from, c.waves[:2]))
    if legal != c.waves:
        yield Fault("waves", f"waves come in powers of two, not {c.waves}; use waves: {legal}")
    yield from block_faults(c.target, c.threads, c.block_size)


def _division(c: AttentionConfig) -> Iterator[Fault]:
    rows = _FRAGMENT * c.waves.m
    keys = min(max(_power_of_two_from(c.tile.n), _FRAGMENT), c.threads)
    if (legal := Extents(round_up(c.tile.m, rows), keys)) != c.tile:
        yield Fault(
            "tile",
            f"with waves {c.waves}, a tile's rows are a multiple of {rows}, and its keys a power "
            f"of two from {_FRAGMENT} to {c.threads}; use tile: {legal}",
        )
    for name, step in (("head_dim", _FRAGMENT * c.waves.n), ("v_dim", 2 * _FRAGMENT * c.waves.n)):
        if (size := getattr(c, name)) % step:
            yield Fault(
                name,
                f"with waves {c.waves}, {name} is a multiple of {step}, not {size}; use "
                f"{name}: {round_up(size, step)}, which takes smaller heads too",
            )


def _capacity(c: AttentionConfig) -> Iterator[Fault]:
    shape = f"tile {c.tile} with heads of {c.head_dim} and {c.v_dim}"
    if c.shared_bytes > c.target.shared_bytes:
        advice = "use stages: 1" if c.stages > 1 else _SMALLER
        yield Fault(
            "tile",
            f"{shape} needs {c.shared_bytes} bytes of shared memory, and {c.target.name} has "
            f"{c.target.shared_bytes}; {advice}",
        )
    most = 512 if c.target.family == "cdna" else 256
    if c.registers_per_lane > most:
        yield Fault(
            "tile",
            f"{shape} takes {c.registers_per_lane} registers a lane, and {most} is the most; "
            f"{_SMALLER}",
        )
