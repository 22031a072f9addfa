"""Instances that are said to add in one order do, and the registry keeps to that order."""

import json
import pickle

import pytest
import torch

import kerndex
from kerndex import Attention, FusedMoe, Gemm, ManifestRegistry, NoInstanceError
from kerndex.bench.timing import random_tensor
from kerndex.cli import main
from kerndex.ops import all_ops, op_of
from kerndex.select import Query, card_of
from kerndex.select.store import STORE_NAME, Store
from support.building import run_python
from support.machine import Machine
from support.samples import unpack_version_1
from support.tuning import copied, made_up, record

SMALL = Gemm(8, 4096, 192, "bf16", out_dtype="f32")


def results_of_each_instance(machine, problem):
    """On one set of random tensors, as bytes."""
    op, lib = op_of(problem), machine.lib
    tensors = {name: random_tensor(own, machine.device) for name, own in problem.layouts().items()}
    for name, values in op.structure(problem).items():
        tensors[name].copy_(torch.as_tensor(values))
    for choice in lib.explain(problem).ranking:
        tensors["out"].zero_()
        lib.plan(problem, instance=choice.instance.id)(**tensors)
        assert tensors["out"].float().any()
        yield tensors["out"].contiguous().view(torch.uint8).clone()


def assert_several_instances_agree(machine, problem):
    first, *others = results_of_each_instance(machine, problem)
    assert others and all(torch.equal(first, own) for own in others)


@pytest.mark.parametrize(
    "problem",
    [
        Gemm(70, 4096, 192, "bf16", out_dtype="f32"),
        Attention(1, 70, 100, 2, 64, "bf16", kv_heads=1, form="paged", causal=True, window=(40, 0)),
    ],
    ids=["gemm", "attention"],
)
def test_the_instances_of_an_order_agree(folder, problem):
    lib = kerndex.load(folder, batch_invariant=True)
    assert_several_instances_agree(Machine(lib, "cpu"), problem)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "problem",
    [
        Gemm(300, 4096, 4096, "bf16", out_dtype="f32"),
        Gemm(300, 4096, 4096, "bf16", bias=True),
        Gemm(300, 128, 8192, "bf16", out_dtype="f32"),
        Gemm(300, 2048, 1024, "bf16", gated=True, activation="silu"),
        FusedMoe(300, 1024, 512, 8, 2, "bf16"),
        FusedMoe(300, 1024, 512, 8, 2, "fp8", block_scales=True),
        Gemm(300, 4096, 1024, "fp8", a_scale="block", b_scale="block"),
        Attention(2, 300, 700, 8, 128, "bf16", kv_heads=2, form="paged", causal=True),
    ],
    ids=["f32", "bias", "split", "gated", "experts", "fp8 experts", "fp8", "attention"],
)
def test_the_shipped_instances_of_an_order_agree(gpu, problem):
    path = gpu.lib.native(gpu.lib.runnable_targets()[0]).path
    lib = kerndex.load(path, batch_invariant=True)
    assert_several_instances_agree(gpu._replace(lib=lib), problem)


@pytest.fixture(scope="module")
def manifests():
    return ManifestRegistry(batch_invariant=True)


def at_many_sizes(tokens):
    """A problem of each shipped op, as a call with so many tokens would make it."""
    few, heads = min(tokens, 7), {"kv_heads": 8, "form": "paged", "causal": True}
    return [
        Gemm(tokens, 4096, 14336, "bf16", lda=14336 + 64 * (tokens > 1)),
        Gemm(tokens, 50257, 771, "f16", align_a=2 if tokens % 8 else 16),
        Gemm(tokens, 2048, 2048, "int8", a_scale="row" if tokens > 1 else "tensor"),
        Gemm(tokens, 6144, 4096, "bf16", packed="int4", group_size=128, shuffled=True),
        FusedMoe(tokens, 2880, 2880, 32, 4, "bf16", packed="fp4", group_size=32, g_bias=True),
        kerndex.GroupedGemm(tokens, 768, 2048, "bf16", groups=8),
        kerndex.GemmGemm(tokens, 512, 64, 64, "f16", batch=few),
        FusedMoe(tokens, 2048, 768, 128, 8, "bf16"),
        Attention(few, tokens, 3 * tokens + 500, 32, 128, "bf16", **heads),
        kerndex.MergeAttention(tokens, 32, 128, "bf16", batch=few),
        kerndex.RmsNorm2d(few * tokens, 128, "bf16", groups=few),
        kerndex.LayerNorm2d(tokens, 4099, "f16"),
        kerndex.ActAndMul(tokens, 14336, "bf16"),
        kerndex.Quantize(tokens, 4096, "bf16", scale=True),
        kerndex.Rope(tokens, 32, 128, "bf16"),
        kerndex.CacheAppend(tokens, 8, 128, "bf16"),
        kerndex.NormRopeAppend(tokens, 32, 8, 128, "bf16", q_gamma=True),
        kerndex.TopkRouting(tokens, 128, "f32", topk=8),
    ]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_every_shipped_op_has_one_order_at_every_size(manifests, target):
    selector = card_of(manifests, target).selector
    families = list(zip(*map(at_many_sizes, (1, 48, 20000)), strict=True))
    shipped = {name for name, op in all_ops().items() if op.__module__.startswith("kerndex.ops")}
    assert {op_of(family[0]).name for family in families} == shipped
    for family in families:
        orders = set()
        for units, problem in zip((60, 132, 304), family, strict=True):
            choice = manifests.select(problem, target, compute_units=units)
            fixed = selector.fixed_order(Query(problem, units, batch_invariant=True))
            assert choice.instance in fixed.members
            orders.add((fixed.order, choice.k_batch))
        assert len(orders) == 1, family[0]


