"""Bank conflicts and direct loads, as the emulator shows them."""

import pytest

from kerndex.manifest import manifest_text, read_text
from support.building import CACHE, ROOT, run_python, written
from support.machine_code import amd_banks
from support.mutants import Checkout

SMALL = {"tile": "64x64x32", "waves": "2x2", "wave_tile": "32x32x16"}


@pytest.fixture(autouse=True)
def warm_cache(monkeypatch):
    monkeypatch.setenv("KERNDEX_CACHE", str(CACHE))


def test_tuned_main_loops_have_no_bank_conflicts(request):
    # A skinny loop keeps its operands out of LDS.
    loops = [loop for loop in amd_banks.tuned_loops() if loop.params["pipeline"] != "skinny"]
    if not request.config.getoption("--all"):
        # Of GEMM, the smallest with each way to store, for each way to read.
        ways = [loop for loop in loops if loop.op == "gemm" and loop.target != "gfx90a"]
        ways.sort(key=lambda loop: -loop.config.accumulators_per_lane)
        ways = (loop for loop in ways if loop.dtype == "bf16")
        ways = (loop for loop in ways if loop.config.layouts in ("rcr", "rrr"))
        chosen = {(loop.target, loop.config.layouts): loop for loop in ways}
        # And each of the ways to LDS that only the experts have.
        experts = [loop for loop in loops if (loop.op, loop.target) == ("fused_moe", "gfx950")]
        chosen["on_chip"] = next(loop for loop in experts if loop.config.on_chip)
        chosen["transposed"] = next(loop for loop in experts if loop.config.transposed)
        chosen["bytes"] = next(x for x in experts if x.config.shuffled and x.dtype != "bf16")
        # Attention's overlapping last step, its V in K's tile, and its padding of 8 bytes.
        decodes = [x for x in loops if (x.op, x.config.tile.m) == ("attention", 16)]
        for target, head_dim in (("gfx942", 576), ("gfx950", 576), ("gfx1201", 64)):
            of_target = (loop for loop in decodes if loop.target == target)
            chosen[target] = next(x for x in of_target if x.config.head_dim == head_dim)
        loops = list(chosen.values())
    cycles = amd_banks.loop_cycles(loops)
    assert len(cycles) == len(loops) >= 8
    assert all(found.needed for found in cycles.values())
    assert {loop.id: found for loop, found in cycles.items() if found.conflicts} == {}


def test_the_count_is_the_one_worked_out_on_paper():
    entry = SMALL | {"targets": "gfx942", "wave_tile": "32x32x8"}
    (found,) = amd_banks.loop_cycles(read_text(manifest_text("gemm", [entry]), "m")).values()
    # 8 KB are stored and 16 KB read, 128 bytes a cycle. The 16 lanes of an 8-byte read all want
    # the same half of a chunk, which only half of the banks hold.
    assert found == (64 + 128, 128)


def test_the_swizzle_for_32_banks_conflicts_on_64(tmp_path):
    checkout = Checkout(tmp_path)
    checkout.edit("templates/tile/amdgcn.h", "kSharedBanks = 64", "kSharedBanks = 32")
    manifest = written(tmp_path / "m.yaml", manifest_text("gemm", [SMALL | {"targets": "gfx950"}]))
    script, mutant = ROOT / "benchmarks" / "amd_banks.py", {"PYTHONPATH": str(tmp_path / "python")}
    counted = run_python(script, manifest, environment=mutant, cwd=tmp_path)
    assert counted.returncode == 1
    assert "128 cycles, and 64 more from conflicts" in counted.stdout


def test_a_direct_load_that_is_not_awaited_fails_verification(tmp_path):
    checkout = Checkout(tmp_path)
    checkout.edit("templates/pipeline/direct_loop.h", "    await_direct_loads();\n", "")
    entry = SMALL | {"targets": "gfx950", "direct_loads": True}
    manifest = written(tmp_path / "m.yaml", manifest_text("gemm", [entry]))
    built = checkout.kerndex("build", manifest, "--target", "emu-gfx950", "--cache", CACHE)
    assert built.returncode == 0, built.stderr
    verified = checkout.kerndex("verify")
    assert (verified.returncode, "is nan" in verified.stdout) == (1, True)
