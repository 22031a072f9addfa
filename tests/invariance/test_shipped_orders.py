"""Shipped AMD instances that are said to add alike give the same bits on the emulator."""

from collections import defaultdict

import pytest
import torch

from kerndex import FusedMoe, Gemm, ManifestRegistry
from kerndex.bench.timing import random_tensor
from kerndex.ops import op_of
from support.building import library_of, manifest_of

TARGET = "gfx950"
PROBLEMS = {
    "f32": Gemm(70, 256, 1024, "bf16", out_dtype="f32", bias=True),
    "block scales": Gemm(70, 512, 1024, "fp8", a_scale="block", b_scale="block"),
    "mxfp8": Gemm(70, 512, 1024, "fp8", a_scale="mx", b_scale="mx"),
    "experts": FusedMoe(70, 256, 256, 4, 2, "fp8", block_scales=True),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_instances_of_one_order_agree(name, request):
    if not request.config.getoption("--all"):
        pytest.skip("builds dozens of instances; run with --all")
    problem, alike = PROBLEMS[name], defaultdict(list)
    op = op_of(problem)
    for choice in ManifestRegistry().explain(problem, TARGET, k_batch=1).ranking:
        alike[op.summation_order(choice.instance.config, problem, 1)].append(choice.instance)
    groups = [own for own in alike.values() if len(own) > 1]
    assert groups
    lib = library_of(manifest_of(own for group in groups for own in group), f"emu-{TARGET}")
    tensors = {name: random_tensor(own, "cpu") for name, own in problem.layouts().items()}
    for name, values in op.structure(problem).items():
        tensors[name].copy_(torch.as_tensor(values))
    for group in groups:
        results = set()
        for instance in group:
            tensors["out"].zero_()
            lib.plan(problem, instance=instance.id, k_batch=1)(**tensors)
            assert tensors["out"].isfinite().all() and tensors["out"].any()
            results.add(tensors["out"].float().numpy().tobytes())
        assert len(results) == 1, [own.id for own in group]
