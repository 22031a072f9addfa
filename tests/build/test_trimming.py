"""kerndex trim, and a build's progress in a log."""

import os
import re
import shutil
import subprocess
import sys
import time

from kerndex.build import build
from kerndex.build.library import LibraryBuild
from kerndex.build.trimming import in_use, trim
from kerndex.cli import main
from kerndex.manifest import read_text
from kerndex.progress import Progress
from kerndex.targets import TARGETS
from support.building import CACHE, folder_of, written

MANIFEST = """\
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: [1x64, 1x128, 1x256], waves: 1x1, vector: 1}
"""


def aged_cache(cache, *days):
    """It has the runtime and three kernels, last used so many days ago. Gives each one's files."""
    folder_of(MANIFEST, "gfx942")
    plan = LibraryBuild(TARGETS["gfx942"], read_text(MANIFEST), cache, CACHE)
    cache.mkdir()
    kernels = [
        [cache / own.file(suffix).name for suffix in (".hip", ".hsaco", ".json")]
        for own in plan.kernels.values()
    ]
    for file in (file for own in plan.runtime for file in (own.path, own.file(".json"))):
        shutil.copy(file, cache)
    for files, age in zip(kernels, days, strict=True):
        for file in files:
            shutil.copy(CACHE / file.name, file)
            os.utime(file, (time.time() - age * 86400,) * 2)
    return kernels


def left(kernels):
    return [sum(file.exists() for file in files) for files in kernels]


def test_the_least_recently_used_go_and_nothing_foreign(tmp_path, capsys):
    cache = tmp_path / "cache"
    kernels = aged_cache(cache, 40, 20, 10)
    foreign = [written(cache / name, "{}") for name in ("notes.o", "0" * 32 + ".json")]
    for file in foreign:
        os.utime(file, (0, 0))
    assert main(["trim", f"--cache={cache}"]) == 0
    assert (left(kernels), "removed 1 object " in capsys.readouterr().out) == ([0, 3, 3], True)
    held = trim(cache, 30, 1e12).kept_bytes
    assert main(["trim", f"--cache={cache}", f"--megabytes={(held - 1) / 1e6}"]) == 0
    assert left(kernels) == [0, 0, 3]
    assert main(["trim", f"--cache={cache}", "--days=0"]) == 0
    assert {file for file in cache.iterdir() if file.name[0] != "."} == set(foreign)
    assert main(["trim", f"--cache={tmp_path / 'missing'}"]) == 2


def test_an_object_that_a_build_reuses_is_new_again(tmp_path):
    kernels = aged_cache(tmp_path / "cache", 40, 40, 40)
    manifest = written(tmp_path / "m.yaml", MANIFEST.replace("1x64, 1x128, ", ""))
    build(manifest, targets="gfx942", out=tmp_path, cache=tmp_path / "cache")
    assert trim(tmp_path / "cache", 30, 1e12).removed == 2
    assert sorted(left(kernels)) == [0, 0, 3]


def test_it_waits_for_a_running_build(tmp_path):
    kernels = aged_cache(tmp_path / "cache", 40, 40, 40)
    command = [sys.executable, "-m", "kerndex", "trim", f"--cache={tmp_path / 'cache'}"]
    with in_use(tmp_path / "cache"):
        trimming = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert trimming.stderr.readline().startswith("waiting for the builds")
        assert left(kernels) == [3, 3, 3]
    trimming.communicate()
    assert (trimming.returncode, left(kernels)) == (0, [0, 0, 0])


def test_a_log_gets_a_line_for_every_ten_steps_and_a_hundred_at_most(capsys):
    for total, lines in ((9, []), (25, [10, 20]), (3000, range(30, 3001, 30))):
        progress = Progress("step", total)
        for _ in range(total):
            progress.advance()
        found = re.findall(
            rf"(?m)^(\d+) of {total} steps after \d\d:\d\d$", capsys.readouterr().err
        )
        assert list(map(int, found)) == list(lines)
