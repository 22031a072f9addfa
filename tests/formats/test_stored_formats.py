"""Files of version 1 of each format. Users keep such files, so never edit the samples."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import kerndex
from kerndex import FusedMoe, Gemm, GemmGemm, GroupedGemm, LayerNorm2d, RmsNorm2d
from kerndex.catalog import catalog_of
from kerndex.cli import main
from kerndex.manifest import read_manifests, read_text
from kerndex.select import Query, Selector
from kerndex.select.store import STORE_NAME
from kerndex.targets import TARGETS
from kerndex.tune import read_timings
from kerndex.workload import read_workload

SAMPLES = Path(__file__).with_name("version_1")
# Each has a record in tuning.sql.
TUNED = [
    Gemm(16, 128, 512, "bf16", bias=True, activation="gelu", lda=520),
    Gemm(16, 128, 512, "int8", out_dtype="f16", a_scale="row", b_scale="column"),
    GroupedGemm([3, 5], 8, 16, "bf16"),
    GemmGemm(8, 16, 24, 32, "bf16"),
    LayerNorm2d(4, 768, "bf16", quant="int8"),
    RmsNorm2d(4, 768, "bf16", eps=1e-6),
    FusedMoe(5, 64, 32, 8, 2, "f16"),
]
RECORDED = [
    *TUNED,
    Gemm(1, 2, 3, "f16", ds=["f32"], epilogue="bilinear(0.5, 2)", strides={"d0": (0, 0, 1)}),
]


@pytest.fixture
def store(tmp_path):
    with closing(sqlite3.connect(tmp_path / STORE_NAME)) as connection:
        connection.executescript((SAMPLES / "tuning.sql").read_text())
    return tmp_path / STORE_NAME


def test_a_manifest_keeps_its_ids():
    ids = [instance.id for instance in read_manifests(SAMPLES / "manifest.yaml")]
    assert ids == (SAMPLES / "ids.txt").read_text().split()


def test_a_newer_manifest_is_refused_for_its_version_alone():
    with pytest.raises(kerndex.ManifestError, match=r"^m:2: .* version 1, not 2; .* kerndex$"):
        read_text("kernels: {}\nVersion: 2\n", "m")


def test_a_recording_keeps_its_problems():
    workload = read_workload(SAMPLES / "recording.jsonl")
    expected = [(problem, line * 10, line) for line, problem in enumerate(RECORDED, 1)]
    assert (workload.entries, workload.unreadable) == (expected, [])


def test_records_keep_deciding(store):
    declared = read_manifests(SAMPLES / "manifest.yaml")
    built = [replace(own, code="c0de") for own in declared if own.target == "gfx942"]
    selector = Selector(catalog_of(TARGETS["gfx942"], built), store)
    choices = [selector.choose(Query(problem, 304)) for problem in TUNED]
    assert [choice.source for choice in choices] == ["tuned"] * len(TUNED)
    assert choices[0].k_batch == 3


def test_an_exported_file_keeps_merging(store, tmp_path):
    (library := tmp_path / "library").mkdir()
    assert main(["records", f"--library={library}", f"--merge={store}"]) == 0
    failed, *timings = read_timings(library)
    assert [timing.problem for timing in timings] == TUNED[::-1]
    assert (timings[0].microseconds, timings[0].device) == (7.5, "made up")
    assert (failed.problem, failed.microseconds, failed.failure) == (TUNED[0], None, "it hung")
    assert main(["records", f"--library={library}", f"--export={store}"]) == 0
    assert read_timings(store) == read_timings(library)
