"""Counts LDS bank conflicts in GEMM main loops, on the emulator.

    python benchmarks/amd_banks.py [MANIFEST]

Prints each instance's LDS cycles for a tile of K; by default, each distinct tuned loop's.
"""

import argparse
import ctypes
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import kerndex
from kerndex.build import build
from kerndex.dtypes import DTYPES, bits_of
from kerndex.manifest import manifest_text, read_manifests
from kerndex.targets import EMULATED

# One of each generation. The other Radeons compile the same sources as these.
GENERATIONS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
_LOOP_KEYS = ("tile", "waves", "wave_tile", "wave_groups", "stages", "direct_loads", "shuffled")


class Cycles(NamedTuple):
    needed: int
    conflicts: int


def tuned_loops() -> list[kerndex.Instance]:
    """A shipped instance for each pattern of LDS accesses. Fallbacks move single elements."""
    loops: dict[object, kerndex.Instance] = {}
    for instance in read_manifests():
        if instance.op == "gemm" and instance.target in GENERATIONS:
            c = instance.config
            if min(c.vector.a, c.vector.b) > 1:
                shape = (getattr(c, name) for name in _LOOP_KEYS)
                loops.setdefault(
                    (instance.target, bits_of(c.dtypes.a), c.layouts[:2], *shape), instance
                )
    return list(loops.values())


def _block_cycles(library: kerndex.Library, instance: kerndex.Instance, k_tiles: int) -> Cycles:
    c, (m, n, k) = instance.config, instance.config.tile
    shapes = (m, k * k_tiles), (k * k_tiles, n), (m, n // c.b_parts)
    dtypes, orders = (c.dtypes.a, c.dtypes.b, c.dtypes.c), {"r": "C", "c": "F"}
    a, b, out = (
        np.zeros(shape, DTYPES[dtype].numpy, orders[layout])  # type: ignore[call-overload]
        for shape, dtype, layout in zip(shapes, dtypes, c.layouts, strict=True)
    )
    ds = [np.zeros((m, n), DTYPES[d.dtype].numpy) for d in c.d_tensors]
    fusions = {"ds": ds, "epilogue": c.functor}
    fusions |= {"shuffled": c.shuffled, "gated": c.gated}
    if c.scales == "block":
        fusions["a_scale"] = np.ones((m, k_tiles), np.float32)
        fusions["b_scale"] = np.ones((k_tiles, -(-n // 128)), np.float32)

    count, cycles = library.native(instance.target).api.kdx_emulate_banks, (ctypes.c_ulong * 2)()
    count(cycles, c.target.family.encode(), c.target.generation)
    try:
        library.gemm(
            a, b, out=out, k_batch=1, instance=instance.id, target=instance.target, **fusions
        )
    finally:
        count(None, None, 0)
    return Cycles(*cycles)


def loop_cycles(instances: Iterable[kerndex.Instance]) -> dict[kerndex.Instance, Cycles]:
    """For a block and a tile of K. The difference of two depths leaves out all but the loop."""
    entries = [{"targets": instance.target} | instance.params for instance in instances]
    targets = sorted({EMULATED + entry["targets"] for entry in entries})
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "loops.yaml")
        manifest.write_text(manifest_text("gemm", entries))
        build(manifest, targets=targets, out=folder)
        library = kerndex.load(folder)
        for instance in (i for target in targets for i in library.instances("gemm", target)):
            short, long = (_block_cycles(library, instance, k_tiles) for k_tiles in (2, 4))
            found[instance] = Cycles(*((x - y) // 2 for x, y in zip(long, short, strict=True)))
    return found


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
