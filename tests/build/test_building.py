import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest

import kerndex
from kerndex.build import build, toolchain
from kerndex.build.library import LibraryBuild
from kerndex.manifest import read_text
from kerndex.targets import TARGETS
from support.building import CACHE, ROOT, folder_of, run_kerndex, run_python, written
from support.mutants import Checkout

MANIFEST = """\
version: 1
op: gemm
instances:
  - targets: [gfx942, gfx950]
    dtypes: [f16, bf16]
    block:
      - {tile: 16x16x32, waves: 1x1, wave_tile: 16x16x16}
"""
ONE_MORE = "      - {tile: 32x16x32, waves: 1x1, wave_tile: 16x16x16}\n"
LIBRARY = "libkerndex-gfx942.so"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.delenv("KERNDEX_CACHE", raising=False)


@pytest.fixture
def runtime_cached(tmp_path):
    """tmp_path/cache has the objects of gfx942's runtime, which take longest, and no kernel."""
    folder_of(MANIFEST, "gfx942")
    (tmp_path / "cache").mkdir()
    for each in LibraryBuild(TARGETS["gfx942"], read_text(MANIFEST), tmp_path, CACHE).runtime:
        for file in (each.path, each.file(".json")):
            shutil.copy(file, tmp_path / "cache")


def compiled(done):
    """How many kernels a build compiled."""
    assert done.returncode == 0, done.stderr
    return sum(map(int, re.findall(r"(\d+) to compile", done.stderr)))


def kernels(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("cache/*.hsaco")}


def test_only_what_is_asked_for_and_new_compiles(tmp_path, runtime_cached):
    def build_bf16(text):
        manifest = written(tmp_path / "m.yaml", text)
        return compiled(
            run_kerndex(
                "build", manifest, "--target", "gfx942", "--dtype", "bf16", "--out", tmp_path
            )
        )

    assert build_bf16(MANIFEST) == len(kernels(tmp_path)) == 1
    first = kernels(tmp_path)
    assert build_bf16("# a line that moves the rest\n" + MANIFEST + ONE_MORE) == 1
    assert first.items() < kernels(tmp_path).items()
    second, linked = kernels(tmp_path), (tmp_path / LIBRARY).stat().st_mtime_ns
    assert build_bf16(MANIFEST + ONE_MORE) == 0
    assert (kernels(tmp_path), (tmp_path / LIBRARY).stat().st_mtime_ns) == (second, linked)
    assert [file.name for file in tmp_path.glob("*.so")] == [LIBRARY]
    assert build_bf16(MANIFEST) == 0
    assert len(kerndex.load(tmp_path).instances()) == 1


def test_what_depends_on_a_header_a_flag_or_the_compiler_is_rebuilt(tmp_path, runtime_cached):
    checkout, manifest = Checkout(tmp_path), written(tmp_path / "m.yaml", MANIFEST)

    def rebuild(**environment):
        return compiled(
            checkout.kerndex(
                "build",
                manifest,
                "--target=gfx942",
                "--dtype=f16",
                "--out=.",
                environment=environment,
            )
        )

    assert rebuild() == 1
    checkout.edit("templates/pipeline/hopper/main_loop.h", "#pragma once", "#pragma once\n")
    assert rebuild() == 0
    checkout.edit("templates/tile/pack.h", "#pragma once", "#pragma once\n")
    assert rebuild() == 1
    assert rebuild(KERNDEX_KERNEL_FLAGS="-O2") == 1
    wrapper = written(
        tmp_path / "clang", f'#!/bin/sh\nexec {shlex.join(toolchain.clang().command)} "$@"\n'
    )
    wrapper.chmod(0o755)
    assert rebuild(KERNDEX_CLANG=str(wrapper)) == 1
    assert rebuild() == 0

    before = (tmp_path / LIBRARY).read_bytes()
    checkout.edit("python/kerndex/ops/gemm/rules.py", "MAX_K_BATCH = 1024", "MAX_K_BATCH = 512")
    assert rebuild() == 0
    assert (tmp_path / LIBRARY).read_bytes() != before


