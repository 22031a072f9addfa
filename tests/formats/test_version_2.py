"""What kerndex 0.2.0 stored: each op's fields, and a library with its records and a recording."""

import pytest

import kerndex
from kerndex.manifest import read_manifests
from kerndex.ops import known_ops
from kerndex.ops.base import Case
from kerndex.verify import check_case
from kerndex.workload import read_workload
from support.samples import VERSION_1, VERSION_2, unpack

RELEASED = {
    (op, part): names
    for op, part, *names in map(str.split, (VERSION_2 / "signatures.txt").read_text().splitlines())
}
PROBLEMS = [entry.problem for entry in read_workload(VERSION_2 / "recording.jsonl").entries]


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    return kerndex.load(unpack(VERSION_2, tmp_path_factory.mktemp("version_2")))


@pytest.mark.parametrize(("name", "part"), RELEASED)
def test_new_fields_and_tensors_go_last(name, part):
    op, released = known_ops()[name], RELEASED[name, part]
    now = op.fields._fields if part == "fields" else op.tensors
    assert list(now[: len(released)]) == released


def test_the_manifest_keeps_its_ids_and_each_released_op_has_a_sample(lib):
    declared = read_manifests(VERSION_2 / "library.yaml")
    assert {own.id for own in lib.instances()} == {own.id for own in declared}
    assert {lib.select(own).instance.id for own in PROBLEMS} == {own.id for own in declared}
    sampled = {own.op for own in (*declared, *read_manifests(VERSION_1 / "library.yaml"))}
    assert sampled == {name for name, _ in RELEASED}


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda own: type(own).__name__)
def test_a_recorded_problem_finds_its_record_and_runs_right(lib, problem):
    choice = lib.select(problem)
    assert choice.source == "tuned"
    assert check_case(lib, choice.instance, Case("recorded", problem)) == []
