"""The AMD code of the ops that stream: a thread issues all loads of its data before it waits."""

import pytest

import kerndex
from kerndex.build.amd_listing import Kernel, is_load, listing
from support.building import CACHE, ROOT

FP8 = "fp8_fnuz"
# Each with the 16-byte loads of one run.
PROBLEMS = {
    "act_and_mul": (kerndex.ActAndMul(4096, 14336, "bf16"), 2),
    "quantize": (kerndex.Quantize(4096, 7168, "bf16", FP8, 128), 1),
    "rope": (kerndex.Rope(4096, 32, 128, "bf16", kv_heads=8), 2),
    "cache_append": (kerndex.CacheAppend(4096, 8, 128, "bf16", FP8), 1),
    "norm_rope_append": (kerndex.NormRopeAppend(4096, 32, 8, 128, "bf16", FP8), 2),
}


@pytest.mark.parametrize("op", PROBLEMS)
def test_the_wide_loads_come_before_the_first_wait(op):
    problem, loads = PROBLEMS[op]
    registry = kerndex.ManifestRegistry(ROOT / "instances" / f"{op}.yaml")
    instance = registry.select(problem, "gfx942").instance
    code = Kernel(listing(instance, CACHE), instance.id).instructions
    first_wait = next(place for place, line in enumerate(code) if "vmcnt" in line)
    wide = [line for line in code[:first_wait] if is_load(line) and "dwordx4" in line]
    assert len(wide) >= loads * instance.config.runs
    assert not [line for line in code if line.startswith(("flat_", "scratch_"))]