def test_rocms_clang_is_used_only_when_it_is_named(tmp_path):
    clang = tmp_path / "llvm/bin/clang"
    clang.parent.mkdir(parents=True)
    written(clang, "#!/bin/sh\necho AMD clang version 19\n").chmod(0o755)

    def found(named):
        variables = {"ROCM_PATH": str(tmp_path), "KERNDEX_CLANG": named}
        return re.search("AMD and emu-.*", run_kerndex("doctor", environment=variables).stdout)[0]

    assert "zig clang: clang version" in found("")
    assert f"{clang}: AMD clang" in found(str(clang))


def test_python_alone_is_enough_to_build_and_run(tmp_path):
    alone = {"PATH": "", "ROCM_PATH": str(tmp_path), "CUDA_HOME": str(tmp_path)}
    manifest = written(
        tmp_path / "m.yaml",
        MANIFEST + "  - {targets: sm_90a, tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16}\n",
    )
    assert (
        compiled(
            run_kerndex(
                "build", manifest, "--target", "gfx942,emu-gfx942", cwd=tmp_path, environment=alone
            )
        )
        == 4
    )
    assert (
        run_kerndex("verify", "--target", "emu-gfx942", cwd=tmp_path, environment=alone).returncode
        == 0
    )
    refused = run_kerndex("build", manifest, "--target", "sm_90a", cwd=tmp_path, environment=alone)
    assert (refused.returncode, refused.stderr[:18]) == (2, "sm_90a needs nvcc,")


def test_zig_compiles_for_a_user_with_no_home_folder(tmp_path):
    script = "from kerndex.build.toolchain import *; host_compiler().run('-c', 'a.c')"
    written(tmp_path / "a.c", "int a;")
    bare = {"PYTHONPATH": str(ROOT / "python"), "PATH": ""}
    subprocess.run([sys.executable, "-c", script], env=bare, cwd=tmp_path, check=True)
    assert (tmp_path / "a.o").exists()


