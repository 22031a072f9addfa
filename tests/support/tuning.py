"""Library folders that a test may write records into."""

import shutil
import time

import kerndex
from kerndex.select.store import STORE_NAME, Store, Timing, stored

# One small instance of each op beside gemm, which takes any shape.
OTHER_OPS = """\
version: 1
op: grouped_gemm
instances: {targets: gfx942, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
---
version: 1
op: gemm_gemm
instances: {targets: gfx942, tile: 32x32x32, tile_o: 32, waves: 1x1, wave_tile: 32x32x8, vector: 1}
---
version: 1
op: layernorm2d
instances: {targets: gfx942, dtypes: {y: int8}, tile: 1x256, waves: 1x1, vector: 1, two_pass: true}
---
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: 1x256, waves: 1x1, vector: 1, two_pass: true}
---
version: 1
op: fused_moe
instances:
  - {targets: gfx942, dtypes: f16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32, vector: 1}
  - {targets: gfx942, dtypes: {a: f16, g: int4}, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x32}
  - {targets: gfx942, dtypes: fp8_fnuz, scales: block, shuffled: true,
     tile: 16x64x128, waves: 1x4, wave_tile: 16x16x32}
"""


def copied(folder, to):
    to.mkdir(exist_ok=True)
    for file in folder.glob("libkerndex-*.so"):
        # Writing into a library that is loaded would crash the process.
        (to / file.name).unlink(missing_ok=True)
        shutil.copy(file, to)
    return to


def made_up(problem, instance, k_batch=1, microseconds=10.0, **changes):
    """A row as `tune` would store it, of a time that was never measured."""
    units = kerndex.targets.TARGETS[instance.target].compute_units
    return Timing(
        stored(problem),
        *(instance.target, units, instance.id, instance.code, k_batch),
        *(microseconds, None, "made up", time.time()),
    )._replace(**changes)


def record(folder, *rows):
    with Store(folder / STORE_NAME, writable=True) as store:
        store.add(rows, rows)
    return kerndex.load(folder)
