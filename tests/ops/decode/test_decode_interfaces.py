"""The ops of a decode step through PyTorch's compiler, C, plans and the tuner."""

import pytest
import torch

import kerndex
import kerndex.torch
from support import c_interface as c
from support.building import benchmark, folder_of, offered_manifest, run_kerndex, written
from support.decode_manifest import DECODE_MANIFEST

TARGET = "emu-gfx1201"


def test_a_step_compiles_to_one_graph_for_every_number_of_tokens(machine):
    lib, cos_sin = machine.lib, machine.normal(9, 16)

    def step(qkv, positions, cache, slots):
        q, k, v = qkv.split((2, 1, 1), 1)
        lib.rope(q, k, positions, cos_sin)
        lib.cache_append(k, v, cache[0], cache[1], slots)
        lib.norm_rope_append(
            q, k, v, positions, cos_sin, cache[2], cache[3], slots, k_gamma=cos_sin[0]
        )
        y, y_scale = lib.act_and_mul(qkv.flatten(1).repeat(1, 8), quant="fp8", span=128)
        return y.float(), y_scale * 2, *lib.topk_routing(y.float(), 2)

    torch.compiler.reset()
    backend = "inductor" if machine.device == "cuda" else "aot_eager"
    graph = torch.compile(step, fullgraph=True, backend=backend)
    for tokens in (7, 5, 11):
        order = torch.randperm(12, device=machine.device)[:tokens]
        inputs = machine.normal(tokens, 4, 16), order % 9, machine.full((4, 3, 4, 1, 16), 7), order
        copies = [own.clone() for own in inputs]
        for own in (*inputs[:2], order):
            torch._dynamo.maybe_mark_dynamic(own, 0)
        with torch.compiler.set_stance("default" if tokens == 7 else "fail_on_recompile"):
            found = graph(*inputs)
        torch.testing.assert_close((found, inputs), (step(*copies), tuple(copies)), rtol=0, atol=0)


def test_c_runs_the_same_kernels(emulated):
    library = c.opened(folder_of(DECODE_MANIFEST, TARGET), TARGET)
    x = torch.randn(3, 512).bfloat16()
    y, y_scale = emulated.act_and_mul(x, "gelu_new", quant="fp8", span=128)
    out, scales = torch.empty_like(y), torch.empty(2, 3)
    plan = c.Plan(
        library, "act_and_mul m=3 n=256 dtype=bf16 activation=gelu_new quant=fp8 span=128"
    )
    plan.launch(
        {"x": x.data_ptr(), "out": out.data_ptr(), "y_scale_out": scales.data_ptr()}, None, 0
    )
    assert torch.equal(out.float(), y.float()) and torch.equal(scales.T, y_scale)

    qk, positions, cos_sin = x.view(3, 16, 32), torch.tensor([2, 0, 1]), torch.randn(3, 32)
    expected = qk.clone()
    emulated.rope(expected[:, :12], expected[:, 12:], positions, cos_sin, style="gptj")
    words = "tokens=3 heads=12 kv_heads=4 d=32 length=3 dtype=bf16 style=gptj"
    plan = c.Plan(library, f"rope {words} q_tokens_stride=512 k_tokens_stride=512")
    tensors = {"q": qk, "k": qk[:, 12:], "positions": positions, "cos_sin": cos_sin}
    plan.launch({name: own.data_ptr() for name, own in tensors.items()}, None, 0)
    assert torch.equal(qk, expected)


def test_plans_take_the_arguments_of_the_methods(emulated):
    x, logits = torch.randn(3, 256).bfloat16(), torch.randn(3, 16)
    y, y_scale = emulated.plan(kerndex.Quantize(3, 256, "bf16", "int8", "tensor"))(x)
    torch.testing.assert_close((y, y_scale), tuple(emulated.quantize(x, "int8", span="tensor")))
    ids = emulated.plan(kerndex.TopkRouting(3, 16, "f32", topk=4))(logits).ids
    assert torch.equal(ids, logits.topk(4).indices.int())


@pytest.mark.parametrize(
    "problem",
    [
        kerndex.ActAndMul(3, 13, "f16", quant="int8"),
        kerndex.Quantize(3, 256, "f32", "fp8"),
        kerndex.Rope(3, 2, 24, "f16"),
        kerndex.CacheAppend(3, 2, 32, "f32", "int8"),
        kerndex.NormRopeAppend(3, 2, 1, 32, "f16", align_v=2),
        kerndex.TopkRouting(3, 300, "f16"),
    ],
    ids=repr,
)
def test_a_refusal_offers_a_manifest_that_fits(emulated, tmp_path, problem):
    with pytest.raises(kerndex.NoInstanceError) as refusal:
        emulated.select(problem, TARGET)
    offered = written(tmp_path / "offered.yaml", offered_manifest(refusal.value))
    assert kerndex.ManifestRegistry(offered).select(problem, TARGET)


def test_tune_finds_each_op_right(tmp_path):
    workload = tmp_path / "step.csv"
    workload.write_text(
        "op,m,n,tokens,heads,kv_heads,d,experts,topk,quant,span,dtype\n"
        "act_and_mul,40,256,,,,,,,fp8,128,bf16\n"
        "quantize,40,256,,,,,,,int8,tensor,bf16\n"
        "rope,,,40,4,2,32,,,,,bf16\n"
        "cache_append,,,40,,4,32,,,,,bf16\n"
        "norm_rope_append,,,40,5,4,32,,,,,bf16\n"
        "topk_routing,,,40,,,,64,4,,,f32\n"
    )
    built = folder_of(DECODE_MANIFEST, TARGET) / f"libkerndex-{TARGET}.so"
    (tmp_path / built.name).write_bytes(built.read_bytes())
    done = run_kerndex("tune", workload, "--library", tmp_path, "--target", TARGET)
    assert done.returncode == 0, done.stdout + done.stderr
    tuned = kerndex.load(tmp_path)
    assert not tuned.native(TARGET).disqualified
    assert tuned.select(kerndex.CacheAppend(40, 4, 32, "bf16"), TARGET).source == "tuned"
    assert tuned.select(kerndex.CacheAppend(50, 4, 32, "bf16"), TARGET).source == "nearest"


def test_the_benchmarks_peers_compute_the_same(emulated):
    decode = benchmark("decode")
    for makers in decode.families("fp8").values():
        for make in makers.values():
            decode.check(make(emulated, 2))
