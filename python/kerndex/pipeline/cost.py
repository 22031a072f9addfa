"""The cost of the portable mainloop, and the parts that every op's cost model has."""

from typing import NamedTuple

from kerndex.dtypes import bits_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.block_gemm import BlockGemm
from kerndex.targets import Target

# Round figures for hardware that nothing here has timed.
LAUNCH_MICROSECONDS = 3.0
_SUSTAINED_BANDWIDTH = 0.8
_TRIP_MICROSECONDS = 1.0
_WIDENING_INSTRUCTIONS = 3
# A bounds check or a run-time choice costs a little, so an instance without one wins a tie.
MASK_SHARE = 0.004


class PortableRates(NamedTuple):
    """Fitted to AMD's timings of its own kernels by benchmarks/amd_winners.py. In cycles."""

    # In one block's step through a K tile: a cycle of the matrix cores at their peak,
    multiply: float = 1.86
    # one access to all the banks of shared memory (LDS),
    shared: float = 2.14
    # a kilobyte loaded, and a load's latency,
    load: float = 31.4
    latency: float = 185.0
    # the barriers,
    step: float = 559.0
    # and applying block scales to a thousand sums.
    scaling: float = 4.9
    # A block's prologue, and a kilobyte of its stores.
    start: float = 1810.0
    store: float = 274.0
    # A last wave that leaves compute units idle runs faster. These are the odds that it does not.
    last_round: float = 2.47


PORTABLE = PortableRates()


def slowest(*times: Number) -> Number:
    """Near the largest of the `times`, and more if others come close: no overlap is perfect."""
    squares = [time * time for time in times]
    return (maximum(*times) + root(root(sum(square * square for square in squares)))) / 2


def overlapped(compute: Number, memory: Number, start: Number = None) -> Number:
    """The time for `compute` and `memory` to run together, after `start`: most of one is hidden."""
    longer = maximum(compute, memory)
    return (longer if start is None else start + longer) + 0.1 * minimum(compute, memory)


def _wave_bytes(c: BlockGemm) -> int:
    """What one wave of the skinny pipeline loads for a tile of K."""
    lines = c.as_a_lines(c.tile.m // c.waves.m, c.tile.n // c.waves.n)
    return int(lines * c.tile.k * c.a_bytes)


def resident_blocks(c: BlockGemm) -> int:
    """The blocks of `c` that fit a compute unit, by shared memory and a guess at registers."""
    registers = c.accumulators_per_lane + c.stage_bytes // (4 * c.threads) + 64
    if c.is_skinny:
        registers = (
            c.accumulators_per_lane + c.stages * _wave_bytes(c) // (4 * c.target.wave_size) + 48
        )
    register_file = 65536 if c.target.family == "hopper" else 131072
    by_registers = register_file // (registers * c.threads)
    # An RDNA workgroup processor has twice the LDS that one block may take.
    pool = c.target.shared_bytes * (2 if c.target.family == "rdna" else 1)
    return max(min(pool // c.shared_bytes, by_registers, 4), 1)


def _peak_rate(c: BlockGemm) -> float:
    """Operations a cycle for a compute unit. An instruction of an older design gets half."""
    target, used = c.target, c.instruction
    rate = target.f32_rate if c.a_bytes == 4 else target.f16_rate * 2 / c.a_bytes
    if c.dtypes.a == c.dtypes.b == "fp4":
        rate *= 2
    own = target.instructions_for(c.operand_type)
    outdone = used is not None and any(other.m == used.m and other.k > used.k for other in own)
    return rate / 2 if outdone or target.family == "hopper" else rate


def widening_cycles(c: BlockGemm) -> float:
    """The cycles that a compute unit takes to widen the narrow operands of a tile of `c`."""
    lines = sum(own.lines for own in c.operands if bits_of(own.stored) <= 8 < bits_of(own.dtype))
    lanes = 64 if c.target.family == "cdna" else 128
    return lines * c.tile.k * _WIDENING_INSTRUCTIONS / lanes


def _step_cycles(c: BlockGemm, together: Number, rates: PortableRates) -> Number:
    """What one K tile takes of a compute unit that holds so many blocks together."""
    m, n, k = c.tile
    # A compute unit has four matrix pipes, and a wave uses one.
    pipes = minimum(together * (c.multiplying_waves / 4), 1)
    lines = m * c.waves.n, n * c.waves.m
    fragments = (c.as_a_lines(*lines) if c.is_microscaled else sum(lines)) * k * c.a_bytes
    # A narrow access costs as much to issue as a wide one.
    moved = sum(operand.lines * k * VECTOR_BYTES / operand.vector for operand in c.operands)
    scale = c.operands[0].scale
    scaling = m * n * k / scale.depth / 1e3 * rates.scaling if scale else 0
    # One tile is in flight for each wave group of each block.
    return rates.step / together + slowest(
        (2 * m * n * k / _peak_rate(c) * rates.multiply + scaling + widening_cycles(c)) / pipes,
        (fragments + moved) / c.target.bank_row_bytes * rates.shared,
        moved / 1e3 * rates.load,
        rates.latency / c.wave_groups / together,
    )


def _skinny_cycles(c: BlockGemm, k_tiles: Number, together: Number, rates: PortableRates) -> Number:
    """What a block's loop takes of a compute unit: its loads, or its round trips to memory."""
    at_once = c.wave_groups * c.stages
    trips = ceil_div(k_tiles, at_once)
    loaded = k_tiles * _wave_bytes(c) * c.waves.m * c.waves.n
    multiplied = trips * at_once * 2 * c.tile.m * c.tile.n * c.tile.k
    return slowest(
        trips * _TRIP_MICROSECONDS * c.target.gigahertz * 1e3 / together,
        loaded / 1e3 * rates.load,
        multiplied / _peak_rate(c) * rates.multiply + k_tiles * widening_cycles(c) * c.waves.m,
    )


def bytes_per_microsecond(target: Target) -> float:
    """The memory bandwidth that a kernel can sustain on the `target`."""
    return target.terabytes_a_second * 1e6 * _SUSTAINED_BANDWIDTH


def portable_busy(
    c: BlockGemm,
    items: Number,
    k_tiles: Number,
    compute_units: Number,
    rates: PortableRates = PORTABLE,
) -> Number:
    """The microseconds that the busiest of the `compute_units` works, by the fitted `rates`.

    The block GEMM `c` has so many `items` (output tiles, times split-K slices) of `k_tiles` steps
    each.
    """
    most = ceil_div(items, compute_units)
    together = maximum(minimum(most, resident_blocks(c)), 1)
    mean = maximum(items / compute_units, minimum(most, 1))
    blocks = (most * rates.last_round + mean) / (rates.last_round + 1)
    store = c.tile.m * c.tile.n * VECTOR_BYTES / c.vector.c / 1e3 * rates.store
    if c.is_skinny:
        loop = _skinny_cycles(c, k_tiles, together, rates)
    else:
        loop = k_tiles * _step_cycles(c, together, rates)
    block = loop + store + rates.start / together
    return blocks * block / (c.target.gigahertz * 1e3)
