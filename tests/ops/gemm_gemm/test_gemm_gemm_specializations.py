"""Each of the sixteen specializations pads exactly the dimensions that it names."""

import pytest
import torch

import kerndex
from kerndex.manifest import manifest_text
from support.building import library_of
from support.machine import Machine, gpu_target

NAMES = list(kerndex.GemmSpecialization.__members__)
TILE = 64


def manifest_for(target):
    wgmma = {"waves": "1x1", "wave_tile": "64x64x16"}
    portable = {"waves": "2x2", "wave_tile": "16x16x16"}
    entry = {"targets": target, "layouts": "rrrr", "specialization": NAMES, "tile": "64x64x64"}
    return manifest_text("gemm_gemm", [entry | (wgmma if target == "sm_90a" else portable)])


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "gpu":
        return Machine(library_of(manifest_for(gpu_target()), gpu_target()), "cuda")
    return Machine(library_of(manifest_for("gfx942"), "emu-gfx942"), "cpu")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ragged", "MNKO")
def test_a_ragged_extent_is_right_if_padded_and_else_refused(machine, name, ragged):
    (instance,) = (i for i in machine.lib.instances() if i.params["specialization"] == name)
    m, n, k, o = (TILE + 8 * (dimension == ragged) for dimension in "MNKO")

    def among_nans(rows, columns):
        whole = machine.full((2 * TILE, 2 * TILE), float("nan"))
        return whole, whole[:rows, :columns].copy_(machine.integers(rows, columns))

    (_, a), (_, b0), (_, b1), (whole, out) = map(among_nans, (m, k, n, m), (k, n, o, o))
    bias = among_nans(1, n)[1][0]
    arguments = {"bias": bias, "activation": "relu", "out": out, "instance": instance.id}
    if ragged not in name.removesuffix("Padding").removesuffix("Default"):
        with pytest.raises(kerndex.NoInstanceError, match=f"{name} does not pad {ragged}"):
            machine.lib.gemm_gemm(a, b0, b1, **arguments)
        return
    machine.lib.gemm_gemm(a, b0, b1, **arguments)
    s = (a.double() @ b0.double() + bias).relu().bfloat16()
    assert torch.equal(out, (s.double() @ b1.double()).bfloat16())
    assert whole.isnan().sum() == whole.numel() - m * o
