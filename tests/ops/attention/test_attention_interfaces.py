"""attention through PyTorch's compiler, graphs, C, the tuner and its benchmark."""

from functools import partial

import numpy as np
import pytest
import torch

import kerndex
import kerndex.torch
from kerndex.ops import op_of
from support import c_interface as c
from support.attention_manifest import ATTENTION_MANIFEST, TARGET
from support.building import benchmark, folder_of, run_kerndex
from support.machine import Machine


def decode_inputs(machine, batch):
    def ints(values):
        return values.to(machine.device, torch.int32)

    tables = torch.arange(batch + 1), torch.randint(1, 49, (batch,)), torch.randint(9, (batch, 3))
    return machine.normal(batch, 4, 64), machine.normal(9, 16, 2, 64), *map(ints, tables)


def decode(lib, q, cache, starts, lengths, table, longest=48):
    tables = {"cu_seqlens_q": starts, "seqused_k": lengths, "block_table": table}
    options = {"max_seqlen_q": 1, "max_seqlen_k": longest, "window": (30, 0), "return_lse": True}
    return lib.attention(q, cache, cache, **tables, **options)


def test_a_decode_compiles_to_one_graph_for_every_batch(machine):
    def step(*inputs):
        out, lse = decode(machine.lib, *inputs)
        return tuple(machine.lib.merge_attention(out, lse, out * 2, lse + 1))

    torch.compiler.reset()
    backend = "inductor" if machine.device == "cuda" else "aot_eager"
    graph = torch.compile(step, fullgraph=True, backend=backend)
    for batch in (7, 5, 11):
        inputs = decode_inputs(machine, batch)
        for own in (inputs[0], *inputs[2:]):
            torch._dynamo.maybe_mark_dynamic(own, 0)
        with torch.compiler.set_stance("default" if batch == 7 else "fail_on_recompile"):
            torch.testing.assert_close(graph(*inputs), step(*inputs), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_captured_decode_follows_new_lengths(gpu):
    inputs, graph = decode_inputs(gpu, 5), torch.cuda.CUDAGraph()
    decode(gpu.lib, *inputs)
    with torch.cuda.graph(graph):
        found = decode(gpu.lib, *inputs)
    for _ in range(3):
        for own, new in zip(inputs, decode_inputs(gpu, 5), strict=True):
            own.copy_(new)
        graph.replay()
        assert torch.equal(found.out, decode(gpu.lib, *inputs).out)


def test_c_runs_the_same_kernels(emulated):
    library = c.opened(folder_of(ATTENTION_MANIFEST, TARGET), TARGET)
    q, cache, starts, lengths, table = inputs = decode_inputs(Machine(emulated, "cpu"), 3)
    expected = decode(emulated, *inputs)
    out, lse, workspace = torch.empty_like(q), torch.empty(3, 4), torch.empty(2**16)
    words = (
        "attention batch=3 max_seqlen_q=1 max_seqlen_k=48 heads=4 kv_heads=2 head_dim=64 "
        "dtype=bf16 form=paged pages=9 return_lse=true window="
    )
    tensors = {"q": q, "k": cache, "v": cache, "cu_seqlens_q": starts, "seqused_k": lengths}
    tensors |= {"block_table": table, "out": out, "lse_out": lse}
    addresses = {name: own.data_ptr() for name, own in tensors.items()}
    c.Plan(library, words + "30,0").launch(addresses, workspace.data_ptr(), workspace.nbytes)
    assert torch.equal(out, expected.out) and torch.equal(lse, expected.lse)
    for window, message in (("30", "left,right"), ("-2,0", "from -1"), ("1,2,3", "at most 2")):
        with pytest.raises(c.Failure, match=message):
            c.Plan(library, words + window)


def test_tune_finds_each_form_right(tmp_path):
    workload = tmp_path / "attention.csv"
    workload.write_text(
        "op,batch,max_seqlen_q,max_seqlen_k,heads,kv_heads,head_dim,form,causal,tokens,pages,table_columns,dtype\n"
        "attention,4,33,20,4,4,16,dense,false,,,,bf16\n"
        "attention,4,2,20,8,4,16,packed,true,,,,bf16\n"
        "attention,5,1,40,4,4,16,paged,true,,,,bf16\n"
        "attention,5,1,20,3,3,32,paged,true,,9,50,bf16\n"
        "merge_attention,,,,4,,64,,,40,,,bf16\n"
    )
    built = folder_of(ATTENTION_MANIFEST, TARGET) / f"libkerndex-{TARGET}.so"
    (tmp_path / built.name).write_bytes(built.read_bytes())
    done = run_kerndex("tune", workload, "--library", tmp_path, "--target", TARGET)
    assert done.returncode == 0, done.stdout + done.stderr
    tuned = kerndex.load(tmp_path)
    assert not tuned.native(TARGET).disqualified
    for sizes, source in (((5, 1, 40), "tuned"), ((7, 1, 64), "nearest")):
        problem = kerndex.Attention(*sizes, 4, 16, "bf16", form="paged", causal=True)
        assert tuned.select(problem, TARGET).source == source


@pytest.mark.parametrize(("queries", "keys"), [(5, 9), (9, 5), (7, 7)])
def test_operations_count_the_pairs_that_are_kept(queries, keys):
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    for window, kept in (
        ((-1, 0), ahead <= 0),
        ((2, 1), abs(ahead + 0.5) < 2),
        ((0, -1), ahead >= 0),
    ):
        problem = kerndex.Attention(2, queries, keys, 3, 8, "f16", window=window)
        assert op_of(problem).operations(problem) == 2 * 2 * 3 * 16 * kept.sum()


@pytest.mark.parametrize("more", [{"causal": True}, {}, {"form": "paged"}], ids=str)
def test_the_benchmark_and_its_peers_compute_the_same(emulated, more):
    attention = benchmark("attention")
    p = attention.problem_of(2, 1 if "form" in more else 32, 32, 16, **more)
    t = attention.inputs_of(p, "cpu")
    attention.check(p, t, partial(attention.ours, emulated, p))
    assert "flash2" in attention.peers_of(p, t)
