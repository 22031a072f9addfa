"""The emulator's matrix instructions, against the output of AMD's Matrix Instruction Calculator."""

import csv
import ctypes
import re
from collections import defaultdict

import numpy as np
import pytest

from kerndex.dtypes import DTYPES
from support.building import SHARED_DATA, library_of

LAYOUTS = SHARED_DATA / "lane-layouts.csv"
MANIFEST = """\
version: 1
op: gemm
instances:
  targets: [gfx90a, gfx942, gfx950, gfx1100, gfx1201, gfx1250]
  block: {tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32}
"""


def documented():
    """(target, instruction) -> operand -> [lane, element, (row, column)]"""
    layouts = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(LAYOUTS.read_text().splitlines()) if LAYOUTS.exists() else ():
        elements = [[int(index) for index in pair.split(":")] for pair in row["elements"].split()]
        layouts[row["target"], row["instruction"]][row["operand"]].append(elements)
    return layouts


def builtin_of(target, instruction):
    name = instruction.removeprefix("v_")
    if name.startswith("wmma"):
        return name + ("_w32_gfx12" if target == "gfx1201" else "_w32")
    # gfx942 respelled these, and the builtins kept gfx90a's names.
    return re.sub(r"(\d)_(f32|f16|bf16)$", lambda m: m[1] + m[2] + "_1k" * (m[2] == "bf16"), name)


def run(target, name, a, b, d):
    api = library_of(MANIFEST, f"emu-{target}").native(f"emu-{target}").api
    api.kdx_emulate_matrix.restype = ctypes.c_char_p
    lanes = np.array([[lane.ctypes.data for lane in operand] for operand in (a, b, d)]).T.copy()
    return api.kdx_emulate_matrix(name.encode(), ctypes.c_void_p(lanes.ctypes.data))


@pytest.mark.skipif(not LAYOUTS.exists(), reason=f"{LAYOUTS} is absent")
@pytest.mark.parametrize(("target", "instruction"), list(documented()))
def test_each_lane_holds_the_documented_elements(target, instruction):
    places = {
        name: tuple(np.moveaxis(np.array(lanes), -1, 0))
        for name, lanes in documented()[target, instruction].items()
    }
    kind = re.search(r"x\d+_?(f32|f16|bf16|iu?8|fp8)", instruction)[1]
    dtype = {"i8": "int8", "iu8": "int8", "fp8": "fp8_fnuz" if target == "gfx942" else "fp8"}.get(
        kind, kind
    )
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-7, 8, [axis.max() + 1 for axis in places[name]]) for name in "ABD")
    d = np.ascontiguousarray(c[places["D"]], np.int32 if dtype == "int8" else np.float32)
    inputs = (
        np.ascontiguousarray(matrix[places[name]], DTYPES[dtype].numpy)
        for matrix, name in ((a, "A"), (b, "B"))
    )
    assert run(target, builtin_of(target, instruction), *inputs, d) is None
    assert np.array_equal(d, (a @ b + c)[places["D"]])


def test_rdna3_wants_the_same_operands_in_both_halves_of_a_wave():
    a, d = np.zeros((32, 16), np.float16), np.zeros((32, 8), np.float32)
    a[20, 3] = 1
    assert b"two halves" in run("gfx1100", "wmma_f32_16x16x16_f16_w32", a, a, d)


@pytest.mark.parametrize(
    ("name", "dtype", "k"),
    [
        ("f32_16x16x32_f16", "f16", 32),
        ("f32_16x16x32_bf16", "bf16", 32),
        ("i32_16x16x64_iu8", "int8", 64),
        ("f32_16x16x64_fp8_fp8", "fp8", 64),
        ("f32_16x16x64_bf8_bf8", "bf8", 64),
    ],
)
def test_gfx1250s_half_waves_take_turns_of_eight(name, dtype, k):
    """As Composable Kernel's WmmaTraitsBase has it."""
    a, b = np.random.default_rng(0).integers(-7, 8, (2, 16, k))
    lanes = (x.reshape(16, -1, 2, 8).transpose(2, 0, 1, 3).reshape(32, -1) for x in (a, b))
    inputs = (np.ascontiguousarray(x, DTYPES[dtype].numpy) for x in lanes)
    d = np.zeros((32, 8), np.int32 if dtype == "int8" else np.float32)
    assert run("gfx1250", f"wmma_{name}", *inputs, d) is None
    lane, i = np.indices(d.shape)
    assert np.array_equal(d, (a @ b.T)[lane // 16 * 8 + i, lane % 16])


def scaled_operand(random, dtype, m, k):
    """Each lane's kdx_scaled_operand, as CK's mx_mfma_op test fills it, and the matrix."""
    codes, exponents = random.integers(0, 16, (m, k)), random.integers(125, 130, (m, k // 32))
    values, lanes = codes.astype(np.uint8).view(DTYPES["fp4"].numpy), np.zeros((64, 40), np.uint8)
    for lane, operand in enumerate(lanes):
        group, line = divmod(lane, m)
        if dtype == "fp4":
            own = codes[line].reshape(-1, 16, 2)[group]
            operand[:16] = own[:, 0] | own[:, 1] << 4
        else:
            own = values[line].astype(np.float32).reshape(2, -1, 16)[:, group]
            operand[:32] = own.astype(DTYPES[dtype].numpy).view(np.uint8).ravel()
        operand[32], operand[36] = {"fp8": 0, "bf8": 1, "fp4": 4}[dtype], exponents[line, group]
    return lanes, values.astype(np.float64) * 2.0 ** (exponents.repeat(32, 1) - 127)


@pytest.mark.parametrize(("m", "k"), [(16, 128), (32, 64)])
@pytest.mark.parametrize("dtypes", [("fp8", "fp4"), ("fp4", "bf8"), ("fp8", "fp8")])
def test_a_scaled_lane_holds_two_runs_of_fp8_and_one_of_fp4(m, k, dtypes):
    random, d = np.random.default_rng(0), np.zeros((64, m * m // 64), np.float32)
    (a, exact_a), (b, exact_b) = (scaled_operand(random, dtype, m, k) for dtype in dtypes)
    assert run("gfx950", f"mfma_scale_f32_{m}x{m}x{k}_f8f6f4", a, b, d) is None
    lane, i = np.indices(d.shape)
    assert np.array_equal(d, (exact_a @ exact_b.T)[i // 4 * 8 + lane // m * 4 + i % 4, lane % m])
