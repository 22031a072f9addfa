"""Python and the libraries use one HIP runtime, wherever a machine keeps it."""

import ctypes.util
import os
import sys
from pathlib import Path

import pytest
import torch

from support.building import ROOT, folder_of, run_python, written
from support.gemm_manifest import GEMM_MANIFEST

pytest.importorskip("hip")
from support.hip_stand_in import compile_runtime

pytestmark = pytest.mark.skipif(
    bool(torch.version.hip or ctypes.util.find_library("amdhip64")), reason="ROCm is installed"
)

# Only the runtime of the first argument has a card. The others answer every call with a failure.
RUN = """
import sys
from pathlib import Path
import numpy, kerndex
from kerndex.dispatch.devices import query_gpus
from support.hip_stand_in import StandIn
runtime, folder = map(Path, sys.argv[1:])
{before}
query_gpus("amd")
query_gpus.cache_clear()
driver = StandIn(None, folder / "libkerndex-emu-gfx942.so", ["gfx942"], runtime=runtime)
lib, ones = kerndex.load(folder), numpy.ones((8, 8), numpy.float16)
a = kerndex.to_device(ones, lib.place_for("gfx942"))
assert (lib.gemm(a, a).to_host() == 8).all() and driver.launches and driver.waits
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line}})
"""
IMPORT_TORCH = "import ctypes; ctypes.CDLL(str(runtime))"
OPEN_FROM_C = """
import sys
from support import c_interface
c_interface.opened(sys.argv[1], None)
"""


class Installation:
    """A ROCm folder, a folder on the loader's path and a Python path, all empty at first."""

    def __init__(self, root):
        self.rocm, self.system, self.site = root / "rocm/lib", root / "system", root / "site"
        self.library = folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942")

    def add(self, folder, name="libamdhip64.so", *flags):
        return compile_runtime(folder / name, "libamdhip64.so.6", *flags)

    def add_to_torch(self):
        runtime = self.add(self.site / "torch/lib")
        written(self.site / "torch/__init__.py", "")
        return runtime

    def python(self, *arguments):
        path = os.pathsep.join([str(self.site), str(ROOT / "tests"), *sys.path[1:]])
        variables = {"ROCM_PATH": str(self.rocm.parent), "LD_LIBRARY_PATH": str(self.system)}
        return run_python(*arguments, environment=variables | {"PYTHONPATH": path})

    def assert_runs_on(self, runtime, before=""):
        done = self.python("-c", RUN.format(before=before), runtime, self.library)
        assert done.returncode == 0, done.stderr
        assert Path(done.stdout.strip()) == runtime


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path)


@pytest.mark.parametrize("before", [IMPORT_TORCH, ""], ids=["imported", "not imported"])
def test_pytorchs_runtime_comes_before_rocms(installed, before):
    installed.add(installed.rocm)
    installed.assert_runs_on(installed.add_to_torch(), before)


def test_the_runtime_of_the_rocm_wheels_comes_before_rocms(installed):
    installed.add(installed.rocm)
    runtime = installed.add(installed.site / "_rocm_sdk_core/lib", "libamdhip64.so.6")
    written(installed.site / "rocm_sdk.py", f"find_libraries = lambda name: [{str(runtime)!r}]")
    installed.assert_runs_on(runtime)


@pytest.mark.parametrize("folder", ["system", "rocm"])
def test_a_runtime_with_only_its_numbered_name(installed, folder):
    installed.assert_runs_on(installed.add(getattr(installed, folder), "libamdhip64.so.6"))


def test_hip_python_on_another_runtime_is_an_error(installed):
    other, runtime = installed.add(installed.rocm), installed.add_to_torch()
    before = f"{IMPORT_TORCH}; from hip import hip; hip.hipGetDeviceCount()"
    done = installed.python("-c", RUN.format(before=before), runtime, installed.library)
    assert f"two HIP runtimes, since hip-python was already called with {other}" in done.stderr


def test_the_loader_says_why_a_runtime_does_not_load(installed, tmp_path):
    needed = compile_runtime(tmp_path / "libhsa-runtime64.so", "libhsa-runtime64.so.1")
    flags = "-Wl,--no-as-needed", f"-L{needed.parent}", "-lhsa-runtime64"
    installed.add(installed.system, "libamdhip64.so.7", *flags)
    cause = "does not load: libhsa-runtime64.so.1: cannot open shared object file"
    assert cause in installed.python("-m", "kerndex", "doctor").stdout
    assert cause in installed.python("-c", OPEN_FROM_C, installed.library).stderr


def test_with_no_runtime_the_places_are_named(installed):
    assert f"path or in {installed.rocm}" in installed.python("-m", "kerndex", "doctor").stdout
