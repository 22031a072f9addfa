"""kerndex workload: the problems of a model, from its config.json."""

import json
from collections import Counter
from contextlib import redirect_stdout

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import kerndex
from kerndex.cli import main
from kerndex.workload import read_workload
from kerndex.workload.recording import active_recorder
from support.building import benchmark
from support.models import model_runner

# transformers' defaults are the sizes of a real model of each type.
KINDS = ["llama", "qwen3", "qwen3_moe", "mixtral", "gemma3", "deepseek_v3", "gpt_oss"]
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def weights_in(file):
    return Counter({own.problem: own.weight for own in read_workload(file).entries})


@pytest.fixture
def config(tmp_path):
    def write(kind, **changes):
        file = tmp_path / "config.json"
        values = AutoConfig.for_model(kind).to_dict() | {"dtype": "bfloat16"}
        file.write_text(json.dumps(values | changes))
        return file

    return write


def workload(config, *options):
    out = config.parent / "calls.jsonl"
    with out.open("w") as file, redirect_stdout(file):
        assert main(["workload", str(config), *options]) == 0
    return weights_in(out)


def of(kind, calls, *names):
    """The calls of a class of problem, counted by their values of those names."""
    found = Counter()
    for problem, count in calls.items():
        if type(problem) is kind:
            found[tuple(getattr(problem, name) for name in names)] += count
    return found


def test_it_is_what_the_runner_calls(emulated, each_checkpoint, tmp_path, monkeypatch):
    folder, recording = each_checkpoint[0], tmp_path / "recorded.jsonl"
    monkeypatch.setenv("KERNDEX_RECORD", str(recording))
    lib = kerndex.load(emulated.native("emu-gfx942").path)
    # So many sequences, each with so many tokens: two decodes and a prefill.
    for sequences, count in ((1, 1), (4, 1), (1, 4)):
        model = model_runner.load_model(lib, folder, pages=2 * sequences, max_length=32)
        requests = (model_runner.Request([5] * count, [page]) for page in range(sequences))
        model_runner.Runner(model).step([(own, count) for own in requests])
    active_recorder().flush()
    made = workload(folder, "--tokens=1,4", "--context=32", "--target=gfx942")
    assert made == weights_in(recording)


@pytest.mark.parametrize("kind", KINDS)
def test_the_products_hold_every_weight_of_the_model(config, kind):
    """A prefill multiplies by each matrix of transformers' model once, with none left out."""
    calls = workload(config(kind), "--tokens=300")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind).get_text_config())
    matrices = [
        own for name, own in model.named_parameters() if own.ndim > 1 and "bias" not in name
    ]
    unused = 0 if model.config.tie_word_embeddings else model.lm_head.weight.numel()
    products = sum(n * k * count for (n, k), count in of(kerndex.Gemm, calls, "n", "k").items())
    experts = of(kerndex.FusedMoe, calls, "experts", "hidden", "intermediate").items()
    products += sum(3 * e * h * i * count for (e, h, i), count in experts)
    assert products == sum(own.numel() for own in matrices) - unused


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_what_ships_serves_every_model(config, target, capsys):
    files = [(kind, {}) for kind in KINDS] + [
        (kind, {"quantization_config": own})
        for kind, own in (
            ("deepseek_v3", BLOCK_FP8),
            ("gpt_oss", {"quant_method": "mxfp4"}),
            ("mixtral", {"quant_method": "gptq", "group_size": 128, "desc_act": True}),
            ("mixtral", {"quant_method": "fp8", "activation_scheme": "static"}),
        )
    ]
    lines = []
    for kind, changes in files:
        file = config(kind, **changes)
        workload(file, "--tokens=1,512", "--tensor-parallel=2", f"--target={target}")
        lines.append((out := file.parent / "calls.jsonl").read_text())
    out.write_text("".join(lines))
    status = main(["coverage", str(out), "--target", target, "--manifests"])
    assert status == 0, capsys.readouterr().out.partition("No instance")[2]


def test_tensor_parallelism_divides_heads_and_widths(config):
    file = config("llama", num_key_value_heads=8, intermediate_size=14336, vocab_size=128250)
    calls = workload(file, "--tokens=1", "--tensor-parallel=16")
    shapes = {(512, 4096): 32, (4096, 256): 32, (1792, 4096): 32, (4096, 896): 32, (8016, 4096): 1}
    assert of(kerndex.Gemm, calls, "n", "k") == shapes
    assert of(kerndex.Attention, calls, "heads", "kv_heads") == {(2, 1): 32}


