import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndex import ManifestError
from kerndex.manifest import manifest_schema, read_manifests, read_text
from support.building import ROOT, written

EXAMPLE = """\
version: 1
op: gemm
instances:
  - targets: [gfx90a, gfx942]
    dtypes:
      - {a: f16, b: f16, acc: f32, c: f16}
      - {a: bf16, b: bf16, acc: f32, c: bf16}
    layouts: [rcr, rrr]
    specialization: [Default, MNKPadding]
    block:
      - {tile: 128x128x32, waves: 2x2, wave_tile: 32x32x8}
      - {tile: 32x64x64, waves: 1x2, wave_tile: 32x32x8}
"""
HOPPER = """\
version: 1
op: gemm
instances:
  targets: sm_90a
  tile: 128x128x64
  waves: 2x1
  wave_tile: 64x128x16
"""


def ids(text):
    return [instance.id for instance in read_text(text)]


def complaints(text):
    with pytest.raises(ManifestError) as raised:
        read_text(text, "m.yaml")
    return str(raised.value).splitlines()


def test_an_entry_is_the_product_of_its_lists():
    targets = [instance.target for instance in read_text(EXAMPLE)]
    assert targets == ["gfx90a"] * 16 + ["gfx942"] * 16
    assert len(ids(EXAMPLE + "    vector: {a: [4, 8], c: [1, 2, 4]}\n")) == 32 * 6


def test_an_id_comes_from_the_parameters_alone():
    assert "gemm_gfx942_f16_f16_f32_f16_rcr_Default_t128x128x32_w2x2_i32x32x8_s2" in ids(EXAMPLE)
    spelled_out = (
        "    vector: 8\n    wave_groups: 1\n    pipeline: portable\n    allow_spills: true\n"
    )
    assert ids(EXAMPLE + spelled_out) == ids(EXAMPLE + "---\n" + EXAMPLE) == ids(EXAMPLE)
    assert ids(HOPPER + "  block_size: 384\n") == ids(HOPPER)
    assert ids(HOPPER + "  cluster: 2x1\n  repack: yes\n  vector: {c: 1}\n") == [
        "gemm_sm_90a_bf16_bf16_f32_bf16_rcr_MNKPadding_t128x128x64_w2x1_i64x128x16_s6_c2x1_v8x8x1_repack"
    ]


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("{layouts: rrr}", 16),
        ("[{targets: gfx90a, dtypes: {a: bf16}}, {block: {tile: 32x64x64}}]", 12),
        ("{dtypes: f16, specialization: [Default, KPadding]}", 24),
        ("{vector: {a: 8}}", 0),
    ],
)
def test_exclusions_drop_partial_matches(exclude, left):
    assert len(ids(f"{EXAMPLE}    exclude: {exclude}\n")) == left


