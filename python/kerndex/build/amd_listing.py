"""Reads an AMD kernel's machine code, from the listing that the build hands to the assembler."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kerndex.build.objects import CachedObject
from kerndex.build.sources import kernel_source
from kerndex.build.toolchain import kernel_recipe
from kerndex.instance import Instance
from kerndex.targets import TARGETS

MATRIX = ("v_mfma", "v_wmma")
_BARRIERS = ("s_barrier", "s_barrier_signal")
# These move data between lanes, and touch no memory.
_BETWEEN_LANES = ("ds_bpermute", "ds_permute", "ds_swizzle")
_LOAD = re.compile(r"(buffer|global|flat)_load")
_WIDE_LOAD = re.compile(r"\w+_(?:dwordx([234])|b(64|96|128))\b")
_DIRECT_LOAD = re.compile(r"buffer_load\w+ .* lds\b|global_load_lds")
# RDNA 4 has waits of its own. Where one combines two counts, that of LDS is its low byte.
_LOAD_WAIT = re.compile(r"s_waitcnt .*vmcnt\((\d+)\)|s_wait_loadcnt(_dscnt)? (\w+)")
_LDS_DONE = re.compile(
    r"s_waitcnt .*lgkmcnt\(0\)|s_wait_dscnt 0x0$|s_wait_\w+cnt_dscnt 0x(0|\w+00)$"
)
_LOADS_DONE = re.compile(r"s_waitcnt .*vmcnt\(0\)")
_ROUNDS_TO_SETTLE = 8
_BLOCK = re.compile(r"\.L(BB\d+_\d+):|; (%bb\.\d+):")
_JUMP = re.compile(r"\.L(BB\d+_\d+)")


def listing(instance: Instance, cache: Path, preamble: str = "") -> str:
    """The assembly of an AMD `instance`, compiled in `cache` with `preamble` before its source."""
    target = TARGETS[instance.target]
    recipe = replace(kernel_recipe(target), suffix=".s", finishing=())
    compiled = CachedObject(cache, preamble + kernel_source(instance, target), recipe, ".hip")
    if compiled.record() is None:
        cache.mkdir(parents=True, exist_ok=True)
        compiled.compile()
    return compiled.path.read_text()


def is_load(instruction: str) -> bool:
    """Whether `instruction` reads global memory for each lane."""
    return bool(_LOAD.match(instruction))


def is_direct_load(instruction: str) -> bool:
    """Whether `instruction` copies from global memory straight into LDS."""
    return bool(_DIRECT_LOAD.match(instruction))


def _loads_left_by(instruction: str) -> int | None:
    """For a wait on global loads, how many it lets stay in flight."""
    if not (wait := _LOAD_WAIT.match(instruction)):
        return None
    return int(wait[1]) if wait[1] else int(wait[3], 0) >> (8 if wait[2] else 0)


class Counts(NamedTuple):
    """Of a sequence of instructions as one wave executes it.

    A narrow load brings a lane 4 bytes or fewer. A drain is a wait for a load that was issued
    after the last matrix instruction. The wave then sits out memory's whole latency, and as loads
    return in order, so do all that it had asked for ahead.
    """

    instructions: int
    matrix: int
    loads: int
    narrow_loads: int
    drains: int
    # The most bytes that a lane has on their way at once. A narrow load counts as 4.
    bytes_in_flight: int


def _bytes_of(load: str) -> int:
    wide = _WIDE_LOAD.match(load)
    return 4 if not wide else 4 * int(wide[1]) if wide[1] else int(wide[2]) // 8


def count(instructions: Sequence[str], repeats: bool = False) -> Counts:
    """Counts `instructions`. With `repeats` they are a loop, counted in its steady state."""
    in_flight: list[int] = []
    # `exposed` counts the newest loads, whose latency nothing has covered yet.
    exposed, drains, peak = 0, 0, 0
    for _ in range(_ROUNDS_TO_SETTLE if repeats else 1):
        drains = 0
        for line in instructions:
            if is_load(line):
                in_flight.append(_bytes_of(line))
                exposed, peak = exposed + 1, max(peak, sum(in_flight))
            elif line.startswith(MATRIX):
                exposed = 0
            elif (left := _loads_left_by(line)) is not None:
                if left < exposed:
                    exposed, drains = 0, drains + 1
                del in_flight[: max(len(in_flight) - left, 0)]
    loads = [_bytes_of(line) for line in instructions if is_load(line)]
    matrix = sum(line.startswith(MATRIX) for line in instructions)
    return Counts(len(instructions), matrix, len(loads), loads.count(4), drains, peak)


@dataclass(eq=False)
class _Block:
    """A basic block. The compiler's comments say which loops it is in, each named by its header."""

    name: str
    start: int
    lines: list[str] = field(default_factory=list)
    loop: str | None = None
    inner_loops: list[str] = field(default_factory=list)