def test_windows_sinks_and_latent_attention(config):
    def attention(file, *names):
        return of(kerndex.Attention, workload(file, "--tokens=8"), *names)

    assert attention(config("gpt_oss"), "window", "sinks") == {
        ((127, 0), "bf16"): 36,
        ((-1, -1), "bf16"): 36,
    }
    assert attention(config("deepseek_v3"), "form", "kv_heads", "head_dim", "v_dim") == {
        ("paged", 1, 576, 512): 61,
        ("packed", 128, 192, 128): 61,
    }
    # As Gemma 3 4B's own file has it, with no more than differs from the defaults.
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    file = config("gemma3", text_config=text | {"sliding_window": 1024})
    assert attention(file, "heads", "window") == {(8, (1023, 0)): 58, (8, (-1, -1)): 10}


def compressed(weights, inputs=None):
    group = {"weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


FP8 = {"type": "float", "num_bits": 8, "strategy": "channel"}


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        (BLOCK_FP8, "fp8-block"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, "int4"),
        (compressed({"num_bits": 4, "group_size": 128}), "int4"),
        (compressed(FP8, {"dynamic": True}), "fp8"),
        (compressed(FP8 | {"type": "int"}, {"dynamic": True}), "int8"),
    ],
)
def test_a_quantization_is_read_or_named(config, stated, named):
    options = ["--tokens=4", "--target=sm_90a"]
    read = workload(config("llama", quantization_config=stated), *options)
    assert read == workload(config("llama"), f"--quantization={named}", *options)
    assert read != workload(config("llama"), *options)


def test_act_order_and_mxfp4(config):
    stated = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    calls = workload(config("llama", quantization_config=stated), "--tokens=1")
    found = of(kerndex.Gemm, calls, "packed", "group_size", "k_order")
    assert found == {("int4", 32, True): 4 * 32, (None, 0, False): 1}
    file = config("gpt_oss", quantization_config={"quant_method": "mxfp4"})
    calls = workload(file, "--tokens=1", "--tensor-parallel=8")
    assert of(kerndex.FusedMoe, calls, "packed", "intermediate") == {("fp4", 384): 36}
    assert of(kerndex.Gemm, calls, "packed").keys() == {(None,)}


def test_static_scales_are_not_computed(config):
    stated = {"quant_method": "fp8", "activation_scheme": "static"}
    calls = workload(config("llama", quantization_config=stated), "--tokens=4", "--target=gfx942")
    assert of(kerndex.Quantize, calls, "quant", "scale") == {("fp8_fnuz", "f32"): 64}


def test_a_range_of_tokens_is_its_ends_and_the_powers_of_two(config):
    calls = workload(config("llama"), "--tokens=3-20,9000", "--max-sequences=8")
    steps = of(kerndex.Attention, calls, "batch", "max_seqlen_q", "max_seqlen_k")
    prefills = {(1, count, count) for count in (3, 4, 8, 16, 20)} | {(3, 3000, 3000)}
    assert steps.keys() == {(count, 1, 4096) for count in (3, 4, 8)} | prefills


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"model_type": "mamba"}, [], "model_type is 'mamba', and kerndex knows llama, "),
        ({"hidden_size": None}, [], "it has no hidden_size"),
        ({"hidden_size": "4096"}, [], "hidden_size must be of type int, not '4096'"),
        ({"num_attention_heads": 0}, [], "num_attention_heads must be from 1 to"),
        ({"hidden_act": "mish"}, [], "config.json: unknown activation"),
        ({}, ["--tensor-parallel=3"], "3 ranks cannot divide num_attention_heads = 32"),
        ({}, ["--tensor-parallel=4", "--quantization=int4"], "11008 into multiples of 128"),
        ({}, ["--quantization=fp8"], "give --target"),
        ({}, ["--dtype=int8"], "the model's type must be one of"),
        ({"quantization_config": {"quant_method": "awq", "bits": 3}}, [], "as --quantization"),
    ],
)
def test_bad_input_is_refused_by_name(config, changes, options, cause, capsys):
    file = config("llama", **changes)
    assert main(["workload", str(file), *options]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out


def test_a_config_is_read_as_editors_save_it(config, capsys):
    file = config("qwen3")
    clean, text = workload(file, "--tokens=1"), file.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text(text + "\r\n", encoding=encoding)
        assert workload(file, "--tokens=1") == clean
    file.write_text(text[:-5])
    assert main(["workload", str(file)]) == 2
    assert "config.json is not JSON" in capsys.readouterr().err


def test_the_benchmark_predicts_a_step_from_its_calls(request, capsys):
    if not request.config.getoption("--all"):
        pytest.skip("traces the shipped instances twice; run with --all")
    benchmark("model_step").main(["--predict=sm_90a", "--model=llama", "--step=decode-1"])
    usual, invariant = map(float, capsys.readouterr().out.splitlines()[-1].split("|")[3:5])
    # Its weights take 1,040 microseconds to read at the card's nominal bandwidth.
    assert 1040 < usual < invariant
