"""What makes a norm instance impossible, each with a value that would be legal."""

from collections.abc import Iterator

from kerndex.config import Fault
from kerndex.formula import round_up
from kerndex.keys import Extents
from kerndex.ops.norm.config import ANY, RmsNormConfig
from kerndex.pipeline.access import legal_vectors
from kerndex.pipeline.launch import MAX_CLUSTER, block_faults
from kerndex.pipeline.quantization import EIGHT_BIT

_LONGEST_SPAN = 128
_MAX_VALUES_PER_THREAD = 128


def faults(c: RmsNormConfig) -> Iterator[Fault]:
    """Everything about the config `c` that can be known to be wrong before compiling."""
    yield from _types(c)
    yield from block_faults(c.target, c.threads, c.block_size)
    yield from _shape(c)
    yield from _traits(c)
    if c.quant_options:
        yield from _quant_options(c)


def _types(c: RmsNormConfig) -> Iterator[Fault]:
    if c.dtypes.compute != "f32":
        yield Fault("dtypes", f"norms do not compute in {c.dtypes.compute}; use compute: f32")
    if c.quantized and c.dtypes.y not in EIGHT_BIT:
        yield Fault(
            "fused_quant",
            f"{c.fused_quant} needs an 8-bit y, not {c.dtypes.y}; use y: {' or '.join(EIGHT_BIT)}",
        )
    if c.vector > 1 and ANY in c.stored_types.values():
        yield Fault("vector", "a tensor whose type is any is moved by element; use vector: 1")
    if c.vector not in (legal := legal_vectors(c.dtypes.x)):
        yield Fault("vector", f"x cannot move {c.vector} {c.dtypes.x} at once; use one of {legal}")


def _shape(c: RmsNormConfig) -> Iterator[Fault]:
    wave = c.target.wave_size
    if c.lanes.m * c.lanes.n != wave:
        yield Fault(
            "lanes",
            f"lanes {c.lanes} are not the {wave} of a wave on {c.target.name}; use 1x{wave} or "
            f"4x{wave // 4}",
        )
        return
    legal = Extents(round_up(c.tile.m, c.at_once.m), round_up(c.tile.n, c.at_once.n))
    if legal != c.tile:
        yield Fault(
            "tile",
            f"tile {c.tile} is not a multiple of {c.at_once}, which waves {c.waves} of lanes "
            f"{c.lanes} cover with vectors of {c.vector}; use a tile such as {legal}",
        )
    if c.values_per_thread > _MAX_VALUES_PER_THREAD:
        most = c.tile._replace(n=_MAX_VALUES_PER_THREAD * c.waves.n * c.lanes.n)
        yield Fault(
            "tile",
            f"tile {c.tile} gives each thread {c.values_per_thread} values, and registers hold "
            f"{_MAX_VALUES_PER_THREAD}; use {most} or less, with two_pass: true for longer rows",
        )
    if c.cluster == Extents(1, 1):
        return
    if c.target.family != "hopper":
        yield Fault("cluster", f"{c.target.name} has no clusters; use two_pass: true for long rows")
    elif c.cluster.m != 1 or c.cluster.n > MAX_CLUSTER:
        yield Fault(
            "cluster", f"a cluster of {c.cluster} cannot share a row; use 1x2 to 1x{MAX_CLUSTER}"
        )
    elif c.tile.m != c.at_once.m:
        yield Fault(
            "tile",
            "a block of a cluster takes its rows all at once; use tile: "
            f"{c.tile._replace(m=c.at_once.m)}",
        )


def _quant_options(c: RmsNormConfig) -> Iterator[Fault]:
    if not c.quantized or c.unaligned:
        yield Fault("quant_options", "these need an 8-bit y with fused_quant, and unaligned: false")
    in_a_wave = c.tile.n if c.waves.n == 1 else c.lanes.n * c.vector
    if in_a_wave % _LONGEST_SPAN:
        yield Fault(
            "quant_options",
            f"a span of {_LONGEST_SPAN} columns must lie in one wave, which has runs of "
            f"{in_a_wave}; use wider vectors, or one wave along N",
        )


def _traits(c: RmsNormConfig) -> Iterator[Fault]:
    if not c.unaligned:
        return
    if c.vector == 1:
        yield Fault("unaligned", "vector: 1 takes any address already; use unaligned: false")
    if not c.pad_n:
        yield Fault("pad_n", "an unaligned row is always masked; use pad_n: true")
    if c.waves.n * c.lanes.n < 2 * (c.vector - 1):
        yield Fault(
            "unaligned",
            f"an unaligned row has up to {2 * (c.vector - 1)} loose columns, each for a thread of "
            f"its own; use {2 * c.vector} threads or more along N",
        )
