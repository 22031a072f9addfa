import re

import pytest

from support.building import ROOT, benchmark, written

card_report, report_text, harness = map(benchmark, ("card_report", "report_text", "harness"))
H100 = "NVIDIA H100 (sm_90a)"
HOST = """\
| Host time a call | µs | Of an empty kernel, from C |
|---|---|---|
| plan(out=) | 7.00 | 1.75 |
| lib.gemm(out=) | 7.60 | 1.90 |
"""


@pytest.fixture
def printed(capsys):
    def printed(family, *ratios):
        def rows():
            for number, ratio in enumerate(ratios):
                yield harness.Row(f"shape {number}", 10, "cuBLAS", 10 * ratio, "a note")
                print("a warning")

        capsys.readouterr()
        harness.print_family(family, rows())
        return report_text.section(capsys.readouterr().out, "Passed after 1 s.")

    return printed


def saved(file, card, **steps):
    report_text.Report(card, steps).write(file, file, card_report.STEPS)
    return str(file)


def test_every_race_is_a_step():
    scripts = (ROOT / "benchmarks").glob("*.py")
    races = {script.stem for script in scripts if "from harness import" in script.read_text()}
    # That one measures a command, for ten minutes, and not the card's kernels.
    assert races - {"search_gain"} == set(card_report.RACES)


def test_a_step_that_fails_or_hangs_keeps_what_it_printed():
    crash = card_report.run_step(["-c", "import os; print('so far'); os.kill(os.getpid(), 9)"], 30)
    assert re.fullmatch(r"    so far\n\nFAILED with status -9 after \d+ s.", crash)
    assert card_report.run_step(["-c", "import time; time.sleep(60)"], 0.1).startswith("STOPPED")


def test_the_summary_holds_whole_families_to_their_targets(printed):
    steps = {
        "gemm": printed("gemm", 0.9, 1.6) + "\n\n" + printed("gemm-ragged", 2, 8),
        "norm": printed("layernorm", 2).partition("    layernorm:")[0] + "STOPPED after 9 s.",
        "host_time": report_text.section(HOST, "Passed after 1 s."),
    }
    summary = report_text.Report(H100, steps).summary(["gemm", "norm", "host_time", "gpt2"])
    for line in (
        "| gemm | cuBLAS | 2 | 1.200 | 0.900 | shape 0 | 1.03; none under 0.95 | **missed** |",
        "| gemm-ragged | cuBLAS | 2 | 4.000 | 2.000 | shape 0 | 4.0 | met |",
        "| Host time of a plan, in bare launches | 1.75 | 1.5 | **missed** |",
        "Passed: gemm, host_time. STOPPED: norm. Not run: gpt2.",
    ):
        assert line in summary.splitlines()
    assert "layernorm" not in summary
    assert "none under" not in report_text.Report("MI300X (gfx942)", steps).summary([])


def test_parts_join_without_a_gpu_and_nothing_is_lost(printed, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    file = tmp_path / "report.md"
    out = ["--out", saved(file, H100, norm=printed("layernorm", 2), gemm=printed("gemm", 0.5))]
    part = saved(tmp_path / "part.md", H100, gemm=printed("gemm", 1.25))
    assert card_report.main([*out, "--merge", part]) == 0
    monkeypatch.setattr(card_report, "arguments_of", lambda *_: ["-c", "exit(3)"])
    assert card_report.main([*out, "--only", "amd_code"]) == 1
    report, text = report_text.Report.read(file), file.read_text()
    assert list(report.steps) == ["gemm", "norm", "amd_code"]
    assert [family.ratios for family in report.families()] == [[1.25], [2]]
    assert ">1.25<" in file.with_suffix(".svg").read_text()

    for other, cause in (
        (saved(tmp_path / "amd.md", "MI300X (gfx942)"), "cannot hold both"),
        (written(tmp_path / "notes.md", "# Notes\n"), "is not a report"),
        (written(tmp_path / "new.md", text.replace("version 1", "version 2")), "of version 2"),
    ):
        assert card_report.main([*out, "--merge", str(other)]) == 2
        assert cause in capsys.readouterr().err
    assert card_report.main([*out, "--redraw"]) == 1
    assert file.read_text() == text


def test_publishing_tells_a_family_s_table_from_its_row_of_the_summary(printed):
    page = (ROOT / "docs/performance.md").read_text()
    steps = {
        "grouped_gemm": printed("grouped", 2, 8).replace("\n\n    a warning\n\n|", "\n|"),
        "gemm": printed("gemm", 9).replace("Passed", "STOPPED"),
    }
    published = report_text.Report(H100, steps).published(page).splitlines()
    assert [line for line in published if line.startswith(("| grouped ", "| shape"))] == [
        "| grouped | cuBLAS | 2 | 4.000 | 2.000 | shape 0 | 1.15; none under 0.95 | met |",
        "| grouped | kerndex µs | Peer | Its µs | Ratio |  |",
        "| shape 0 | 10.0 | cuBLAS | 20.0 | 2.00 | a note |",
        "| shape 1 | 10.0 | cuBLAS | 80.0 | 8.00 | a note |",
    ]
    assert len(page.splitlines()) - len(published) == 4 - 2
    with pytest.raises(ValueError, match="are an H100's"):
        report_text.Report("MI300X (gfx942)", steps).published(page)
