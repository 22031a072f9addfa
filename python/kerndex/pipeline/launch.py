"""The limits on a block and on a grid, which hold for every op."""

from collections.abc import Iterator
from typing import Any

from kerndex.config import Fault, Run
from kerndex.formula import Number, Rule, ceil_div, maximum, where
from kerndex.keys import Integer, key
from kerndex.limits import MAX_EXTENT
from kerndex.targets import Target

_MAX_THREADS = 1024
MAX_CLUSTER = 8
_SMS_PER_GPC = 16
# The shared memory that CUDA takes for each block, and the step in which it hands that out.
_RESERVED_BYTES, _GRANULE_BYTES = 1024, 128


def block_size_key() -> Any:
    """The manifest key with which an entry may state its threads, to have them checked."""
    return key(
        Integer(0, 4096), "Threads a block, all waves counted. Checked if given.", 0, tag=None
    )


def block_faults(target: Target, threads: int, block_size: int) -> Iterator[Fault]:
    """A block's `threads` must suit the `target`, and equal `block_size` unless that is 0."""
    if threads > _MAX_THREADS:
        most = _MAX_THREADS // target.wave_size
        yield Fault(
            "waves",
            f"these waves make {threads} threads, and {_MAX_THREADS} is the most; use {most} "
            "waves or fewer in all",
        )
    if block_size not in (0, threads):
        yield Fault(
            "block_size",
            f"block_size is {block_size}, but these waves make {threads} threads; use "
            f"block_size: {threads}",
        )


def grid_rule(target: Target, blocks: Number, threads: int) -> Rule:
    """The `target` must be able to launch so many `blocks` of so many `threads`."""
    # HIP counts a grid's threads in 32 bits, and CUDA its blocks in 31.
    most = (2**32 - 1) // threads if target.vendor == "amd" else MAX_EXTENT
    return Rule("limit", blocks <= most, f"it would launch {blocks} blocks, and {most} is the most")


def extent_rule(*extents: Number) -> Rule:
    """Each of the `extents` must fit a 32-bit index."""
    longest = maximum(*extents)
    return Rule("limit", longest <= MAX_EXTENT, f"an extent of {longest} is past {MAX_EXTENT}")


def no_split_k_rule(run: Run) -> Rule:
    """For a kernel that applies an activation to whole sums: the `run` must not split K."""
    return Rule(
        "limit", run.k_batch == 1, f"k_batch is {run.k_batch}, but the activation needs all of K"
    )


def fair_shared_bytes(target: Target, blocks: Number, compute_units: Number) -> Number:
    """The least shared memory that keeps an SM of the `target` to its share of so many `blocks`.

    With PDL, blocks start wherever there is room first, and so crowd onto a few of the
    `compute_units`.
    """
    share = maximum(ceil_div(blocks, compute_units), 1)
    return (target.shared_bytes + _RESERVED_BYTES) // (share + 1) + _GRANULE_BYTES - _RESERVED_BYTES


def resident_clusters(compute_units: Number, blocks: Number) -> Number:
    """How many clusters of so many `blocks` run at once on so many `compute_units` (SMs).

    A cluster lies in one GPC. An H100's GPCs have 16 or 18 SMs, but one may have only 8.
    """
    full_gpcs = compute_units // _SMS_PER_GPC - 1
    in_gpcs = full_gpcs * (_SMS_PER_GPC // blocks) + _SMS_PER_GPC // 2 // blocks
    return maximum(where(blocks > 2, in_gpcs, compute_units // blocks), 1)
