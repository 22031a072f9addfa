"""What comes from an op's signature, for users' ops and for the shipped ones."""

import inspect
import re
import shutil

import pytest

import kerndex
from kerndex.cli import main
from kerndex.ops import known_ops
from kerndex.stubs import stubs
from support.building import CACHE, ROOT, run_python, written
from support.machine import gpu_target

PROLOGUE = """
import numpy as np, pytest, kerndex, kerndex.cli
def command(line):
    return kerndex.cli.main(line.split())
"""


def run(script, folder):
    environment = {"KERNDEX_CACHE": str(CACHE)}
    script = f"import sys; sys.path.append({str(ROOT / 'tests')!r})" + PROLOGUE + script
    done = run_python("-c", script, cwd=folder, environment=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "tests/extend/features", tmp_path / "features")


def test_a_users_op_may_use_all_that_a_signature_can_say(project):
    written(project / "log.csv", "op,tokens,d,length,dtype,mode\nscatter,3,8,5,f32,add\n")
    printed = run(
        """
assert command("build --project . --target emu-gfx942") == command("verify") == 0
assert command("tune log.csv --target emu-gfx942") == 0
lib = kerndex.load()

x, cache = np.arange(12, dtype="f").reshape(2, 6)[:, :3], np.ones((3, 3), "f")
assert lib.scatter(x, np.array([2, 0]), cache, mode="add", weight=np.full(3, 2, "f")) is cache
assert cache.tolist() == [[13, 15, 17], [1, 1, 1], [1, 3, 5]]
plan = lib.plan(kerndex.Scatter(tokens=2, d=3, length=3, dtype="f32", x_tokens_stride=6))
assert plan(x, np.array([1, -1]), cache)[1].tolist() == [0, 1, 2]

rows = np.full((2, 3, 8), 2, "f")
out, total = lib.halves(rows, with_total=True)
assert (out.shape, total.shape, total) == ((2, 3, 4), (), 96)
assert lib.halves(rows, out_dtype="bf16").out.dtype.name == "bfloat16"
assert lib.halves(rows).total is None

for cause, bad in {
    r"x must have shape .2, 3, 6., not .2, 3, 7.": lambda: lib.halves(rows[..., :7]),
    "must merge into 1 or fewer": lambda: lib.halves(rows[:, :2]),
    "x must be contiguous along d": lambda: lib.scatter(cache.T, np.arange(3), cache.copy()),
    "cache must have shape .3, 3., not .3, 2.: x has d = 3": lambda: lib.scatter(
        x, np.arange(2), cache[:, :2]
    ),
    "slots must be one of int64, int32": lambda: lib.scatter(x, np.ones(2, "f"), cache),
    "cache overlaps x": lambda: lib.scatter(cache, np.arange(3), cache),
    "unknown mode 'mul'": lambda: lib.scatter(x, np.arange(2), cache, mode="mul"),
    "(?s)dtypes.*slots: int32": lambda: lib.scatter(x, np.arange(2, dtype="i"), cache),
}.items():
    with pytest.raises(kerndex.KerndexError, match=cause):
        bad()

from support import c_interface as c
words = "scatter tokens=3 d=8 length=5 dtype=f32 mode=ADD"
assert c.Plan(c.opened("build", "emu-gfx942"), words).chosen.source == "tuned"
""",
        project,
    )
    assert "4 of 4 instances are right" in printed


def test_a_library_of_another_signature_is_refused(project):
    run('assert command("build --project . --op halves --target emu-gfx942") == 0', project)
    code = project / "kernels.py"
    code.write_text(
        code.read_text().replace('    x = In("*m', '    odd = Switch()\n    x = In("*m')
    )
    script = """
kerndex.use_project(".")
with pytest.raises(kerndex.LibraryError, match="halves.* now has odd; build it again"):
    kerndex.load()
"""
    run(script, project)


@pytest.fixture
def tutorial(tmp_path):
    """The tutorial's project. tests/test_docs.py runs the page itself, on the emulators."""
    page = (ROOT / "docs/tutorial.md").read_text()
    for text, name in re.findall(r"```\w+\n(\{?# mine/(\S+).*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        written(tmp_path / name, text)
    return tmp_path


def test_the_tutorials_op_is_short(tutorial):
    lengths = [len(file.read_text().splitlines()) for file in tutorial.rglob("*.*")]
    assert len(lengths) == 3 and sum(lengths) <= 120


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "count"), [("tutorial", 3), ("project", 4)])
def test_users_ops_are_right_on_the_gpu(request, name, count):
    script = (
        f'assert command("build --project . --target {gpu_target()}") == command("verify") == 0'
    )
    assert f"{count} of {count} instances are right" in run(script, request.getfixturevalue(name))


@pytest.mark.parametrize("op", known_ops())
def test_every_argument_is_documented(op):
    method, problem = known_ops()[op].call, known_ops()[op].signature.problem
    for function in (method, problem):
        names = (name for name in inspect.signature(function).parameters if name[0] != "_")
        assert [name for name in names if not re.search(rf" {name}: \S", function.__doc__)] == []


def test_the_stubs_that_editors_read_are_current():
    stale = [str(path) for path, text in stubs().items() if path.read_text() != text]
    assert not stale, "run ./dev format"


def test_help_lists_the_ops_and_their_parameters(capsys):
    for line, expected in (
        ("explain --help", r"(?s)fused_moe: tokens hidden .* gemm: m n k dtype \[layout batch"),
        ("select rmsnorm2d --help", "eps: Added to the mean square"),
    ):
        with pytest.raises(SystemExit):
            main(line.split())
        assert re.search(expected, capsys.readouterr().out)


def test_a_problem_is_a_frozen_dataclass_of_its_parameters():
    strided = kerndex.RmsNorm2d(4, 8, "bf16", storage={"x": {"ld": 16}, "out": {"ld": 8}})
    assert strided == kerndex.RmsNorm2d(4, 8, "bfloat16", ldx=16)
    with pytest.raises(AttributeError):
        strided.m = 5