class Kernel:
    """One kernel of a listing.

    Args:
        text: The listing.
        symbol: The kernel's name in it.
    """

    def __init__(self, text: str, symbol: str) -> None:
        body, _, after = text.partition(f"\n{symbol}:")[2].partition("\n.Lfunc_end")
        self.instructions: list[str] = []
        self._blocks = [_Block("entry", 0)]
        for line in body.splitlines():
            if label := _BLOCK.match(line):
                self._blocks.append(_Block(label[1] or label[2], len(self.instructions)))
            block = self._blocks[-1]
            code, _, comment = (part.strip() for part in line.partition(";"))
            if "Loop Header" in comment:
                block.loop = block.name
            elif header := re.search(r"in Loop: Header=(\w+)", comment):
                block.loop = header[1]
            block.inner_loops += re.findall(r"Child Loop (\w+)", comment)
            if code and not code.startswith(".") and not code.endswith(":"):
                block.lines.append(code)
                self.instructions.append(code)
        if not self.instructions:
            raise ValueError(f"the listing has no kernel {symbol}")
        self._named = {block.name: block for block in self._blocks}
        occupancy = re.search(r"; Occupancy: (\d+)", after)
        # What registers and LDS allow, by the compiler's own reckoning.
        self.waves_per_simd = int(occupancy[1]) if occupancy else None

    def jump_from(self, place: int) -> int | None:
        """Where the instruction at index `place` may jump, if it is a branch."""
        line = self.instructions[place]
        if line.startswith("s_setpc"):
            # A far jump, whose label is in the additions before it.
            line = " ".join(self.instructions[max(place - 4, 0) : place])
        elif not line.startswith(("s_branch", "s_cbranch")):
            return None
        label = _JUMP.search(line)
        return self._named[label[1]].start if label else None

    def _successors(self, place: int) -> list[int]:
        jump = self.jump_from(place)
        ends = self.instructions[place].startswith(("s_branch", "s_setpc", "s_endpgm"))
        following = [] if ends or place + 1 == len(self.instructions) else [place + 1]
        return following if jump is None else [*following, jump]

    @cached_property
    def _loops(self) -> dict[int, set[int]]:
        """The start and the places of each loop that multiplies, and holds no other that does."""
        multiplying = {
            block.loop
            for block in self._blocks
            if block.loop and any(line.startswith(MATRIX) for line in block.lines)
        }
        return {
            header.start: {
                place
                for block in self._blocks
                if block.loop in (header.name, *header.inner_loops)
                for place in range(block.start, block.start + len(block.lines))
            }
            for header in self._blocks
            if header.name in multiplying and multiplying.isdisjoint(header.inner_loops)
        }

    def outside_loops(self, places: Iterable[int]) -> list[str]:
        """The instructions at those of `places` that are in none of `loops`."""
        inside = set().union(*self._loops.values())
        return [self.instructions[place] for place in places if place not in inside]

    @cached_property
    def loops(self) -> list[list[str]]:
        """One round of each innermost loop of matrix instructions.

        The round takes every branch that multiplies or loads, and otherwise the shortest way.
        That skips rare work, such as masking a last, partial tile of K.
        """
        return [self._round(start, places) for start, places in self._loops.items()]

    def _round(self, start: int, places: set[int]) -> list[str]:
        # For each place, the score of the best way from it back to the start, and its next step.
        best: dict[int, tuple[tuple[int, int, int], int]] = {}
        stack, seen = [start], {start}
        while stack:
            place = stack[-1]
            onward = [step for step in self._successors(place) if step in places]
            if unseen := [step for step in onward if step not in seen]:
                seen.add(unseen[0])
                stack.append(unseen[0])
                continue
            stack.pop()
            ways = [(best[step][0], step) for step in onward if step in best]
            if ways := ways + [((0, 0, 0), start)] * (start in onward):
                (matrix, loads, brevity), step = max(ways)
                line = self.instructions[place]
                score = matrix + line.startswith(MATRIX), loads + is_load(line), brevity - 1
                best[place] = score, step
        way = [start]
        while (step := best[way[-1]][1]) != start:
            way.append(step)
        return [self.instructions[place] for place in way]

    def main_loop(self) -> list[str]:
        """The one of `loops` with the most matrix instructions, or an empty list."""
        return max(self.loops, key=lambda loop: count(loop).matrix, default=[])

    def figures(self) -> dict[str, float]:
        """What a library's catalog says of this kernel, beside its registers."""
        found: dict[str, float] = {}
        if self.waves_per_simd is not None:
            found["waves_per_simd"] = self.waves_per_simd
        if loops := [count(loop, repeats=True) for loop in self.loops]:
            main = count(self.main_loop())
            found["instructions_per_mfma"] = round(main.instructions / main.matrix, 1)
            narrowest = max(loops, key=lambda loop: 2 * loop.narrow_loads - loop.loads)
            found["wide_loads"] = narrowest.loads - narrowest.narrow_loads
            found["narrow_loads"] = narrowest.narrow_loads
            found["drains"] = max(loop.drains for loop in loops)
        return found

    @property
    def barriers(self) -> list[int]:
        """The index of each barrier."""
        return [at for at, line in enumerate(self.instructions) if line.split()[0] in _BARRIERS]

    def early_barriers(self) -> dict[int, str]:
        """Each barrier that some path reaches with LDS still being read or written, and by what."""
        accesses = {
            place
            for place, line in enumerate(self.instructions)
            if line.startswith("ds_") and not line.startswith(_BETWEEN_LANES)
        }
        loads = {place for place, line in enumerate(self.instructions) if is_direct_load(line)}
        early: dict[int, str] = {}
        for starts, done in ((accesses, _LDS_DONE), (loads, _LOADS_DONE)):
            unfinished, waiting = {place: place for place in starts}, list(starts)
            while waiting:
                place = waiting.pop()
                for following in self._successors(place):
                    if following not in unfinished and not done.match(self.instructions[following]):
                        unfinished[following] = unfinished[place]
                        waiting.append(following)
            early |= {
                place: self.instructions[unfinished[place]]
                for place in self.barriers
                if place in unfinished
            }
        return early
