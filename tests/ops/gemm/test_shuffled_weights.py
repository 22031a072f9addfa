"""gemm and grouped_gemm on weights from shuffle_weights."""

import pytest
import torch

import kerndex
from support.building import library_of
from support.machine import Machine, product

MANIFEST = """\
version: 1
op: gemm
instances:
  targets: gfx942
  shuffled: [false, true]
  block: {tile: 16x16x64, waves: 1x1, wave_tile: 16x16x32, wave_groups: 2, pipeline: skinny}
---
version: 1
op: grouped_gemm
instances: {targets: gfx942, shuffled: true, tile: 16x32x32, waves: 1x2, wave_tile: 16x16x32}
"""


@pytest.fixture
def machine():
    return Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")


def test_shuffled_weights_give_the_plain_product(machine):
    a, w = machine.integers(5, 200), machine.integers(48, 200)
    shuffled, exact = kerndex.shuffle_weights(w), product(a, w.T)
    for k_batch in (1, 3):
        assert torch.equal(machine.lib.gemm(a, shuffled.T, shuffled=True, k_batch=k_batch), exact)
    # The same shapes, so a remembered call must tell the two apart.
    assert torch.equal(machine.lib.gemm(a, w.T, k_batch=1), exact)


def test_groups_take_shuffled_weights(machine):
    a, w = machine.integers(9, 72), machine.integers(2, 48, 72)
    shuffled, ends = kerndex.shuffle_weights(w).mT, torch.tensor([4, 9], dtype=torch.int32)
    exact = torch.cat([product(a[:4], w[0].T), product(a[4:], w[1].T)])
    assert torch.equal(machine.lib.grouped_gemm(a, shuffled, offsets=ends, shuffled=True), exact)
    listed = machine.lib.grouped_gemm([a[:4], a[4:]], list(shuffled), shuffled=True)
    assert torch.equal(torch.cat(listed), exact)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda w: w[:40].T, r"b.T must be \[a multiple of 16, a multiple of 8\]"),
        (lambda w: w[:, :32].T, "b.T must be dense"),
        (lambda w: w, "b.T must be dense"),
    ],
)
def test_what_cannot_be_shuffled_weights_is_refused(machine, make, cause):
    b = make(machine.integers(64, 64))
    with pytest.raises(kerndex.ArgumentError, match=cause):
        machine.lib.gemm(machine.integers(5, len(b)), b, shuffled=True)
