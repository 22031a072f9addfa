"""The emulator under AddressSanitizer, by the commands in docs/checking.md."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.building import CACHE, written
from support.mutants import Checkout

MANIFEST = """\
version: 1
op: gemm
instances: {targets: gfx942, tile: 32x32x32, waves: 1x1, wave_tile: 32x32x8}
"""
BUILDING = {"KERNDEX_KERNEL_FLAGS": "-fsanitize=address", "KERNDEX_CXX": "g++ -fsanitize=address"}


def of_gcc(name):
    command = ["g++", f"-print-file-name={name}"]
    path = shutil.which("g++") and subprocess.check_output(command, text=True).strip()
    return path if path and Path(path).is_absolute() else pytest.skip(f"needs g++'s {name}")


def test_a_kernel_is_clean_until_it_passes_the_end_of_its_shared_memory(tmp_path):
    preloaded = " ".join(map(of_gcc, ("libasan.so", "libstdc++.so")))
    running = {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0"}
    checkout, manifest = Checkout(tmp_path), written(tmp_path / "m.yaml", MANIFEST)

    def verified():
        arguments = ("build", manifest, "--target", "emu-gfx942", "--cache", CACHE)
        built = checkout.kerndex(*arguments, environment=BUILDING)
        assert built.returncode == 0, built.stderr
        return checkout.kerndex("verify", environment=running)

    assert verified().returncode == 0
    checkout.edit(
        "templates/gemm/instance.hip.j2",
        "Instance::kSharedBytes);\n  gemm::portable",
        "Instance::kSharedBytes - 16);\n  gemm::portable",
    )
    planted = verified()
    assert (planted.returncode, "use-after-poison" in planted.stderr) == (1, True)
