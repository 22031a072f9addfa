"""Calls of attention, against values worked out by hand and against PyTorch in float64."""

import math
import mmap

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kerndex
from support.building import library_of, offered_manifest

NAN, INF = math.nan, math.inf


def ints(machine, values):
    return torch.tensor(values, dtype=torch.int32, device=machine.device)


def oracle(q, k, v, causal=False, window=(-1, -1), scale=None, softcap=0, **more):
    """out and the LSE of [B, L, H, D] tensors, written from the definition."""
    k, v = (x.double().repeat_interleave(q.shape[2] // k.shape[2], 2) for x in (k, v))
    s = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    s = softcap * torch.tanh(s / softcap) if softcap else s
    queries, keys = s.shape[2:]
    ahead = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    ahead, (left, right) = ahead.to(s.device), (INF if side < 0 else side for side in window)
    if "alibi_slopes" in more:
        s = s - more["alibi_slopes"][..., None, None] * ahead.abs()
    if (mask := more.get("mask")) is not None:
        s = s.masked_fill(~mask, -INF) if mask.dtype == torch.bool else s + mask
    s = s.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -INF)
    sinks = more.get("sinks", s.new_full(s.shape[1:2], -INF)).double()
    s = torch.cat([s, sinks[:, None, None].expand(*s.shape[:3], 1)], -1)
    weights = s.softmax(-1).nan_to_num()[..., :-1]
    return torch.einsum("bhqk,bkhd->bqhd", weights, v), s.logsumexp(-1).transpose(1, 2)


def assert_near(found, expected):
    torch.testing.assert_close(found[0].double(), expected[0], rtol=2**-7, atol=2**-7)
    torch.testing.assert_close(found[1].double(), expected[1], rtol=1e-5, atol=1e-4)


def paged(machine, lengths, table, queries=None, **more):
    starts = torch.tensor([0, *(queries or [1] * len(lengths))]).cumsum(0).tolist()
    names = ("cu_seqlens_q", "seqused_k", "block_table")
    tables = {
        name: ints(machine, own) for name, own in zip(names, (starts, lengths, table), strict=True)
    }
    return tables | {"max_seqlen_q": max(queries or [1]), "max_seqlen_k": max(lengths)} | more


def test_a_sink_counts_once_however_the_keys_are_split(machine):
    q, k = machine.full((1, 1, 1, 64), 0), machine.normal(1, 64, 1, 64)
    sinks = machine.full((1,), 0, torch.float32)
    out = machine.lib.attention(q, k, torch.ones_like(k), sinks=sinks, window=(2, 0), k_batch=4)
    assert (out == 0.75).all()


def test_what_a_page_holds_past_a_length_is_not_read(machine):
    cache = machine.full((2, 16, 1, 64), NAN)
    cache[1, :3] = ints(machine, [1, 2, 3])[:, None, None]
    q = machine.full((1, 1, 64), 0)
    assert (machine.lib.attention(q, cache, cache, **paged(machine, [3], [[1, 0]])) == 2).all()


def test_a_decode_does_not_read_the_pages_that_its_window_has_left(machine):
    cache, q = machine.full((2, 16, 1, 64), NAN), machine.full((1, 1, 64), 0)
    cache[1, 1:4] = 5
    arguments = paged(machine, [20], [[0, 1]], window=(2, 0))
    assert (machine.lib.attention(q, cache, cache, **arguments) == 5).all()


def test_mla_with_more_slices_than_keys(machine):
    cache = machine.full((1, 64, 1, 576), NAN)
    cache[0, 0], cache[0, 1] = 1, 3
    arguments = paged(machine, [2], [[0]], k_batch=8)
    out = machine.lib.attention(machine.full((1, 16, 576), 0), cache, cache[..., :512], **arguments)
    assert out.shape == (1, 16, 512) and (out == 2).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_an_fp8_cache_is_multiplied_by_its_scales(machine, dtype):
    k, v = (
        ints(machine, own).view(1, 2, 1, 1).float().to(torch.float8_e4m3fn)
        for own in ([0, 4], [0, 2])
    )
    scales = {"k_scale": 0.25, "v_scale": machine.full((1,), 0.5, torch.float32)}
    out = machine.lib.attention(machine.full((1, 1, 1, 1), 1).to(dtype), k, v, scale=1, **scales)
    assert out.dtype == torch.bfloat16 and out.item() == pytest.approx(0.731, abs=0.003)


def test_queries_before_the_first_key_give_zeros(machine):
    q, k, v = machine.normal(1, 5, 2, 64), machine.normal(1, 3, 2, 64), machine.normal(1, 3, 2, 64)
    out, lse = machine.lib.attention(q, k, v, causal=True, return_lse=True)
    assert (out[:, :2] == 0).all() and (lse[:, :2] == -INF).all()
    assert_near((out, lse), oracle(q, k, v, causal=True))


def test_a_sequence_in_the_last_page_of_a_cache_past_4_gb(machine):
    shape = (2**32 // (16 * 64 * 2) + 3, 16, 1, 64)
    if machine.device == "cpu":
        # Only the pages that are touched take memory.
        memory = mmap.mmap(-1, math.prod(shape) * 2, mmap.MAP_PRIVATE)
        cache = torch.frombuffer(memory, dtype=torch.bfloat16).view(shape)
    else:
        cache = machine.full(shape, NAN)
    cache[-1], q = machine.normal(16, 1, 64), machine.normal(1, 4, 64)
    arguments = paged(machine, [11], [[len(cache) - 1]], return_lse=True)
    out, lse = machine.lib.attention(q, cache, cache, **arguments)
    assert_near((out[None], lse[None]), oracle(q[None], cache[-1:, :11], cache[-1:, :11]))


@pytest.mark.parametrize("k_batch", [1, 3])
def test_each_option_and_all_together(machine, k_batch):
    # As Hugging Face has them: views of [B, H, L, D].
    q, k, v = (machine.normal(2, *own, 40).transpose(1, 2) for own in ((6, 9), (2, 37), (2, 37)))
    options = [
        {"causal": True},
        {"window": (20, 3)},
        {"scale": 0.3, "softcap": 2.0},
        {"sinks": machine.normal(6)},
        {"alibi_slopes": machine.normal(6, dtype=torch.float32).abs()},
        {"alibi_slopes": machine.normal(2, 6, dtype=torch.float32).abs()},
        {"mask": machine.normal(2, 1, 1, 37) > 0},
        {"mask": machine.normal(9, 37)},
    ]
    together = {name: value for own in options for name, value in own.items()}
    for own in (*options, together):
        found = machine.lib.attention(q, k, v, return_lse=True, k_batch=k_batch, **own)
        assert_near(found, oracle(q, k, v, **own))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_row_masked_by_the_least_float_is_the_mean(machine, dtype):
    q, k, v = (
        machine.normal(1, 2, 1, 64),
        machine.normal(1, 20, 1, 64),
        machine.normal(1, 20, 1, 64),
    )
    mask = machine.full((2, 20), torch.finfo(dtype).min, dtype)
    mask[1, 7] = 0
    out = machine.lib.attention(q, k, v, mask=mask)[0]
    torch.testing.assert_close(out, torch.stack([v[0].mean(0), v[0, 7]]))


def test_a_nan_that_a_row_keeps_reaches_that_row_alone(machine):
    q, k, v = (machine.normal(1, 4, 1, 64) for _ in range(3))
    k[0, 2, 0, 5] = NAN
    for k_batch in (1, 2):
        out = machine.lib.attention(q, k, v, causal=True, k_batch=k_batch)
        assert out.isnan().sum((0, 2, 3)).tolist() == [0, 0, 64, 64]


def test_scores_of_any_size_pick_the_largest(machine):
    k, v = machine.normal(1, 150, 1, 64), machine.normal(1, 150, 1, 64)
    sizes = torch.tensor([2.0**power for power in (6, 20, 40, 100)], device=machine.device)
    q = (k[:, 140:144] * sizes[:, None, None]).to(k.dtype)
    assert torch.equal(machine.lib.attention(q, k, v), v[:, 140:144])


@pytest.mark.parametrize("queries", [1, 17])
@pytest.mark.parametrize(("first", "last"), [(0, 3), (0, 12), (-60, -50), (40, -40), (-90, 90)])
def test_scores_that_drift_along_the_keys(machine, queries, first, last):
    keys = 700 if machine.device == "cuda" else 40
    q, k, v = (machine.normal(1, length, 1, 64) for length in (queries, keys, keys))
    q[..., 0], k[0, :, 0, 0] = 8, torch.linspace(first, last, k.shape[1])
    assert_near(machine.lib.attention(q, k, v, k_batch=1, return_lse=True), oracle(q, k, v))


@pytest.mark.parametrize("softcap", [0.5, 4, 50, 1e6])
def test_a_soft_cap_far_below_or_far_above_the_scores(machine, softcap):
    q, k, v = (machine.normal(1, 40, 1, 64) for _ in range(3))
    found = machine.lib.attention(q, k, v, softcap=softcap, return_lse=True)
    assert_near(found, oracle(q, k, v, softcap=softcap))


def test_a_nan_in_the_next_packed_sequence_stays_there(machine):
    q, k, v = (machine.normal(30, 1, 64) for _ in range(3))
    k[21:], v[21:], starts = NAN, NAN, ints(machine, [0, 21, 30])
    lengths = {"max_seqlen_q": 21, "max_seqlen_k": 21, "return_lse": True}
    out, lse = machine.lib.attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts, **lengths)
    assert_near((out[None, :21], lse[None, :21]), oracle(q[None, :21], k[None, :21], v[None, :21]))


def each_sequence(q, keys, queries, **options):
    """The oracle of packed queries, given each sequence's k and v."""
    parts = [
        oracle(own[None], k[None], v[None], **options)
        for own, (k, v) in zip(q.split(queries), keys, strict=True)
    ]
    return [torch.cat([part[output][0] for part in parts]) for output in (0, 1)]


def shuffled_cache(machine, lengths, size, *head):
    """A cache of NaN but for the sequences, its table, and each sequence's rows of it."""
    columns = -(-max(lengths) // size)
    table = torch.randperm(len(lengths) * columns).view(-1, columns)
    cache, rows = machine.full((table.numel(), size, *head), NAN), []
    for pages, length in zip(table, lengths, strict=True):
        keys = torch.arange(length)
        rows.append(machine.normal(length, *head))
        cache[pages[keys // size], keys % size] = rows[-1]
    return cache, table.tolist(), rows


@pytest.mark.parametrize(("size", "k_batch"), [(1, None), (16, 1), (16, 4), (544, 2)])
def test_prefill_and_decode_in_one_call_on_vllms_cache(machine, size, k_batch):
    queries, lengths = [1, 19, 0, 1, 3], [150, 30, 7, 0, 3]
    cache, table, rows = shuffled_cache(machine, lengths, size, 2, 128)
    k, v = cache.transpose(1, 2).contiguous().transpose(1, 2).chunk(2, -1)
    q, options = machine.normal(sum(queries), 6, 64), {"causal": True}
    arguments = paged(machine, lengths, table, queries, return_lse=True, k_batch=k_batch, **options)
    found = machine.lib.attention(q, k, v, **arguments | {"max_seqlen_k": 2**31 - 1})
    assert_near(found, each_sequence(q, [own.chunk(2, -1) for own in rows], queries, **options))


def test_more_packed_sequences_than_the_scheduler_has_threads(machine):
    queries, lengths = [1, 0, 2] * 100, [3, 5, 2] * 99 + [70, 1, 4]
    q, k, v = (machine.normal(sum(own), 1, 16) for own in (queries, lengths, lengths))
    cq, ck = (ints(machine, [0, *own]).cumsum(0).int() for own in (queries, lengths))
    more = {"max_seqlen_q": 2, "max_seqlen_k": 70, "return_lse": True, "k_batch": 2}
    found = machine.lib.attention(q, k, v, cu_seqlens_q=cq, cu_seqlens_k=ck, **more)
    keys = zip(k.split(lengths), v.split(lengths), strict=True)
    assert_near(found, each_sequence(q, keys, queries))


@pytest.mark.parametrize(("heads", "tokens"), [(1, 8), (4, 1), (12, 2), (128, 1)])
def test_mla_decode_is_the_same_with_v_in_k_or_apart(machine, heads, tokens):
    queries, lengths = [tokens, 1], [41, 9]
    cache, table, rows = shuffled_cache(machine, lengths, 16, 1, 576)
    q, options = machine.normal(tokens + 1, heads, 576), {"causal": True, "scale": 0.05}
    arguments = paged(machine, lengths, table, queries, return_lse=True, k_batch=2, **options)
    found = machine.lib.attention(q, cache, cache[..., :512], **arguments)
    assert_near(
        found, each_sequence(q, [(own, own[..., :512]) for own in rows], queries, **options)
    )
    apart = machine.lib.attention(q, cache, cache.clone()[..., :512], **arguments)
    assert torch.equal(found.out, apart.out)


@pytest.mark.gpu
def test_tables_that_the_kernel_before_is_still_writing(gpu):
    lengths = [100, 37]
    cache, table, _ = shuffled_cache(gpu, lengths, 16, 2, 128)
    q, arguments = gpu.normal(2, 8, 128), paged(gpu, lengths, table, k_batch=1)
    expected = gpu.lib.attention(q, cache, cache, **arguments)
    # A long product of integers writes the lengths and the table. Attention starts during it.
    a, b = gpu.full((1, 2**18), 1, torch.int8), gpu.full((16, 2**18), 0, torch.int8)
    b[:, 0] = ints(gpu, [*lengths, *table[0], *table[1]])
    written = gpu.full((1, 16), 0, torch.int32)
    arguments |= {"seqused_k": written[0, :2], "block_table": written[0, 2:].view(2, 7)}
    for stale in (0, 1, 50):
        written.fill_(stale)
        gpu.lib.gemm(a, b.T, out=written, k_batch=1)
        assert torch.equal(gpu.lib.attention(q, cache, cache, **arguments), expected)


def test_one_long_sequence_among_short_ones_gets_most_of_the_slices(machine):
    lengths = [2048] + [32] * 15
    # Pages of that size are the portable kernel's, which always writes its table of work.
    cache, table, _ = shuffled_cache(machine, lengths, 520, 1, 16)
    workspace = torch.zeros(2**18, dtype=torch.int32, device=machine.device)
    arguments = paged(machine, lengths, table, k_batch=2, workspace=workspace)
    machine.lib.attention(machine.normal(16, 1, 16), cache, cache, **arguments)
    # The workspace begins with the table of Work, which has room for k_batch + 1 slices each.
    sequence, *_, slices = workspace[: 48 * 8].view(48, 8).T.cpu()
    counts = sequence[slices > 0].bincount().tolist()
    assert counts[0] >= 16 and counts[1:] == [1] * 15


def test_the_registry_splits_a_decode_and_not_a_large_prefill():
    registry = kerndex.ManifestRegistry()
    for target in ("gfx942", "gfx1201", "sm_90a"):

        def chosen(*sizes, target=target, **more):
            problem = kerndex.Attention(*sizes, 32, 128, "bf16", kv_heads=8, causal=True, **more)
            choice = registry.select(problem, target)
            return choice.instance.config.tile.m, choice.k_batch, choice.workspace_bytes

        assert chosen(4, 4096, 4096) == (128, 1, 16 if target == "sm_90a" else 0)
        assert chosen(4, 4096, 4096, form="paged")[:2] == (128, 1)
        for batch, least in ((1, 4), (64, 2)):
            rows, k_batch, _ = chosen(batch, 1, 32768, form="paged")
            assert rows <= (64 if target == "sm_90a" else 16) and k_batch >= least


def test_split_keys_give_the_same_bits_whatever_the_workspace_held(machine):
    q, k, v = (
        machine.normal(2, 3, 2, 64),
        machine.normal(2, 200, 1, 64),
        machine.normal(2, 200, 1, 64),
    )
    first, *others = (
        machine.lib.attention(
            q, k, v, k_batch=5, workspace=machine.full((2**15,), own, torch.int32)
        )
        for own in (0, -1, 2**30)
    )
    assert all(torch.equal(first, own) for own in others)


@pytest.mark.parametrize("form", ["packed", "paged"])
def test_tables_that_make_no_sense_stay_in_bounds(machine, form):
    def guarded(tensor, fill):
        whole = tensor.new_full((3, *tensor.shape), fill)
        whole[1] = tensor
        return whole

    wild = [-(2**31), -1, 0, 0, 1, 2, 5, 19, 20, 20, 21, 2**31 - 1]
    q = guarded(machine.normal(20, 2, 16), NAN)[1]
    cache = guarded(machine.normal(*((3, 16) if form == "paged" else (24,)), 1, 16), NAN)[1]
    shapes = (
        {"seqused_k": (9,), "block_table": (9, 2)} if form == "paged" else {"cu_seqlens_k": (10,)}
    )
    sizes = {"q_tokens": 20} | (
        {"pages": 3, "page_size": 16, "table_columns": 2} if form == "paged" else {"k_tokens": 24}
    )
    problem = kerndex.Attention(9, 2**30, 2**30, 2, 16, "bf16", kv_heads=1, form=form, **sizes)
    for trial in range(12):
        plan = machine.lib.plan(problem, k_batch=1 + trial % 3)
        tables = {
            name: ints(machine, wild)[torch.randint(len(wild), shape)]
            for name, shape in ({"cu_seqlens_q": (10,)} | shapes).items()
        }
        if trial < 3:
            # Every other sequence is all of q, which is more work than the table has room for.
            tables["cu_seqlens_q"] = ints(machine, [0, 20] * 5)
        out = guarded(torch.zeros_like(q), 7)
        workspace = guarded(machine.full((plan.workspace_bytes,), -1, torch.int8), 7)
        plan(q, cache, cache, **tables, out=out[1], workspace=workspace[1])
        assert out.isfinite().all() and (out[::2] == 7).all() and (workspace[::2] == 7).all()


def test_merging_two_halves_gives_the_whole(machine):
    q, k, v = (
        machine.normal(2, 9, 4, 64),
        machine.normal(2, 12, 2, 64),
        machine.normal(2, 12, 2, 64),
    )
    mask = machine.normal(9, 12) > 0
    mask[0], mask[1, :6] = False, False
    first, second = (
        machine.lib.attention(q, k[:, own], v[:, own], mask=mask[:, own], return_lse=True)
        for own in (slice(6), slice(6, 12))
    )
    first.out[:, :2] = NAN
    merged = machine.lib.merge_attention(*first, *second)
    assert_near(merged, oracle(q, k, v, mask=mask))
    assert torch.equal(machine.lib.merge_attention(*first, *second, out=second.out).out, merged.out)


def test_the_error_is_near_that_of_pytorchs_flash_kernel(machine):
    length = 1024 if machine.device == "cuda" else 96
    q, k, v = (machine.normal(1, length, 2, 64) for _ in range(3))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        theirs = scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in (q, k, v)), is_causal=True
        )
    exact, ours = oracle(q, k, v, causal=True)[0], machine.lib.attention(q, k, v, causal=True)
    assert (ours - exact).norm() <= 1.5 * (theirs.transpose(1, 2) - exact).norm()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 4}, r"window must be \(left, right\).*\(W - 1, 0\)"),
        ({"window": (-2, 0)}, "each side of window must be from -1"),
        ({"softcap": -1}, "softcap must be a finite number, 0 or more"),
        ({"max_seqlen_k": None}, "the paged form of attention also needs max_seqlen_k"),
        ({"block_table": None}, "the paged form of attention also needs block_table"),
        ({"block_table": torch.zeros(1, 1, dtype=torch.int64)}, "block_table must be int32"),
        ({"seqused_k": torch.zeros(2, dtype=torch.int32)}, r"seqused_k must have shape \[1\]"),
        ({"cu_seqlens_k": torch.zeros(2, dtype=torch.int32)}, "cu_seqlens_k is given"),
        ({"mask": torch.ones(1, 1, dtype=torch.bool)}, "only the dense form takes a mask"),
        ({"q": torch.zeros(1, 3, 64).bfloat16()}, "3 heads, which is not a multiple of the 2"),
        ({"q": torch.zeros(1, 2, 64).half()}, "k and v must have q's type"),
        ({"q": torch.zeros(2, 1, 2, 64).bfloat16()}, "q must have shape"),
    ],
)
def test_a_bad_call_names_its_cause(emulated, change, message):
    cache, starts = torch.zeros(1, 16, 2, 64).bfloat16(), torch.tensor([0, 1], dtype=torch.int32)
    call = {"q": cache[0, :1], "k": cache, "v": cache, "cu_seqlens_q": starts, "max_seqlen_q": 1}
    call |= {"seqused_k": starts[1:], "block_table": starts[None, :1], "max_seqlen_k": 1}
    emulated.attention(**call)
    with pytest.raises(kerndex.ArgumentError, match=message):
        emulated.attention(**call | change)


def test_a_refusal_prints_an_entry_that_runs(emulated):
    q, k, v = torch.randn(3, 1, 7, 1, 20).half()
    with pytest.raises(kerndex.NoInstanceError, match="the cache is f16") as refusal:
        emulated.attention(q, k, v, mask=q[0, :, 0, :7])
    library = library_of(offered_manifest(refusal.value), "emu-gfx942")
    found = library.attention(q, k, v, mask=q[0, :, 0, :7], return_lse=True)
    assert_near(found, oracle(q, k, v, mask=q[0, :, 0, :7]))
