import pytest
import torch

import kerndex
from support.building import folder_of
from support.machine import Machine

# Each op that adds has instances that add in different orders, and two that add in the same.
MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    dtypes: {a: bf16, c: f32}
    block:
      - {tile: 16x16x64, waves: 1x1, wave_tile: 16x16x32, wave_groups: 4, pipeline: skinny}
      - {tile: 16x32x64, waves: 1x2, wave_tile: 16x16x32}
      - {tile: 64x64x32, waves: 2x2, wave_tile: 16x16x32}
      - {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
---
version: 1
op: grouped_gemm
instances:
  - {targets: gfx942, dtypes: {a: bf16, c: f32}, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
---
version: 1
op: rmsnorm2d
instances:
  - targets: gfx942
    save_stats: optional
    block:
      - {tile: 1x512, waves: 1x1, unaligned: true}
      - {tile: 1x256, waves: 1x1, vector: 1, two_pass: true}
---
version: 1
op: attention
instances:
  - targets: gfx942
    dtypes: bf16
    head_dim: 64
    block:
      - {tile: 16x16, waves: 1x2}
      - {tile: 16x32, waves: 1x1}
      - {tile: 64x32, waves: 4x1}
---
version: 1
op: fused_moe
instances:
  - targets: gfx942
    dtypes: {a: bf16, o: f32}
    block:
      - {tile: 16x32x64, waves: 1x1, wave_tile: 16x16x32, wave_groups: 4, pipeline: skinny}
      - {tile: 64x64x64, waves: 2x2, wave_tile: 16x16x32}
---
{version: 1, op: quantize, instances: [{targets: gfx942, dtypes: bf16}]}
"""


@pytest.fixture(scope="session")
def folder():
    return folder_of(MANIFEST, "emu-gfx942")


@pytest.fixture(scope="session")
def emulated(folder):
    return kerndex.load(folder)


@pytest.fixture
def invariant(machine):
    """The same machine, with batch invariance."""
    path = machine.lib.native(machine.lib.runnable_targets()[0]).path
    return Machine(kerndex.load(path, batch_invariant=True), machine.device)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
