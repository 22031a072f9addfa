"""How a norm instance divides a problem, and how long it should take."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bits_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.norm.config import OPTIONAL, RmsNormConfig
from kerndex.pipeline.launch import fair_shared_bytes
from kerndex.pipeline.quantization import SPANS

_UNUSED_OPTIONS = 0.5
# The most that is prefetched. On an H100, more was evicted before its use once a kernel of
# torch.compile had left its evict-last lines in L2.
_AHEAD_BYTES_PER_UNIT = 36 * 1024


class Rates(NamedTuple):
    """Times are in microseconds. These serve AMD, where nothing could be timed."""

    launch: Number = 1.2
    # What the code for unaligned rows adds to a short kernel.
    unaligned_launch: Number = 0.4
    # A block's trip to memory, each value that a thread holds, and what a residual adds to that.
    round_trip: Number = 0.8
    value: Number = 0.012
    residual_value: Number = 0
    # A reduction across waves; and what a cluster's code and a second block add to it.
    wave_reduction: Number = 0.15
    cluster_code: Number = 0.1
    cluster_reduction: Number = 0.6
    # A compute unit's time to start a wave, and to move a megabyte with 16-byte accesses.
    wave_start: Number = 0.001
    unit: Number = 1e3 / 60
    # The factor on that for unaligned rows.
    unaligned: Number = 1.3
    # The factor on the target's memory bandwidth.
    bandwidth: Number = 0.9
    # The fraction added if all of a tile's columns lie past the row.
    idle: Number = 0
    # The weight of a block's latency, and of a compute unit's rate, beside memory's.
    waiting: Number = 0.5
    issuing: Number = 0.5


# Fitted on an H100 by benchmarks/cost_model.py.
FITTED = Rates(
    launch=0.453, unaligned_launch=0.327, round_trip=0.529, value=0.0267, residual_value=0.00411,
    wave_reduction=0.108, cluster_code=0.418, cluster_reduction=0.482, wave_start=0.0293, unit=16.7,
    unaligned=1.69, bandwidth=1.04, idle=0.148, waiting=0.417, issuing=0.793,
)  # fmt: skip


class Settings(NamedTuple):
    """What norm/launch.cc needs."""

    blocks: Number
    blocks_per_row: Number
    threads: Number
    shared_bytes: Number
    rows_ahead: Number
    # The columns that share a scale, or 0 for all of a row.
    span: Number
    starts_next_early: Number


def blocks_per_row(c: RmsNormConfig, p: Any) -> Number:
    """How many blocks of the instance `c`'s cluster a row of the problem `p` needs."""
    if c.cluster.n == 1:
        return 1
    return minimum(maximum(ceil_div(p.n // c.vector * c.vector, c.tile.n), 1), c.cluster.n)


def blocks(c: RmsNormConfig, p: Any) -> Number:
    """The grid of the instance `c`, for the problem's fields `p`."""
    return ceil_div(p.m, c.tile.m) * blocks_per_row(c, p)


def _bytes_read(c: RmsNormConfig, p: Any) -> Number:
    """For each element: of x, and of any residual."""
    return bits_of(c.dtypes.x) // 8 + c.bits("residual") // 8 * (p.residual_type != 0)


def _shared_bytes(c: RmsNormConfig, p: Any, run: Run) -> Number:
    """A grid that takes over half of the card's room, and not all, is kept from crowding.

    A smaller one gains more from starting beside the kernel before it.
    """
    if c.target.vendor != "nvidia":
        return c.shared_bytes
    grid, units = blocks(c, p), run.compute_units
    crowds = (2 * grid > units * c.resident_blocks) & (grid <= units * (c.resident_blocks - 1))
    return maximum(c.shared_bytes, crowds * fair_shared_bytes(c.target, grid, units))


def arrange(c: RmsNormConfig, p: Any, run: Run) -> tuple[Number, Settings]:
    """The workspace's bytes and the launcher's settings, for the instance `c`, fields `p` and
    `run`.
    """
    # Rows without columns still have statistics and a scale.
    writes = p.n + p.inv_std_out_type + p.y_scale_out_type > 0
    span = sum(int(own) * (p.span == code) for code, own in enumerate(SPANS) if own.isdigit())
    sharing = blocks_per_row(c, p)
    in_flight = run.compute_units * c.resident_blocks * c.tile.m // sharing
    fitting = run.compute_units * _AHEAD_BYTES_PER_UNIT // maximum(p.n * _bytes_read(c, p), 1)
    ahead = minimum(in_flight // 2, maximum(fitting, 1))
    # A larger grid would be crowded onto some compute units by the blocks that wait for it.
    is_small = 2 * blocks(c, p) <= run.compute_units
    shared_bytes = _shared_bytes(c, p, run)
    return 0, Settings(
        blocks(c, p) * writes, sharing, c.threads, shared_bytes, ahead, span, is_small
    )


def estimate(c: RmsNormConfig, p: Any, run: Run, rates: Rates | None = None) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    It is the slowest of memory, a compute unit's own rate, and the latency of each block in turn.
    `rates` are by default those for its target.
    """
    rates = rates or (FITTED if c.target.vendor == "nvidia" else Rates())
    reductions = 1 + (c.centered and not c.uses_welford) + c.quantized
    sweeps = reductions + 1 if c.two_pass else 1
    x_bytes, y_bytes = bits_of(c.dtypes.x) / 8, bits_of(c.dtypes.y) / 8
    residual_bytes = c.bits("residual") / 8
    read = _bytes_read(c, p)
    written = y_bytes + residual_bytes * (p.residual_out_type != 0)
    written += x_bytes * (p.unquantized_out_type != 0)
    # About half of what is read again is still in the cache.
    memory = (
        p.m
        * p.n
        * (read * (sweeps + 1) / 2 + written)
        / (c.target.terabytes_a_second * 1e6 * rates.bandwidth)
    )

    sharing = blocks_per_row(c, p)
    turns = c.tile.m // c.at_once.m
    chunks = maximum(ceil_div(p.n, c.tile.n * sharing), 1) if c.two_pass else 1
    a_reduction = rates.wave_reduction * (c.waves.n > 1)
    if c.cluster.n > 1:
        a_reduction += rates.cluster_code + rates.cluster_reduction * root(sharing - 1)
    a_value = rates.value + rates.residual_value * (p.residual_type != 0)
    a_block = turns * (
        sweeps * chunks * (rates.round_trip + c.values_per_thread * a_value)
        + reductions * a_reduction
    )
    waiting = maximum(blocks(c, p) / (run.compute_units * c.resident_blocks), 1) * a_block

    narrowness = VECTOR_BYTES / (c.vector * x_bytes) * (rates.unaligned if c.unaligned else 1)
    # Lanes that lie along too short a row leave most of each cache line unused.
    scatter = max(64 / (c.lanes.n * c.vector * x_bytes), 1)
    block_bytes = minimum(c.tile.m, p.m) * p.n / sharing * (read * sweeps + written)
    issuing = ceil_div(blocks(c, p), run.compute_units) * (
        block_bytes * narrowness * scatter * (rates.unit / 1e6)
        + c.waves.m * c.waves.n * rates.wave_start
    )

    limit = root(
        memory * memory + rates.waiting * waiting * waiting + rates.issuing * issuing * issuing
    )
    # A branch costs a little, so the instance that does just what is asked wins a tie.
    branches = sum(use == OPTIONAL for use in c.uses.values()) + c.pad_n
    # An instance with the rarer options takes other calls only where nothing else comes near.
    has_options = c.gamma_offset or c.quant_options or c.residual_dtype != c.dtypes.x
    asked = p.gamma_offset_bits + p.span + p.scale_type + p.unquantized_out_type + p.residual_dtype
    unused = has_options and asked == 0
    # Waves past the end of the row hold the registers of rows that could be in flight.
    idle = 0 if c.two_pass else 1 - minimum(p.n / (c.tile.n * sharing), 1)
    limit *= 1 + rates.idle * idle
    start = rates.launch + rates.unaligned_launch * c.unaligned
    return Estimate((start + limit) * (1 + 0.002 * branches + _UNUSED_OPTIONS * unused))
