"""KERNDEX_RECORD, and problems as JSON."""

import json
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import torch

import kerndex
from kerndex.errors import WorkloadError
from kerndex.manifest import read_manifests
from kerndex.ops import all_ops
from kerndex.workload import problem_from_json, problem_to_json, read_workload, recording
from kerndex.workload.recording import Recorder, active_recorder, record_text
from support.building import folder_of
from support.gemm_manifest import GEMM_MANIFEST

SMALL = kerndex.Gemm(4, 8, 16, "f32", "rrr")


def weights(file):
    workload = read_workload(file)
    assert (workload.unreadable, workload.other_lines) == ([], 0)
    return {entry.problem: entry.weight for entry in workload.entries}


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """A library that records, and what gives the weights so far."""
    file = tmp_path / "calls.jsonl"
    monkeypatch.setenv("KERNDEX_RECORD", str(file))

    def so_far():
        active_recorder().flush()
        return weights(file)

    return kerndex.load(folder_of(GEMM_MANIFEST, "emu-gfx942")), so_far


def test_every_case_of_every_op_survives_json():
    one_each = {(i.op, i.dtype, len(i.id) % 8): i for i in read_manifests()}
    assert {op for op, *_ in one_each} == set(all_ops())
    for instance in one_each.values():
        for case in all_ops()[instance.op].cases(instance.config):
            text = json.dumps(problem_to_json(case.problem))
            assert problem_from_json(json.loads(text)) == case.problem


def test_repeated_calls_and_plans_are_counted(recorded):
    library, so_far = recorded
    a, b, out = torch.ones(4, 16), torch.ones(16, 8), torch.empty(4, 8)
    for _ in range(30):
        assert library.gemm(a, b)[0, 0] == 16
        library.gemm(a, b, activation="relu", out=out)
    plan = library.plan(SMALL)
    for _ in range(7):
        plan(a, b, out=out)
    library.gemm(a.numpy(), b.numpy())
    assert so_far() == {SMALL: 38, kerndex.Gemm(4, 8, 16, "f32", "rrr", activation="relu"): 30}


def test_a_problem_that_no_instance_takes_is_recorded(recorded):
    library, so_far = recorded
    with pytest.raises(kerndex.NoInstanceError):
        library.rmsnorm2d(np.ones((2, 8), np.float32), np.ones(8, np.float32))
    assert so_far() == {kerndex.RmsNorm2d(2, 8, "f32"): 1}


def test_a_recording_from_the_host_says_when_it_is_less_aligned_than_a_card(recorded, tmp_path):
    library, so_far = recorded
    a, file = np.ones((4, 16), np.float32), tmp_path / "calls.jsonl"
    library.gemm(a, np.ones((16, 8), np.float32))
    assert read_workload(file).notes == []
    # As a tensor that is mapped from a checkpoint may be.
    library.gemm(a, np.ones(130, np.float32)[2:].reshape(16, 8))
    less_aligned = list(so_far())[1]
    (note,) = read_workload(file).notes
    assert "was recorded on the host, with less than 16-byte alignment of b." in note
    file.write_text(record_text(less_aligned, 1, "amd"))
    assert read_workload(file).notes == []


def _counters(recorder):
    return [recorder.counter(kerndex.Gemm(m, 8, 8, "f16")) for m in range(1, 5)]


def _count_some(counters):
    for count in counters * 250:
        count()


def test_no_call_is_lost_when_there_are_more_problems_than_it_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_TALLIES", 3)
    recorder = Recorder(tmp_path / "calls")
    for count in _counters(recorder) * 2:
        _count_some([count])
    recorder.flush()
    assert list(weights(tmp_path / "calls").values()) == [500] * 4


def test_processes_share_a_file_and_a_child_repeats_nothing(tmp_path):
    recorder = Recorder(tmp_path / "calls")
    counters = _counters(recorder)
    _count_some(counters)
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=_count_some, args=(counters,)) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    recorder.flush()
    assert list(weights(tmp_path / "calls").values()) == [1000] * 4


@pytest.mark.parametrize(("ending", "least"), [("", 10_000), ("os.kill(os.getpid(), 9)", 8889)])
def test_an_exit_loses_nothing_and_a_kill_little(tmp_path, ending, least):
    program = f"""
import os, sys, kerndex.workload.recording
count = kerndex.workload.recording.Recorder(sys.argv[1]).counter(kerndex.{SMALL!r})
for _ in range(10_000):
    count()
{ending}
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "calls"], check=False)
    assert least <= weights(tmp_path / "calls")[SMALL] <= 10_000
    assert len((tmp_path / "calls").read_text().splitlines()) < 100


def test_a_file_that_cannot_be_written_warns_once(tmp_path):
    recorder = Recorder(tmp_path / "absent" / "calls")
    with pytest.warns(UserWarning, match="cannot write") as caught:
        _count_some(_counters(recorder))
    assert len(caught) == 1


def test_a_newer_version_is_refused_by_name(tmp_path):
    line = record_text(SMALL, 1)
    (tmp_path / "calls").write_text(line + line.replace('workload":1', 'workload":2'))
    with pytest.raises(WorkloadError, match=r"calls:2: .* version 2, .* up to 1"):
        read_workload(tmp_path / "calls")


def test_a_record_that_was_cut_short_costs_only_its_line(tmp_path):
    line = record_text(SMALL, 3)
    (tmp_path / "calls").write_text(line + line[:50])
    workload = read_workload(tmp_path / "calls")
    assert workload.entries == [(SMALL, 3, 1)]
    assert [(line, "cut short" in cause) for _, line, cause in workload.unreadable] == [(2, True)]
