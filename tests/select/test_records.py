"""How tuning records steer a choice, and the file that holds them."""

import json
import os
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import numpy as np
import pytest

import kerndex
from kerndex import Gemm
from kerndex.cli import main
from kerndex.select.store import STORE_NAME
from kerndex.tune import read_timings
from support.building import folder_of, run_python
from support.gemm_manifest import GEMM_MANIFEST
from support.tuning import copied, made_up, record

CARD, EMULATOR = "gfx942", "emu-gfx942"


def problem(m, **more):
    return Gemm(m, 128, 512, "bf16", **more)


@pytest.fixture
def folder(tmp_path):
    return copied(folder_of(GEMM_MANIFEST, CARD, EMULATOR), tmp_path / "lib")


def instance(folder, tile="32x32x32", target=CARD, specialization="MNKPadding"):
    found = kerndex.load(folder).instances(
        target=target, dtype="bf16", tile=tile, layouts="rcr", specialization=specialization
    )
    return next(own for own in found if own.params["dtypes"]["c"] == "bf16")


def chosen(lib, asked, target=CARD, **options):
    choice = lib.select(asked, target, **options)
    assert lib.explain(asked, target, **options).choice == choice
    return choice.source, choice.instance, choice.k_batch


def test_a_record_decides_for_its_problem_alone(folder):
    slow = instance(folder)
    lib = record(folder, made_up(problem(64), slow, 3))
    assert chosen(lib, problem(64)) == ("tuned", slow, 3)
    assert chosen(lib, problem(64), instance=slow.id) == ("tuned", slow, 3)
    assert chosen(lib, problem(64), k_batch=2)[::2] == ("model", 2)
    for other in (problem(64, bias=True), problem(64, align_a=2), Gemm(64, 128, 520, "bf16")):
        assert chosen(lib, other)[0] == "model"
    assert chosen(lib, problem(64, lda=1024))[0] == "nearest"
    assert chosen(lib, problem(64, lda=513))[0] == "model"


def test_calls_and_plans_follow_the_record(folder):
    slow = instance(folder, target=EMULATOR)
    lib = record(folder, made_up(problem(8), slow, 3))
    assert lib.plan(problem(8), EMULATOR).choice.source == "tuned"
    a, b = (np.ones((rows, 512), kerndex.dtypes.DTYPES["bf16"].numpy) for rows in (8, 128))
    workspace = np.zeros(2**16, np.float32)
    assert (lib.gemm(a, b.T, workspace=workspace, target=EMULATOR) == 512).all()
    assert np.count_nonzero(workspace) == 3 * 8 * 128, "three slices of K were summed"


def test_a_record_of_other_compute_units_is_not_used(folder):
    lib = record(folder, made_up(problem(64), instance(folder), 3, compute_units=80))
    assert chosen(lib, problem(64), compute_units=304)[0] == "model"
    assert "not used: it was timed with 80 compute units, not 304" in lib.explain(
        problem(64), CARD, compute_units=304
    )
    assert chosen(lib, problem(64), compute_units=80)[0] == "tuned"


def test_an_emulator_s_timing_never_counts_for_a_card(folder):
    # Even if the code were the same.
    lib = record(folder, made_up(problem(64), instance(folder), target=EMULATOR))
    assert chosen(lib, problem(64))[0] == "model"
    assert "not used: it was timed on emu-gfx942" in lib.explain(problem(64), CARD)


def test_the_nearest_legal_neighbour_is_used_the_same_in_each_process(folder):
    slow, unpadded = instance(folder), instance(folder, "128x128x32", specialization="Default")
    lib = record(
        folder,
        made_up(problem(1034), slow, 2),
        made_up(problem(1408), unpadded),
        made_up(problem(2000), slow, 5),
    )
    assert chosen(lib, problem(1419)) == ("nearest", slow, 2)
    assert chosen(lib, problem(1280)) == ("nearest", unpadded, 1)
    report = str(lib.explain(problem(1419), CARD))
    assert "Chosen (nearest)" in report and "not used: that instance refuses" in report
    assert chosen(lib, problem(500))[0] == "model"
    assert "more than 2 times off" in lib.explain(problem(500), CARD)

    script = (
        f"import kerndex; c = kerndex.load({str(folder)!r}).select(kerndex.{problem(1419)}, "
        f"'{CARD}');"
        "print(c.source, c.instance.id, c.k_batch)"
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for seed in range(10)
    ]
    assert {own.communicate()[0] for own in processes} == {f"nearest {slow.id} 2\n"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"instance": "gemm_gone"}, "no longer in the library"), ({"code": "0"}, "code has changed")],
)
def test_a_stale_record_warns_once_and_stays(folder, change, cause):
    rows = [made_up(problem(m), instance(folder), 3)._replace(**change) for m in (64, 4096)]
    lib = record(folder, *rows)
    before = (folder / STORE_NAME).read_bytes()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert {chosen(lib, problem(m))[0] for m in (64, 65, 4096)} == {"model"}
    assert len(seen) == 1 and cause in str(seen[0].message) and seen[0].filename == __file__
    assert cause in lib.explain(problem(64), CARD)
    assert (folder / STORE_NAME).read_bytes() == before

    with warnings.catch_warnings(action="error"):
        retuned = record(folder, made_up(problem(64), instance(folder), 2))
        assert chosen(retuned, problem(64))[::2] == ("tuned", 2)


