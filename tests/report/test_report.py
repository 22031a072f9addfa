"""kerndex report: its data, and the page as a browser shows it."""

import json
import os
import re
import shutil
import subprocess

import pytest

import kerndex
from kerndex.cli import main
from kerndex.select.store import STORE_NAME, Store
from support.building import folder_of
from support.gemm_manifest import GEMM_MANIFEST
from support.tuning import copied, made_up, record

MEASURED = kerndex.Gemm(128, 1280, 4096, "bf16")
MARKUP = '</script><img src=x onerror="document.title=1">{{ 7*7 }}'


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A library with made-up timings, the instance that they favour, and its page."""
    folder = tmp_path_factory.mktemp("report") / "<i>library"
    folder.mkdir()
    shutil.copy(folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942") / "libkerndex-gfx942.so", folder)
    *_, slow, fast = (choice.instance for choice in kerndex.load(folder).explain(MEASURED).ranking)

    def timed(instance, microseconds, **changes):
        return made_up(
            MEASURED, instance, 1, microseconds, **{"device": MARKUP, "at": 1.0} | changes
        )

    others = [
        timed(slow, 1.0, code="older"),
        timed(slow, 2.0, target="emu-gfx942"),
        timed(slow, 50.0),
    ]
    with Store(folder / STORE_NAME, writable=True) as store:
        store.add([*others, timed(fast, 20.0)], [timed(fast, 20.0)])
    assert main(["report", "--library", str(folder), "--out", str(folder)]) == 0
    return kerndex.load(folder), fast, folder / "report.html"


def data_of(page):
    (section,) = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])
    return section


def test_the_table_has_each_instance_with_its_resources(reported):
    library, _, page = reported
    assert [(row["id"], row["registers"]) for row in data_of(page)["instances"]] == [
        (instance.id, instance.resources["main"]["registers"]) for instance in library.instances()
    ]


def test_the_map_is_what_select_gives(reported):
    library, _, page = reported
    section = data_of(page)
    (own,) = (each for each in section["maps"] if each["title"] == "gemm: dtype=bf16, layout=rcr")
    assert (own["axes"], own["layers"][0]) == (["m", "n"], "k = 4096")
    shapes = [(m, n) for m in own["rows"] for n in own["columns"]]
    for (m, n), (place, k_batch, source, _) in zip(shapes, own["cells"], strict=False):
        choice = library.select(kerndex.Gemm(m, n, 4096, "bf16"))
        assert (section["instances"][place]["id"], k_batch, source) == (
            choice.instance.id,
            choice.k_batch,
            choice.source,
        )
    assert {cell[2] for cell in own["cells"]} == {"model", "tuned", "nearest"}


def test_the_map_opens_where_something_was_tuned(tmp_path):
    library = kerndex.load(copied(folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942"), tmp_path))
    problem = kerndex.Gemm(128, 1280, 768, "bf16")
    record(tmp_path, made_up(problem, library.select(problem, "gfx942").instance))
    assert main(["report", "--library", str(tmp_path), "--target=gfx942", f"--out={tmp_path}"]) == 0
    first = data_of(tmp_path / "report.html")["maps"][0]
    assert (first["title"], first["tuned"][0]) == ("gemm: dtype=bf16, layout=rcr", 1)
    assert (first["layers"][0], first["layers"][first["opening"]]) == ("k = 4096", "k = 768")


def test_the_roofline_has_the_best_current_timing_of_the_card(reported):
    _, fast, page = reported
    section = data_of(page)
    (point,) = section["points"]
    assert (section["instances"][point["instance"]]["id"], point["microseconds"]) == (fast.id, 20)
    assert point["operations"] == 2 * 128 * 1280 * 4096
    assert point["bytes"] == 2 * (128 * 4096 + 4096 * 1280 + 128 * 1280)
    # The MI300X's data sheet has 1,307.4 TFLOPS.
    assert section["roofs"]["peaks"] == {"16-bit": pytest.approx(1307.4e6, rel=1e-3)}


def test_the_page_needs_nothing_else_and_keeps_text_as_text(reported):
    text = reported[2].read_text()
    assert re.search(r"https?:|<link|<img|<i>|\bsrc=\"|url\(|innerHTML", text) is None
    assert MARKUP in data_of(reported[2])["points"][0]["device"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_all_of_it(reported, tmp_path):
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}", "--dump-dom"]
    shown = subprocess.run(
        ["chromium", *flags, reported[2].as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    drawn = shown.partition('<script id="data"')[0]
    assert [drawn.count(part) for part in ("<circle", 'class="won tuned"', ">fallback<")] == [
        1,
        1,
        16,
    ]
    assert ("&lt;/script&gt;&lt;img" in drawn, "<img" in drawn) == (True, False)
