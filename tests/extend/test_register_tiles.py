"""Users' ops on register tiles: one source, on each family's matrix instruction."""

import re
from pathlib import Path

import pytest

from support.building import CACHE, run_kerndex
from support.machine import gpu_target

PROJECT = Path(__file__).with_name("tiles")


def build_and_verify(folder, target, *others):
    options = {"cwd": folder, "environment": {"KERNDEX_CACHE": str(CACHE)}}
    targets = [f"--target={name}" for name in (target, *others)]
    built = run_kerndex("build", f"--project={PROJECT}", *targets, **options)
    assert built.returncode == 0, built.stderr
    verified = run_kerndex("verify", f"--project={PROJECT}", f"--target={target}", **options)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert re.search(r"([2-9]) of \1 instances are right", verified.stdout)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_ops_on_tiles_compile_for_the_card_and_are_right_on_its_emulator(tmp_path, target):
    build_and_verify(tmp_path, f"emu-{target}", target)


@pytest.mark.gpu
def test_ops_on_tiles_are_right_on_the_gpu(tmp_path):
    build_and_verify(tmp_path, gpu_target())