def test_what_is_excluded_is_not_checked():
    with_rdna = EXAMPLE.replace("gfx90a", "gfx1100")
    assert "gfx1100 has no 32x32x8 instruction" in complaints(with_rdna)[0]
    assert len(ids(with_rdna + "    exclude: {targets: gfx1100}\n")) == 16


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("version", "\ufeffversion"),
        ("version", "# My kernels\n\n---\nversion"),
        ("version: 1", 'version: "1"'),
        ("op: gemm", "Op: GEMM"),
        ("a: f16, b: f16", "A: float16, b: FP16"),
        ("128x128x32", "128 X 128 \u00d7 32"),
        ("gfx942", "'gfx942:sramecc+:xnack-'"),
        ("MNKPadding", "mnkpadding"),
        ("wave_tile", "wave-tile"),
        ("{a: bf16, b: bf16, acc: f32, c: bf16}", "bfloat16"),
        ("{tile: 32x64x64, waves", "{<<: {tile: 32x64x64, waves: 4x4}, waves"),
    ],
)
def test_a_manifest_as_people_type_it_gives_the_same_instances(old, new):
    assert ids(EXAMPLE.replace(old, new)) == ids(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (
            "32x32x8}\n      -",
            "16x16x8}\n      -",
            11,
            "no 16x16x8 instruction for bf16; use 32x32x8 or 16x16x16",
        ),
        ("32x32x8}\n      -", "16x16x8}\n      -", 11, "no 16x16x8 instruction for f16; use 32x"),
        (
            "128x128x32",
            "256x256x128",
            11,
            "needs 131072 bytes of shared memory, and gfx90a has 65536; use tile: 256x256x64",
        ),
        ("128x128x32,", "128x128x128, stages: 2,", 11, "use stages: 1"),
        ("32x64x64", "32x96x64", 12, "use a tile such as 32x128x64"),
        ("128x128x32", "512x256x16", 11, "gives each lane 512 sums"),
        ("128x128x32, waves: 2x2", "256x256x16, waves: 8x4", 11, "2048 threads"),
        ("1x2,", "1x2, block_size: 256,", 12, "use block_size: 128"),
        ("1x2,", "1x2, wave_groups: 3,", 12, "use wave_groups: 2"),
        ("1x2,", "1x2, wave_groups: 2, stages: 2,", 12, "use stages: 1"),
        ("1x2,", "1x2, vector: 3,", 12, "use one of [1, 2, 4, 8]"),
        ("1x2,", "1x2, layouts: ccr,", 12, "repeated from line 8"),
        ("1x2,", "1x2, pipeline: wgmma,", 12, "use pipeline: portable"),
        ("1x2,", "1x2, waves: 1x1,", 12, "waves is repeated"),
        ("waves: 1x2", "waves: 0x2", 12, "positive extents like 2x2"),
        ("waves: 1x2, ", "", 4, "lacks waves"),
        ("layouts", "layout", 8, "did you mean layouts?"),
        ("[rcr, rrr]", "[]", 8, "empty list"),
        ("rrr", '\'rcr"; system("x")\'', 8, "unknown layout"),
        ("Default", "MNOPadding", 9, "only gemm_gemm has; use MNPadding"),
        ("a: f16, b: f16", "a: fp8, b: fp8", 6, "does not multiply fp8"),
        ("b: f16", "b: bf16", 6, "use b: f16"),
        ("acc: f32, c: f16", "acc: f16, c: f16", 6, "use acc: f32"),
        ("gfx942", "emu-gfx942", 4, "manifests name real targets; use gfx942"),
        ("version: 1", "version: 2", 1, "version 1, not 2"),
        ("version: 1\n", "", 1, "add version: 1"),
        ("op: gemm", "op: gem", 2, "did you mean gemm?"),
        ("    layouts", "\tlayouts", 8, "in '\\tlayouts"),
        ("op: gemm", "op:\u00a0gemm", 2, "no-break space"),
    ],
)
def test_an_error_gives_the_line_the_cause_and_a_legal_value(old, new, line, cause):
    found = complaints(EXAMPLE.replace(old, new))
    assert any(text.startswith(f"m.yaml:{line}: ") and cause in text for text in found), found


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("vector: 1", "repack: true"),
        ("cluster: 3x1", "1, 2, 4 or 8 blocks"),
        ("wave_groups: 2", "2 is the most"),
        ("stages: 8", "use stages: 6"),
        ("stages: 1", "2 or more"),
        ("min_width: 60", "a multiple of 8 under 128"),
        ("min_width: 128", "a multiple of 8 under 128"),
        ("min_width: 64\n  layouts: rrr", "layouts in which b runs along K"),
        ("min_width: 64\n  specialization: MKPadding", "a specialization that pads N"),
        ("dtypes: f32", "use pipeline: portable"),
        ("dtypes: fp8", "use 64xNx32"),
        ("a_op: relu", "use repack: true"),
        ("scales: block", "for 8-bit inputs"),
        ("ds: {d1: f32}", "from d0 without gaps"),
        ("epilogue: bilinear", "needs a D"),
    ],
)
def test_the_wgmma_pipeline_states_its_own_limits(extra, cause):
    assert cause in complaints(f"{HOPPER}  {extra}\n")[0]


def test_all_errors_of_all_files_come_together(tmp_path):
    written(tmp_path / "a.yaml", EXAMPLE.replace("rrr", "rxr").replace("32x64x64", "48x64x64"))
    written(tmp_path / "b.YML", HOPPER + "  colour: red\n")
    written(tmp_path / "empty.yaml", "# nothing\n")
    with pytest.raises(ManifestError) as raised:
        read_manifests(tmp_path)
    places = [
        (complaint.file.rpartition("/")[2], complaint.line) for complaint in raised.value.complaints
    ]
    assert places == [("a.yaml", 8), ("a.yaml", 12), ("b.YML", 8), ("empty.yaml", 1)]


def test_input_past_a_limit_is_refused():
    bomb = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
    )
    assert "with aliases expanded" in complaints(bomb)[0]
    assert "nested more than 32 deep" in complaints("[" * 40 + "]" * 40)[0]
    assert "8 MiB" in complaints("#" * (8 * 2**20 + 1))[0]
    many = list(range(1, 17))
    assert (
        "past 100000 instances"
        in complaints(f"{EXAMPLE}    vector: {{a: {many}, b: {many}, c: {many}}}\n")[0]
    )


@given(
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 12),
    st.text("[]{}:,&*!-<#?|'\" \n\t\0x19ab\u00e9", max_size=6),
)
@settings(derandomize=True, deadline=None, max_examples=400, database=None)
def test_a_mangled_manifest_is_read_or_refused_with_a_line(start, length, insertion):
    try:
        instances = read_text(EXAMPLE[:start] + insertion + EXAMPLE[start + length :])
    except ManifestError as error:
        assert all(complaint.line >= 1 and complaint.cause for complaint in error.complaints)
    else:
        assert all(instance.id.isidentifier() for instance in instances)


def test_the_published_schema_is_current_and_fits_the_manifests():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads((ROOT / "docs/manifest.schema.json").read_text())
    assert schema == manifest_schema(), "run: kerndex schema > docs/manifest.schema.json"
    for text in (EXAMPLE, *(file.read_text() for file in (ROOT / "instances").iterdir())):
        jsonschema.validate(yaml.safe_load(text), schema)
    for old, new in (("layouts", "layout"), ("rrr", "rxr"), ("2x2", "2")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(EXAMPLE.replace(old, new)), schema)
