"""examples/model_runner.py against transformers. On a GPU, its decode steps are captured."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import kerndex
from support.building import benchmark
from support.models import model_runner

Request, Runner, load_model = model_runner.Request, model_runner.Runner, model_runner.load_model
SMALL = {"pages": 12, "max_length": 64}


def random_tokens(*lengths):
    torch.manual_seed(1)
    return [torch.randint(96, (length,)).tolist() for length in lengths]


def folder_of(lib):
    return lib.native(lib.runnable_targets()[0]).path.parent


def test_mixed_steps_give_the_logits_of_transformers(machine, each_checkpoint):
    folder, reference = each_checkpoint
    runner = Runner(load_model(machine.lib, folder, **SMALL))
    pages = ([7, 2, 9], [0, 11], [5])
    a, b, c = (Request(*own) for own in zip(random_tokens(36, 23, 4), pages, strict=True))
    exact = {own: reference(torch.tensor([own.tokens])).logits[0].detach() for own in (a, b, c)}
    steps = [
        [(a, 31), (b, 5)],
        [(a, 1), (b, 15)],
        # Decodes of three are padded to four. The second crosses no page, and replays the first.
        [(a, 1), (b, 1), (c, 1)],
        [(c, 1), (a, 1), (b, 1)],
        [(b, 1)],
        [(c, 2), (a, 2)],
    ]
    for work in steps:
        found = runner.step(work).float().cpu()
        expected = torch.stack([exact[own][own.cached - 1] for own, _ in work])
        error = (found - expected).norm(dim=1) / expected.norm(dim=1)
        assert error.max() < (0.15 if runner.model.quant else 0.03)
    assert sorted(runner.graphs) == ([1, 4] if machine.device == "cuda" else [])


def test_an_answer_does_not_depend_on_how_it_is_batched(machine, checkpoint):
    """With too few pages for all the prompts at once, and too few tokens a step for one."""
    lib = kerndex.load(folder_of(machine.lib), batch_invariant=True)
    model, prompts = load_model(lib, checkpoint("llama")[0], pages=5), random_tokens(20, 3, 14, 30)
    alone = [Runner(model).generate([own], 4)[0] for own in prompts]
    assert Runner(model, max_tokens=9).generate(prompts, 4) == alone
    assert len({*map(tuple, alone)}) == 4 and {*map(len, alone)} == {4}
    stop = alone[0][1]
    assert Runner(model).generate(prompts[:1], 4, [stop]) == [alone[0][: alone[0].index(stop) + 1]]
    whole = Runner(model).step([(Request(prompts[0], [0, 1]), 20)])
    request, runner = Request(prompts[0], [4, 2]), Runner(model)
    runner.step([(Request(prompts[1], [3]), 3), (request, 19)])
    assert torch.equal(runner.step([(request, 1)]), whole)


def test_pytorch_only_picks_rows(emulated, each_checkpoint):
    runner, seen = Runner(load_model(emulated, each_checkpoint[0], **SMALL)), set()
    batch = runner.batch([(Request([1, 2, 3], [0]), 3)])

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), named=None):
            if op.namespace == "aten" and not op.is_view:
                seen.add(op.name())
            return op(*arguments, **named or {})

    with Listing():
        runner.model(batch)
    assert {name for name in seen if "empty" not in name} == {
        "aten::index.Tensor",
        "aten::sub.Tensor",
    }


@pytest.mark.parametrize(
    ("changes", "extra", "cause"),
    [
        ({"model_type": "gemma2"}, None, "model_type is gemma2"),
        ({"rope_parameters": {"rope_type": "yarn"}}, None, "rope_type is yarn"),
        ({"quantization_config": {"quant_method": "bitnet"}}, None, "awq and block fp8"),
        ({"num_hidden_layers": 3}, None, "lacks model.layers.2"),
        ({}, "model.layers.0.self_attn.q_proj.bias", "no use for .*q_proj.bias"),
    ],
)
def test_a_checkpoint_that_it_would_run_wrongly_is_refused(
    emulated, checkpoint, changes, extra, cause
):
    folder, _ = checkpoint("llama")
    config = json.loads((folder / "config.json").read_text()) | changes
    tensors = load_file(folder / "model.safetensors") | ({extra: torch.ones(256)} if extra else {})
    with pytest.raises(ValueError, match=cause):
        model_runner.Model(emulated, config, tensors, **SMALL)


@pytest.mark.parametrize("prompt", [[], [1] * 61])
def test_a_prompt_that_does_not_fit_is_refused(emulated, checkpoint, prompt):
    with pytest.raises(ValueError, match="64 at most"):
        Runner(load_model(emulated, checkpoint("llama")[0], **SMALL)).generate([prompt], 4)


@pytest.mark.parametrize("name", ["llama", "llama-int4", "qwen3-moe", "qwen3-moe-fp8"])
def test_the_benchmark_compares_like_with_like(emulated, name, monkeypatch, capsys):
    script = benchmark("model_step")
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 128}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    sizes |= {"num_experts": 8, "num_experts_per_tok": 2} if "moe" in name else {}
    monkeypatch.setitem(script.MODELS, name, script.MODELS[name] | sizes)
    steps = {"decode": script.Step(2, 2, 40), "prefill": script.Step(1, 20, 20)}
    monkeypatch.setattr(script, "STEPS", steps)
    script.main(["--library", str(folder_of(emulated)), "--model", name, "--layers", "1"])
    errors = [float(row.split("|")[3]) for row in capsys.readouterr().out.splitlines()[-2:]]
    assert 0 < min(errors) <= max(errors) < (0.15 if "fp8" in name else 0.03)


def test_a_real_model_gives_the_greedy_tokens_of_transformers(emulated, request, capsys):
    if not request.config.getoption("--all"):
        pytest.skip("downloads a model, and is slow; run with --all")
    name, question, count = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "What is the capital of France?",
        8,
    )
    tokenizer = AutoTokenizer.from_pretrained(name)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    answer = reference.generate(**prompt, max_new_tokens=count, do_sample=False)[
        0, prompt.input_ids.shape[1] :
    ]
    expected = tokenizer.decode(answer, skip_special_tokens=True)
    capsys.readouterr()
    model_runner.main([name, question, f"--library={folder_of(emulated)}", f"--new-tokens={count}"])
    assert capsys.readouterr().out == expected + "\n"
    assert "Paris" in expected
