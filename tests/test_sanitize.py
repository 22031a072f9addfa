"""benchmarks/sanitize.py, with a script in the place of compute-sanitizer."""

import math
from argparse import Namespace

import pytest

from kerndex.manifest import read_manifests
from support.building import benchmark, written

sanitize = benchmark("sanitize")
# It runs nothing, and reports the last instance in processes of the kinds given.
STAND_IN = """\
#!/bin/sh
for id; do :; done
printf 'started %%s\\nfinished %%s in 0 s\\n' $id $id
case "$*" in
  %s) printf '=========  at %%s__reduce+0x10\\n========= ERROR SUMMARY: 1 error\\n' $id;;
  %s) sleep 60;;
  *) echo "========= ERROR SUMMARY: 0 errors";;
esac
"""


@pytest.mark.parametrize(
    ("reported", "hung", "line"),
    [
        ("*/planted\\ *", "none", "1 instances under memcheck and racecheck: clean"),
        ("*/planted\\ *|*/racecheck\\ *", "none", "REPORTED: gemm_gfx942"),
        ("*/planted\\ *", "*/racecheck\\ *", "STOPPED at the limit"),
        ("none", "none", "the planted overrun was MISSED"),
    ],
)
def test_it_passes_only_if_the_planted_overrun_alone_is_reported(
    emulated, tmp_path, capsys, reported, hung, line
):
    stand_in = written(tmp_path / "sanitizer", STAND_IN % (reported, hung))
    stand_in.chmod(0o755)
    seconds = 30 if hung == "none" else 0.3
    options = Namespace(
        library="build", sanitizer=[stand_in], logs=tmp_path, tool=None, jobs=2, seconds=seconds
    )
    assert sanitize.supervise(options, emulated.instances()[:1]) == line.endswith("clean")
    assert line in capsys.readouterr().out


def test_a_worker_runs_what_no_other_has_claimed(emulated, tmp_path, capsys):
    taken, free = [own.id for own in emulated.instances() if own.config.tile.m == 32][:2]
    (tmp_path / taken).touch()
    sanitize.work(emulated, tmp_path, math.inf, [taken, free])
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == [free, free]


def test_every_shipped_op_has_its_cases():
    shipped = [own for own in read_manifests() if own.target == "sm_90a"]
    chosen = sanitize.covering(shipped)
    assert {own.op for own in chosen if list(sanitize.cases(own))} == {own.op for own in shipped}
