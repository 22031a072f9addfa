import os

import pytest

import kerndex
from support.building import library_of
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import Machine, gpu_target

# Each holds PyTorch, and its builds use every core anyway.
MOST_WORKERS = 8


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="build and verify every shipped instance")
    parser.addoption("--library", help="a build of the shipped manifests, for the GPU tests to use")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """None for one file, or where tests would compete for a GPU's memory and time."""
    is_one_file = len(config.args) == 1 and not os.path.isdir(config.args[0])
    return 0 if is_one_file or gpu_target() else min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_target() is None:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def emulated():
    """A small library for emu-gfx942 alone."""
    return library_of(GEMM_MANIFEST, "emu-gfx942")


@pytest.fixture(scope="session")
def shipped(request):
    """All that ships, for the GPU that is present."""
    folder = request.config.getoption("--library")
    return kerndex.load(folder) if folder else library_of(None, gpu_target())


@pytest.fixture(scope="session")
def gpu(shipped):
    return Machine(shipped, "cuda")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return Machine(request.getfixturevalue("emulated"), "cpu")
