"""What the emulator cannot see, read from the machine code."""

import pytest

import kerndex
from kerndex.build import amd_listing
from kerndex.manifest import manifest_text, read_manifests, read_text
from support.building import CACHE, benchmark, written
from support.machine_code import amd_banks

SMALL = {"tile": "64x64x32", "waves": "2x2", "wave_tile": "16x16x32"}
DIRECT = SMALL | {"targets": "gfx950", "direct_loads": True}
NO_WAITS = "#define __builtin_amdgcn_fence(...)\n#define __builtin_amdgcn_s_waitcnt(counts)\n"


def declared(op, entry):
    (instance,) = read_text(manifest_text(op, [entry]), "m.yaml")
    return instance


def kernels_of(instance, preamble=""):
    text = amd_listing.listing(instance, CACHE, preamble)
    return [amd_listing.Kernel(text, symbol) for symbol in instance.kernels.values()]


def shipped_loop(target, dtype, tile):
    wanted = {"tile": tile, "layouts": "rcr", "specialization": "MNKPadding"}.items()
    instance = next(
        i
        for i in read_manifests()
        if (i.op, i.target, i.dtype) == ("gemm", target, dtype) and wanted <= i.params.items()
        if i.config.dtypes.b == dtype and i.config.is_microscaled == (dtype == "fp4")
    )
    return kernels_of(instance)[0].main_loop()


def test_the_large_gfx942_loop_is_tight():
    names = [line.split()[0] for line in shipped_loop("gfx942", "f16", "256x256x32")]
    assert names.count("v_mfma_f32_32x32x8_f16") == 64
    assert len(names) - 64 <= 77
    assert [name for name in names if "load" in name] == ["buffer_load_dwordx4"] * 8


@pytest.mark.parametrize(
    ("dtype", "tile", "instruction"),
    [
        ("f16", "128x128x64", "v_mfma_f32_32x32x16_f16"),
        ("fp8", "128x128x128", "v_mfma_f32_32x32x64_f8f6f4"),
    ],
)
def test_gfx950_loads_directly_and_multiplies_deep(dtype, tile, instruction):
    loop = shipped_loop("gfx950", dtype, tile)
    assert {line.split()[0] for line in loop if "mfma" in line} == {instruction}
    assert sum(map(amd_listing.is_direct_load, loop)) == 8
    assert not any(line.startswith("ds_write") for line in loop)
    # Any second wait would keep the loads from running beside the arithmetic.
    assert sum("vmcnt" in line for line in loop) == 1


@pytest.mark.parametrize(
    ("target", "a", "b", "most"),
    [
        ("gfx942", "f16", "int4", 3.2),
        ("gfx942", "bf16", "fp4", 4.1),
        ("gfx950", "bf16", "fp4", 1.6),
    ],
)
def test_a_skinny_lane_spends_few_instructions_on_a_4_bit_weight(target, a, b, most):
    block = {"tile": "16x32x128", "waves": "1x1", "wave_tile": "16x16x128", "stages": 3}
    entry = {"targets": target, "dtypes": {"a": a, "b": b}, "pipeline": "skinny", "wave_groups": 8}
    loop = kernels_of(declared("gemm", entry | block))[0].main_loop()
    assert len(loop) / (3 * 32 * 128 / 64) <= most
    assert amd_listing.count(loop, repeats=True).drains == 0
    assert not any(line.startswith(("ds_", "s_barrier")) for line in loop)


def test_mxfp4_goes_to_the_scaled_instruction_as_it_is():
    loop = shipped_loop("gfx950", "fp4", "128x128x256")
    multiplies = [line for line in loop if "mfma" in line]
    assert {line.split()[0] for line in multiplies} == {"v_mfma_scale_f32_32x32x64_f8f6f4"}
    assert all("cbsz:4 blgp:4" in line for line in multiplies)
    assert not any(line.startswith(("v_cvt", "v_perm")) for line in loop)


def test_each_barrier_has_its_wait(request):
    instances = [
        *(declared("gemm", SMALL | {"targets": target}) for target in amd_banks.GENERATIONS),
        declared("gemm", SMALL | {"targets": "gfx942", "wave_groups": 2}),
        declared("gemm", SMALL | {"targets": "gfx942", "stages": 1}),
        declared("gemm", DIRECT),
    ]
    shipped = [i for i in read_manifests() if i.target in amd_banks.GENERATIONS]
    of_each_op = {i.op: i for i in shipped[::-1] if i.target == "gfx942" and i.op != "gemm"}
    others = shipped if request.config.getoption("--all") else of_each_op.values()
    assert all(kernels_of(instance)[0].barriers for instance in instances)
    # Here a fence alone leaves a barrier at the head of a loop without its wait.
    fma = {"dtypes": "f32", "tile": "16x32x32", "waves": "2x2", "wave_tile": "4x8x4", "vector": 1}
    for instance in (*instances, *others, declared("fused_moe", fma | {"targets": "gfx1100"})):
        for kernel in kernels_of(instance):
            assert kernel.early_barriers() == {}, instance.id


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_barrier_without_its_wait_is_found(target):
    main = kernels_of(declared("gemm", SMALL | {"targets": target}), NO_WAITS)[0]
    assert any(line.startswith(("ds_write", "ds_store")) for line in main.early_barriers().values())


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
def test_gfx12_has_waits_of_its_own(target):
    instance = declared("gemm", SMALL | {"targets": target})
    text = amd_listing.listing(instance, CACHE).replace("dscnt 0x0", "dscnt 0x1")
    assert amd_listing.Kernel(text, instance.id).early_barriers()


def test_a_barrier_that_does_not_wait_for_direct_loads_is_found():
    main = kernels_of(declared("gemm", DIRECT), NO_WAITS)[0]
    assert any(map(amd_listing.is_direct_load, main.early_barriers().values()))


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"targets": "gfx942"}, "gfx942 has no 16-byte loads into shared memory"),
        ({"layouts": "rrr"}, "use layouts: rcr"),
        ({"vector": 4}, "use vector: {a: 8, b: 8}"),
        ({"b_op": "relu"}, "use a_op and b_op: pass_through"),
        ({"wave_groups": 2}, "stages: 2 with wave_groups: 1"),
        ({"tile": "32x64x32"}, "multiples of 2048"),
    ],
)
def test_direct_loads_are_refused_with_what_they_need(change, advice):
    with pytest.raises(kerndex.ManifestError) as refusal:
        declared("gemm", DIRECT | change)
    assert advice in str(refusal.value)


def test_an_old_llvm_mca_costs_only_its_own_column(tmp_path):
    complaint = "'gfx942' is not a recognized processor for this target (ignoring processor)"
    old = written(tmp_path / "llvm-mca", f'#!/bin/sh\necho "{complaint}" >&2; exit 1\n')
    old.chmod(0o755)
    row = benchmark("amd_code").loop_row(declared("gemm", DIRECT), str(old))
    assert "`v_mfma_f32_16x16x32_bf16`" in row
    assert row.endswith("| llvm-mca is too old |")
