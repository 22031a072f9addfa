"""No command writes over a file that it reads, another kind of kerndex file, or a read-only one."""

import argparse
import os
import shutil
from pathlib import Path

import pytest

import kerndex
from kerndex.cli import command_parser, main
from support.building import CACHE, folder_of, run_kerndex, written
from support.gemm_manifest import GEMM_MANIFEST
from support.tuning import copied, made_up, record

PROBLEM = kerndex.Gemm(8, 64, 64, "bf16")
LIBRARY = "build/libkerndex-emu-gfx942.so"
WHEEL = "dist/*.whl"
# Each command that writes one file of the user's naming, and the earlier output of its own kind.
NAMING_A_FILE = {
    "report --out": "old.html",
    "prune w.csv --out": "small.yaml",
    f"search w.csv --minutes 0 --cache {CACHE} --out": "small.yaml",
    "records --export": "exported",
}


@pytest.fixture(scope="module")
def one_of_each(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    folder = copied(folder_of(GEMM_MANIFEST, "emu-gfx942"), root / "build")
    record(folder, made_up(PROBLEM, kerndex.load(folder).select(PROBLEM).instance))
    written(root / "m.yaml", GEMM_MANIFEST)
    written(root / "w.csv", "M,N,K,dtype\n8,64,64,bf16\n")
    written(root / "calls", '{"kerndex_workload":1,"problem":{"op":"gemm"}}\n')
    written(root / "kernels.py", "OPS = ()\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for command in ("package", *map(" ".join, NAMING_A_FILE.items())):
            assert main(command.split()) == 0
    return root


@pytest.fixture
def refused(one_of_each, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of that folder, which must stay as it is. Gives the message."""
    monkeypatch.chdir(shutil.copytree(one_of_each, tmp_path / "copy"))

    def contents():
        files = (file for file in Path().rglob("*") if file.is_file() and file.name != ".lock")
        return {file: file.read_bytes() for file in files}

    def run(command, **options):
        before = contents()
        if options:
            done = run_kerndex(*command.split(), **options)
            status, message = done.returncode, done.stderr
        else:
            status, message = main(command.split()), capsys.readouterr().err
        assert (status, contents() == before) == (2, True), command
        return message

    return run


@pytest.mark.parametrize("command", NAMING_A_FILE)
def test_only_an_output_of_the_same_kind_is_replaced(refused, command):
    own = NAMING_A_FILE[command]
    others = {*NAMING_A_FILE.values(), LIBRARY, "m.yaml", "w.csv", "calls", "kernels.py"} - {own}
    for file in (*others, "build/tuning.sqlite", *Path().glob(WHEEL)):
        assert str(file) in refused(f"{command} {file}")
    # What a file holds tells its kind, whatever its name.
    for file in others - {"kernels.py", "m.yaml" if own == "small.yaml" else None}:
        shutil.copy(file, "renamed")
        assert "renamed is a " in refused(f"{command} renamed")
    assert "is the name of a library" in refused(f"{command} build/libkerndex-gfx950.so")
    assert main([*command.split(), own]) == 0
    Path(own).chmod(0o444)
    assert f"{own} is read-only" in refused(f"{command} {own}")


@pytest.mark.parametrize("command", ["report", "prune w.csv"])
def test_a_manifest_that_is_read_is_kept(refused, command):
    os.link("m.yaml", "hard")
    os.symlink("m.yaml", "soft")
    for out in ("m.yaml", "build/../m.yaml", "hard", "soft"):
        message = refused(f"{command} --target gfx942 --manifests m.yaml --out {out}")
        assert "is the manifest that this command reads" in message
    assert "this command reads" in refused(f"{command} --target gfx942 --manifests . --out m.yaml")


def test_the_manifest_that_a_library_was_built_from_is_kept(refused):
    assert "is the manifest of the library" in refused("prune w.csv --out m.yaml")


def test_a_workload_on_standard_input_is_kept(refused):
    with written(Path("traffic"), "K,M,N,dtype\n8,64,64,bf16\n").open() as stream:
        assert "this command reads" in refused("prune - --out traffic", stdin=stream)


def test_read_only_files_in_an_output_folder_are_kept(refused):
    for file in (LIBRARY, "build/tuning.sqlite", *Path().glob(WHEEL)):
        Path(file).chmod(0o444)
    for command in ("package", "tune w.csv", "records --merge exported"):
        assert "is read-only" in refused(command)
    build = f"build m.yaml --target emu-gfx942 --cache {CACHE}"
    assert f"{LIBRARY} is read-only" in refused(build, cwd=".")


def test_a_recording_is_not_appended_to_another_kind_of_file(refused, monkeypatch):
    monkeypatch.setenv("KERNDEX_RECORD", str(Path("m.yaml").resolve()))
    with pytest.warns(UserWarning, match="nothing is recorded, as .*m.yaml is a manifest"):
        assert kerndex.workload.recording.active_recorder() is None


def test_every_command_with_an_output_is_tested_here():
    (commands,) = (
        action.choices
        for action in command_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    writing = {
        name
        for name, parser in commands.items()
        if {"--out", "--export"} & parser._option_string_actions.keys()
    }
    assert writing == {"build", "package", *(command.split()[0] for command in NAMING_A_FILE)}
