"""A project changes the process that uses it, so each of these runs in one of its own."""

import os
import shutil
import zipfile

import pytest

import kerndex
from kerndex.cli import main
from support.building import CACHE, ROOT, run_kerndex, run_python, written
from support.machine import gpu_target

SOFTMAX = ROOT / "examples/softmax"
SHARING = {"KERNDEX_CACHE": str(CACHE)}
PROLOGUE = """
import ml_dtypes, numpy as np, pytest, kerndex, kerndex.cli
def command(line):
    return kerndex.cli.main(line.split())
"""
BUILD_AND_VERIFY = """
assert command("build --project . --target emu-gfx942") == 0
command("verify")
"""


def run(script, folder):
    done = run_python("-c", PROLOGUE + script, cwd=folder, environment=SHARING)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.fixture
def softmax(tmp_path):
    return shutil.copytree(SOFTMAX, tmp_path / "a project, é")


@pytest.fixture
def started(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    edit(tmp_path / "instances/gemm.yaml", "  # - {<<", "  - {<<")
    return tmp_path


def test_the_softmax_example_is_short():
    files = [SOFTMAX / "kernels.py", *SOFTMAX.glob("instances/*"), *SOFTMAX.glob("templates/*")]
    assert sum(len(file.read_text().splitlines()) for file in files) < 150


def test_a_projects_op_gets_all_that_a_shipped_one_does(softmax):
    written(softmax / "workload.csv", "op,m,n,dtype\nsoftmax,3,100,f32\n")
    printed = run(
        """
assert command("build --project . --target emu-gfx942 --target gfx1100") == 0
assert command("verify") == command("tune workload.csv --target emu-gfx942") == 0
assert command("explain softmax m=4 n=600 dtype=bf16 --target gfx1100") == 0
lib = kerndex.load()
assert lib.select(kerndex.Softmax(3, 100, "f32"), "emu-gfx942").source == "tuned"
assert lib.select(kerndex.Softmax(9999, 500, "bf16"), "gfx1100").instance.params["threads"] == 64

import torch
x = torch.randn(5, 700)
call = torch.compile(lambda x: lib.softmax(x, scale=2), fullgraph=True, backend="eager")
for found in (lib.softmax(x, scale=2), lib.softmax(x=x.numpy(), scale=2), call(x)):
    torch.testing.assert_close(torch.as_tensor(found), (2 * x).softmax(1))
for cause, bad in {
    "x must be contiguous": lambda: lib.softmax(x.T),
    "x must be .m, n.": lambda: lib.softmax(x[0]),
    "out must have shape": lambda: lib.softmax(x, out=torch.empty(5, 7)),
    "but out is f16": lambda: lib.softmax(x, out=x.half()),
    "did you mean scale": lambda: lib.softmax(x, scales=2),
    "finite number": lambda: lib.softmax(x, scale="2"),
    "x is f16, not": lambda: lib.softmax(x.half()),
}.items():
    with pytest.raises(kerndex.KerndexError, match=cause):
        bad()
""",
        softmax,
    )
    assert "4 of 4 instances are right" in printed
    assert "a row of 600 is more than the 512 that a block holds" in printed


def test_an_edit_to_a_projects_header_is_built_and_verify_catches_it(softmax):
    entry = "{targets: gfx942, dtypes: f32, held: 2}"
    written(softmax / "instances/softmax.yaml", f"version: 1\nop: softmax\ninstances: [{entry}]")
    (softmax / "templates/mine").mkdir()
    written(softmax / "templates/mine/all.h", '#include "wait.h"\n')
    header = written(softmax / "templates/mine/wait.h", "#define WAIT block_barrier()\n")
    edit(softmax / "templates/softmax.hip.j2", "  block_barrier();", "#include <mine/all.h>\nWAIT;")
    assert "1 of 1 instances are right" in run(BUILD_AND_VERIFY, softmax)
    written(header, "#define WAIT\n")
    assert "0 of 1 instances are right" in run(BUILD_AND_VERIFY, softmax)


def test_a_projects_code_runs_only_when_it_is_named(softmax, tmp_path):
    edit(softmax / "kernels.py", "OPS =", 'print("it ran")\nOPS =')
    run(BUILD_AND_VERIFY + 'command("package --project . --name mine")', softmax)
    zipfile.ZipFile(*softmax.glob("dist/*.whl")).extractall(softmax)
    printed = run(
        """
assert command("list") == command("check instances") == 2
for where in ({"folder": "build"}, {"package": "mine"}):
    with pytest.raises(kerndex.LibraryError, match="unknown op 'softmax'.*use_project"):
        kerndex.load(**where)
print("asking")
kerndex.use_project(package="mine")
print(kerndex.load(package="mine").softmax(np.ones((1, 4), np.float32)))
""",
        softmax,
    )
    assert printed == "asking\nit ran\n[[0.25 0.25 0.25 0.25]]\n"


def test_a_projects_epilogue_is_built_verified_and_never_mistaken(started):
    assert "4 of 4 instances are right" in run(BUILD_AND_VERIFY, started)
    # Another comes before it, its reference changes, and the library is not built again.
    edit(started / "kernels.py", "beta: alpha * x", "beta: beta * x")
    other = 'EPILOGUES = (Epilogue("other", "return x;", lambda x, *_: x, ds=1),'
    edit(started / "kernels.py", "EPILOGUES = (", other)
    run(
        """
kerndex.use_project(".")
lib, ones = kerndex.load(), np.ones((8, 8), ml_dtypes.bfloat16)
assert (lib.gemm(ones, ones.T, ds=(0 * ones,), epilogue="gate(3)") == 12).all()
assert (lib.gemm(ones, ones.T, ds=(0 * ones,), epilogue="gate_relu(-1)", k_batch=2) == 0).all()
with pytest.raises(kerndex.NoInstanceError, match="(?s)epilogue: other.*is another, not gate"):
    lib.gemm(ones, ones.T, ds=(ones,), epilogue="other")
assert command("verify") == 1
""",
        started,
    )


def test_init_overwrites_nothing(started, capsys):
    before = {file: file.read_bytes() for file in started.rglob("*.*")}
    assert main(["init", str(started)]) == 2
    assert "gemm.yaml: already there" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in started.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import numpy as np", "import numpy as", r"kernels.py:7: SyntaxError"),
        ("import numpy as np", "import numpi", r"kernels.py:7: ModuleNotFoundError"),
        ("def blocks", "def block", r"kernels.py:\d+: TypeError: .*abstract .*blocks"),
        ('"out": "m n"', '"out": "m k"', "no input has the extent k of out"),
        ('name = "softmax"', 'name = "gemm"', "the name gemm is taken"),
        ('name = "softmax"', 'name = "select"', "the name select is taken"),
        ("(Softmax(),)", "(Softmax,)", "OPS holds objects"),
        ("(Softmax(),)", "(Softmax())", "a tuple of one needs its comma"),
        ("(Softmax(),)", "(Softmax(), 1)", "OPS holds objects"),
        (
            "OPS = (Softmax(),)",
            "from kerndex.extend import *\nEPILOGUES = [Epilogue('relu', '', max)]",
            "relu is taken",
        ),
    ],
)
def test_a_fault_in_kernels_py_is_named(softmax, old, new, cause):
    edit(softmax / "kernels.py", old, new)
    with pytest.raises(kerndex.ProjectError, match=cause):
        kerndex.use_project(softmax)
    assert "KERNDEX_PROJECT" not in os.environ and not hasattr(kerndex, "Softmax")


def test_a_fault_in_a_template_is_named(softmax):
    edit(softmax / "templates/softmax.hip.j2", "c.held", "c.hold")
    done = run_kerndex("build", "--project=.", "--target=gfx942", cwd=softmax, environment=SHARING)
    assert (done.returncode, "softmax.hip.j2:21: " in done.stderr) == (2, True), done.stderr


@pytest.mark.gpu
def test_the_softmax_example_is_right_on_the_gpu(softmax):
    written(softmax / "workload.csv", "op,m,n,dtype\nsoftmax,4096,500,bf16\n")
    script = f'assert command("build --project . --target {gpu_target()}") == 0\n'
    script += 'assert command("verify") == command("tune workload.csv") == 0'
    assert "4 of 4 instances are right" in run(script, softmax)
