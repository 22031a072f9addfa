"""pack_weight on each format, and the files that packed weights are saved in."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch

import kerndex
from kerndex.pipeline.packing import unpacked
from kerndex.pipeline.shuffling import unshuffled
from kerndex.pipeline.subnormals import checking_for
from kerndex.targets import TARGETS
from support.building import ROOT
from support.checkpoints import layer

LAYERS = [
    ("awq", (48, 256), {"group": 128}),
    ("awq", (2, 24, 160), {"group": 64, "dtype": torch.bfloat16}),
    ("awq", (16, 40), {"group": 0}),
    ("gptq", (32, 2880), {"group": 128}),
    ("gptq", (16, 768), {"group": 256, "act_order": True}),
    ("gptq", (2, 16, 96), {"group": 32, "act_order": True, "symmetric": True}),
    ("gptq", (16, 128), {"group": 32, "bits": 8, "symmetric": True, "act_order": True}),
    ("gptq_v2", (20, 128), {"group": 32}),
    ("compressed-tensors", (19, 100), {"group": 32}),
    ("compressed-tensors", (3, 32, 128), {"group": 64, "symmetric": True, "act_order": True}),
    ("compressed-tensors", (16, 64), {"group": 0, "bits": 8, "symmetric": True}),
    ("mxfp4", (2, 32, 96), {}),
    ("mxfp4", (5, 2880), {}),
    ("fp8", (24, 72), {"group": 0}),
    ("fp8", (2, 200, 300), {"group": None}),
    ("fp8", (256, 256), {"group": None}),
    ("fp8", (16, 256), {"group": 64}),
    ("int8", (3, 8, 40), {"group": 0}),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def as_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    return tensor.view(torch.uint8).numpy().view(getattr(ml_dtypes, name, name))


def pack(format, tensors, target="gfx950"):
    return kerndex.pack_weight(format, **tensors, target=target)


@pytest.mark.parametrize(("format", "shape", "options"), LAYERS, ids=str)
@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_every_format_gives_its_weight_back(format, shape, options, target):
    tensors, exact = layer(format, shape, **options)
    weight = pack(format, tensors, target)
    assert (weight.shape, weight.target) == (shape, target)
    assert torch.equal(weight.dequantize(), exact.float())

    twin = pack(format, {name: as_numpy(own) for name, own in tensors.items()}, target)
    assert twin.metadata == weight.metadata
    assert all(np.array_equal(own, weight.tensors[name]) for name, own in twin.tensors.items())
    assert twin.dequantize().dtype == np.float32
    assert np.array_equal(twin.dequantize(), exact.float())
    kerndex.PackedWeight.from_tensors(twin.tensors, twin.metadata)

    # The kernels are verified against this reading of the rows.
    if twin.layout != "plain" and "order" not in twin.tensors:
        rows = twin.tensors["values"]
        rows = unshuffled(rows, "int32") if twin.layout == "shuffled_rows" else rows
        with checking_for(TARGETS[target]):
            assert np.array_equal(unpacked(rows, shape[-1], twin.dtype, twin.group), exact)


@pytest.mark.gpu
def test_packing_on_a_gpu_gives_the_hosts_bytes():
    for format, shape, options in LAYERS:
        tensors, exact = layer(format, shape, **options)
        weight = kerndex.pack_weight(format, **{name: own.cuda() for name, own in tensors.items()})
        for name, own in pack(format, tensors, weight.target).tensors.items():
            assert weight.tensors[name].is_cuda and torch.equal(weight.tensors[name].cpu(), own)
        assert torch.equal(weight.dequantize().cpu(), exact.float())


@pytest.mark.parametrize(("bits", "symmetric"), [(4, True), (4, False), (8, True)])
@pytest.mark.parametrize("group", [32, None])
def test_what_the_compressed_tensors_package_writes(bits, symmetric, group):
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    strategy = "group" if group else "channel"
    weights = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, strategy=strategy, group_size=group
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    scales = (torch.rand(20, 3 if group else 1) + 1).half().float() / 2**bits
    zeros = torch.randint(-8, 8, scales.shape, dtype=torch.int8) * (not symmetric)
    stored = Compressor.compress(
        {"weight": torch.randn(20, 96), "weight_scale": scales, "weight_zero_point": zeros}, scheme
    )
    theirs = Compressor.decompress(stored, scheme)["weight"]
    assert torch.equal(pack("compressed-tensors", stored).dequantize(), theirs)


def test_awq_as_the_compressed_tensors_package_reads_it():
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    qweight, qzeros = (torch.randint(-(2**31), 2**31, (rows, 3)).int() for rows in (128, 2))
    scales = torch.rand(2, 24).half()
    q, zeros = AutoAWQConverter.reverse_awq_order(
        *AutoAWQConverter.unpack_awq(qweight, qzeros, 4), 4
    )
    theirs = ((q & 15) - (zeros & 15).repeat_interleave(64, 0)) * scales.float().repeat_interleave(
        64, 0
    )
    ours = pack("awq", {"qweight": qweight, "scales": scales, "qzeros": qzeros})
    assert torch.equal(ours.dequantize(), theirs.T)


def test_mxfp4_as_transformers_reads_it():
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = (
        torch.randint(256, (2, 32, 3, 16)).byte(),
        torch.randint(1, 250, (2, 32, 3)).byte(),
    )
    theirs = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    for stored in (blocks, blocks.flatten(-2)):
        assert torch.equal(pack("mxfp4", {"blocks": stored, "scales": scales}).dequantize(), theirs)
    typed = {
        "blocks": blocks[0].flatten(-2).view(torch.float4_e2m1fn_x2),
        "scales": scales[0].view(torch.float8_e8m0fnu),
    }
    assert torch.equal(pack("mxfp4", typed).dequantize(), theirs[0])


def test_mxfp8s_scales_are_powers_of_two():
    scales = torch.tensor([[126, 130]], dtype=torch.uint8)
    tensors = {"weight": torch.ones(1, 64).to(torch.float8_e4m3fn), "weight_scale": scales}
    assert pack("fp8", tensors).dequantize().tolist() == [[0.5] * 32 + [8] * 32]


def test_every_fp8_byte_keeps_its_value_on_gfx942():
    values = torch.arange(256).byte().view(torch.float8_e4m3fn).reshape(2, 128)
    scales = {"weight_scale": torch.tensor(60000.0).half(), "input_scale": torch.tensor([0.5, 3])}
    weight = pack("fp8", {"weight": values} | scales, "emu-gfx942")
    assert (weight.dtype, weight.target) == ("fp8_fnuz", "gfx942")
    assert weight.tensors["input_scale"] == 6
    np.testing.assert_array_equal(weight.dequantize(), values.float() * 60000)


@pytest.mark.parametrize(
    ("shape", "scales", "parts", "by_row"),
    [
        ((4, 8), 2.0, None, [2, 2, 2, 2]),
        ((4, 8), [1.0, 2, 3, 4], None, [1, 2, 3, 4]),
        ((4, 8), [1.0, 2], None, [1, 1, 2, 2]),
        ((4, 8), [1.0, 2, 3], (2, 1, 1), [1, 1, 2, 3]),
        ((2, 4, 8), [1.0, 2], None, [[1] * 4, [2] * 4]),
        ((2, 4, 8), [[1.0, 2], [3, 4]], None, [[1, 1, 2, 2], [3, 3, 4, 4]]),
    ],
)
def test_one_scale_for_a_tensor_a_part_or_an_expert(shape, scales, parts, by_row):
    tensors = {"weight": torch.ones(shape, dtype=torch.int8), "weight_scale": torch.tensor(scales)}
    assert pack("int8", tensors | {"parts": parts}).dequantize()[..., 5].tolist() == by_row


@pytest.mark.parametrize("format", ["fp8", "mxfp4"])
def test_a_packed_weight_shares_no_memory_with_its_checkpoint(format):
    tensors, exact = layer(format, (16, 32), 0)
    weight = pack(format, tensors)
    for own in tensors.values():
        own.zero_()
    assert torch.equal(weight.dequantize(), exact.float())


@pytest.mark.parametrize("g_idx", [torch.empty(0), torch.full((256,), -1)])
def test_a_placeholder_is_no_g_idx(g_idx):
    tensors, exact = layer("gptq", (16, 256))
    assert torch.equal(pack("gptq", tensors | {"g_idx": g_idx}).dequantize(), exact.float())


def test_no_experts():
    tensors, _ = layer("gptq", (1, 16, 256))
    weight = pack("gptq", {name: own[:0] for name, own in tensors.items()})
    assert weight.dequantize().shape == (0, 16, 256)


@pytest.mark.parametrize(
    ("format", "change", "message"),
    [
        ("awq", lambda t: {"scales": t["scales"].T}, r"scales must have shape \[groups, 32\], not"),
        ("awq", lambda t: {"scales": t["scales"].repeat(3, 1)}, "scales has 6 groups for K = 256"),
        ("awq", lambda t: {"qzeros": t["qzeros"][1:]}, r"qzeros must have shape \[2, 4\]"),
        ("awq", lambda t: {"qweight": t["qweight"].long()}, "qweight must be int32"),
        ("awq", lambda t: {"qweight": t["qweight"][0]}, r"qweight must be \[K, N/8\]"),
        ("awq", lambda t: {"scales": None}, "awq needs scales"),
        ("awq", lambda t: {"scale": 1}, "tensor of awq 'scale' .did you mean scales"),
        ("awq", lambda t: {"scales": [1]}, "scales must be a NumPy array or a PyTorch tensor"),
        ("awq", lambda t: {"scales": t["scales"].numpy()}, "on cpu, but scales is a NumPy array"),
        ("awq", lambda t: {"target": None}, "qweight is on the host; name the GPU"),
        ("awq", lambda t: {"target": "gfx9"}, "unknown target"),
        ("gptq", lambda t: {"g_idx": t["g_idx"][1:]}, r"g_idx must have shape \[256\]"),
        (
            "gptq",
            lambda t: {"g_idx": t["g_idx"] + 1},
            "g_idx must give each group, from 0 to 1, 128",
        ),
        ("gptq", lambda t: {"qzeros": t["qzeros"].repeat(1, 2)}, "qzeros is not symmetric"),
        (
            "compressed-tensors",
            lambda t: {"weight_shape": torch.tensor([32, 64])},
            "weight_shape is",
        ),
        (
            "compressed-tensors",
            lambda t: {"weight_zero_point": t["weight_packed"]},
            r"point must .*\[4, 2\]",
        ),
        ("mxfp4", lambda t: {"scales": t["scales"][:, ::2]}, r"scales must have shape \[32, 8\]"),
        ("mxfp4", lambda t: {"scales": t["scales"].float()}, "scales must be uint8"),
        ("fp8", lambda t: {"weight": t["weight"].half()}, "weight must be float8_e4m3fn"),
        ("fp8", lambda t: {"weight_scale": torch.ones(3)}, "weight_scale has 3 values .* parts="),
        ("fp8", lambda t: {"weight_scale": torch.ones(2), "parts": (8, 8)}, r"not \[8, 8\]"),
        ("fp8", lambda t: {"weight_scale": torch.ones(2, 32)}, r"\[32, 1\] by row or \[1, 2\] by"),
        (
            "fp8",
            lambda t: {"weight_scale": None, "weight_scale_inv": torch.ones(2, 1)},
            "_inv must",
        ),
        ("fp8", lambda t: {"weight_scale_inv": torch.ones(1, 2)}, "and not both"),
    ],
)
def test_a_bad_tensor_is_named(format, change, message):
    tensors, _ = layer(format, (32, 256))
    with pytest.raises(kerndex.ArgumentError, match=message):
        kerndex.pack_weight(format, **tensors | {"target": "gfx942"} | change(tensors))


@pytest.fixture
def saved(tmp_path):
    weights = {
        f"layers.{place}.é": pack(format, layer(format, shape, **options)[0])
        for place, (format, shape, options) in enumerate(LAYERS)
    }
    scales = {"weight_scale": np.float32(2), "input_scale": np.float32(3)}
    weights[""] = pack("int8", {"weight": np.ones((4, 8), np.int8)} | scales).to("cpu")
    kerndex.save_weights(tmp_path / "packed.safetensors", weights)
    return tmp_path / "packed.safetensors", weights


def test_saved_weights_load_whole(saved):
    path, weights = saved
    kerndex.save_weights(path, kerndex.load_weights(path))
    loaded = kerndex.load_weights(path, "cpu")
    assert list(loaded) == list(weights)
    for name, weight in weights.items():
        assert loaded[name].metadata == weight.metadata
        torch.testing.assert_close(loaded[name].tensors, weight.tensors, rtol=0, atol=0)


def test_a_file_of_version_1_keeps_its_weights():
    loaded = kerndex.load_weights(ROOT / "tests/formats/version_1/packed.safetensors")
    assert {own.dtype for own in loaded.values()} == {"int4", "fp4", "int8", "fp8_fnuz"}
    for weight in loaded.values():
        rows, columns = np.indices(weight.shape)
        assert np.array_equal(weight.dequantize(), (rows + columns) % 5 * 2.0 ** (rows % 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2"}, "version '2' of the format"),
        ({"layout": "tiles"}, "unknown layout"),
        ({"layout": "rows"}, "cannot have the layout rows"),
        ({"target": "gfx9999"}, "unknown target"),
        ({"group": "32"}, r"values of .* must be int32 \[48, 40\]"),
        ({"shape": "48"}, "shape must be NxK"),
    ],
)
def test_a_file_of_another_version_or_layout_is_refused(saved, change, message):
    path, weights = saved
    name, weight = next(iter(weights.items()))
    metadata = {"kerndex_weights": json.dumps({name: weight.metadata | change})}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata)
    with pytest.raises(kerndex.ArgumentError, match=f"in 'layers.0.*{message}"):
        kerndex.load_weights(path)


def test_a_checkpoint_is_neither_replaced_nor_taken_for_packed_weights(saved):
    path, weights = saved
    safetensors.numpy.save_file({"qweight": np.ones(3, np.int32)}, path)
    with pytest.raises(kerndex.ArgumentError, match="is a checkpoint"):
        kerndex.save_weights(path, weights)
    with pytest.raises(kerndex.ArgumentError, match="holds no packed weights"):
        kerndex.load_weights(path)


def test_a_cut_or_missing_file_is_named(saved):
    path, _ = saved
    path.write_bytes(path.read_bytes()[:-9])
    for own in (path, path.with_name("none"), path.parent):
        with pytest.raises(kerndex.ArgumentError, match=f"{own} cannot be read"):
            kerndex.load_weights(own)
