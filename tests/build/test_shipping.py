"""Wheels: of built libraries, and of kerndex itself."""

import shutil
import subprocess
import sys
import zipfile

import pytest

import kerndex
from kerndex.cli import main
from support.building import CACHE, ROOT, folder_of, run_python
from support.gemm_manifest import GEMM_MANIFEST
from support.tuning import made_up, record

SERVING = """
import os, sys
def forbid(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    starts = event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
    if writes or starts or event in ("os.mkdir", "os.rename", "os.remove"):
        os.write(2, f"{event} {arguments}".encode())
        os._exit(3)
sys.addaudithook(forbid)
import numpy, kerndex
lib, ones = kerndex.load(), numpy.ones((4, 4), numpy.float16)
assert (lib.gemm(ones, ones, target="emu-gfx942") == 4).all()
assert not {"torch", "SCons", "jinja2"} & set(sys.modules)
print(*lib.targets, lib.select(kerndex.Gemm(16, 64, 64, "f16"), "emu-gfx942").source)
"""
PRIVATE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]


def pip(*arguments):
    done = run_python("-m", "pip", *arguments, "--no-deps", "--no-index", "--no-build-isolation")
    assert done.returncode == 0, done.stderr


@pytest.fixture
def built(tmp_path):
    return shutil.copytree(folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942"), tmp_path / "built")


def packaged(built, *options):
    out = built.parent / "dist"
    shutil.rmtree(out, ignore_errors=True)
    assert main(["package", f"--library={built}", f"--out={out}", *options]) == 0
    (wheel,) = out.iterdir()
    return wheel


def test_an_installed_package_serves_with_no_compiler_and_no_write(built, tmp_path):
    problem = kerndex.Gemm(16, 64, 64, "f16")
    record(built, made_up(problem, kerndex.load(built).select(problem, "emu-gfx942").instance))
    pip("install", "--target", tmp_path / "site", packaged(built))
    shutil.rmtree(built)
    command = [sys.executable, "-B", "-c", SERVING]
    if shutil.which("unshare") and not subprocess.run([*PRIVATE, "true"], check=False).returncode:
        # The hook does not see what SQLite or the library itself might write.
        script = 'mount --bind site site; mount -o remount,ro,bind site; PATH= exec "$@"'
        command = [*PRIVATE, script, "sh", *command]
    path = f"{tmp_path / 'site'}:{ROOT / 'python'}"
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert done.stdout == "emu-gfx942 gfx942 tuned\n", done.stderr


def test_several_packages_are_told_apart_by_name(built, tmp_path, monkeypatch):
    for name, target in (("My.Cards", "gfx942"), ("my-emulator", "emu-gfx942")):
        wheel = packaged(built, "--name", name, "--target", target, "--version", "2.1")
        zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    assert kerndex.load(package="my-cards").targets == ["gfx942"]
    with pytest.raises(kerndex.LibraryError, match=r"several .* my_cards, my_emulator"):
        kerndex.load()
    with pytest.raises(kerndex.LibraryError, match="did you mean my_cards"):
        kerndex.load(package="my_card")
    built.rename("build")
    assert len(kerndex.load().targets) == 2


def test_the_same_libraries_give_the_same_wheel(built):
    wheel = packaged(built)
    assert "-py3-none-manylinux_2_" in wheel.name
    first, names = wheel.read_bytes(), zipfile.ZipFile(wheel).namelist()
    about = zipfile.ZipFile(wheel).read("kerndex_kernels-1.0.dist-info/WHEEL").decode()
    assert f"Tag: {wheel.stem.removeprefix('kerndex_kernels-1.0-')}\n" in about
    shown = [file for file in built.rglob("[!.]*.*") if file.suffix != ".yaml"]
    assert {f"kerndex_libraries/kerndex_kernels/{f.relative_to(built)}" for f in shown} < {*names}
    assert (
        packaged(
            shutil.copytree(built, built.with_name("copy"), copy_function=shutil.copy)
        ).read_bytes()
        == first
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--name", "../up"], "a name like my-kernels"),
        (["--name", "Kerndex"], "would replace kerndex"),
        (["--version", "1\nRequires-Dist: other"], "a version like 1.0"),
        (["--target", "gfx950"], "no library for gfx950, only for emu-gfx942, gfx942"),
        (["--library", "nowhere"], "kerndex build"),
        (["--out", "built/libkerndex-gfx942.so"], "File exists"),
    ],
)
def test_a_bad_package_is_refused(built, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(built.parent)
    assert main(["package", "--library=built", *options]) == 2
    assert cause in capsys.readouterr().err
    assert not (built.parent / "dist").exists()


def test_a_damaged_library_is_not_packaged(built, capsys):
    (built / "libkerndex-gfx942.so").write_bytes(b"\x7fELF")
    assert main(["package", f"--library={built}", f"--out={built}"]) == 2
    assert "libkerndex-gfx942.so is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_kerndex_builds_and_runs_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
        (wanted,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        wanted = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    pip("install", "--no-compile", "--target", tmp_path / "site", wanted)
    script = f"""
import kerndex.cli, kerndex.resources
assert kerndex.resources.TEMPLATES.is_relative_to({str(tmp_path)!r})
assert (kerndex.resources.INSTANCES / "gemm.yaml").exists()
for command in ("init .", "build instances --target emu-gfx942", "verify"):
    assert kerndex.cli.main(command.split()) == 0
"""
    outside = {"PYTHONPATH": str(tmp_path / "site"), "KERNDEX_CACHE": str(CACHE)}
    done = run_python("-c", script, cwd=tmp_path, environment=outside)
    assert "3 of 3 instances are right" in done.stdout, done.stderr
