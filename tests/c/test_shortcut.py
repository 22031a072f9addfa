"""A plan's repeated call stays in C, and loses none of the first call's checks."""

import gc
import sys
import weakref

import pytest
import torch

import kerndex
from support.machine import product


@pytest.fixture
def warm(machine):
    plan = machine.lib.plan(kerndex.Gemm(8, 64, 64, "bf16"), k_batch=1)
    a, b, out = machine.integers(8, 64), machine.integers(64, 64).T, machine.full((8, 64), 0)
    plan(a, b, out=out)
    return plan, a, b, out


def python_calls(action):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return seen[1:]


def test_a_repeated_call_runs_no_python_and_keeps_no_reference(warm):
    plan, a, b, out = warm
    weights = torch.nn.Parameter(b + 1)
    counts = [sys.getrefcount(own) for own in (a, weights, out)]
    with torch.no_grad():
        assert python_calls(lambda: plan(a, b=weights, out=out, workspace=None)) == []
        assert plan(a, weights, out=out) is out
        assert torch.equal(out, product(a, weights))
    assert [sys.getrefcount(own) for own in (a, weights, out)] == counts


def test_other_calls_are_still_checked(warm):
    plan, a, b, out = warm
    for arguments, named, cause in [
        ((a[:4], b), {"out": out[:4]}, "the plan is for"),
        ((a, b), {"out": a}, "overlaps"),
        ((a, b), {"a": a, "out": out}, "a is given twice"),
        ((a, b), {"oot": out}, "unknown tensor"),
        ((a, "b"), {"out": out}, "b: "),
        ((a, b, *[None] * 11, out), {}, "pass the rest by name"),
    ]:
        with pytest.raises(kerndex.ArgumentError, match=cause):
            plan(*arguments, **named)
    assert torch.equal(plan(a, b), product(a, b))


def test_a_gradient_is_still_an_error(warm):
    plan, a, b, out = warm
    with pytest.raises(kerndex.KerndexError, match="gradient"):
        plan(a, torch.nn.Parameter(b), out=out).sum().backward()


def test_a_new_k_batch_ends_the_shortcut(machine, warm):
    plan, a, b, out = warm
    workspace = machine.full((2**16,), 0, torch.float32)
    for k_batch in (1, 16):
        plan.set_k_batch(k_batch)
        for _ in range(2):
            plan(a, b, out=out, workspace=workspace.zero_())
        assert bool(workspace.any()) == (k_batch > 1)


def test_a_plan_is_freed(machine):
    plan = machine.lib.plan(kerndex.Gemm(8, 64, 64, "bf16"))
    plan(machine.integers(8, 64), machine.integers(64, 64).T)
    alive = weakref.ref(plan)
    del plan
    gc.collect()
    assert alive() is None
