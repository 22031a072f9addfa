"""Every declared parameter reaches the machine code, and every shipped signature has a fallback."""

import pytest

import kerndex
from kerndex.manifest import manifest_text
from kerndex.targets import REAL_TARGETS
from support.building import library_of
from support.machine_code import instruction_bytes

PORTABLE = {"targets": "gfx942", "tile": "64x64x32", "waves": "2x2", "wave_tile": "16x16x16"}
PORTABLE_CHANGES = {
    "dtypes": ["f16", {"c": "f32"}],
    "layouts": ["rrr", "ccr", "crr"],
    "specialization": [s.name for s in kerndex.GemmSpecialization if s < 7],
    "tile": ["64x64x64", "32x64x32"],
    "waves": ["4x1"],
    "wave_tile": ["16x16x32", "32x32x8"],
    "wave_groups": [2],
    "stages": [1],
    "vector": [{"a": 4}, {"b": 4}, {"c": 4}],
    "epilogue": ["none", "scale"],
    "scales": ["row_column"],
    "a_op": ["relu", "scale"],
    "b_op": ["relu"],
    "gated": [True],
    "ds": [{"d0": "f32"}, {"d0": "f16"}, {"d0": {"layout": "c"}}, {"d0": "f32", "d1": "f32"}],
}
WGMMA = {"targets": "sm_90a", "tile": "64x64x64", "waves": "1x1", "wave_tile": "64x64x16"}
WGMMA_CHANGES = {
    "wave_tile": ["64x32x16", "32x64x16"],
    "wave_groups": [2],
    "stages": [3],
    "cluster": ["2x1", "1x2"],
    "min_width": [48, 56],
    "vector": [{"c": 4}],
    "epilogue": ["none"],
    "gated": [True],
}


@pytest.mark.parametrize(
    ("base", "changes"),
    [(PORTABLE, PORTABLE_CHANGES), (WGMMA, WGMMA_CHANGES)],
    ids=["portable", "wgmma"],
)
def test_each_parameter_changes_the_instructions(base, changes):
    manifest = manifest_text(
        "gemm", [base, *(base | {name: values} for name, values in changes.items())]
    )
    instances = library_of(manifest, base["targets"]).instances()
    assert len(instances) == 1 + sum(map(len, changes.values()))
    assert len({instruction_bytes(instance) for instance in instances}) == len(instances)


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_each_signature_has_a_fallback(target):
    shipped = kerndex.ManifestRegistry()
    wild = {"inc_a": 3, "inc_b": 2, "inc_c": 2, "lda": -(2**33) - 1, "ldb": 0, "ldc": 2**31 + 1}
    for dtype, out_dtype in (
        ("f16", "f16"),
        ("f16", "f32"),
        ("bf16", "bf16"),
        ("bf16", "f32"),
        ("f32", "f32"),
    ):
        for layout in ("rcr", "rrr", "crr", "ccr"):
            problem = kerndex.Gemm(
                37,
                51,
                13,
                dtype,
                layout,
                3,
                out_dtype,
                "f32",
                "gelu",
                align_a=4,
                align_b=4,
                align_c=4,
                **wild,
            )
            assert shipped.select(problem, target, k_batch=1).instance.params["layouts"] == layout
