"""What makes an attention instance impossible, each with a value that would be legal."""

import math
from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.dtypes import elements_in
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import FP8S
from kerndex.pipeline.faults import ONE_WGMMA_STAGE, first_faults, no_wgmma
from kerndex.pipeline.instruction import WGMMA_LINES
from kerndex.pipeline.launch import block_faults

# A wave's rows, keys and columns of K come in whole instructions, and those of V in pairs of them.
_FRAGMENT = 16
_SMALLER = "use fewer rows or keys, or more waves, as in tile: 16x16 with waves: 1x4"
# By the consumer warpgroups: a lane's registers, less the few that hold no matrix.
_WGMMA_REGISTERS = {1: 208, 2: 200, 3: 128}
_WIDEST_WGMMA = 256
_SKINNY_ROWS, _SKINNY_WAVES = 8, 16
_NO_CHOICE_OF_Q = Fault("q_in_registers", "only the wgmma pipeline has that choice; leave it out")


def faults(c: AttentionConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    if c.is_skinny:
        return first_faults(_choices(c), _skinny_choices(c), _skinny_division(c), _capacity(c))
    if c.is_wgmma:
        return first_faults(_choices(c), _wgmma_choices(c), _wgmma_division(c), _capacity(c))
    return first_faults(_choices(c), _portable_choices(c), _waves(c), _division(c), _capacity(c))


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


def _portable_choices(c: AttentionConfig) -> Iterator[Fault]:
    if c.stages > 2:
        yield Fault("stages", f"the portable pipeline cannot have {c.stages} stages; use stages: 2")
    if c.q_in_registers:
        yield _NO_CHOICE_OF_Q


def _wgmma_choices(c: AttentionConfig) -> Iterator[Fault]:
    if c.target.family != "hopper":
        yield no_wgmma(c.target, "portable")
        return
    if c.fp8_query:
        yield Fault("fp8_query", "the wgmma pipeline takes no fp8 query; use fp8_query: false")
    if c.shared_kv and c.dtypes.kv in FP8S:
        yield Fault("shared_kv", "with an fp8 cache, that needs pipeline: portable")
    if c.mask:
        yield Fault("mask", "the wgmma pipeline takes no mask; use pipeline: portable")
    if c.vector == 1:
        yield Fault("vector", "TMA moves 16 bytes at a time; use vector: 8, or pipeline: portable")
    if c.stages < 2:
        yield ONE_WGMMA_STAGE
    if c.consumers not in _WGMMA_REGISTERS or (c.waves.n > 1 and c.waves != Extents(1, 2)):
        yield Fault(
            "waves",
            f"the wgmma pipeline has no {c.waves} warpgroups; use waves: 2x1, 1x1, 1x2 or, without "
            "an fp8 cache, 3x1",
        )
    else:
        yield from block_faults(c.target, c.threads, c.block_size)


def _wgmma_division(c: AttentionConfig) -> Iterator[Fault]:
    keys = 2 * _FRAGMENT if c.dtypes.kv in FP8S or c.waves.n > 1 else _FRAGMENT
    slab = elements_in(128, c.dtypes.kv)
    legal = Extents(WGMMA_LINES * c.waves.m, min(round_up(c.tile.n, keys), _WIDEST_WGMMA))
    if legal != c.tile:
        yield Fault(
            "tile",
            f"waves {c.waves} hold {legal.m} rows, and the keys are a multiple of {keys} up "
            f"to {_WIDEST_WGMMA}; use tile: {legal}",
        )
    yield from _head_faults(c, slab, math.lcm(slab, WGMMA_LINES * c.waves.n))
    if c.v_dim > _WIDEST_WGMMA * c.waves.n:
        yield Fault(
            "v_dim", f"a warpgroup holds {_WIDEST_WGMMA} columns of out at most; use waves: 1x2"
        )


def _skinny_choices(c: AttentionConfig) -> Iterator[Fault]:
    lacks = {
        "pipeline": (c.target.family != "hopper", f"kernel for {c.target.name}"),
        "fp8_query": (c.fp8_query, "fp8 query"),
        "mask": (c.mask, "mask"),
        "vector": (c.vector == 1, "access of one element"),
        "shared_kv": (c.shared_kv, "kernel for MLA"),
    }
    for name, (is_asked, what) in lacks.items():
        if is_asked:
            yield Fault(name, f"the skinny pipeline has no {what}; use pipeline: portable")
    if c.q_in_registers:
        yield _NO_CHOICE_OF_Q
    if c.dtypes.kv in FP8S and c.stages < 2:
        yield Fault("stages", "a wave's sums do not fit in one stage of fp8; use stages: 2")
    if (legal := Extents(1, min(c.waves.m * c.waves.n, _SKINNY_WAVES))) != c.waves:
        yield Fault("waves", f"up to {_SKINNY_WAVES} waves divide the keys; use waves: {legal}")
    else:
        yield from block_faults(c.target, c.threads, c.block_size)


def _skinny_division(c: AttentionConfig) -> Iterator[Fault]:
    if (legal := Extents(_SKINNY_ROWS, _FRAGMENT * c.waves.n)) != c.tile:
        yield Fault(
            "tile", f"each wave takes {_FRAGMENT} keys of {_SKINNY_ROWS} rows; use tile: {legal}"
        )
    slab = elements_in(128, c.dtypes.kv)
    yield from _head_faults(c, slab, slab)


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _waves(c: AttentionConfig) -> Iterator[Fault]:
    legal = Extents(*map(_power_of_two_from, c.waves[:2]))
    if legal != c.waves:
        yield Fault("waves", f"waves come in powers of two, not {c.waves}; use waves: {legal}")
    yield from block_faults(c.target, c.threads, c.block_size)


def _division(c: AttentionConfig) -> Iterator[Fault]:
    rows = _FRAGMENT * c.waves.m
    keys = min(max(_power_of_two_from(c.tile.n), c.least_depth), c.threads)
    if (legal := Extents(round_up(c.tile.m, rows), keys)) != c.tile:
        yield Fault(
            "tile",
            f"with waves {c.waves}, a tile's rows are a multiple of {rows}, and its keys a power "
            f"of two from {c.least_depth} to {c.threads}; use tile: {legal}",
        )
    yield from _head_faults(c, _FRAGMENT * c.waves.n, 2 * _FRAGMENT * c.waves.n)
    least = c.least_depth * c.waves.n
    if c.head_dim < least and c.head_dim % (_FRAGMENT * c.waves.n) == 0:
        yield Fault(
            "head_dim",
            f"on {c.target.name} a wave takes at least {c.least_depth} columns; use fewer waves, "
            f"or head_dim: {least}, which takes smaller heads too",
        )


def _head_faults(c: AttentionConfig, head_step: int, v_step: int) -> Iterator[Fault]:
    for name, step in (("head_dim", head_step), ("v_dim", v_step)):
        if (size := getattr(c, name)) % step:
            yield Fault(
                name,
                f"with waves {c.waves}, {name} is a multiple of {step}, not {size}; use "
                f"{name}: {round_up(size, step)}, which takes smaller heads too",
            )


def _capacity(c: AttentionConfig) -> Iterator[Fault]:
    shape = f"tile {c.tile} with heads of {c.head_dim} and {c.v_dim}"
    fewest, smaller = (2, "use fewer keys a tile") if c.is_wgmma else (1, _SMALLER)
    if c.is_skinny:
        fewest, smaller = 1 + (c.dtypes.kv in FP8S), "use fewer waves"
    if c.shared_bytes > c.target.shared_bytes:
        advice = f"use stages: {fewest}" if c.stages > fewest else smaller
        yield Fault(
            "tile",
            f"{shape} needs {c.shared_bytes} bytes of shared memory, and {c.target.name} has "
            f"{c.target.shared_bytes}; {advice}",
        )
    most = 512 if c.target.family.startswith("cdna") else 256
    most = _WGMMA_REGISTERS[c.consumers] if c.is_wgmma else most
    if c.registers_per_lane > most:
        yield Fault(
            "tile",
            f"{shape} takes {c.registers_per_lane} registers a lane, and {most} is the most; "
            f"{smaller}",
        )
