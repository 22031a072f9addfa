"""How long an attention instance should take: its steps through the keys, and its traffic."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.tiling import DENSE, PACKED, Settings, partial_bytes, settings
from kerndex.pipeline.cost import (
    LAUNCH_MICROSECONDS,
    MASK_SHARE,
    PORTABLE,
    bytes_per_microsecond,
    overlapped,
)
from kerndex.pipeline.launch import resident_clusters

# Round figures for the portable pipeline. They rank instances and splits, and fit no card.
_TRIP_MICROSECONDS = 1.0
_TRIPS_TO_START = 3
_CYCLES_A_SCORE, _BARRIER_CYCLES = 0.15, 100
_COMBINE_MICROSECONDS_A_SLICE = 0.1
# The host cannot see the lengths. This is the odds that the longest sequence is left running alone.
_STRAGGLER = 0.25
# More blocks than fill the card this many times gain nothing from a further split.
_ENOUGH_ROUNDS = 8


class _WgmmaRates(NamedTuple):
    """Fitted to timings on an H100, and so in cycles of a clock that it does not sustain."""

    # In a step: a cycle of the tensor cores at their peak, a score, an fp8 element that is widened,
    multiply: float = 1.15
    score: float = 0.02
    widen: float = 0.015
    # and the barriers.
    step: float = 150.0
    # One warpgroup has no other to multiply during its softmax.
    alone: float = 1.35
    # As _STRAGGLER. Blocks that claim their items leave little to wait for.
    straggler: float = 0.05


_WGMMA = _WgmmaRates()
# The skinny pipeline on an H100: the most that one block loads, and its start and its end.
_SKINNY_BYTES_A_MICROSECOND, _SKINNY_BLOCK_MICROSECONDS = 1e5, 2.5
# It does not balance sequences. If they may be longer than this, that costs it _STRAGGLER.
_SHORT_KEYS = 4096


def _resident_blocks(c: AttentionConfig) -> int:
    register_file = 65536 if c.target.family == "hopper" else 131072
    pool = c.target.shared_bytes * (2 if c.target.family == "rdna" else 1)
    by_registers = register_file // ((c.registers_per_lane + 80) * c.threads)
    return max(min(pool // (c.shared_kv_bytes or c.shared_bytes), by_registers), 1)


def _step_microseconds(c: AttentionConfig) -> float:
    """What one tile of keys takes of a compute unit that has enough waves."""
    rows, keys, _ = c.tile
    columns = c.head_dim + c.v_dim
    multiply = 2 * rows * keys * columns / c.target.f16_rate * PORTABLE.multiply
    softmax = rows * keys * c.waves.n * _CYCLES_A_SCORE
    shared = bytes_of(keys * columns, c.dtypes.q) * (c.waves.m + 1) / 128
    # A narrow access costs as much to issue as a wide one.
    loaded = (
        keys * columns * VECTOR_BYTES if c.vector == 1 else bytes_of(keys * columns, c.dtypes.kv)
    )
    cycles = overlapped(multiply + softmax, max(shared, loaded / 1e3 * PORTABLE.load))
    cycles += _BARRIER_CYCLES * (3 - c.stages + (c.waves.n > 1))
    return float(cycles / (c.target.gigahertz * 1e3))


def _mean_keys(c: AttentionConfig, p: Any, s: Settings) -> Number:
    """The keys that a row tile goes through."""
    keys = where(
        p.form == PACKED, minimum(p.k_tokens / maximum(p.batch, 1), s.longest_k), s.longest_k
    )
    tokens = minimum(c.tile.m / s.packed_heads, s.longest_q)
    right = where(p.causal, 0, where(p.window_right < 0, keys, p.window_right))
    hidden = maximum(minimum(s.longest_q, keys) - tokens - right, 0) / 2
    return minimum(keys - hidden, where(p.window_left < 0, keys, p.window_left + right + tokens))


class _Compute(NamedTuple):
    """In microseconds: a compute unit's work, and the likely wait for one long sequence."""

    busy: Number
    straggler: Number
    # The blocks that the card runs at once.
    room: Number


