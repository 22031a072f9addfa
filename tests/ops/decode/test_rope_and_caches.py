"""rope, cache_append and norm_rope_append, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

import kerndex
from kerndex.dispatch.dispatcher import Dispatcher

FP8 = torch.float8_e4m3fn


def on(machine, values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=machine.device)


def table(machine, length, r):
    theta = torch.rand(length, r // 2, device=machine.device) * 7
    return torch.cat((theta.cos(), theta.sin()), -1)


def by_complex_numbers(x, positions, cos_sin, style):
    r = cos_sin.shape[-1]
    order = torch.arange(r).view(2, -1).T.flatten() if style == "neox" else torch.arange(r)
    y = x.double()
    pairs = torch.view_as_complex(y[..., order].unflatten(-1, (-1, 2)).contiguous())
    turns = torch.complex(*cos_sin[positions.long()].double().chunk(2, -1))[..., None, :]
    y[..., order] = torch.view_as_real(pairs * turns).flatten(-2)
    return y


def assert_rounded(found, exact):
    torch.testing.assert_close(found.double(), exact.double(), rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("style", ["neox", "gptj"])
def test_a_quarter_turn_of_half_a_head(machine, style):
    q = on(machine, [[[1, 0, 5, 7]]], torch.bfloat16)
    machine.lib.rope(q, None, on(machine, [1]), on(machine, [[1.0, 0.0], [0.0, 1.0]]), style=style)
    assert q.flatten().tolist() == [0, 1, 5, 7]


@pytest.mark.parametrize(("d", "r"), [(128, 128), (80, 32), (21, 10)])
@pytest.mark.parametrize("style", ["neox", "gptj"])
def test_rope_turns_slices_of_one_projection(machine, style, d, r):
    qkv, cos_sin = machine.normal(2, 3, 7, d), table(machine, 9, r).bfloat16()
    positions, before = torch.randint(9, (2, 3), device=machine.device), qkv.clone()
    machine.lib.rope(qkv[:, :, :3], qkv[:, :, 3:5], positions, cos_sin, style=style)
    assert_rounded(qkv[:, :, :5], by_complex_numbers(before[:, :, :5], positions, cos_sin, style))
    assert torch.equal(qkv[:, :, 5:], before[:, :, 5:])


def test_heads_that_are_not_an_axis_are_refused_even_for_one_token(machine):
    with pytest.raises(kerndex.ArgumentError, match="positions must have shape"):
        machine.lib.rope(machine.normal(1, 4 * 16), None, on(machine, [0]), table(machine, 2, 16))


def test_a_position_outside_the_table_leaves_its_token_alone(machine):
    q = machine.normal(5, 2, 32)
    before, positions = q.clone(), on(machine, [-1, 4, 2**32, -(2**63), 3])
    machine.lib.rope(q, None, positions, table(machine, 4, 32))
    assert (q != before).flatten(1).any(1).tolist() == [False] * 4 + [True]


def test_slices_are_remembered_and_others_that_overlap_are_still_refused(machine, monkeypatch):
    rest = on(machine, [0, 1]), table(machine, 2, 16)
    first, second = machine.normal(2, 8, 16), machine.normal(2, 8, 16)
    machine.lib.rope(first[:, :4], first[:, 4:6], *rest)
    with pytest.raises(kerndex.ArgumentError, match="k overlaps q"):
        machine.lib.rope(first[:, :4], first[:, 3:5], *rest)
    expected = by_complex_numbers(second[:, :6], *rest, "neox")
    monkeypatch.delattr(Dispatcher, "_run_in_full")
    machine.lib.rope(second[:, :4], second[:, 4:6], *rest)
    assert_rounded(second[:, :6], expected)


@pytest.mark.parametrize("slots", [[2, -1], [2, 8], [2, 2**32 + 1], [2]])
def test_only_a_slot_inside_the_cache_changes(machine, slots):
    k, v = machine.normal(2, 3, 16), machine.normal(2, 3, 16)
    cache = machine.full((2, 2, 4, 3, 16), 7)
    expected = cache.clone()
    expected[0, 0, 2], expected[1, 0, 2] = k[0], v[0]
    machine.lib.cache_append(k, v, cache[0], cache[1], on(machine, slots))
    assert torch.equal(cache, expected)


@pytest.mark.parametrize("d", [16, 5])
def test_an_8_bit_cache_with_k_and_v_side_by_side(machine, d):
    k, v, slots = machine.normal(3, 2, d), machine.normal(3, 2, d), on(machine, [9, 0, 5]).int()
    cache = torch.zeros(3, 2, 4, 2 * d, dtype=FP8, device=machine.device)
    k_cache, v_cache = cache.transpose(1, 2).chunk(2, -1)
    v_scale = on(machine, [0.25, 2**-10], torch.float16)
    machine.lib.cache_append(k, v, k_cache, v_cache, slots, k_scale=0.5, v_scale=v_scale)
    stored = torch.cat((k.float() * 2, v.float() / v_scale[:, None]), -1).clamp(-448, 448)
    expected = torch.zeros(3, 2, 4, 2 * d, device=machine.device)
    expected[slots // 4, :, slots % 4] = stored.to(FP8).float()
    assert torch.equal(cache.float(), expected)


def test_a_cache_past_4_gib(emulated):
    """Only the last page is ever touched."""
    k_cache, v_cache = np.empty((2, 2**20 + 1, 16, 1, 128), bfloat16)
    k = np.arange(128).reshape(1, 1, 128).astype(bfloat16)
    emulated.cache_append(k, -k, k_cache, v_cache, np.array([2**24 + 15]))
    assert np.array_equal(k_cache[-1, -1], k[0]) and np.array_equal(v_cache[-1, -1], -k[0])


@pytest.mark.parametrize(("style", "d", "r"), [("neox", 128, 128), ("gptj", 96, 32)])
@pytest.mark.parametrize("has_norm", [False, True])
def test_the_fused_call_is_the_three_steps(machine, has_norm, style, d, r):
    qkv, cos_sin, gammas = machine.normal(4, 7, d), table(machine, 9, r), machine.normal(2, d)
    positions, slots = on(machine, [3, 0, 8, 1]), on(machine, [5, -1, 0])
    (q, k, v), cache = qkv.split((3, 2, 2), 1), machine.full((2, 2, 4, 2, d), 7)
    exact = [x.double() for x in (q, k)]
    if has_norm:
        exact = [
            F.rms_norm(x, (d,), w.double() + 1, 0.5) for x, w in zip(exact, gammas, strict=True)
        ]
    norms = {"q_gamma": gammas[0], "k_gamma": gammas[1], "eps": 0.5, "gamma_offset": 1.0}
    options = {"style": style} | (norms if has_norm else {})
    machine.lib.norm_rope_append(q, k, v, positions, cos_sin, *cache, slots, **options)
    for found, x in zip((q, k), exact, strict=True):
        assert_rounded(found, by_complex_numbers(x, positions, cos_sin, style))
    expected = machine.full(cache.shape, 7)
    machine.lib.cache_append(k, v, *expected, slots)
    assert torch.equal(cache, expected)


def test_a_bad_call_names_its_argument_and_writes_nothing(machine):
    q, k, v = (machine.full((2, heads, 16), 7) for heads in (3, 1, 1))
    k_cache, v_cache = machine.full((2, 2, 4, 1, 16), 5)
    good = {"q": q, "k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache}
    good |= {"positions": on(machine, [0, 1]), "slots": on(machine, [0, 1])}
    good["cos_sin"] = table(machine, 2, 16)
    for changes, cause in [
        ({"cos_sin": table(machine, 2, 32)}, "the width of cos_sin must be even, from 2 to"),
        ({"cos_sin": good["cos_sin"][:, :7]}, "the width of cos_sin"),
        ({"positions": on(machine, [0])}, "positions must have shape"),
        ({"positions": on(machine, [0.0, 1.0])}, "positions must be one of"),
        ({"slots": on(machine, [0, 1, 2])}, "slots has 3 tokens, but k has only 2"),
        ({"k": k.half()}, "is bf16, but .* is f16|is f16, but .* is bf16"),
        ({"v_cache": v_cache[:1]}, "v_cache must have shape"),
        ({"v_cache": k_cache}, "v_cache overlaps k_cache"),
        ({"k_scale": 1.0}, "k_scale needs an 8-bit cache"),
        ({"style": "llama"}, "style"),
    ]:
        for name in ("rope", "cache_append", "norm_rope_append"):
            declared = kerndex.ops.op_named(name).signature.declared
            if changes.keys() <= declared.keys():
                arguments = {x: own for x, own in (good | changes).items() if x in declared}
                with pytest.raises(kerndex.ArgumentError, match=cause):
                    getattr(machine.lib, name)(**arguments)
    assert all((own == 7).all() for own in (q, k)) and (k_cache == 5).all()


@pytest.mark.gpu
def test_a_graph_is_replayed_with_new_positions_and_slots(gpu):
    qkv, cos_sin, cache = gpu.normal(2, 6, 64), table(gpu, 9, 64), gpu.full((2, 2, 4, 1, 64), 7)
    positions, slots = on(gpu, [0, 0]), on(gpu, [-1, -1])

    def step(qkv, cache):
        gpu.lib.norm_rope_append(*qkv.split((4, 1, 1), 1), positions, cos_sin, *cache, slots)

    step(qkv, cache)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(qkv, cache)
    positions[:], slots[:] = on(gpu, [8, 2]), on(gpu, [7, 1])
    expected = qkv.clone(), cache.clone()
    step(*expected)
    graph.replay()
    assert torch.equal(qkv, expected[0]) and torch.equal(cache, expected[1])
    assert (cache != 7).any()
