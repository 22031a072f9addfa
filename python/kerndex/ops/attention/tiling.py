"""How a problem is divided among blocks, and the workspace that this takes."""

from typing import Any, NamedTuple

from kerndex.config import Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, root, where
from kerndex.ops.attention.config import AttentionConfig
from kerndex.ops.attention.problem import FORMS

DENSE, PACKED, PAGED = range(len(FORMS))
# As in templates/attention/: a Work, and what a PartialRow holds after its sums.
_WORK_BYTES, _DENOMINATOR_FLOATS = 32, 4
# wgmma: the counter of claimed items, padded; the fewest keys that TMA takes from a page; and the
# keys and values that blocks may be reading at once, and still find in L2.
_CLAIMED_BYTES, LEAST_BOX_KEYS, _SECTION_BYTES = 16, 16, 2**24


class Settings(NamedTuple):
    """What the launcher needs."""

    threads: Number
    shared_bytes: Number
    shared_kv_bytes: Number
    k_batch: Number
    # The query heads that share a tile, and the tiles that the longest sequence's rows take.
    packed_heads: Number
    row_tiles: Number
    # No sequence is longer than these, whatever the device's lengths say.
    longest_q: Number
    longest_k: Number
    # The most row tiles there can be in all, and the most slices of those.
    all_row_tiles: Number
    items: Number
    # Whether there is a table of work, and the rows of each item in the workspace, if any.
    is_listed: Number
    partial_rows: Number
    partials_offset: Number
    # 1 / sqrt(head_dim), times 2^48.
    usual_scale: Number
    # The rest are for Hopper's own pipelines, and else 0. See HopperArguments.
    blocks: Number = 0
    cluster: Number = 0
    box_keys: Number = 0
    section: Number = 0
    is_claimed: Number = 0
    claimed_offset: Number = 0


def settings(c: AttentionConfig, p: Any, run: Run) -> Settings:
    """The settings of the instance `c` for the problem's fields `p`, in that `run`."""
    is_dense, packed_heads = p.form == DENSE, p.group if c.pack_gqa else 1
    longest_q = where(is_dense, p.max_seqlen_q, minimum(p.max_seqlen_q, p.q_tokens))
    room = where(p.form == PACKED, p.k_tokens, p.table_columns * p.page_size * (p.pages > 0))
    longest_k = where(is_dense, p.max_seqlen_k, minimum(p.max_seqlen_k, room))
    row_tiles = ceil_div(longest_q * packed_heads, c.tile.m)
    tiles = p.batch * row_tiles
    fewer = minimum(tiles, p.q_tokens * packed_heads // c.tile.m + p.batch)
    is_listed = (p.form != DENSE) * (not c.is_skinny)
    if c.is_wgmma:
        is_listed *= (fewer < tiles) | ((run.k_batch > 1) & (p.batch > 1))
    tiles = where(is_listed, fewer, tiles)
    # The device's scheduler rounds each sequence's slices up.
    items = tiles * (run.k_batch + is_listed * (run.k_batch > 1))
    s = Settings(
        c.threads,
        c.shared_bytes,
        c.shared_kv_bytes,
        run.k_batch,
        packed_heads,
        row_tiles,
        longest_q,
        longest_k,
        tiles,
        items,
        is_listed,
        minimum(longest_q * packed_heads, c.tile.m) * (run.k_batch > 1),
        is_listed * items * _WORK_BYTES,
        2**48 // root(maximum(p.head_dim, 1)),
    )
    if c.is_skinny:
        blocks = items * (p.heads // packed_heads)
        return s._replace(partial_rows=0, blocks=blocks, cluster=run.k_batch)
    return _for_wgmma(c, p, run, s) if c.is_wgmma else s


def _for_wgmma(c: AttentionConfig, p: Any, run: Run, s: Settings) -> Settings:
    head_tiles = p.heads // s.packed_heads
    items = s.items * head_tiles
    # A box lies in one page, and in one tile.
    box_keys: Number = LEAST_BOX_KEYS
    for keys in (2**power * LEAST_BOX_KEYS for power in range(1, 5)):
        if c.tile.n % keys == 0:
            box_keys = where(p.page_size % keys == 0, keys, box_keys)
    head_bytes = bytes_of(maximum(s.longest_k, 1) * (p.head_dim + p.v_dim), c.dtypes.kv)
    section = maximum(_SECTION_BYTES // head_bytes, 1) * (p.group // s.packed_heads)
    is_masked = p.causal | (p.window_left >= 0) | (p.window_right >= 0)
    are_unequal = (p.form != DENSE) | (is_masked & (s.row_tiles > 1))
    is_claimed = are_unequal & (s.all_row_tiles * run.k_batch * head_tiles > run.compute_units)
    return s._replace(
        blocks=minimum(items, run.compute_units),
        box_keys=where(p.form == PAGED, box_keys, c.tile.n),
        section=minimum(section, p.batch * head_tiles),
        is_claimed=is_claimed,
        claimed_offset=s.partials_offset,
        partials_offset=s.partials_offset + is_claimed * _CLAIMED_BYTES,
    )


def partial_bytes(c: AttentionConfig, p: Any, s: Settings) -> Number:
    """The workspace for split keys, for the instance `c`, the fields `p` and the settings `s`."""
    rows = s.items * (p.heads // s.packed_heads) * s.partial_rows
    return bytes_of(rows * (c.v_dim + _DENOMINATOR_FLOATS), "f32")


def arrange(c: AttentionConfig, p: Any, run: Run) -> tuple[Number, Settings]:
    """The workspace's bytes and the settings of the instance `c`, for the fields `p` in a `run`."""
    s = settings(c, p, run)
    return s.partials_offset + partial_bytes(c, p, s), s
