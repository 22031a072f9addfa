"""kerndex import, on lists that are written here in CK's style."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndex import ManifestError
from kerndex.cli import main
from kerndex.manifest import read_text
from kerndex.manifest.ck import import_lists
from kerndex.targets import TARGETS
from support.building import written

PLAIN = "PassThrough, PassThrough, PassThrough"


def copy(vector):
    return f"S<4, 16, 1>, S<1, 0, 2>, S<1, 0, 2>, 2, {vector}, 8, 0"


def row(types="Narrow, Narrow, Narrow", block="128, 64, 96, 32", waves="32, 32, 1, 3", last="v3"):
    return (
        f"DeviceGemm_Xdl_CShuffleV3<Across, ck::Col, Across, {types}, float, float, {PLAIN}, "
        f"GemmSpec, {block}, 8, 8, {waves}, {copy(8)}, {copy(2)}, 1, 1, S<1, 16, 1, 4>, 4, "
        f"Sched, BlockGemmPipelineVersion::{last}>"
    )


def header(*rows):
    return (
        "using Narrow = ck::half_t; using Across = ck::tensor_layout::gemm::RowMajor;\n"
        "template <BlockGemmPipelineScheduler Sched, GemmSpecialization GemmSpec>\n"
        "using mine = std::tuple<\n" + ",\n".join(rows) + "\n>;\n"
    )


USES = """
static constexpr auto Exact = ck::device::GemmSpecialization::Default;
void add(std::vector<DeviceGemmV2<Row, Col, Row, F16, F16, F16>>& all) {
  if (all.size() < 3) add_all(all, mine<Interwave, Exact>{});
  add_all(all, mine<Intrawave, GemmKPadding>{});
}
"""
ID = "gemm_gfx942_f16_f16_f32_f16_rcr_{}_t64x96x32_w2x1_i32x32x16_s2_v8x2x4"
CONFIGURATION = {
    "tile_config": {
        "tile_m": {"min": 32, "max": 128, "step": 32, "exclude": [96]},
        **{name: {"values": [value]} for name, value in (("tile_n", 64), ("tile_k", 32))},
        **{name: {"values": [2]} for name in ("warp_m", "warp_n")},
        **{f"warp_tile_{axis}": {"values": [32]} for axis in "mn"},
        "warp_tile_k": {"values": [16]},
    },
    "trait_config": {
        "pipeline": {"values": ["mem", "compv3"]},
        **{f"pad_{axis}": {"values": [False]} for axis in "mn"},
        "pad_k": {"values": [True, False]},
    },
}


@pytest.fixture
def imported(tmp_path, capsys):
    def run(*texts, options=("--target", "gfx942")):
        files = [str(written(tmp_path / f"file{at}", text)) for at, text in enumerate(texts)]
        status, (out, error) = main(["import", *files, *options]), capsys.readouterr()
        return status, read_text(out) if out else [], error

    return run


def test_a_row_becomes_its_instance_and_rows_that_differ_in_pipeline_merge(imported):
    status, instances, error = imported(header(row(), row(last="v4")))
    assert (status, [own.id for own in instances]) == (0, [ID.format("MNKPadding")])
    assert "Imported 2 of 2 rows, as 1 instance for gfx942" in error
    assert "no file gives its lists a GemmSpec" in error


def test_the_files_that_use_a_list_give_its_specializations(imported):
    _, instances, error = imported(USES, header(row()))
    assert [own.id for own in instances] == [ID.format("Default"), ID.format("KPadding")]
    assert "GemmSpec" not in error


def test_what_the_compiler_would_not_see_is_no_row(imported):
    other = row(block="128, 64, 96, 64")
    hidden = f"// {other},\n/* {other},\n*/\n#if 0\n#ifdef A\n#endif\n{other},\n#else\n"
    text = header(hidden + row().replace(", ", " ,\r\n\t") + "\n#endif")
    _, instances, error = imported("\ufeff" + text)
    assert ([own.id for own in instances], "1 of 1 row" in error) == (
        [ID.format("MNKPadding")],
        True,
    )


def test_plain_fp8_is_the_targets_own(imported):
    text = header(row("F8, F8, BF16", "128, 64, 96, 64", last="v3, F8"))
    for target, dtype in (("gfx942", "fp8_fnuz"), ("gfx950", "fp8")):
        (instance,) = imported(text, options=("--target", target))[1]
        assert (instance.dtype, instance.params["wave_tile"]) == (dtype, "32x32x32")


@pytest.mark.parametrize("types", ["F16, F8, F16", "F8, F16, F16"])
def test_f16_by_fp8_is_multiplied_in_f16(imported, types):
    text = header(row(types, last="v3, F16").replace(copy(8), copy(16)).replace(copy(2), copy(16)))
    (instance,) = imported(text)[1]
    c = instance.config
    assert {c.dtypes.a, c.dtypes.b} == {"f16", "fp8_fnuz"}
    assert (c.vector.a, c.vector.b, instance.params["wave_tile"]) == (8, 8, "32x32x16")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (row("F16, BF16, F16"), "a is f16 but b is bf16"),
        (row("F16, pk_i4_t, F16"), "no data type like 'pk_i4_t'"),
        (row(last="v3, F8"), "converts f16 to F8"),
        (row(last="v3, F16, F16, false, true"), "none of the options"),
        (row(block="256, 64, 96, 32"), "256 threads do not cover"),
        (row(block="128, 64, 96, 1024"), "shared memory"),
        (row(block="128, 64, 96, 2 * K"), "'2 * K' stands where a positive number"),
        (row().replace(PLAIN, "PassThrough, PassThrough, Tanh"), "no epilogue like 'Tanh'"),
        (row().replace("Xdl_CShuffleV3", "Dl"), "DeviceGemm_Dl is not one of"),
        (row().replace("Across", "Sched", 1), "Sched is a parameter of this list"),
    ],
)
def test_a_row_that_cannot_be_carried_over_is_reported_with_its_line(imported, bad, reason):
    status, instances, error = imported(header(row(), bad))
    (line,) = (line for line in error.splitlines() if "file0:5: " in line)
    assert (status, len(instances), reason in line) == (1, 1, True)


def test_grouped_and_gemm_gemm_rows_become_their_ops(imported):
    shuffle = "1, 1, S<1, 16, 1, 4>, 8"
    grouped = (
        "DeviceGroupedGemmXdlSplitKCShuffle<Col, Row, ck::Tuple<Row>, Row, BF16, BF16, F32, F32, "
        "ck::Tuple<F32>, BF16, PassThrough, PassThrough, AddRelu, GemmMNPadding, 1, 128, 32, 64, "
        f"64, 8, 8, 16, 16, 2, 2, {copy(4)}, {copy(1)}, {shuffle}>"
    )
    pair = (
        f"DeviceBatchedGemmGemm_Xdl_CShuffle<Row, Col, Row, Row, F16, F16, F16, F16, F32, F16, "
        f"{PLAIN}, PassThrough, PassThrough, GemmSpec, 1, 128, 64, 64, 32, 96, 32, 8, 8, 2, "
        f"32, 32, 1, 2, 3, {copy(8)}, {copy(4)}, {copy(2)}, {shuffle}>"
    )
    status, instances, _ = imported(header(grouped, pair))
    assert (status, [own.id for own in instances]) == (
        0,
        [
            "gemm_gemm_gfx942_f16_f16_f16_f32_f16_rcrr_MNKOPadding_t64x64x32_o96_w2x1_i32x32x16_s2"
            "_v8x4x2x8",
            "grouped_gemm_gfx942_bf16_bf16_f32_bf16_crr_MNPadding_t32x64x64_w1x2_i16x16x32_s2_v4x1x8"
            "_ds_f32r",
        ],
    )


def test_a_configuration_of_tile_engine_becomes_a_search_space(imported):
    options = ("--target", "gfx942", "--dtype", "bf16", "--layout", "rrr")
    status, instances, error = imported(json.dumps(CONFIGURATION), options=options)
    assert (status, {own.id for own in instances}) == (
        0,
        {
            f"gemm_gfx942_bf16_bf16_f32_bf16_rrr_{pads}_t{m}x64x32_w2x2_i32x32x16_s2"
            for pads in ("Default", "KPadding")
            for m in (64, 128)
        },
    )
    assert "dropped 2 of this entry's 6" in error
    problem = {f"layout_{x}": {"values": [own]} for x, own in zip("abc", "ccr", strict=True)}
    problem |= {f"datatype_{x}": {"values": ["fp16"]} for x in "abc"}
    instances = imported(json.dumps(CONFIGURATION | {"problem": problem}), options=options)[1]
    assert {(own.dtype, own.params["layouts"]) for own in instances} == {("f16", "ccr")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int main() { return 1 < 2; }", "holds no row"),
        (header(row())[:-30], ":4: this row lacks its closing >"),
        ('{\n"tile_m": }', ":2: not JSON"),
        ('{"seqlen": {"values": [1]}}', "'tile_m' is missing"),
        ('{\n"tile_m": {"min": 1, "max": 1000000000000}}', ":2: 'tile_m' has more than 1000"),
        ('{"tile_m": {"values": ["64"]}}', "of type int"),
        ("u\0s\0", "not UTF-8"),
    ],
)
def test_a_file_with_nothing_to_import_is_refused(imported, text, message):
    status, instances, error = imported(text)
    assert (status, instances, message in error) == (2, [], True)


PIECES = [*'<>,;"#=0\n', "/*", "null", "[]", *(run * 20_000 for run in ("<", " ", "a", "a<", "9"))]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([header(row()) + USES, json.dumps(CONFIGURATION)]),
    st.lists(
        st.tuples(st.integers(0, 900), st.integers(0, 4), st.sampled_from(PIECES)), max_size=2
    ),
)
def test_a_mangled_list_gives_a_valid_manifest_or_a_refusal(tmp_path_factory, text, edits):
    for start, length, piece in edits:
        start %= len(text)
        text = text[:start] + piece + text[start + length :]
    path = str(written(tmp_path_factory.getbasetemp() / "mangled", text))
    try:
        found = import_lists([path], TARGETS["gfx942"])
    except ManifestError as error:
        files = {complaint.file for complaint in error.complaints}
    else:
        files = {path} if len(read_text(found.manifest)) == found.instances > 0 else set()
    assert files == {path}
