"""Declared parameters reach the machine code, impossible ones are refused, and fallbacks exist."""

import pytest

import kerndex
from kerndex.manifest import manifest_text, read_manifests
from kerndex.ops import op_named
from kerndex.targets import REAL_TARGETS, TARGETS
from support.building import library_of, written
from support.machine_code import instruction_bytes

LAYOUTS = ["rcrr", "rccr", "rrrr", "rrcr"]
PORTABLE = {"targets": "gfx942", "tile": "64x64x32", "waves": "2x2", "wave_tile": "16x16x16"}
PORTABLE_CHANGES = {
    "dtypes": ["f16", {"c": "f32"}],
    "layouts": LAYOUTS[1:],
    "specialization": ["NKOPadding", "MKOPadding", "MNOPadding", "MNKPadding"],
    "tile": ["32x64x32", "64x32x32", "64x64x64"],
    "tile_o": [32],
    "waves": ["4x1"],
    "wave_tile": ["16x16x32", "32x32x8"],
    "stages": [1],
    "vector": [{name: 4} for name in ("a", "b0", "b1", "c")],
}
WGMMA = {"targets": "sm_90a", "tile": "64x128x64", "waves": "1x1", "wave_tile": "64x128x16"}
WGMMA_CHANGES = {
    "layouts": ["rccr", "rrrr"],
    "specialization": ["MKOPadding"],
    "tile_o": [128],
    "wave_tile": ["64x64x16"],
    "stages": [3],
    "cluster": ["2x1"],
}


def read(tmp_path, entry):
    return read_manifests(written(tmp_path / "m.yaml", manifest_text("gemm_gemm", [entry])))


@pytest.mark.parametrize(
    ("base", "changes"),
    [(PORTABLE, PORTABLE_CHANGES), (WGMMA, WGMMA_CHANGES)],
    ids=["portable", "wgmma"],
)
def test_each_parameter_changes_the_instructions(base, changes):
    entries = [base, *(base | {name: values} for name, values in changes.items())]
    instances = library_of(manifest_text("gemm_gemm", entries), base["targets"]).instances()
    assert len(instances) == 1 + sum(map(len, changes.values()))
    assert len({instruction_bytes(instance) for instance in instances}) == len(instances)


@pytest.mark.parametrize(
    ("base", "wrong", "advice"),
    [
        (PORTABLE, {"dtypes": {"b1": "f16"}}, "use b1: bf16"),
        (PORTABLE, {"dtypes": {"acc": "f16"}}, "use acc: f32"),
        (PORTABLE, {"vector": {"b0": 3}}, r"use one of \[1, 2, 4, 8\]"),
        (PORTABLE, {"wave_tile": "16x8x16"}, "use 32x32x8 or 16x16x16"),
        (PORTABLE, {"tile": "64x32x64", "wave_tile": "16x16x64"}, "such as 64x64x64"),
        (PORTABLE, {"tile_o": 48}, "use tile_o: 64"),
        (PORTABLE, {"tile_o": 512}, "bytes of shared memory"),
        (PORTABLE, {"stages": 3}, "use stages: 2"),
        (PORTABLE, {"cluster": "2x1"}, "use cluster: 1x1"),
        (PORTABLE, {"block_size": 128}, "use block_size: 256"),
        (PORTABLE, {"pipeline": "wgmma"}, "use pipeline: portable"),
        (WGMMA, {"dtypes": "f32"}, "use pipeline: portable"),
        (WGMMA, {"vector": 1}, "use vector: 8"),
        (WGMMA, {"waves": "1x2"}, "use waves: 1x1 or 2x1"),
        (WGMMA, {"tile": "128x128x64"}, "use tile: 64x128x64"),
        (WGMMA, {"tile_o": 256}, "registers a lane"),
        (WGMMA, {"cluster": "1x2"}, "use 1x1 or 2x1"),
        (WGMMA, {"stages": 1}, "use stages: 2"),
    ],
)
def test_an_impossible_instance_is_refused_with_advice(tmp_path, base, wrong, advice):
    with pytest.raises(kerndex.ManifestError, match=advice):
        read(tmp_path, base | wrong)


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_each_signature_has_a_fallback(target):
    shipped = kerndex.ManifestRegistry()
    wild = {"inc_a": 3, "inc_b0": 2, "inc_c": 2, "lda": -(2**33) - 1, "ldb1": 0, "ldc": 2**31 + 1}
    wild |= {f"align_{name}": 4 for name in ("a", "b0", "b1", "c")}
    for dtype in ("f16", "bf16", "f32"):
        for layout in LAYOUTS:
            problem = kerndex.GemmGemm(37, 51, 13, 1001, dtype, layout, 3, bias="f32", **wild)
            assert shipped.select(problem, target).instance.params["layouts"] == layout


@pytest.mark.parametrize("target", REAL_TARGETS)
@pytest.mark.parametrize("dtypes", [("f16", "bf16"), ("bf16", "f32"), ("f32", "f16")], ids=str)
@pytest.mark.parametrize("shape", [(64, 64, 64, 64), (5, 6, 7, 12)], ids=str)
def test_the_suggested_entry_takes_the_problem(tmp_path, target, dtypes, shape):
    problem = kerndex.GemmGemm(*shape, dtypes[0], out_dtype=dtypes[1])
    entry = op_named("gemm_gemm").suggest(problem, TARGETS[target])
    (instance,) = read(tmp_path, {"targets": target} | entry)
    assert kerndex.ManifestRegistry(tmp_path).select(problem, target).instance.id == instance.id