def test_a_hopper_cluster_adds_no_more_than_two_slices(manifests):
    why = manifests.explain(Gemm(1, 128, 8192, "bf16"), "sm_90a", k_batch=4)
    assert "a cluster adds a row's slices in an order set by its place in a tile" in why


def test_atomics_are_passed_over(manifests):
    why = manifests.explain(FusedMoe(64, 1024, 128, 8, 2, "bf16", atomic=True), "gfx942")
    assert not why.choice.instance.params["atomic"]
    assert "batch invariance: it adds a token's experts by atomics" in why


def test_explain_gives_the_order_and_why_others_are_passed_over(folder, capsys):
    words = "gemm m=8 n=4096 k=192 dtype=bf16 out_dtype=f32"
    assert main([*f"explain {words} --batch-invariant --library".split(), str(folder)]) == 0
    printed = capsys.readouterr().out
    assert "every batch adds by 16x16x16 instructions in runs of 32, with k_batch=1" in printed
    assert "batch invariance: it adds by 16x16x16 instructions in runs of 16\n" in printed
    main([*f"explain {words} --batch-invariant --json --library".split(), str(folder)])
    assert json.loads(capsys.readouterr().out)["summation_order"].endswith("in runs of 32")


def test_another_order_cannot_be_forced(folder):
    lib = kerndex.load(folder, batch_invariant=True)
    plan = lib.plan(SMALL)
    (fallback,) = lib.instances("gemm", tile="32x32x32")
    with pytest.raises(NoInstanceError, match=r"(?s)Leave out instance=.*in runs of 16"):
        lib.select(SMALL, instance=fallback.id)
    with pytest.raises(NoInstanceError, match=f"every batch takes {plan.k_batch}"):
        plan.set_k_batch(plan.k_batch + 1)


def test_rows_that_only_another_order_takes_are_refused(folder):
    x, w = torch.ones(4, 2049, dtype=torch.bfloat16), torch.ones(32, 2048, dtype=torch.bfloat16)
    assert (kerndex.load(folder).gemm(x[:, 1:], w.T, out_dtype="f32") == 2048).all()
    with pytest.raises(NoInstanceError, match="Pass dense, aligned rows"):
        kerndex.load(folder, batch_invariant=True).gemm(x[:, 1:], w.T, out_dtype="f32")


def test_a_scale_that_all_rows_set_is_refused(folder):
    lib, x = kerndex.load(folder, batch_invariant=True), torch.ones(4, 64, dtype=torch.bfloat16)
    with pytest.raises(NoInstanceError, match="all rows set a scale by tensor"):
        lib.quantize(x, "int8", span="tensor")
    assert (lib.quantize(x, "int8", scale=0.5).y == 2).all()


def test_a_record_counts_only_within_the_order(folder, tmp_path):
    copy = copied(folder, tmp_path)
    why = kerndex.load(copy, batch_invariant=True).explain(SMALL)
    usual, slower = why.ranking[0], why.ranking[-1]
    assert usual != slower
    assert record(copy, made_up(SMALL, slower.instance, 16)).select(SMALL).k_batch == 16
    lib = kerndex.load(copy, batch_invariant=True)
    assert lib.select(SMALL) == usual
    assert "not used: batch invariance: k_batch is 16" in lib.explain(SMALL)
    record(copy, made_up(SMALL, slower.instance, slower.k_batch))
    assert kerndex.load(copy, batch_invariant=True).select(SMALL).instance == slower.instance


def test_a_disqualified_instance_gives_way_to_one_of_its_order(folder, tmp_path):
    copy, problem = copied(folder, tmp_path), SMALL
    first, second = kerndex.load(copy, batch_invariant=True).explain(problem).ranking
    with Store(copy / STORE_NAME, writable=True) as store:
        store.add([made_up(problem, first.instance, 1, None, failure="wrong result")])
    lib = kerndex.load(copy, batch_invariant=True)
    assert lib.select(problem) == lib.explain(problem).choice == second


def test_a_library_of_format_1_is_refused(tmp_path):
    lib = kerndex.load(unpack_version_1(tmp_path), batch_invariant=True)
    with pytest.raises(NoInstanceError, match="older than batch invariance; build it again"):
        lib.select(Gemm(5, 37, 70, "bf16"))


def test_an_op_that_does_not_say_what_its_batch_is_is_refused(folder, monkeypatch):
    monkeypatch.setattr(type(all_ops()["rmsnorm2d"]), "token_extents", ())
    with pytest.raises(NoInstanceError, match="rmsnorm2d has no token_extents"):
        kerndex.load(folder, batch_invariant=True).select(kerndex.RmsNorm2d(4, 64, "bf16"))


def test_the_option_reaches_another_process(folder):
    libraries = [kerndex.load(folder, batch_invariant=own) for own in (True, False)]
    loaded = f"pickle.loads({pickle.dumps(libraries)})"
    script = f"import pickle; print([own.batch_invariant for own in {loaded}])"
    assert run_python("-c", script).stdout == "[True, False]\n"


def test_the_option_is_true_or_false(folder):
    with pytest.raises(kerndex.ArgumentError, match="batch_invariant must be True or False"):
        kerndex.load(folder, batch_invariant="no")
