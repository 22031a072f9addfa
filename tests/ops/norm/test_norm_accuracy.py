"""Layernorm of rows whose mean dwarfs their spread, on each way of finding the mean."""

import pytest
import torch

from support.building import library_of
from support.machine import Machine, gpu_target

MANIFEST = """\
version: 1
op: layernorm2d
instances:
  - &entry
    targets: {target}
    dtypes: f32
    save_stats: true
    welford: [false, true]
    block:
      - {{tile: 1x1024, waves: 1x2, fast_division: true}}
      - {{tile: 1x256, waves: 1x1, two_pass: true, unaligned: true}}
"""
CLUSTERS = """\
  - <<: *entry
    block: {tile: 1x256, waves: 1x2, cluster: 1x4, unaligned: true}
"""
BERT_EPS = 1e-12


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "emulator":
        return Machine(library_of(MANIFEST.format(target="gfx942"), "emu-gfx942"), "cpu")
    target = gpu_target()
    manifest = MANIFEST.format(target=target) + CLUSTERS * (target == "sm_90a")
    return Machine(library_of(manifest, target), "cuda")


def results(machine, x, beta=None):
    instances = machine.lib.instances("layernorm2d")
    assert len(instances) >= 4
    for instance in instances:
        yield machine.lib.layernorm2d(
            x, None, beta, eps=BERT_EPS, save_stats=True, instance=instance.id
        )


@pytest.mark.parametrize("n", [12, 768, 1000])
def test_a_constant_row_is_exactly_beta(machine, n):
    levels = torch.tensor([9.7, 10.1, 10.3, -0.1, 12345.678, 1e-20, 3e38], device=machine.device)
    beta = machine.normal(n, dtype=torch.float32)
    for result in results(machine, levels[:, None].repeat(1, n), beta):
        assert torch.equal(result.y, beta.expand_as(result.y))
        assert torch.equal(result.mean, levels)


@pytest.mark.parametrize("n", [12, 1000])
def test_the_error_follows_the_spread_and_not_the_mean(machine, n):
    torch.manual_seed(0)
    noise = machine.normal(5, n, dtype=torch.float32)
    x = torch.stack([10.1 + 1e-5 * noise[0], noise[1] - 1e6, 0 * noise[2] + 77.7, *noise[3:]])
    x[2, 5] = torch.nextafter(x[2, 5], x[2, 5] + 1)
    # The first value is the first pivot, so an outlier there is the hardest to bear.
    x[3, 0] = 3000
    exact = torch.nn.functional.layer_norm(x.double(), (n,), eps=BERT_EPS)
    for result in results(machine, x):
        torch.testing.assert_close(result.y.double(), exact, rtol=1e-6, atol=1e-6)