def _portable_compute(c: AttentionConfig, run: Run, blocks: Number, keys: Number) -> _Compute:
    step, steps = _step_microseconds(c), ceil_div(keys, c.tile.n * run.k_batch)
    room = run.compute_units * _resident_blocks(c)
    # A unit is bound by its work, or by its blocks' round trips to memory.
    alone = max(step * max(4 / (c.waves.m * c.waves.n), 1), _TRIP_MICROSECONDS)
    waiting = ceil_div(blocks, room) * (steps * alone + _TRIPS_TO_START * _TRIP_MICROSECONDS)
    busy = maximum(ceil_div(blocks, run.compute_units) * (steps + 1) * step, waiting)
    return _Compute(busy, _STRAGGLER * keys / c.tile.n * alone, room)


def _wgmma_compute(c: AttentionConfig, p: Any, run: Run, items: Number, keys: Number) -> _Compute:
    scores, columns = c.tile.m * c.tile.n, c.head_dim + c.v_dim
    cycles = 2 * scores * columns / c.target.f16_rate * _WGMMA.multiply
    cycles = (cycles + scores * _WGMMA.score + _WGMMA.step) * (
        _WGMMA.alone if c.waves.m == 1 else 1
    )
    cycles += c.tile.n * columns * _WGMMA.widen * (c.dtypes.kv != c.dtypes.q)
    step = cycles / (c.target.gigahertz * 1e3)
    # Each edge of a mask wastes half a tile on average, and an item's start and end take a step.
    edges = (p.causal | (p.window_right >= 0)) + (p.window_left >= 0)
    tiles = where(edges, keys / c.tile.n + edges / 2, ceil_div(keys, c.tile.n))
    busy = ceil_div(items, run.compute_units) * (maximum(tiles / run.k_batch, 1) + 1) * step
    return _Compute(busy, _WGMMA.straggler * tiles * step, run.compute_units)


def _skinny_compute(c: AttentionConfig, run: Run, blocks: Number, keys: Number) -> _Compute:
    loaded = bytes_of(c.tile.n * (c.head_dim + c.v_dim), c.dtypes.kv)
    step = max(loaded / _SKINNY_BYTES_A_MICROSECOND, _TRIP_MICROSECONDS / c.stages)
    block = ceil_div(keys, c.tile.n * run.k_batch) * step + _SKINNY_BLOCK_MICROSECONDS
    room = resident_clusters(run.compute_units, run.k_batch) * run.k_batch
    return _Compute(ceil_div(blocks, room) * block, 0, room)


def estimate(c: AttentionConfig, p: Any, run: Run) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`."""
    s = settings(c, p, run)
    keys = _mean_keys(c, p, s)
    blocks = s.all_row_tiles * (p.heads // s.packed_heads) * run.k_batch
    if c.is_wgmma:
        busy, straggler, room = _wgmma_compute(c, p, run, blocks, keys)
    else:
        compute = _skinny_compute if c.is_skinny else _portable_compute
        busy, straggler, room = compute(c, run, blocks, keys)
    columns = p.head_dim + p.v_dim
    tokens = where(p.form == DENSE, p.batch * p.max_seqlen_q, p.q_tokens)
    traffic = bytes_of(p.batch * keys * p.kv_heads * columns, c.dtypes.kv)
    traffic += bytes_of(tokens * p.heads * columns, c.dtypes.q)
    rate = bytes_per_microsecond(c.target)

    is_split, varies = run.k_batch > 1, p.form != DENSE
    combine = 2 * partial_bytes(c, p, s) / rate + run.k_batch * _COMBINE_MICROSECONDS_A_SLICE
    may_differ = varies & (p.batch > 1)
    if c.is_skinny:
        microseconds = overlapped(busy, traffic / rate, LAUNCH_MICROSECONDS)
        microseconds *= 1 + _STRAGGLER * (may_differ & (keys > _SHORT_KEYS))
    else:
        start = LAUNCH_MICROSECONDS * (1 + varies + is_split)
        start += where(is_split, combine, straggler * may_differ)
        microseconds = overlapped(busy, traffic / rate, start)
    is_wanted = (blocks <= _ENOUGH_ROUNDS * room) | (varies & (run.k_batch <= 2))
    return Estimate(
        microseconds * (1 + MASK_SHARE * sum(c.switches.values())),
        c.split_keys and is_wanted & (run.k_batch <= keys / c.tile.n),
    )
