"""How long an attention instance should take: its steps through the keys, and its traffic."""

from typing import Any, NamedTuple

from kerndex.config import Estimate, Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.attention import hopper_cost
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.hopper_cost import FITTED, Load, Rates
from kerndex.ops.attention.tiling import DENSE, PACKED, partial_bytes, settings
from kerndex.pipeline.cost import (
    LAUNCH_MICROSECONDS,
    MASK_SHARE,
    PORTABLE,
    bytes_per_microsecond,
    overlapped,
)

# Round figures for the portable pipeline. They rank instances and splits, and fit no card.
_TRIP_MICROSECONDS = 1.0
_TRIPS_TO_START = 3
_CYCLES_A_SCORE, _BARRIER_CYCLES = 0.15, 100
_COMBINE_MICROSECONDS_A_SLICE = 0.1
# The host cannot see the lengths. This is the odds that the longest sequence is left running alone.
_STRAGGLER = 0.25
# More blocks than fill the card this many times gain nothing from a further split.
_ENOUGH_ROUNDS = 8
# As _STRAGGLER, for wgmma. Blocks that claim their items leave little to wait for.
_WGMMA_STRAGGLER = 0.05
# The skinny pipeline does not balance sequences. This is the fraction that it is expected to lose
# if they may be longer than so many keys.
_UNBALANCED, _SHORT_KEYS = 0.12, 4096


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


def _load(c: AttentionConfig, p: Any, run: Run) -> Load:
    s = settings(c, p, run)
    keys = where(
        p.form == PACKED, minimum(p.k_tokens / maximum(p.batch, 1), s.longest_k), s.longest_k
    )
    tokens = minimum(c.tile.m / s.packed_heads, s.longest_q)
    right = where(p.causal, 0, where(p.window_right < 0, keys, p.window_right))
    hidden = maximum(minimum(s.longest_q, keys) - tokens - right, 0) / 2
    most = minimum(keys, where(p.window_left < 0, keys, p.window_left + right + tokens))
    mean, columns = minimum(keys - hidden, most), p.head_dim + p.v_dim
    queries = where(p.form == DENSE, p.batch * p.max_seqlen_q, p.q_tokens)
    traffic = bytes_of(p.batch * mean * p.kv_heads * columns, c.dtypes.kv)
    traffic += bytes_of(queries * p.heads * columns, c.dtypes.q)
    items = s.all_row_tiles * (p.heads // s.packed_heads) * run.k_batch
    return Load(s, items, mean, most, traffic / 1e6)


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


def _compute(c: AttentionConfig, p: Any, run: Run, load: Load, rates: Rates) -> _Compute:
    if c.is_wgmma:
        busy, row_tile = hopper_cost.wgmma_busy(c, p, run, load, rates)
        return _Compute(busy, _WGMMA_STRAGGLER * row_tile, run.compute_units)
    if c.is_skinny:
        busy = hopper_cost.skinny_busy(c, p, run, load, rates)
        return _Compute(busy, 0, hopper_cost.skinny_room(run))
    return _portable_compute(c, run, load.items, load.keys)


def _amd_microseconds(c: AttentionConfig, p: Any, run: Run, load: Load, busy: Number) -> Number:
    rate, is_split = bytes_per_microsecond(c.target), run.k_batch > 1
    combine = 2 * partial_bytes(c, p, load.s) / rate + run.k_batch * _COMBINE_MICROSECONDS_A_SLICE
    start = LAUNCH_MICROSECONDS * (1 + (p.form != DENSE) + is_split) + is_split * combine
    return overlapped(busy, load.megabytes * 1e6 / rate, start)


def estimate(c: AttentionConfig, p: Any, run: Run, rates: Rates = FITTED) -> Estimate:
    """The time that the instance `c` should take for the problem's fields `p`, in that `run`.

    The `rates` are for Hopper.
    """
    load, varies = _load(c, p, run), p.form != DENSE
    busy, straggler, room = _compute(c, p, run, load, rates)
    if c.target.family == "hopper":
        microseconds = hopper_cost.microseconds(c, p, run, load, busy, rates)
    else:
        microseconds = _amd_microseconds(c, p, run, load, busy)
    may_differ = varies & (p.batch > 1)
    if c.is_skinny:
        microseconds *= 1 + _UNBALANCED * (may_differ & (load.keys > _SHORT_KEYS))
    else:
        microseconds += straggler * (may_differ & (run.k_batch == 1))
    is_wanted = (load.items <= _ENOUGH_ROUNDS * room) | (varies & (run.k_batch <= 2))
    return Estimate(
        microseconds * (1 + MASK_SHARE * sum(c.switches.values())),
        c.split_keys and is_wanted & (run.k_batch <= load.keys / c.tile.n),
    )
