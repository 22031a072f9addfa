"""kerndex search."""

import json
import math
import re
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import kerndex
from kerndex.cli import main
from kerndex.instance import complete
from kerndex.manifest import manifest_text, read_manifests, read_text
from kerndex.ops import all_ops
from kerndex.search.compile_queue import CompileQueue
from kerndex.search.correction import Correction
from kerndex.search.neighbours import neighbours, with_blocks
from kerndex.search.proposals import Proposer
from kerndex.targets import TARGETS
from kerndex.tune import read_timings
from kerndex.tune.pruning import manifest_of
from support.building import CACHE, folder_of, run_kerndex, run_python, written
from support.machine import gpu_target
from support.tuning import copied, made_up, record

PROJECT = Path(__file__).with_name("planted")
NEGATE = "negate_gfx942_f32_t64"
POOR_GEMM = """\
version: 1
op: gemm
instances:
  - {targets: gfx942, tile: 32x32x32, waves: 2x2, wave_tile: 16x16x16, vector: 1}
  - {targets: sm_90a, tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16}
"""


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def search_planted(folder, *program_and_options):
    written(folder / "w.csv", "op,m,n,dtype\nnegate,100,1000,f32\n")
    program, *options = program_and_options
    common = f"--project={PROJECT}", f"--cache={CACHE}", "--out=best.yaml", "--json"
    done = run_python(*program, "search", "w.csv", *common, *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_with_no_gpu_it_finds_the_planted_tile_of_a_users_op_and_resumes(tmp_path):
    options = ("-m", "kerndex"), "--target=emu-gfx942"
    found, log = search_planted(tmp_path, *options)
    assert found["new"] == [f"{NEGATE}_b4x256"]
    assert found["dropped"] == {
        f"{NEGATE}_b4x512": "it does not compile",
        f"{NEGATE}_b8x256": "it is wrong",
    }
    assert (found["timed"], found["verified_on"], found["finished"]) == (0, "emu-gfx942", True)
    assert found["speedup"] == pytest.approx(1.4)
    assert "Nothing was timed" in log and not list(tmp_path.rglob("tuning.sqlite"))
    assert re.findall(r"\dx\d+", (tmp_path / "best.yaml").read_text()) == ["4x256"]

    again, log = search_planted(tmp_path, *options)
    assert again == found
    assert search_planted(tmp_path, *options, "--minutes=0")[0]["new"] == found["new"]
    assert re.search(f"resuming with {found['tried'] - 1} instances built", log)


def test_timings_overrule_the_model_and_the_library_is_left_alone(tmp_path):
    options = f"--project={PROJECT}", "--target=gfx942", f"--cache={CACHE}"
    assert run_kerndex("build", *options, cwd=tmp_path).returncode == 0
    before = files_in(tmp_path / "build")
    options = (PROJECT / "on_a_cluster.py",), "--ray=stand-in"
    found, _ = search_planted(tmp_path, *options)
    assert (found["new"], found["timed"], found["speedup"]) == ([f"{NEGATE}_b8x128"], 1, 2)
    assert found["dropped"][f"{NEGATE}_b8x256"] == "it is wrong"
    assert files_in(tmp_path / "build") == before

    again, log = search_planted(tmp_path, *options)
    assert again["manifest"] == found["manifest"]
    assert set(re.findall(r"(\d+) candidates? to time", log)) == {"0"}


def test_it_improves_a_gemm_and_serves_what_had_no_instance(tmp_path, capsys):
    workload = written(tmp_path / "w.csv", "M,N,K,dtype\n512,512,512,bf16\n64,64,64,f32\n")
    manifest, out = written(tmp_path / "m.yaml", POOR_GEMM), tmp_path / "best.yaml"
    options = f"--manifests={manifest}", f"--work={tmp_path}", f"--cache={CACHE}", f"--out={out}"
    assert main(["search", str(workload), "--target=emu-gfx942", *options]) == 0
    assert "also serves 1 problem that had no instance" in capsys.readouterr().err
    old, new = (kerndex.ManifestRegistry(path) for path in (manifest, out))
    problem = kerndex.Gemm(512, 512, 512, "bf16")
    assert new.select(problem).microseconds < 0.7 * old.select(problem, "gfx942").microseconds
    assert new.select(kerndex.Gemm(64, 64, 64, "f32"))
    assert new.select(kerndex.Gemm(3, 5, 7, "bf16")).instance in old.instances()
    assert len(new.instances()) == 3


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_every_shipped_op_has_neighbours_that_a_manifest_can_declare(target):
    firsts = {own.op: own for own in read_manifests() if own.target == target}
    for instance in firsts.values():
        found, op = set(neighbours(instance)) - {instance}, all_ops()[instance.op]
        assert found and set(read_text(manifest_of(found))) == found
        fixed = [name for name, key in op.keys.items() if not key.searched]
        whole = complete(op, TARGETS[target], instance.params)
        assert all(own.params[name] == whole[name] for own in found for name in fixed)


def test_the_first_proposals_fill_the_card_and_none_is_sure_to_spill():
    # 12 rows of 11 tiles of 128x176 are one for each of an H100's 132 multiprocessors.
    problem, target = kerndex.Gemm(12 * 128, 11 * 176, 4096, "bf16"), TARGETS["sm_90a"]
    _, poor = read_text(POOR_GEMM)
    blocks = all_ops()["gemm"].fitted_blocks(poor.config, all_ops()["gemm"].encode(problem), 132)
    assert "128x176x64" in {own.params["tile"] for own in with_blocks(poor, blocks)}
    proposals = Proposer(target, [problem], 132).propose(
        {poor: np.array([99.0])}, 1, 1, 9, math.inf
    )
    tiles = [own.config.tile for own in proposals]
    assert any(-(-problem.m // own.m) * -(-problem.n // own.n) == 132 for own in tiles)
    assert max(own.config.accumulators_per_lane for own in proposals) <= 192


@pytest.mark.parametrize(("time", "spreads"), [(90.0, True), (100.0, False)])
def test_a_change_that_the_model_cannot_judge_spreads_only_if_it_gained(time, spreads):
    entry = "{targets: sm_90a, tile: 64x%dx64, waves: 1x1, wave_tile: 64x%dx16, epilogue: %s}"
    (first, probe), (second, other) = (
        [
            read_text(f"version: 1\nop: gemm\ninstances: {entry % (n, n, epilogue)}")[0]
            for epilogue in ("bias_activation", "none")
        ]
        for n in (64, 128)
    )
    proposer = Proposer(TARGETS["sm_90a"], [kerndex.Gemm(512, 512, 512, "bf16")], 132)
    known = {first: np.array([100.0]), second: np.array([100.0])}
    assert proposer.unmodelled(first, probe, known) == 1 < proposer.unmodelled(second, other, known)
    known[probe] = np.array([time])
    assert (proposer.unmodelled(second, other, known) < 1) == spreads


def test_an_error_of_the_model_is_expected_of_other_instances_with_that_trait():
    tiles = ", ".join(f"{{tile: 64x{n}x64, wave_tile: 64x{n}x16}}" for n in range(32, 257, 16))
    entry = f"{{targets: sm_90a, waves: 1x1, stages: [2, 4], block: [{tiles}]}}"
    instances = read_text(f"version: 1\nop: gemm\ninstances: {entry}")
    timed, (shallow, deep) = instances[2:], instances[:2]
    times = {own: np.full(20, 26.0 if own.config.stages == 2 else 20.0) for own in timed}
    correction = Correction(times, np.full((len(timed), 20), 10.0))
    assert correction.factors(shallow) == pytest.approx(2.6, rel=0.02)
    assert correction.factors(deep) == pytest.approx(2.0, rel=0.02)


def test_a_new_ranking_withdraws_only_the_compiles_that_have_not_begun():
    began, may_end = threading.Event(), threading.Event()

    def compile_one(name, may_compile):
        began.set()
        may_end.wait()
        return name if may_compile else None

    with closing(CompileQueue(compile_one, 1)) as queue:
        queue.replace(["running", "withdrawn"])
        began.wait()
        queue.replace(["running", "new"])
        waiting = queue.take(0), queue.begun
        may_end.set()
        assert waiting == ({}, ["running"])
        assert list(queue.take()) == ["running", "new"]
        queue.replace(["late"], deadline=0)
        assert queue.take() == {}


def test_it_refuses_to_write_over_what_it_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manifest = POOR_GEMM.rpartition("  - {targets: sm_90a")[0]
    folder = copied(folder_of(manifest, "gfx942"), tmp_path / "gfx942")
    (instance,) = kerndex.load(folder).instances()
    record(folder, made_up(kerndex.Gemm(8, 8, 8, "bf16"), instance))
    written(tmp_path / "m.yaml", manifest)
    written(tmp_path / "w.csv", "M,N,K,dtype\n8,8,8,bf16\n")
    before = files_in(tmp_path), files_in(folder)
    refusals = {
        "--library=gfx942 --out=w.csv": "the workload that this command reads",
        "--library=gfx942 --out=m.yaml": "the manifest of the library",
        "--library=gfx942 --out=gfx942/tuning.sqlite": "is a tuning file",
        "--library=gfx942 --work=.": "would replace gfx942",
        "--manifests=m.yaml --work=.": "holds files that no search made",
        "--manifests=m.yaml --out=m.yaml": "the manifest that this command reads",
        "--manifests=m.yaml --target=emu-gfx942 --ray=stand-in": "say nothing of a card",
    }
    for options, message in refusals.items():
        assert main(["search", "w.csv", "--target=gfx942", *options.split()]) == 2
        assert message in capsys.readouterr().err
    assert (files_in(tmp_path), files_in(folder)) == before


@pytest.mark.gpu
def test_on_the_gpu_it_beats_a_poor_tile(tmp_path, capsys):
    target = gpu_target()
    manifest = POOR_GEMM if target == "sm_90a" else POOR_GEMM.replace("gfx942", target)
    workload = written(tmp_path / "w.csv", "M,N,K,dtype\n4096,4096,4096,bf16\n")
    options = f"--library={folder_of(manifest, target)}", f"--work={tmp_path}", f"--cache={CACHE}"
    assert main(["search", str(workload), *options, "--minutes=1", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["timed"], found["verified_on"], found["speedup"] > 1.1) == (1, target, True)
    assert set(found["new"]) <= {own.instance for own in read_timings(tmp_path / target)}


def test_fitted_blocks_of_a_small_problem_include_those_that_do_not_split_k():
    problem, op = kerndex.Gemm(130, 3072, 1024, "bf16"), all_ops()["gemm"]
    config = kerndex.ManifestRegistry().select(problem, "sm_90a").instance.config
    blocks = op.fitted_blocks(config, op.encode(problem), 132)
    assert ("80x64x64", "2x1") in {(own["tile"], own["cluster"]) for own in blocks}


@pytest.mark.parametrize(("width", "spills"), [(192, False), (224, True)])
def test_promoted_sums_count_towards_a_spill(width, spills):
    entry = {"targets": "sm_90a", "dtypes": {"a": "fp8", "c": "bf16"}, "waves": "2x1"}
    entry |= {"tile": f"128x{width}x128", "wave_tile": f"64x{width}x32"}
    (instance,) = read_text(manifest_text("gemm", [entry]))
    assert all_ops()["gemm"].would_spill(instance.config) == spills