def test_an_interrupted_compiler_is_not_taken_for_a_failed_one(tmp_path):
    script = '#!/bin/sh\n[ "$1" = --version ] || kill -INT $$\n'
    written(compiler := tmp_path / "compiler", script).chmod(0o755)
    arguments = ["build", written(tmp_path / "m.yaml", MANIFEST), "--target=gfx942"]
    done = run_kerndex(
        *arguments,
        cwd=tmp_path,
        environment={"KERNDEX_CXX": str(compiler)},
        # Tests that run in the background inherit it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, "did not compile" in done.stderr) == (130, False)


def test_a_compiler_error_names_the_manifest_line(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("KERNDEX_KERNEL_FLAGS", "-DkStages=!")
    with pytest.raises(
        kerndex.BuildError, match=r"m\.yaml:7: gemm_gfx942_\w+ did not compile(.|\n)*error"
    ):
        build(written(tmp_path / "m.yaml", MANIFEST), targets=["gfx942"], out=tmp_path, cache=CACHE)
    assert not (tmp_path / LIBRARY).exists()
    assert "scons:" not in capfd.readouterr().err


def test_a_spill_fails_the_build_unless_its_entry_allows_it(tmp_path):
    entry = "version: 1\nop: gemm\ninstances:\n"
    entry += "  - {targets: gfx1100, tile: 128x64x16, waves: 1x1, wave_tile: 16x16x16%s}\n"
    options = {"targets": ["gfx1100"], "out": tmp_path, "cache": CACHE}
    with pytest.raises(
        kerndex.BuildError, match=r"m\.yaml:4: .* spills \d+ bytes .* allow_spills: true"
    ):
        build(written(tmp_path / "m.yaml", entry % ""), **options)
    build(written(tmp_path / "m.yaml", entry % ", allow_spills: true"), **options)
    assert kerndex.load(tmp_path).instances()[0].resources["main"]["spill_bytes"] > 0
    with pytest.raises(kerndex.BuildError, match="spills"):
        build(written(tmp_path / "m.yaml", entry % ""), **options)


def test_errors_of_the_manifest_cross_from_scons(tmp_path):
    with pytest.raises(kerndex.ManifestError) as raised:
        build(
            written(tmp_path / "m.yaml", MANIFEST.replace("1x1", "3x1")),
            targets=["gfx942"],
            out=tmp_path / "out",
        )
    assert [complaint.line for complaint in raised.value.complaints] == [7]
    with pytest.raises(
        kerndex.ArgumentError, match=r"no instance is declared for gfx90a; .*gfx942, gfx950"
    ):
        build(written(tmp_path / "m.yaml", MANIFEST), targets=["gfx90a"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_in_the_folder_or_meant_for_other_builds_is_obeyed(tmp_path, monkeypatch):
    (tmp_path / "python").mkdir()
    written(tmp_path / "python/filelock.py", "raise ImportError")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCONSFLAGS", "-n")
    (library,) = build(written(tmp_path / "m.yaml", MANIFEST), targets="gfx942", cache=CACHE)
    assert library.exists()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("KERNDEX_CXX", "g--", "KERNDEX_CXX names g--, and there is no such program"),
        ("KERNDEX_KERNEL_FLAGS", "-DA='", "KERNDEX_KERNEL_FLAGS cannot be read"),
        ("KERNDEX_PROJECT", "/nowhere", "/nowhere has no kernels.py"),
    ],
)
def test_a_bad_variable_is_named(tmp_path, monkeypatch, variable, value, cause):
    manifest = written(tmp_path / "m.yaml", MANIFEST)
    monkeypatch.setenv(variable, value)
    with pytest.raises(kerndex.KerndexError, match=cause):
        build(manifest, targets="gfx942", out=tmp_path)


def test_scons_in_a_checkout_gives_the_same_bytes_from_any_folder(tmp_path):
    folder = tmp_path / "a folder, $with é"
    folder.mkdir()
    Checkout(folder)
    written(folder / "instances/gemm.yaml", MANIFEST)
    done = run_python("-m", "SCons", "-j2", "targets=gfx942,emu-gfx942", "ops=gemm", cwd=folder)
    assert compiled(done) == 4
    for library in folder_of(MANIFEST, "gfx942", "emu-gfx942").glob("*.so"):
        assert library.read_bytes() == (folder / "build" / library.name).read_bytes()
    misspelled = run_python("-m", "SCons", "target=gfx942", cwd=folder)
    assert (misspelled.returncode, "did you mean targets" in misspelled.stderr) == (2, True)


def test_eight_builds_in_one_folder_survive_the_death_of_the_first(tmp_path, runtime_cached):
    manifest = written(tmp_path / "m.yaml", MANIFEST + ONE_MORE)
    command = [
        sys.executable,
        "-m",
        "kerndex",
        "build",
        manifest,
        "--target",
        "gfx942",
        "--out",
        tmp_path,
    ]
    first = subprocess.Popen([*command, "-j1"], start_new_session=True)
    while not kernels(tmp_path):
        assert first.poll() is None
        time.sleep(0.01)
    os.killpg(first.pid, signal.SIGSTOP)
    rest = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(7)]
    waiting = [process.stderr.readline() for process in rest]
    os.killpg(first.pid, signal.SIGKILL)
    logs = [process.communicate()[1] for process in rest]
    assert first.wait() == -signal.SIGKILL
    assert all("waiting for another build" in line for line in waiting)
    assert [process.returncode for process in rest] == [0] * 7
    assert sum("up to date" in log for log in logs) == 6
    assert (tmp_path / LIBRARY).read_bytes() == (
        folder_of(MANIFEST + ONE_MORE, "gfx942") / LIBRARY
    ).read_bytes()
