"""The reader of AMD machine code, and the figures that it puts into a library."""

import ctypes
import json

import pytest

from kerndex.build.amd_listing import Counts, Kernel, count
from kerndex.cli import main
from support.building import benchmark, folder_of
from support.gemm_manifest import GEMM_MANIFEST

WIDE, NARROW = (
    "buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen",
    "global_load_ushort v5, v[6:7], off",
)
MFMA = "v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[2:3], a[0:15]"
# An outer loop that multiplies too. Of the inner one's two branches, only the first loads.
NESTED = f"""
k:
.LBB0_1:                ; =>This Loop Header: Depth=1
                        ;     Child Loop BB0_2 Depth 2
    s_mov_b32 s4, 0
.LBB0_2:                ;   Parent Loop BB0_1 Depth=1
                        ; =>  This Inner Loop Header: Depth=2
    {WIDE}
    s_cbranch_vccz .LBB0_4
; %bb.3:                ;   in Loop: Header=BB0_2 Depth=2
    {NARROW}
    s_waitcnt vmcnt(0)
.LBB0_4:                ;   in Loop: Header=BB0_2 Depth=2
    s_cbranch_vccnz .LBB0_6
; %bb.5:                ;   in Loop: Header=BB0_2 Depth=2
    v_mov_b32_e32 v0, 0
.LBB0_6:                ;   in Loop: Header=BB0_2 Depth=2
    {MFMA}
    s_cbranch_scc1 .LBB0_2
; %bb.7:                ;   in Loop: Header=BB0_1 Depth=1
    {MFMA}
    {MFMA}
    s_cbranch_scc1 .LBB0_1
; %bb.8:
    s_endpgm
.Lfunc_end0:
; Occupancy: 3
"""
# Lanes below the argument at offset 8 take the first branch, and the others the second.
BRANCHING = """
k:
    s_load_dword s4, s[0:1], 0x8
    v_lshlrev_b32_e32 v1, 1, v0
    v_cmp_gt_i32_e32 vcc, s4, v1
    s_and_saveexec_b64 s[6:7], vcc
    s_cbranch_execz .LBB0_2
    v_mov_b32_e32 v2, 1
.LBB0_2:
    s_xor_b64 exec, exec, s[6:7]
    s_cbranch_execz .LBB0_4
    v_mov_b32_e32 v2, 2
.LBB0_4:
    s_endpgm
.Lfunc_end0:
"""


def test_a_round_of_the_innermost_loop_takes_its_loads_and_skips_its_rare_work():
    assert Kernel(NESTED, "k").figures() == {
        "waves_per_simd": 3,
        "instructions_per_mfma": 7,
        "wide_loads": 1,
        "narrow_loads": 1,
        "drains": 1,
    }


@pytest.mark.parametrize(
    ("loop", "drains", "bytes_in_flight"),
    [
        ([WIDE, MFMA, "s_waitcnt vmcnt(0)"], 0, 16),
        (["s_waitcnt vmcnt(0) lgkmcnt(0)", MFMA, WIDE], 1, 16),
        ([WIDE, "s_waitcnt vmcnt(2)", MFMA], 0, 48),
        ([WIDE, "s_wait_loadcnt 0x0", "s_wait_loadcnt 0x0", MFMA], 1, 16),
        ([WIDE, "s_wait_loadcnt_dscnt 0x100", MFMA], 0, 32),
        ([WIDE, "s_wait_loadcnt_dscnt 0x1", MFMA], 1, 16),
    ],
)
def test_a_drain_is_a_wait_for_a_load_that_no_product_has_covered(loop, drains, bytes_in_flight):
    assert count(loop, repeats=True) == Counts(len(loop), 1, 1, 0, drains, bytes_in_flight)


def test_a_drain_need_not_wait_for_every_load():
    waits = ["s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)"]
    assert count([WIDE, MFMA, NARROW, NARROW, waits[0]], repeats=True).drains == 1
    assert count([WIDE, MFMA, NARROW, NARROW, *waits], repeats=True).drains == 1


@pytest.mark.parametrize(("limit", "stored"), [(-1, "2"), (126, "12"), (127, "1")])
def test_a_trace_follows_the_arguments(limit, stored):
    kernel, arguments = Kernel(BRANCHING, "k"), (ctypes.c_int * 3)(0, 0, limit)
    places = benchmark("amd_trace").trace(kernel, ctypes.addressof(arguments))
    lines = [kernel.instructions[place] for place in places]
    assert "".join(line[-1] for line in lines if line.startswith("v_mov")) == stored


def test_list_and_report_show_the_figures(capsys, tmp_path):
    library = [
        "--library",
        str(folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942")),
        "--target",
        "gfx942",
    ]
    assert main(["list", *library, "--json"]) == 0
    usages = [row["resources"]["main"] for row in json.loads(capsys.readouterr().out)]
    assert all(
        1 <= usage["waves_per_simd"] <= min(512 // usage["registers"], 8) for usage in usages
    )
    shown = next(usage["instructions_per_mfma"] for usage in usages if "drains" in usage)
    assert shown > 1

    assert main(["list", *library]) == main(["report", *library, "--out", str(tmp_path)]) == 0
    assert f"instructions_per_mfma={shown} " in capsys.readouterr().out
    assert f'"instructions_per_mfma":{shown}' in (tmp_path / "report.html").read_text()
