"""How a norm instance divides a problem, and how long it should take."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bits_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.norm.config import OPTIONAL, RmsNormConfig
from kerndex.pipeline.quantization import SPANS

# In microseconds, from an H100. They serve the other targets too, for want of better.
_LAUNCH = 1.2
_ROUND_TRIP = 0.8
_PER_VALUE = 0.012
_WAVE_REDUCTION = 0.15
_CLUSTER_REDUCTION = 0.6
_WAVE_START = 0.001
# What the code for unaligned rows adds to a short kernel.
_UNALIGNED = 0.4
# Bytes that a compute unit can move in a microsecond, with 16-byte accesses.
_UNIT_RATE = 60e3
_SUSTAINED_BANDWIDTH = 0.9
_UNUSED_OPTIONS = 0.5


class Settings(NamedTuple):
    """What norm/launch.cc needs."""

    blocks: Number
    blocks_per_row: Number
    threads: Number
    shared_bytes: Number
    rows_ahead: Number
    # The columns that share a scale, or 0 for all of a row.
    span: Number


def blocks_per_row(c: RmsNormConfig, p: Any) -> Number:
    """How many blocks of the instance `c`'s cluster a row of the problem `p` needs."""
    if c.cluster.n == 1:
        return 1
    return minimum(maximum(ceil_div(p.n // c.vector * c.vector, c.tile.n), 1), c.cluster.n)


def blocks(c: RmsNormConfig, p: Any) -> Number:
    """The grid of the instance `c`, for the problem's fields `p`."""
    return ceil_div(p.m, c.tile.m) * blocks_per_row(c, p)


def arrange(c: RmsNormConfig, p: Any, run: Run) -> tuple[Number, Settings]:
    """The workspace's bytes and the launcher's settings, for the instance `c`, fields `p` and
    `run`.
    """
    # Rows without columns still have statistics and a scale.
    writes = p.n + p.inv_std_out_type + p.y_scale_out_type > 0
    span = sum(int(own) * (p.span == code) for code, own in enumerate(SPANS) if own.isdigit())
    sharing = blocks_per_row(c, p)
    # Half of the rows in flight. All of them, with a residual, would not stay in L2 until needed.
    ahead = run.compute_units * c.resident_blocks * c.tile.m // (2 * sharing)
    return 0, Settings(blocks(c, p) * writes, sharing, c.threads, c.shared_bytes, ahead, span)


def estimate(c: RmsNormConfig, p: Any, run: Run) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    It is the slowest of memory, a compute unit's own rate, and the latency of each block in turn.
    """
    reductions = 1 + (c.centered and not c.uses_welford) + c.quantized
    sweeps = reductions + 1 if c.two_pass else 1
    x_bytes, y_bytes = bits_of(c.dtypes.x) / 8, bits_of(c.dtypes.y) / 8
    residual_bytes = c.bits("residual") / 8
    read = x_bytes + residual_bytes * (p.residual_type != 0)
    written = y_bytes + residual_bytes * (p.residual_out_type != 0)
    written += x_bytes * (p.unquantized_out_type != 0)
    # About half of what is read again is still in the cache.
    memory = (
        p.m
        * p.n
        * (read * (sweeps + 1) / 2 + written)
        / (c.target.terabytes_a_second * 1e6 * _SUSTAINED_BANDWIDTH)
    )

    sharing = blocks_per_row(c, p)
    turns = c.tile.m // c.at_once.m
    chunks = maximum(ceil_div(p.n, c.tile.n * sharing), 1) if c.two_pass else 1
    a_reduction = _CLUSTER_REDUCTION if c.cluster.n > 1 else _WAVE_REDUCTION * (c.waves.n > 1)
    a_block = turns * (
        sweeps * chunks * (_ROUND_TRIP + c.values_per_thread * _PER_VALUE)
        + reductions * a_reduction
    )
    waiting = maximum(blocks(c, p) / (run.compute_units * c.resident_blocks), 1) * a_block

    narrowness = VECTOR_BYTES / (c.vector * x_bytes) * (1.3 if c.unaligned else 1)
    # Lanes that lie along too short a row leave most of each cache line unused.
    scatter = max(64 / (c.lanes.n * c.vector * x_bytes), 1)
    block_bytes = minimum(c.tile.m, p.m) * p.n / sharing * (read * sweeps + written)
    issuing = ceil_div(blocks(c, p), run.compute_units) * (
        block_bytes * narrowness * scatter / _UNIT_RATE + c.waves.m * c.waves.n * _WAVE_START
    )

    limit = root(memory * memory + 0.5 * (waiting * waiting + issuing * issuing))
    # A branch costs a little, so the instance that does just what is asked wins a tie.
    branches = sum(use == OPTIONAL for use in c.uses.values()) + c.pad_n
    # An instance with the rarer options takes other calls only where nothing else comes near.
    has_options = c.gamma_offset or c.quant_options or c.residual_dtype != c.dtypes.x
    asked = p.gamma_offset_bits + p.span + p.scale_type + p.unquantized_out_type + p.residual_dtype
    unused = has_options and asked == 0
    start = _LAUNCH + _UNALIGNED * c.unaligned
    return Estimate((start + limit) * (1 + 0.002 * branches + _UNUSED_OPTIONS * unused))
