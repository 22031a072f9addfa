"""At M up to 16, AMD's compute units all get work from one launch."""

from functools import cache

import pytest
import torch

import kerndex
from kerndex.config import Run
from kerndex.ops import op_named
from kerndex.targets import TARGETS
from support.building import benchmark, library_of
from support.machine import Machine, product

MANIFEST = """\
version: 1
op: gemm
instances:
  targets: gfx942
  shuffled: [false, true]
  block: {tile: 16x16x64, waves: 1x1, wave_tile: 16x16x32, wave_groups: 2, pipeline: skinny}
"""
shipped = cache(kerndex.ManifestRegistry)


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("m", [1, 16])
def test_llamas_layers_fill_the_card_in_one_launch(target, m):
    op, units = op_named("gemm"), TARGETS[target].compute_units
    for n, k in benchmark("amd_counts").LLAMA_LAYERS.values():
        problem = kerndex.Gemm(m, n, k, "bf16")
        choice = shipped().select(problem, target)
        _, settings = op.arrange(choice.instance.config, op.encode(problem), Run(1, units))
        assert choice.k_batch == 1
        assert settings.blocks >= units


@pytest.mark.parametrize("shuffled", [False, True])
def test_halved_tiles_give_the_whole_product(shuffled):
    machine = Machine(library_of(MANIFEST, "emu-gfx942"), "cpu")
    # For 304 compute units, that is 48 whole tiles and 256 halves.
    a, w = machine.integers(3, 8), machine.integers(2816, 8)
    weights = kerndex.shuffle_weights(w) if shuffled else w
    assert torch.equal(machine.lib.gemm(a, weights.T, shuffled=shuffled), product(a, w.T))
