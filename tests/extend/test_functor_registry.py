"""The one registry of functors, to which projects add."""

import pytest

import kerndex
from kerndex.build import toolchain
from kerndex.build.sources import kernel_source
from kerndex.extend import Epilogue
from kerndex.ops import op_named
from kerndex.pipeline.functors import FUNCTORS
from kerndex.targets import TARGETS
from support.building import run_python


def test_manifests_problems_and_kernels_all_see_a_new_functor(request, tmp_path):
    # The kernels have a struct of this name too.
    FUNCTORS.add(Epilogue("schedule", "return x * x;", lambda x, *_: x * x).kind)
    request.addfinalizer(lambda: FUNCTORS.remove("schedule"))
    assert "schedule" in op_named("gemm").keys["epilogue"].kind.schema()["enum"]
    manifest = tmp_path / "gemm.yaml"
    manifest.write_text(
        "version: 1\nop: gemm\ninstances:\n- {targets: gfx942, tile: 16x16x16, waves: 1x1, "
        "wave_tile: 16x16x16, epilogue: schedule}"
    )
    problem = kerndex.Gemm(8, 8, 8, "bf16", epilogue="schedule_relu")
    instance = kerndex.ManifestRegistry(manifest).select(problem, "gfx942").instance
    target = TARGETS["emu-gfx942"]
    (tmp_path / "kernel.cc").write_text(kernel_source(instance, target))
    toolchain.kernel_recipe(target).compile(tmp_path / "kernel.cc", tmp_path / "kernel.o")


@pytest.mark.parametrize("name", ["add", "add_relu", "gelu", "none", "bias_twice"])
def test_a_name_that_is_taken_changes_nothing(name):
    before = list(FUNCTORS.fused_names)
    with pytest.raises(kerndex.ArgumentError, match="is taken"):
        FUNCTORS.add(Epilogue(name, "return x;", lambda x, *_: x).kind)
    assert list(FUNCTORS.fused_names) == before


def test_a_project_whose_second_epilogue_fails_can_be_mended(tmp_path):
    script = """
import pathlib, pytest, kerndex
code = '''
from kerndex.extend import Epilogue
EPILOGUES = [Epilogue(name, "return x;", None) for name in ("first", "%s")]
'''
pathlib.Path("kernels.py").write_text(code % "add")
with pytest.raises(kerndex.ProjectError, match="add is taken"):
    kerndex.use_project(".")
pathlib.Path("kernels.py").write_text(code % "second")
kerndex.use_project(".")
assert kerndex.Functor("first_relu").kind == "first"
"""
    done = run_python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
