"""A hint never proposes a name that means something else."""

import numpy as np
import pytest

import kerndex
from kerndex import ArgumentError, Gemm
from kerndex.dtypes import DTYPES
from kerndex.errors import unknown
from kerndex.manifest import read_text
from kerndex.ops import all_ops
from kerndex.pipeline.activations import ACTIVATIONS
from kerndex.problems import parameters_of
from kerndex.targets import TARGETS, target_named

FAMILIES = {
    "swiglu geglu reglu glu relu2 relu6 rrelu prelu selu celu elu quick_gelu": ACTIVATIONS,
    "fp4 fp6 bf8 fp64 tf32 uint8 int4 int16 fp8_e5m2 bf8_fnuz mxfp8": DTYPES,
    "gfx908 gfx940 gfx1030 gfx1103 gfx1150 sm_80 sm_100a mi100 a100 rx7700s": TARGETS,
    "gemv groupnorm2d l2norm2d layernorm3d batched_gemm": all_ops(),
    "rrcr rcrc": ["rcrr"],
    "expert_map": ["expert_mask"],
}


@pytest.mark.parametrize("strangers", FAMILIES)
def test_another_name_of_the_field_gets_no_hint(strangers):
    for name in strangers.split():
        legal = [own for own in FAMILIES[strangers] if own != name]
        assert "did you mean" not in unknown("name", name, legal)


def test_no_name_of_ours_is_taken_for_another(emulated):
    families = [ACTIVATIONS, DTYPES, TARGETS, all_ops(), [own.id for own in emulated.instances()]]
    for op in all_ops().values():
        families += op.keys, op.tensors, parameters_of(op.problem)
    for names in families:
        for name in names:
            assert "did you mean" not in unknown("name", name, set(names) - {name})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gleu", "gelu"),
        ("GeluTanh", "gelu_tanh"),
        ("gem", "gemm"),
        ("wave", "waves"),
        ("specialisation", "specialization"),
        ("wave_tiel", "wave_tile"),
        ("gfx-942", "gfx942"),
    ],
)
def test_a_slip_gets_a_hint(typed, meant):
    legal = [*ACTIVATIONS, *all_ops(), *all_ops()["gemm"].keys, *TARGETS]
    assert f"(did you mean {meant}?)" in unknown("name", typed, legal)


@pytest.mark.parametrize(
    ("card", "target"),
    [
        ("mi300x", "gfx942"),
        ("AMD Instinct MI355X", "gfx950"),
        ("MI250", "gfx90a"),
        ("Radeon RX 7900 XTX", "gfx1100"),
        ("H100", "sm_90a"),
    ],
)
def test_a_card_names_its_target(card, target):
    with pytest.raises(ArgumentError, match=f"did you mean {target}"):
        target_named(card)
    with pytest.raises(kerndex.ManifestError, match=f"did you mean {target}"):
        read_text(f"version: 1\nop: gemm\ninstances: {{targets: {card}}}\n")


def test_the_hints_reach_the_user():
    with pytest.raises(ArgumentError, match=r"^unknown activation 'relu6'; use one of none, "):
        Gemm(8, 8, 8, "f16", activation="relu6")
    with pytest.raises(ArgumentError, match="did you mean emu-gfx942"):
        target_named("emu-mi300x")


def test_a_wrong_argument_names_the_op_that_was_called(emulated):
    with pytest.raises(TypeError, match=r"argument of rmsnorm2d 'epsilon'.* eps,") as raised:
        emulated.rmsnorm2d(np.ones((2, 8), np.float16), epsilon=1)
    assert "layernorm" not in str(raised.value)


def test_a_scale_of_a_wrong_shape_is_told_each_that_would_do(emulated):
    ones = np.ones((256, 256), np.int8)
    forms = r"\[1, 1\] \(by tensor\) or \[1, 256\] \(by column\) or \[2, 2\] \(by block\)"
    with pytest.raises(kerndex.ArgumentError, match=forms):
        emulated.gemm(ones, ones.T, b_scale=np.ones((128, 1), np.float32))
