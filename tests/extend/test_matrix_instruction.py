"""The wave_tile key that a user's op can declare."""

from support.building import CACHE, run_kerndex

KERNELS = '''
from dataclasses import dataclass
import numpy as np
from kerndex.extend import Case, Expected, MatrixInstruction, SimpleConfig, SimpleOp

@dataclass(frozen=True)
class ProductConfig(MatrixInstruction, SimpleConfig):
    pass

class Product(SimpleOp):
    """a . b, for matrices of up to 32 x 32."""
    name, config, template = "product", ProductConfig, "product.hip.j2"
    shapes = {"a": "m k", "b": "k n", "out": "m n"}

    def blocks(self, c, p):
        return 1

    def faults(self, c):
        yield from c.instruction_faults()

    def cases(self, c):
        yield Case("ragged", self.problem(29, 31, 23, c.dtype))

    def reference(self, p, inputs):
        a, b = inputs["a"], inputs["b"]
        return {"out": Expected(a @ b, 2**-20 * np.abs(a) @ np.abs(b))}

OPS = (Product(),)
'''
TEMPLATE = """{% extends "simple/kernel.j2" %}
{% block declarations %}
#include "tile/tile_ops.h"
using Mma = {{ c.mma }};
{% endblock %}
{% block body %}
  TileA<T, 32, 32, Mma> a;
  TileB<T, 32, 32, Mma> b;
  Accumulator<T, 32, 32, Mma> sums;
  load(a, matrix_view(args.a, args.k, 1, args.m, args.k));
  load(b, matrix_view(args.b, args.n, 1, args.k, args.n));
  mma(sums, a, b);
  store(matrix_view(args.out, args.n, 1, args.m, args.n), sums);
{% endblock %}
"""


def project(folder, *entries):
    files = {
        "kernels.py": KERNELS,
        "templates/product.hip.j2": TEMPLATE,
        "instances/product.yaml": "version: 1\nop: product\ninstances:\n"
        + "".join(f"  - {{threads: 64, {entry}}}\n" for entry in entries),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    options = {"cwd": folder, "environment": {"KERNDEX_CACHE": str(CACHE)}}
    return lambda *words: run_kerndex(*words, "--project=.", **options)


def test_the_default_and_a_named_instruction_are_both_right(tmp_path):
    run = project(tmp_path, "targets: gfx942", "targets: gfx942, wave_tile: 32x32x8")
    built = run("build", "--target=emu-gfx942")
    assert built.returncode == 0, built.stderr
    assert "2 of 2 instances are right" in run("verify", "--target=emu-gfx942").stdout


def test_the_default_follows_the_target_and_the_type(tmp_path):
    run = project(tmp_path, "targets: [gfx950, gfx1201, sm_90a], dtypes: [f16, fp8]")
    listed = run("list", "--manifests=instances", "--op=product").stdout
    for target, f16, fp8 in (
        ("gfx950", "16x16x32", "16x16x128"),
        ("gfx1201", "16x16x16", "16x16x16"),
        ("sm_90a", "16x8x16", "16x8x32"),
    ):
        assert f"product_{target}_f16_t64_i{f16}" in listed
        assert f"product_{target}_fp8_t64_i{fp8}" in listed


def test_an_instruction_that_the_target_lacks_is_refused_with_those_it_has(tmp_path):
    run = project(tmp_path, "targets: gfx1201, wave_tile: 32x32x8", "targets: gfx90a, dtypes: fp8")
    refusal = run("build", "--target=emu-gfx1201").stderr
    assert "gfx1201 has no 32x32x8 instruction for f16; use 16x16x16" in refusal
    assert "gfx90a does not multiply fp8" in refusal
