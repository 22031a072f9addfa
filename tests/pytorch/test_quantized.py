"""QuantizedLinear and QuantizedExperts, against the exact weights of their checkpoints."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn

import kerndex
from kerndex.torch import QuantizedExperts, QuantizedLinear, summarize, swap_modules
from support.checkpoints import layer
from support.tiny_models import tiny_model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def packed(machine, format, shape, group=32, **more):
    """On the host, as a checkpoint's tensors are; and the exact weight, on the device."""
    tensors, exact = layer(format, shape, group)
    target = machine.lib.runnable_targets()[0]
    return kerndex.pack_weight(format, **tensors, **more, target=target), exact.to(machine.device)


def assert_close(found, exact, error=2**-7):
    assert (found.dtype, found.shape) == (torch.bfloat16, exact.shape)
    assert ((found - exact).norm(dim=-1) <= error * exact.norm(dim=-1)).all()


def test_a_linear_layer_eager_compiled_and_under_autocast(machine, compiled):
    (weight, exact), bias = packed(machine, "awq", (48, 128)), torch.randn(48).bfloat16()
    linear = QuantizedLinear(weight, bias, library=machine.lib).to(machine.device)
    x = machine.normal(2, 3, 128)
    assert_close(y := linear(x), x.double() @ exact.T + linear.bias)
    assert torch.equal(compiled(linear)(x), y)
    with torch.autocast(machine.device, torch.bfloat16):
        assert torch.equal(linear(x.float()), y)
    assert linear(x[:, :0]).shape == (2, 0, 48)


@pytest.mark.parametrize("scales", ["row", "block", "static"])
def test_the_input_is_quantised_as_the_checkpoint_means(machine, compiled, scales):
    static = {"input_scale": torch.tensor(2.0**-8)} if scales == "static" else {}
    weight, exact = packed(machine, "fp8", (128, 256), None if scales == "block" else 0, **static)
    linear = QuantizedLinear(weight, quantize_input=True, library=machine.lib).to(machine.device)
    x, span = machine.normal(5, 256), 128 if scales == "block" else 256
    kind = torch.float8_e4m3fn if weight.dtype == "fp8" else torch.float8_e4m3fnuz
    spans, most = x.float().unflatten(1, (-1, span)), torch.finfo(kind).max
    scale = spans.abs().amax(2, keepdim=True) / most
    if static:
        scale = weight.tensors["input_scale"].item()
    rounded = (spans / scale).clamp(-most, most).to(kind).double() * scale
    # A quotient at a tie may be rounded either way.
    assert_close(linear(x), rounded.flatten(1) @ exact.T, 2**-6)
    if scales == "block":
        assert torch.equal(compiled(linear)(x), linear(x))


def test_a_layer_survives_a_cast_a_copy_and_a_file(machine):
    def made():
        weight = packed(machine, "fp8", (32, 128), 0)[0]
        return QuantizedLinear(weight, quantize_input=True, library=machine.lib)

    linear, other, x = made().to(machine.device), made(), machine.normal(3, 128)
    expected = linear(x)
    stored = safetensors.torch.save(linear.to(torch.bfloat16).state_dict())
    other.load_state_dict(safetensors.torch.load(stored))
    other.to(machine.device, torch.float16)
    for twin in (linear, other, copy.deepcopy(linear), pickle.loads(pickle.dumps(linear))):
        assert torch.equal(twin(x), expected)


def test_a_state_dict_for_another_target_is_refused_before_it_is_loaded(emulated):
    ours, theirs = (
        QuantizedLinear(
            kerndex.pack_weight("fp8", **layer("fp8", (16, 32), 0)[0], target=target),
            library=emulated,
        )
        for target in ("gfx942", "sm_90a")
    )
    before = copy.deepcopy(ours.state_dict())
    with pytest.raises(kerndex.ArgumentError, match=r"weight is stored as .*sm_90a.* has .*gfx942"):
        ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w, **lib: QuantizedLinear(w.dequantize(), **lib), "weight must come from"),
        (lambda w, **lib: QuantizedLinear(w, torch.ones(8), **lib), r"bias must be .* \[16\]"),
        (lambda w, **lib: QuantizedLinear(w, quantize_input=True, **lib), "needs fp8 or int8"),
        (lambda w, **lib: QuantizedExperts(w, w, **lib), "gate_up_proj must have 3 dimensions"),
    ],
)
def test_bad_arguments_are_named(emulated, make, message):
    weight = kerndex.pack_weight("awq", **layer("awq", (16, 32), 32)[0], target="gfx942")
    with pytest.raises(kerndex.ArgumentError, match=message):
        make(weight, library=emulated)


def test_experts_with_quantised_inputs(machine):
    (g, wide_g), (d, wide_d) = (
        packed(machine, "fp8", shape, None) for shape in ((3, 256, 256), (3, 256, 128))
    )
    experts = QuantizedExperts(g, d, quantize_input=True, library=machine.lib).to(machine.device)
    x, (weights, ids) = machine.normal(5, 256), torch.rand(5, 3, device=machine.device).topk(2)
    gate, up = torch.einsum("tjnh,th->tjn", wide_g[ids], x.double()).chunk(2, -1)
    y = nn.functional.silu(gate) * up * weights[..., None]
    # x and y are each rounded to four bits.
    assert_close(experts(x, ids, weights), torch.einsum("tjhi,tji->th", wide_d[ids], y), 0.08)


@torch.no_grad()
def test_a_model_with_quantised_projections_is_swapped_around_them(machine):
    model = tiny_model("llama", machine.device, num_hidden_layers=1)
    exact = copy.deepcopy(model).float()
    for name, module in exact.model.named_modules(prefix="model"):
        if isinstance(module, nn.Linear):
            weight, wide = packed(machine, "gptq", module.weight.shape)
            module.weight.copy_(wide)
            model.set_submodule(name, QuantizedLinear(weight, library=machine.lib))
    swap_modules(model.to(machine.device), machine.lib)
    summary, tokens = summarize(model), torch.randint(96, (2, 5), device=machine.device)
    assert {"QuantizedLinear", "LlamaMLP"} <= {row.kind for row in summary.swapped}
    assert all("Embedding" in row.kind for row in summary.left)
    assert_close(model(tokens).logits, exact(tokens).logits, 2**-5)


@torch.no_grad()
def test_mxfp4_experts_stand_in_for_gpt_osss(machine, compiled):
    block = tiny_model("gpt_oss", machine.device, num_hidden_layers=2).model.layers[0].mlp
    theirs, x = block.experts, machine.normal(2, 5, 64)
    (g, wide_g), (d, wide_d) = (packed(machine, "mxfp4", (8, rows, 64)) for rows in (128, 64))
    theirs.gate_up_proj.copy_(wide_g.mT), theirs.down_proj.copy_(wide_d.mT)
    theirs.config._experts_implementation = "eager"
    expected, biases = block(x)[0].double(), (theirs.gate_up_proj_bias, theirs.down_proj_bias)
    block.experts = QuantizedExperts(
        g, d, *biases, activation="swiglu_oai", interleaved=True, library=machine.lib
    ).to(machine.device)
    assert_close(block(x)[0], expected, 2**-6)
    assert_close(compiled(block)(x)[0], expected, 2**-6)
