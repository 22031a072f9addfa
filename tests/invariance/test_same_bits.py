"""A token alone has the bits that it has in a batch. Results are f32, which hides no last bit."""

import pytest
import torch

from support.machine import Machine

PAGE = 16


def is_alike(call, tokens, *parts):
    """Whether `call` gives each of the `parts` of so many `tokens` what it gives among them all."""
    whole = call(slice(0, tokens))
    assert whole.isfinite().all() and whole.any()
    return all(torch.equal(call(slice(*part)), whole[slice(*part)]) for part in parts)


def gemm(m: Machine):
    tokens, n, k = (3000, 1024, 4096) if m.device == "cuda" else (70, 64, 8192)
    x, w = m.normal(tokens, k), m.normal(n, k)
    call = lambda rows: m.lib.gemm(x[rows], w.T, out_dtype="f32")  # noqa: E731
    return is_alike(call, tokens, (5, 6), (3, 20), (1, 66))


def grouped_gemm(m: Machine):
    x, w = m.normal(600, 1024), m.normal(2, 32, 1024)
    types = {"out_dtype": "f32"} if m.device == "cpu" else {}

    def call(rows):
        ends = (torch.tensor([300, 600], device=m.device).clamp(max=rows.stop) - rows.start).int()
        return m.lib.grouped_gemm(x[rows], w.mT, offsets=ends.clamp(min=0), **types)

    return is_alike(call, 600, (0, 1), (298, 303))


def grouped_gemm_of_lists(m: Machine):
    a, b, w, other = m.normal(8, 2048), m.normal(300, 64), m.normal(32, 2048), m.normal(512, 64)
    types = {"out_dtype": "f32"} if m.device == "cpu" else {}
    alone = m.lib.grouped_gemm([a], [w.T], **types)[0]
    return torch.equal(m.lib.grouped_gemm([b, a], [other.T, w.T], **types)[1], alone)


def norm(m: Machine):
    """With an odd N, each row starts at another place in a vector."""
    x, gamma = m.normal(24, 301), m.normal(301)
    call = lambda rows: m.lib.rmsnorm2d(x[rows], gamma, save_stats=True).inv_std  # noqa: E731
    return is_alike(call, 24, (1, 24), (5, 6))


def experts(m: Machine):
    tokens, hidden = (2000, 1024) if m.device == "cuda" else (600, 64)
    x, g, d = m.normal(tokens, hidden), m.normal(2, 256, hidden) / 16, m.normal(2, hidden, 128)
    ids, weights = torch.randint(2, (tokens, 1), device=m.device), m.normal(tokens, 1)
    types = {"out_dtype": "f32"} if m.device == "cpu" else {}
    call = lambda rows: m.lib.fused_moe(x[rows], g, d, ids[rows], weights[rows], **types)  # noqa: E731
    return is_alike(call, tokens, (7, 8), (3, 40))


class Sequences:
    """Some sequences in a paged cache, of which any runs of queries can be asked for."""

    def __init__(self, m: Machine, *lengths, **options):
        self.m, self.options, width = m, options, 128 if m.device == "cuda" else 64
        columns = -(-max(lengths) // PAGE)
        self.q = [m.normal(length, 2, width) for length in lengths]
        self.k, self.v = (m.normal(len(lengths) * columns, PAGE, 1, width) for _ in "kv")
        self.table = torch.randperm(len(self.k), device=m.device).int().view(-1, columns)

    def attend(self, *runs, slack=0):
        """The first run's output and LSE. A run is a sequence, its first query and its end."""
        sequences, starts, ends = map(torch.tensor, zip(*runs, strict=True))
        counts = ends - starts
        out, lse = self.m.lib.attention(
            torch.cat([self.q[sequence][start:end] for sequence, start, end in runs]),
            self.k,
            self.v,
            cu_seqlens_q=torch.tensor([0, *counts.cumsum(0)]).int().to(self.m.device),
            seqused_k=ends.int().to(self.m.device),
            block_table=self.table[sequences],
            max_seqlen_q=int(counts.max()),
            max_seqlen_k=int(ends.max()) + slack,
            causal=True,
            return_lse=True,
            **self.options,
        )
        assert lse.isfinite().all()
        return torch.cat([out.float(), lse[..., None]], -1)[: counts[0]]


def decode_beside_others(m: Machine):
    cache, own = Sequences(m, 500, 1500, 40), (0, 499, 500)
    alone = cache.attend(own)
    others = (cache.attend(own, (1, 1499, 1500), (2, 0, 40)), cache.attend(own, slack=1000))
    return all(torch.equal(alone, found) for found in others)


def decode_or_prefill(m: Machine, **options):
    cache = Sequences(m, 500, **options)
    call = lambda rows: cache.attend((0, rows.start, rows.stop))  # noqa: E731
    return is_alike(call, 500, (499, 500), (170, 171), (411, 470))


def decode_or_prefill_in_a_window(m: Machine):
    return decode_or_prefill(m, window=(400, 0), sinks=m.normal(2))


CHECKS = [
    *(gemm, grouped_gemm, grouped_gemm_of_lists, norm, experts),
    *(decode_beside_others, decode_or_prefill, decode_or_prefill_in_a_window),
]


@pytest.mark.parametrize("check", CHECKS)
def test_a_token_has_the_same_bits_in_any_batch(invariant, check):
    assert check(invariant)


@pytest.mark.parametrize("check", CHECKS)
def test_it_has_not_without_the_option(emulated, check):
    assert not check(Machine(emulated, "cpu"))
