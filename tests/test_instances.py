"""Compiles instances for every kind of target, and verifies them on its emulator or on the GPU.

By default that is a subset: each value of each parameter that tests/ops declares, and of what ships
each value that is not a size. With --all it is every shipped one, and each declared pair of values.
"""

import math
import os
from functools import cache, partial
from itertools import combinations

import pytest

from kerndex.manifest import read_manifests
from kerndex.ops import op_named
from kerndex.targets import EMULATED, REAL_TARGETS, TARGETS
from kerndex.verify import verify
from support.building import ROOT, benchmark, covering, library_of, manifest_of
from support.machine import gpu_target
from support.random_manifests import OPS

# Targets of one family and generation compile the same sources.
DISTINCT = list(
    {
        (TARGETS[name].family, TARGETS[name].generation): name
        for name in ("gfx1100", "gfx1201", *REAL_TARGETS)[::-1]
    }.values()
)
SIZES = ("tile", "tile_o", "waves", "wave_tile", "lanes", "stages", "min_width")


def value_sets(together, instance):
    values = map(str, ({"target": instance.target} | instance.params).items())
    found = {(instance.op, *values) for values in combinations(values, together)}
    return found | {(instance.op, instance.target, instance.dtype)}


def typed(instance):
    return op_named(instance.op).template, instance.target, instance.dtype


def kinds(instance, largest):
    """What selects its code. A target's largest tile of an op is the likeliest to spill."""
    op, target, params = instance.op, instance.target, instance.params
    template = op_named(op).template
    swapped = getattr(instance.config, "swapped", False)
    values = (name for name in params if not name.endswith((*SIZES, "dtypes")))
    return {
        *((template, name, str(params[name])) for name in values),
        # Each tensor's conversion depends on its own type and the input's, not on the others'.
        *((template, instance.dtype, *item) for item in params["dtypes"].items()),
        (template, "swapped, narrows", swapped, bool(params.get("min_width"))),
        (op, target, params.get("pipeline")),
        typed(instance),
        (template, tile_size(instance) == largest[template, target] and target),
    }


def is_sampled(instance):
    """What is gfx1250's alone is in its instructions, its buffers and attention's deeper tiles."""
    if instance.target != "gfx1250":
        return instance.target in DISTINCT
    if instance.op == "gemm":
        return instance.dtype != "f32" and tile_size(instance) <= 32 * 32
    return instance.op in ("attention", "rmsnorm2d") and instance.dtype == "bf16"


def tile_size(instance):
    """0 for an op that has no tile."""
    return math.prod(getattr(instance.config, "tile", (0,))[:2])


@cache
def declarable(together=2):
    return covering(read_manifests(ROOT / "tests" / "ops"), partial(value_sets, together))


@cache
def chosen(everything):
    shipped = read_manifests()
    if not everything:
        # Of equals the first is taken, and a small tile compiles sooner.
        shipped = sorted(filter(is_sampled, shipped), key=tile_size)
        largest = {(op_named(own.op).template, own.target): tile_size(own) for own in shipped}
        declared = {typed(own) for own in declarable(1)}
        shipped = covering(shipped, lambda own: kinds(own, largest) - declared)
    return [*shipped, *declarable(2 if everything else 1)]


def pytest_generate_tests(metafunc):
    names = REAL_TARGETS if metafunc.config.getoption("--all") else DISTINCT
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", names)
    if "amd_target" in metafunc.fixturenames:
        metafunc.parametrize("amd_target", [x for x in names if TARGETS[x].vendor == "amd"])
    if "emulator" in metafunc.fixturenames:
        metafunc.parametrize(
            "emulator", [EMULATED + name for name in names if EMULATED + name in TARGETS]
        )


@pytest.fixture
def manifest(request):
    return manifest_of(chosen(request.config.getoption("--all")))


def failures(library, op=None):
    verdicts = list(verify(library, library.instances(op), os.cpu_count()))
    assert verdicts
    return {verdict.instance.id: verdict.failures for verdict in verdicts if verdict.failures}


def test_instances_compile_without_spills(manifest, target):
    for instance in library_of(manifest, target).instances():
        assert instance.resources.keys() == instance.kernels.keys()
        assert all(
            usage["registers"] and not usage["spill_bytes"] for usage in instance.resources.values()
        )
        assert instance.resources["main"]["shared_bytes"] == instance.config.shared_bytes


def loads_by_the_element(usage):
    """A lane's block scales are narrow loads too, but never more than its vectors."""
    return usage["narrow_loads"] > usage["wide_loads"]


def test_no_tuned_amd_loop_loads_by_the_element_or_drains_its_loads(manifest, amd_target):
    is_tuned, shipped = benchmark("amd_counts").is_tuned, set(read_manifests())
    tuned, fallbacks = {}, {}
    for instance in library_of(manifest, amd_target).instances():
        for kernel, usage in instance.resources.items():
            # Attention's mask may have any strides, and so is read by the element.
            if instance in shipped and "drains" in usage and not instance.params.get("mask"):
                (tuned if is_tuned(instance) else fallbacks)[instance.id, kernel] = usage
    assert tuned
    assert [loop for loop, usage in tuned.items() if loads_by_the_element(usage)] == []
    assert [loop for loop, usage in tuned.items() if usage["drains"]] == []
    assert any(map(loads_by_the_element, fallbacks.values())), "the rule must see a fallback's"


def test_instances_are_right_on_the_emulator(manifest, emulator):
    assert failures(library_of(manifest, emulator)) == {}


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
def test_shipped_instances_are_right_on_the_gpu(shipped, op):
    assert failures(shipped, op) == {}


@pytest.mark.gpu
def test_declarable_instances_are_right_on_the_gpu():
    assert failures(library_of(manifest_of(declarable()), gpu_target())) == {}


def test_no_op_ships_more_than_350_instances_a_target():
    instances = [(instance.op, instance.target) for instance in read_manifests()]
    assert max(map(instances.count, set(instances))) <= 350
