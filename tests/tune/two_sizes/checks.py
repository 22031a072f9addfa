"""Run by test_two_sizes.py, in a process that has this project and a build of it in its folder."""

import json
import random
import re
from pathlib import Path

import kerndex
from kerndex.cli import main
from kerndex.problems import problem_to_json
from kerndex.tune import tune
from support import c_interface as c
from support.tuning import made_up, record

CARD, FOLDER = "gfx942", Path("build")


def problem(queries, keys, heads=4):
    return kerndex.Negate(heads, queries, keys, "f32")


def test_a_tuned_problem_serves_its_neighbours():
    assert tune(FOLDER, [problem(4, 100)], "emu-gfx942")[0].best
    assert kerndex.load().select(problem(5, 70), "emu-gfx942").source == "nearest"


def test_the_nearest_is_near_in_both():
    by_threads = {own.params["threads"]: own for own in kerndex.load().instances(target=CARD)}
    tuned = {(64, 1024): 64, (100, 2000): 128, (128, 1024): 256}
    lib = record(FOLDER, *(made_up(problem(*at), by_threads[own]) for at, own in tuned.items()))

    def chosen(*sizes):
        choice = lib.select(problem(*sizes), CARD)
        return choice.source != "model" and choice.instance.params["threads"]

    assert [chosen(100, 1100), chosen(128, 1900), chosen(32, 512)] == [256, 128, 64]
    assert not any([chosen(64, 511), chosen(31, 1024), chosen(64, 1024, 5)])
    assert "at queries=128 keys=1024: " in lib.explain(problem(100, 1100), CARD)


def test_c_and_python_choose_alike():
    draw, instances = random.Random(0), kerndex.load().instances(target=CARD)

    def sizes():
        return draw.choice([0, 1, 2, 3, 4, 6, 8, 30]), draw.choice([8, 12, 16, 24, 32, 99]), 2

    rows = [made_up(problem(*sizes()), draw.choice(instances), at=float(at)) for at in range(12)]
    lib, library, sources = record(FOLDER, *rows), c.opened(FOLDER, CARD), set()
    for asked in (sizes() for _ in range(200)):
        choice = lib.select(problem(*asked), CARD)
        words = "negate queries={} keys={} heads={} dtype=f32".format(*asked)
        assert c.Plan(library, words).chosen == c.Chosen.of(choice), words
        sources.add(choice.source)
    assert sources == {"tuned", "nearest", "model"}


def test_prune_and_the_report(capsys):
    measured, instances = problem(300, 5000, 128), kerndex.load().instances(target=CARD)
    rows = [made_up(measured, own, 1, abs(own.params["threads"] - 128) + 1.0) for own in instances]
    record(FOLDER, *sorted(rows, key=lambda row: -row.microseconds))
    Path("w").write_text(json.dumps({"kerndex_workload": 1, "problem": problem_to_json(measured)}))
    assert main(["prune", "w", "--target", CARD, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"][CARD]["measured"] == 1

    assert main(["report", "--target", CARD]) == 0
    (section,) = json.loads(re.search(r'json">(.*?)</script>', Path("report.html").read_text())[1])
    (own,) = section["maps"]
    assert own["axes"] == ["queries", "keys"]
    cells = iter(own["cells"])
    served = {
        (layer, row, column): cell[2]
        for layer in own["layers"]
        for row in own["rows"]
        for column in own["columns"]
        if (cell := next(cells))
    }
    assert [served["heads = 128", *at] for at in ((300, 5000), (512, 4096), (512, 2048))] == [
        "tuned",
        "nearest",
        "model",
    ]
