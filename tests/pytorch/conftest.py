import pytest
import torch

from support.building import library_of
from support.gemm_manifest import GEMM_MANIFEST

MANIFEST = """\
version: 1
op: gemm
instances:
  - &entry
    targets: gfx942
    dtypes: bf16
    layouts: [rcr, rrr]
    block: {tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - {<<: *entry, layouts: rcr, ds: {d0: bf16}, epilogue: bilinear}
  - {<<: *entry, layouts: rcr, dtypes: {a: bf16, c: f32}}
  - {targets: gfx942, dtypes: {a: bf16, b: int4}, tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32}
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: [row_column, block]
    block: {tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32}
---
version: 1
op: grouped_gemm
instances:
  - {targets: gfx942, dtypes: bf16, layouts: rrr, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
---
version: 1
op: gemm_gemm
instances:
  - {targets: gfx942, dtypes: bf16, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16}
---
version: 1
op: fused_moe
instances:
  - targets: gfx942
    dtypes: [bf16, {a: bf16, g: fp4}]
    gpt_oss: true
    block: {tile: 16x32x32, waves: 1x1, wave_tile: 16x16x32, vector: 1}
  - targets: gfx942
    dtypes: fp8_fnuz
    scales: block
    block: {tile: 16x32x128, waves: 1x1, wave_tile: 16x16x32}
---
version: 1
op: layernorm2d
instances:
  - targets: gfx942
    dtypes: bf16
    save_stats: optional
    fused_add: optional
    block: {tile: 1x512, waves: 1x1}
---
version: 1
op: rmsnorm2d
instances:
  - {targets: gfx942, dtypes: bf16, gamma_offset: true, tile: 1x512, waves: 1x1}
  - {targets: gfx942, dtypes: {x: bf16, y: int8}, tile: 1x512, waves: 1x1}
---
{version: 1, op: act_and_mul, instances: [{targets: gfx942, dtypes: [bf16, {x: bf16, out: int8}]}]}
---
{version: 1, op: rope, instances: [{targets: gfx942, dtypes: bf16, threads: 64}]}
---
version: 1
op: quantize
instances: [{targets: gfx942, dtypes: {x: bf16, out: [int8, fp8_fnuz]}}]
---
{version: 1, op: topk_routing, instances: [{targets: gfx942, dtypes: [bf16, f32], experts: 64}]}
---
version: 1
op: attention
instances: [{targets: gfx942, dtypes: bf16, head_dim: 64, tile: 16x16, waves: 1x1, mask: true}]
---
{version: 1, op: merge_attention, instances: [{targets: gfx942, dtypes: bf16}]}
"""


@pytest.fixture(scope="session")
def emulated():
    return library_of(MANIFEST, "emu-gfx942")


@pytest.fixture
def compiled(machine):
    """Compiles to one graph. Inductor takes many seconds to write CPU code, and adds nothing."""
    torch.compiler.reset()
    backend = "inductor" if machine.device == "cuda" else "aot_eager"
    return lambda function, **options: torch.compile(
        function, fullgraph=True, backend=backend, **options
    )


@pytest.fixture
def f32(machine):
    """A library with an f32 GEMM."""
    return machine.lib if machine.device == "cuda" else library_of(GEMM_MANIFEST, "emu-gfx942")
