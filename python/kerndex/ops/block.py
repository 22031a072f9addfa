"""The limits on a block and on a grid, which hold for every op."""

from collections.abc import Iterator
from typing import Any

from kerndex.formula import Number, Rule
from kerndex.keys import Integer, key
from kerndex.ops.access import MAX_EXTENT
from kerndex.ops.base import Fault
from kerndex.targets import Target

_MAX_THREADS = 1024


def block_size_key() -> Any:
    return key(
        Integer(0, 4096), "Threads a block, all waves counted. Checked if given.", 0, tag=None
    )


def block_faults(target: Target, threads: int, block_size: int) -> Iterator[Fault]:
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
    # HIP counts a grid's threads in 32 bits, and CUDA its blocks in 31.
    most = (2**32 - 1) // threads if target.vendor == "amd" else MAX_EXTENT
    return Rule("limit", blocks <= most, f"it would launch {blocks} blocks, and {most} is the most")