def altered(statement):
    def alter(file):
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.execute(statement)

    return alter


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda file: os.truncate(file, 0), "is damaged"),
        (lambda file: os.truncate(file, 8192), "is damaged"),
        (lambda file: os.truncate(file, file.stat().st_size - 9), "is damaged"),
        (lambda file: file.write_text("M,N,K\n" * 999), "is damaged"),
        (altered("DROP TABLE records"), "is damaged"),
        (altered("UPDATE records SET k_batch = 'many'"), "is damaged"),
        (altered("UPDATE records SET k_batch = 0"), "is damaged"),
        (altered("UPDATE problems SET fields = '1,x'"), "is damaged"),
        (altered("PRAGMA user_version = 2"), "has tuning format 2"),
    ],
)
def test_a_damaged_or_newer_file_is_named_and_left(folder, tmp_path, capsys, harm, cause):
    record(folder, made_up(problem(64), instance(folder)))
    file = folder / STORE_NAME
    harm(file)
    before = file.read_bytes()
    with pytest.raises(kerndex.LibraryError, match=f"{STORE_NAME} {cause}"):
        kerndex.load(folder)
    (tmp_path / "w.csv").write_text("M,N,K\n8,8,8\n")
    assert main(["tune", str(tmp_path / "w.csv"), "--dtype=bf16", f"--library={folder}"]) == 2
    assert main(["records", f"--library={tmp_path}", f"--merge={file}"]) == 2
    assert capsys.readouterr().err.count(cause) == 2
    assert file.read_bytes() == before and not (tmp_path / STORE_NAME).exists()


def test_a_problem_that_needs_a_project_is_left_out_with_a_warning(folder):
    record(folder, *(made_up(problem(m), instance(folder)) for m in (8, 64)))
    altered(
        """UPDATE problems SET stated = replace(stated, '"m": 8', '"epilogue": "mine", "m": 8')"""
    )(folder / STORE_NAME)
    with pytest.warns(UserWarning, match="left out 1 problem that may need --project"):
        assert [timing.problem for timing in read_timings(folder)] == [problem(64)]


def test_reading_records_writes_nothing(folder):
    record(folder, made_up(problem(64), instance(folder)))

    def state():
        return {file: file.stat().st_mtime_ns for file in (folder, *folder.iterdir())}

    for file in state():
        file.chmod(0o555)
    before = state()
    assert chosen(kerndex.load(folder), problem(64))[0] == "tuned"
    assert len(read_timings(folder)) == 1
    assert state() == before


def test_a_writer_that_is_killed_loses_only_its_own_rows(folder):
    record(folder, made_up(problem(64), instance(folder)))
    run_python(
        "-c",
        f"import os, sqlite3; c = sqlite3.connect({str(folder / STORE_NAME)!r});"
        "c.execute('PRAGMA cache_size = 1'); c.execute('DELETE FROM records');"
        "c.executemany('INSERT INTO problems VALUES (?, ?, 0, zeroblob(999))', "
        "[(i, i) for i in range(9, 999)]); os._exit(1)",
    )
    assert (folder / f"{STORE_NAME}-journal").exists()
    assert chosen(kerndex.load(folder), problem(64))[0] == "tuned"


def test_records_are_exported_and_merged(folder, tmp_path, capsys):
    other, exported = copied(folder, tmp_path / "a b?é"), tmp_path / "exported.sqlite"
    slow = instance(folder)
    record(
        folder,
        made_up(problem(64), slow, 2),
        made_up(problem(8), instance(folder, target=EMULATOR)),
    )
    record(other, made_up(problem(4096), slow, 3))
    assert main(["records", f"--library={folder}", f"--export={exported}", "--target", CARD]) == 0
    for added, source in (("1 timing", exported), ("0 timings", other)):
        assert main(["records", f"--library={other}", f"--merge={source}"]) == 0
        assert capsys.readouterr().out.endswith(f": {added} added\n")
    merged = kerndex.load(other)
    assert [chosen(merged, problem(m)) for m in (64, 4096)] == [("tuned", slow, k) for k in (2, 3)]
    assert main(["records", f"--library={other}", "--json"]) == 0
    assert [row["problem"]["m"] for row in json.loads(capsys.readouterr().out)] == [4096, 64]
