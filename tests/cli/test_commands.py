import json
import resource

import pytest

from kerndex import RmsNorm2d
from kerndex.cli import main
from kerndex.problems import problem_from_json
from support.building import folder_of, written
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import gpu_target
from support.tuning import OTHER_OPS

LLAMA = ("gemm", "m=16", "n=1280", "k=8192", "dtype=bf16", "layout=rcr")


@pytest.fixture
def kerndex(capsys):
    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


@pytest.fixture
def library():
    return "--library", folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942")


def test_check_counts_or_names_the_line(kerndex, tmp_path):
    status, out, _ = kerndex("check", written(tmp_path / "m.yaml", GEMM_MANIFEST))
    assert (status, out.splitlines()[-1]) == (0, "50 instances, no errors")
    status, out, error = kerndex(
        "check", written(tmp_path / "m.yaml", GEMM_MANIFEST.replace("1x4", "1x3"))
    )
    assert (status, out, error.startswith(f"{tmp_path}/m.yaml:8: ")) == (2, "", True)
    assert kerndex("check", tmp_path / "absent.yaml")[0] == 2


def test_checking_nothing_is_no_success(kerndex, tmp_path):
    manifest = written(tmp_path / "m.yaml", GEMM_MANIFEST)
    assert kerndex("check", manifest, "--op", "rmsnorm2d", "--strict")[:2] == (2, "")
    manifest.write_text("version: 1\nop: gemm\ninstances: []\n")
    assert "m.yaml:3: instances is an empty list" in kerndex("check", manifest)[2]


def test_a_flag_is_read_as_in_a_table(kerndex, tmp_path):
    manifest = written(tmp_path / "m.yaml", OTHER_OPS)
    for word, stated in (("no", {}), ("Y", {"residual": True})):
        words = ("rmsnorm2d", "m=1", "n=8", "dtype=f16", f"residual={word}")
        problem = json.loads(kerndex("explain", *words, "--json", "--manifests", manifest)[1])[
            "problem"
        ]
        assert problem_from_json(problem) == RmsNorm2d(1, 8, "f16", **stated)


def test_prune_loses_no_file(kerndex, library, tmp_path):
    workload = written(tmp_path / "w.csv", "M,N,K,dtype\n8,8,8,f16\n8,x,8,f16\n")
    assert "is the workload" in kerndex("prune", workload, "--out", workload, *library)[2]
    out = tmp_path / "new" / "small.yaml"
    status, _, error = kerndex("prune", workload, "--out", out, *library)
    assert (status, "w.csv:3: " in error) == (2, True)
    before = out.read_text()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        error = kerndex("prune", workload, "--out", out, *library)[2]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "small.yaml cannot be written" in error
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], before)


def test_list_is_the_same_from_a_library_and_from_its_manifest(kerndex, library):
    filters = ("--op", "gemm", "--target", "gfx942", "--json")
    built = json.loads(kerndex("list", *filters, *library)[1])
    declared = json.loads(kerndex("list", *filters, "--manifests", library[1] / "manifest.yaml")[1])
    assert len(built) == 25
    assert [
        {key: row[key] for key in ("id", "op", "target", "params")} for row in built
    ] == declared
    assert all(row["resources"]["main"]["registers"] > 0 for row in built)


def test_select_and_explain_agree(kerndex, library):
    status, out, _ = kerndex(
        "select", *LLAMA[:3], "--target", "gfx942", *LLAMA[3:], "--json", *library
    )
    choice = json.loads(out)
    assert (status, choice["params"]["tile"], choice["source"]) == (0, "16x64x64", "model")
    status, out, _ = kerndex("explain", *LLAMA, "--target", "gfx942", *library)
    assert status == 0
    assert f"Chosen (model): {choice['id']} " in out
    assert "M = 16 is not a multiple of the tile's 128" in out


def test_no_instance_is_status_1(kerndex, library):
    problem = ("gemm", "m=8", "n=8", "k=8", "dtype=int8", "--target", "gfx942", *library)
    status, out, error = kerndex("select", *problem)
    assert (status, out, "would fit" in error) == (1, "", True)
    status, out, _ = kerndex("explain", *problem)
    assert (status, "would fit" in out) == (1, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (LLAMA[:3], "also needs k=, dtype="),
        ((*LLAMA, "m=3"), "m is given twice"),
        ((*LLAMA, "bacth=3"), "did you mean batch"),
        ((*LLAMA, "batch=many"), "batch must be a whole number"),
        ((*LLAMA, "128"), "is not NAME=VALUE"),
        ((*LLAMA, "batch=.e1"), "batch must be a number"),
        ((*LLAMA, "batch=yes"), "batch must be a number, not True"),
        (("rmsnorm2d", "m=1", "n=8", "dtype=f16", "residual=x"), "must be true or false"),
        (LLAMA[1:], "the op, such as gemm, must come before m=16"),
        (("gem", *LLAMA[1:]), "unknown op"),
        ((*LLAMA, "--target", "gfx950"), "no instances for gfx950"),
    ],
)
def test_bad_input_is_status_2(kerndex, library, words, cause):
    status, out, error = kerndex("select", *words, *library)
    assert (status, out, cause in error) == (2, "", True)


def test_verify_reports_a_count(kerndex, library):
    status, out, _ = kerndex("verify", "--target", "emu-gfx942", "--dtype", "f32", *library)
    assert (status, "4 of 4 instances are right" in out) == (0, True)
    assert kerndex("verify", "--dtype", "int8", *library)[0] == 2


@pytest.mark.skipif(gpu_target() is not None, reason="there is a GPU")
def test_commands_that_need_a_gpu_say_so(kerndex, library):
    for command in (("verify", "--target", "gfx942"), ("bench", *LLAMA)):
        status, _, error = kerndex(*command, *library)
        assert (status, error.startswith("there is no gfx942 GPU")) == (2, True)
    assert (
        "say nothing about a GPU" in kerndex("bench", *LLAMA, "--target", "emu-gfx942", *library)[2]
    )
    status, out, _ = kerndex("doctor", *library)
    assert (status, "has no GPU here" in out, "runs here" in out) == (0, True, True)


@pytest.mark.gpu
def test_bench_times_the_best_choices(kerndex, shipped):
    folder = shipped.native(gpu_target()).path.parent
    status, out, _ = kerndex("bench", *LLAMA, "--top", 3, "--json", "--library", folder)
    assert status == 0
    assert [row["measured_microseconds"] > 0 for row in json.loads(out)] == [True] * 3
