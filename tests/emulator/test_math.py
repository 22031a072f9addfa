"""tile/math.h against NumPy in float64, through an op of a user's project."""

import numpy as np
import pytest

from support.building import CACHE, run_python, written
from support.machine import gpu_target

EXACT = {
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
MOST_ULPS = {"sin": 3, "cos": 3, "sqrt": 0.5}
KERNELS = """
from kerndex.extend import SimpleOp, ceil_div

class Functions(SimpleOp):
    name = "functions"
    shapes = {"x": "n", "out": "n"}
    scalars = {"which": 0.0}
    template = "functions.hip.j2"

    def blocks(self, c, p):
        return ceil_div(p.n, c.threads)

    def cases(self, c):
        return ()

    def reference(self, p, inputs):
        return {}

OPS = (Functions(),)
"""
TEMPLATE = """\
{% extends "simple/kernel.j2" %}
{% block body %}
  const i64 i = i64(block_index()) * kThreads + thread_index();
  if (i >= args.n) return;
CALLS
{% endblock %}
"""
SCRIPT = """
import sys, numpy as np, kerndex, kerndex.cli
target, count = sys.argv[1], int(sys.argv[2])
assert kerndex.cli.main(["build", "--project", ".", "--target", target]) == 0
x, library = np.load("x.npy"), kerndex.load()
if target.startswith("emu-"):
    found = [library.functions(x, which=i) for i in range(count)]
else:
    import torch
    found = [library.functions(torch.tensor(x).cuda(), which=i).cpu() for i in range(count)]
np.save("found.npy", np.stack(found))
"""


def arguments():
    random = np.random.default_rng(0)
    every_exponent = random.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    ranges = [random.uniform(-end, end, 40_000) for end in (2, 12, 110, 2**21)]
    # Nearest to the zeros of sin and cos, where the reduction cancels most.
    zeros = np.arange(1, 700_000, 7) * np.pi / 2
    special = np.array([0, 1, 1e-45, 2**-126, 2**20, 88.72283, 88.7229, 3.4e38, np.inf, np.nan])
    hardest = [16367173 * 2.0**72]
    parts = (every_exponent, *ranges, zeros, special, -special, hardest)
    return np.concatenate(parts, dtype=np.float32)


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def computed(request, tmp_path_factory):
    """The arguments, and each function's values. A project needs a process of its own."""
    target = "emu-gfx942" if request.param == "emulator" else gpu_target()
    folder = tmp_path_factory.mktemp("functions")
    for name in ("instances", "templates"):
        (folder / name).mkdir()
    calls = (
        f"  if (args.which == {i}) args.out[i] = math::{name}(args.x[i]);"
        for i, name in enumerate(EXACT)
    )
    entry = f"{{targets: {target.removeprefix('emu-')}, dtypes: f32, threads: 256}}"
    written(folder / "kernels.py", KERNELS)
    written(folder / "templates/functions.hip.j2", TEMPLATE.replace("CALLS", "\n".join(calls)))
    written(folder / "instances/functions.yaml", f"version: 1\nop: functions\ninstances: [{entry}]")
    np.save(folder / "x.npy", x := arguments())
    sharing = {"KERNDEX_CACHE": str(CACHE)}
    done = run_python("-c", SCRIPT, target, len(EXACT), cwd=folder, environment=sharing)
    assert done.returncode == 0, done.stderr
    return x, dict(zip(EXACT, np.load(folder / "found.npy"), strict=True))


@pytest.mark.parametrize("name", EXACT)
@np.errstate(all="ignore")
def test_each_function_is_within_its_ulps_for_any_argument(computed, name):
    x, found = computed[0], computed[1][name]
    exact = EXACT[name](x.astype(np.float64))
    rounded = exact.astype(np.float32)
    finite, signed = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[signed]), np.signbit(rounded[signed]))
    ulps = (np.abs(found - exact) / np.spacing(np.abs(rounded)))[finite]
    assert ulps.max() <= MOST_ULPS.get(name, 2), x[finite][ulps.argmax()]
