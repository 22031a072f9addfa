"""Compiles instances for every target, and verifies them on its emulator or on the GPU.

By default that is a subset with every pair of parameter values; with --all, every shipped one.
"""

import os
from functools import cache

import pytest

from kerndex.manifest import read_manifests
from kerndex.targets import REAL_TARGETS, TARGETS
from kerndex.verify import verify
from support.building import ROOT, library_of, manifest_of, pairwise
from support.machine import gpu_target

EMULATED = [name for name, target in TARGETS.items() if target.emulated]


@cache
def declarable():
    return pairwise(read_manifests(ROOT / "tests" / "ops"))


@cache
def chosen(everything):
    return [
        *(read_manifests() if everything else pairwise(read_manifests(), with_target=False)),
        *declarable(),
    ]


@pytest.fixture
def manifest(request):
    return manifest_of(chosen(request.config.getoption("--all")))


def failures(library):
    verdicts = list(verify(library, library.instances(), os.cpu_count()))
    assert verdicts
    return {verdict.instance.id: verdict.failures for verdict in verdicts if verdict.failures}


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_instances_compile_without_spills(manifest, target):
    for instance in library_of(manifest, target).instances():
        assert instance.resources.keys() == instance.kernels.keys()
        assert all(
            usage["registers"] and not usage["spill_bytes"] for usage in instance.resources.values()
        )
        assert instance.resources["main"]["shared_bytes"] == instance.config.shared_bytes


@pytest.mark.parametrize("target", EMULATED)
def test_instances_are_right_on_the_emulator(manifest, target):
    assert failures(library_of(manifest, target)) == {}


@pytest.mark.gpu
def test_shipped_instances_are_right_on_the_gpu(shipped):
    assert failures(shipped) == {}


@pytest.mark.gpu
def test_declarable_instances_are_right_on_the_gpu():
    assert failures(library_of(manifest_of(declarable()), gpu_target())) == {}


def test_no_op_ships_more_than_200_instances_a_target():
    instances = [(instance.op, instance.target) for instance in read_manifests()]
    assert max(map(instances.count, set(instances))) <= 200
