"""Counts LDS bank conflicts in the matrix loops, on the emulator.

    python benchmarks/amd_banks.py [MANIFEST]

Prints each instance's LDS cycles for one step of its loops; by default, each distinct tuned loop's.
"""

import argparse
import ctypes
import dataclasses
import itertools
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import kerndex
from amd_counts import is_tuned, ones
from kerndex.build import build
from kerndex.dtypes import bits_of
from kerndex.manifest import manifest_text, read_manifests
from kerndex.ops import op_named
from kerndex.ops.base import Case
from kerndex.signature import replace
from kerndex.targets import EMULATED
from kerndex.verify import check_case

# One of each generation. The other Radeons compile the same sources as these.
GENERATIONS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
_OPERANDS = ("a", "b", "g", "q", "kv")
_LOOP_KEYS = (
    *("tile", "tile_o", "waves", "wave_groups", "stages", "pipeline", "_dim"),
    *("direct_loads", "shuffled", "transposed", "shared_kv"),
)


class Cycles(NamedTuple):
    needed: int
    conflicts: int


def _expert_steps(c: Any) -> dict[str, int]:
    if c.on_chip:
        # A block's share of I cannot grow. Steps back count its loop over that share.
        return {"hidden": -c.down_tile.n, "intermediate": -c.down_tile.k}
    return {
        "hidden": math.lcm(c.tile.k, c.down_tile.n),
        "intermediate": math.lcm(c.tile.n, c.down_tile.k),
    }


# For each op, the extents that its main loops run along, and a whole number of tiles of each.
_STEPS: dict[str, Callable[[Any], dict[str, int]]] = {
    "gemm": lambda c: {"k": c.tile.k},
    "gemm_gemm": lambda c: {"n": c.tile.n},
    "attention": lambda c: {"max_seqlen_k": c.tile.n},
    "fused_moe": _expert_steps,
}


def tuned_loops() -> list[kerndex.Instance]:
    """A shipped instance for each pattern of LDS accesses. Fallbacks move single elements."""
    loops: dict[object, kerndex.Instance] = {}
    for instance in read_manifests():
        if instance.op in _STEPS and instance.target in GENERATIONS and is_tuned(instance):
            params = instance.params
            operands = [bits_of(params["dtypes"][x]) for x in _OPERANDS if x in params["dtypes"]]
            shape = [value for name, value in params.items() if name.endswith(_LOOP_KEYS)]
            pattern = instance.op, instance.target, operands, params.get("layouts", "")[:-1], shape
            loops.setdefault(repr(pattern), instance)
    return list(loops.values())


def _attend_with_shared_kv(library: kerndex.Library, instance: kerndex.Instance, p: Any) -> None:
    """Runs the kernel that MLA takes, whose v is the first columns of k."""
    q = ones(p.dtype, 1, p.max_seqlen_q, 1, p.head_dim)
    k = ones(p.kv_dtype, 1, p.max_seqlen_k, 1, p.head_dim)
    where: dict[str, Any] = {"target": instance.target, "instance": instance.id}
    library.attention(q, k, k[..., : p.v_dim], k_batch=1, **where)


def _cycles(library: kerndex.Library, instance: kerndex.Instance, case: Case[Any]) -> Cycles:
    target = instance.config.target
    count, cycles = library.native(instance.target).api.kdx_emulate_banks, (ctypes.c_ulong * 2)()
    count(cycles, target.family.encode(), target.generation)
    try:
        if faults := check_case(library, instance, case):
            raise SystemExit(f"{instance.id}: {faults[0]}")
        if "shared_kv" in instance.kernels:
            _attend_with_shared_kv(library, instance, case.problem)
    finally:
        count(None, None, 0)
    return Cycles(*cycles)


def _step_cycles(library: kerndex.Library, instance: kerndex.Instance) -> Cycles:
    """The difference along each of the loops' extents in turn leaves out all but the loops."""
    case = next(iter(op_named(instance.op).cases(instance.config)))
    steps, needed, conflicts = _STEPS[instance.op](instance.config), 0, 0
    for taken in itertools.product((0, 1), repeat=len(steps)):
        stated = vars(case.problem)
        extents = {x: stated[x] + more * steps[x] for x, more in zip(steps, taken, strict=True)}
        longer = dataclasses.replace(case, problem=replace(case.problem, **extents))
        found, sign = _cycles(library, instance, longer), (-1) ** taken.count(0)
        needed, conflicts = needed + sign * found.needed, conflicts + sign * found.conflicts
    return Cycles(needed, conflicts)


def loop_cycles(instances: Iterable[kerndex.Instance]) -> dict[kerndex.Instance, Cycles]:
    """For a block, and one step of its loops."""
    entries = defaultdict(list)
    for instance in instances:
        entries[instance.op].append({"targets": instance.target} | instance.params)
    targets = sorted({EMULATED + entry["targets"] for own in entries.values() for entry in own})
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "loops.yaml")
        manifest.write_text("---\n".join(manifest_text(op, own) for op, own in entries.items()))
        build(manifest, targets=targets, out=folder)
        library = kerndex.load(folder)
        return {instance: _step_cycles(library, instance) for instance in library.instances()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("manifest", nargs="?", type=Path)
    file = parser.parse_args().manifest
    counted = loop_cycles(read_manifests(file) if file else tuned_loops())
    for loop, (needed, conflicts) in counted.items():
        print(f"{loop.id}: {needed} cycles, and {conflicts} more from conflicts")
    sys.exit(any(cycles.conflicts for cycles in counted.values()))
