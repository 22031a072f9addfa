"""What the GPU benchmarks share: checking, timing against the fastest peer, and the table."""

import argparse
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import kerndex
from kerndex.bench.timing import device_microseconds
from kerndex.targets import TARGETS

Call = Callable[[Any], Any]
# What a race takes unless its script says otherwise.
_effort: dict[str, Any] = {}


class Row(NamedTuple):
    shape: str
    ours: float
    peer: str
    theirs: float
    note: str


def library_from_command_line(description: str | None) -> kerndex.Library:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--library", default="build", help="a build of the shipped manifests")
    parser.add_argument("--brief", action="store_true", help="15 turns of 3 ms, not 21 of 10")
    options = parser.parse_args()
    if options.brief:
        _effort.update(rounds=15, milliseconds_a_turn=3.0)
    library = kerndex.load(options.library)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    return library


def fp8_of(lib: kerndex.Library) -> str | None:
    """The 8-bit float that the GPU multiplies, if any."""
    instructions = TARGETS[lib.runnable_targets()[0]].instructions
    return next((dtype for dtype in instructions if dtype.startswith("fp8")), None)


def check_rows(found: Any, exact: Any, tolerance: float = 2**-7) -> None:
    """Each row's error, against that row's norm. NaN never passes."""
    error = (found.float() - exact).norm(dim=-1) / exact.norm(dim=-1).clamp_min(1e-30)
    if not bool((error < tolerance).all()):
        raise SystemExit(f"wrong result: a row is off by {error.max():.2e} of its norm")


def race(
    shape: str,
    ours: Call,
    peers: Mapping[str, Call],
    sets: Sequence[Any],
    note: str = "",
    **effort: Any,
) -> Row:
    # The memory of earlier graphs cannot be reclaimed during a capture.
    torch.cuda.empty_cache()
    times = device_microseconds({"kerndex": ours, **peers}, sets, **_effort | effort)
    fastest = min(peers, key=times.__getitem__)
    return Row(shape, times["kerndex"], fastest, times[fastest], note)


def print_family(name: str, rows: Iterable[Row]) -> None:
    print(f"\n| {name} | kerndex µs | Peer | Its µs | Ratio | |\n|---|---|---|---|---|---|")
    ratios = {}
    for shape, ours, peer, theirs, note in rows:
        ratios[shape] = theirs / ours
        print(
            f"| {shape} | {ours:.1f} | {peer} | {theirs:.1f} | {ratios[shape]:.2f} | {note} |",
            flush=True,
        )
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"\n{name}: geometric mean {mean:.3f}; worst {ratios[worst]:.3f}, at {worst}")
