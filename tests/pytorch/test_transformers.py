"""Whole models of transformers, swapped, beside the same models in f32."""

import copy
import pickle
import re

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import kerndex
from kerndex.torch import summarize, swap_modules
from support.building import library_of, run_python
from support.gemm_manifest import GEMM_MANIFEST
from support.tiny_models import CONFIGS, tiny_config, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")

# PyTorch's own bf16 is up to 0.027 from f32 on these models.
ROUNDING = 2**-5
MAIN = ["llama", "qwen3", "qwen3_moe", "gemma3_text", "deepseek_v3", "gpt_oss"]


def prompts(machine, padding=(0, 3), length=7):
    """Tokens and their mask, with so much `padding` on the left of each sequence."""
    torch.manual_seed(1)
    tokens = torch.randint(2, 96, (len(padding), length))
    mask = (torch.arange(length) >= torch.tensor(padding)[:, None]).long()
    return (tokens * mask).to(machine.device), mask.to(machine.device)


def distance(found, exact):
    return (found.float() - exact).norm(dim=-1) / exact.norm(dim=-1)


class Pair:
    """A swapped model, and the original in f32 with transformers' plainest code."""

    def __init__(self, machine, name, **changes):
        self.swapped = tiny_model(name, machine.device, **changes)
        self.exact = copy.deepcopy(self.swapped).float()
        self.exact.set_attn_implementation("eager")
        self.exact.set_experts_implementation("eager")
        swap_modules(self.swapped, machine.lib)
        for path, module in self.swapped.named_modules():
            if path.endswith(".experts"):
                self._share_close_choices(module, self.exact.get_submodule(path))

    def _share_close_choices(self, ours, theirs):
        """Rounding may tip the choice between two experts. For those few, ours is followed."""
        calls = []

        def follow(_, arguments):
            x, ids, weights = arguments
            our_ids, our_weights = (
                torch.cat([each.view(len(self._kept), -1, ids.shape[1]) for each in steps], dim=1)
                for steps in zip(*calls, strict=True)
            )
            calls.clear()
            our_ids, our_weights = our_ids.flatten(0, 1), our_weights.flatten(0, 1).float()
            differs = (our_ids.sort().values != ids.sort().values).any(dim=1, keepdim=True)
            assert differs[self._kept.flatten()].float().mean() < 0.2
            return x, our_ids.where(differs, ids), our_weights.where(differs, weights)

        ours.register_forward_pre_hook(lambda _, arguments: calls.append(arguments[1:]))
        theirs.register_forward_pre_hook(follow)

    @torch.no_grad()
    def check(self, logits, tokens, mask, **named):
        """`logits` are those of the last positions of `tokens`."""
        self._kept, last = mask.bool(), slice(-logits.shape[1], None)
        exact = self.exact(tokens, **{"attention_mask": mask} | named).logits[:, last]
        assert distance(logits, exact)[self._kept[:, last]].max() < ROUNDING

    def check_generation(self, tokens, mask, steps=3, **options):
        output = self.swapped.generate(
            tokens,
            attention_mask=mask,
            max_new_tokens=steps,
            return_dict_in_generate=True,
            output_logits=True,
            disable_compile=True,
            **options,
        )
        mask = nn.functional.pad(mask, (0, steps - 1), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        logits = torch.stack(output.logits, dim=1)
        self.check(logits, output.sequences[:, :-1], mask, position_ids=positions)


def left(model):
    return {(row.kind, row.op): row.reason for row in summarize(model).left if row.op}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_model_gives_the_originals_logits(machine, name):
    pair, (tokens, mask) = Pair(machine, name), prompts(machine)
    assert all("Embedding" in row.kind for row in summarize(pair.swapped).left)
    # With gradients enabled, and padding on the right too.
    for kept in (torch.ones_like(mask), mask.flip(1)):
        logits = pair.swapped(tokens, attention_mask=kept).logits
        assert logits.dtype == torch.bfloat16
        pair.check(logits.detach(), tokens, kept)
    pair.check_generation(tokens, mask)


@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
@pytest.mark.parametrize("padding", [(0,), (0, 2)])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_crosses_the_end_of_a_window(machine, name, padding, cache):
    tokens, mask = prompts(machine, padding, length=3)
    Pair(machine, name).check_generation(tokens, mask, steps=5, cache_implementation=cache)


@pytest.mark.parametrize("name", ["deepseek_v3", "gpt_oss"])
def test_a_prompt_goes_in_by_parts(machine, name):
    pair, (tokens, mask) = Pair(machine, name), prompts(machine, (0, 0), length=9)
    with torch.inference_mode():
        first = pair.swapped(tokens[:, :5])
        second = pair.swapped(tokens[:, 5:], past_key_values=first.past_key_values)
    pair.check(torch.cat((first.logits, second.logits), dim=1), tokens, mask)


def test_packed_sequences_and_a_callers_mask_are_kept(machine):
    pair, (tokens, mask) = Pair(machine, "mistral"), prompts(machine, (0,))
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3]], device=machine.device)
    for named in (
        {"position_ids": positions, "use_cache": False, "attention_mask": None},
        {"attention_mask": machine.normal(1, 1, 7, 7, dtype=torch.float32)},
    ):
        pair.check(pair.swapped(tokens, **named).logits.detach(), tokens, mask, **named)


class Arithmetic(TorchDispatchMode):
    """Collects kerndex's ops, and those of PyTorch's that they should have replaced."""

    REPLACED = re.compile(
        "mm|matmul|linear|mv|dot|softmax|exp$|attention|norm|sqrt|mean|pow|topk|silu|gelu|sigmoid|neg"
    )

    def __init__(self):
        super().__init__()
        self.ours, self.theirs = set(), set()

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        name = function.overloadpacket.__name__
        # Some versions multiply positions by frequencies as an outer product.
        is_outer = name == "bmm" and arguments[0].shape[-1] == 1
        if function.namespace == "kerndex":
            self.ours.add(name.removesuffix("_out"))
        elif self.REPLACED.search(name) and not is_outer:
            self.theirs.add(name)
        return function(*arguments, **(named or {}))


@pytest.mark.parametrize("name", MAIN)
def test_no_product_softmax_or_norm_is_left_to_pytorch(machine, name):
    model, (tokens, mask) = tiny_model(name, machine.device), prompts(machine)

    def seen():
        with torch.no_grad(), Arithmetic() as mode:
            cache = model(tokens[:, :-1], attention_mask=mask[:, :-1]).past_key_values
            model(tokens[:, -1:], attention_mask=mask, past_key_values=cache)
        return mode

    model.set_experts_implementation("eager")
    assert {"mm", "rsqrt"} <= seen().theirs
    swap_modules(model, machine.lib)
    after = seen()
    assert after.theirs == set()
    assert after.ours == {row.op for row in summarize(model).swapped}


@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3"])
def test_a_model_compiles_to_one_graph(emulated, name):
    model, tokens = swap_modules(tiny_model(name), emulated), torch.randint(96, (2, 5))
    torch.compiler.reset()
    graph = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        assert distance(graph(tokens).logits, model(tokens).logits.float()).max() < 2**-8


def test_attention_weights_and_router_logits_are_still_given(machine):
    pair, (tokens, _) = Pair(machine, "gpt_oss"), prompts(machine, (0,), length=35)
    pair._kept = torch.ones_like(tokens).bool()
    with torch.no_grad():
        found, exact = (
            model(tokens, output_attentions=True, output_router_logits=True)
            for model in (pair.swapped, pair.exact)
        )
    for key in ("attentions", "router_logits"):
        ours, theirs = torch.stack(found[key]).float(), torch.stack(exact[key])
        torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0.05)


def test_weights_and_other_models_stay_as_they_were(emulated, tmp_path):
    config, tokens = tiny_config("qwen3_moe"), torch.randint(96, (1, 5))
    model = tiny_model(None, config=config)
    sibling = type(model)(model.config).bfloat16()
    before = {key: (id(each), each.clone()) for key, each in model.named_parameters()}
    expected, keys = sibling(tokens).logits, list(model.state_dict())
    swap_modules(model, emulated)(tokens)
    assert list(model.state_dict()) == keys
    for key, each in model.named_parameters():
        assert id(each) == before[key][0] and torch.equal(each, before[key][1])
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    assert all(map(torch.equal, loaded.parameters(), model.parameters()))
    with Arithmetic() as mode:
        assert torch.equal(sibling(tokens).logits, expected)
        loaded(tokens)
    assert not mode.ours
    with pytest.raises(kerndex.ArgumentError, match="config of a swapped model"):
        type(model)(model.config)(tokens)


def test_a_swapped_model_is_copied_and_pickled(emulated, tmp_path):
    model, tokens = swap_modules(tiny_model("deepseek_v3"), emulated), torch.randint(96, (1, 5))
    expected = model(tokens).logits.detach()
    assert torch.equal(copy.deepcopy(model)(tokens).logits, expected)
    (tmp_path / "model").write_bytes(pickle.dumps((model, tokens, expected)))
    program = (
        "import pickle, sys; model, tokens, expected = pickle.load(open(sys.argv[1], 'rb'));"
        "assert model(tokens).logits.equal(expected)"
    )
    done = run_python("-c", program, tmp_path / "model")
    assert done.returncode == 0, done.stderr


def test_only_what_the_library_holds_is_swapped(emulated):
    model, tokens = tiny_model("qwen3_moe"), torch.randint(96, (1, 5))
    small = library_of(GEMM_MANIFEST, "emu-gfx942")
    expected = swap_modules(copy.deepcopy(model), small)(tokens).logits
    # A second swap undoes the first.
    swap_modules(swap_modules(model, emulated), small)
    assert torch.equal(model(tokens).logits, expected)
    assert [row.op for row in summarize(model).swapped] == ["gemm"]
    assert len(left(model)) == 6
    assert all(reason == f"the library has no {op}" for (_, op), reason in left(model).items())
    assert "1 Qwen3MoeExperts          fused_moe: the library has no fused_moe" in str(
        summarize(model)
    )


def test_a_size_that_the_library_lacks_is_left(emulated):
    model = swap_modules(tiny_model("llama", head_dim=128), emulated)
    assert list(left(model)) == [("LlamaAttention", "attention")]
    assert re.match("no instance accepts .*128", left(model)["LlamaAttention", "attention"])


def doubled(function):
    return lambda *arguments, **named: 2 * function(*arguments, **named)


def subclass_attention(model, _):
    attention = model.model.layers[0].self_attn
    attention.__class__ = type("Mine", (type(attention),), {})


def replace_a_forward(model, _):
    mlp = model.model.layers[0].mlp
    mlp.forward = doubled(mlp.forward)


def patch_the_class(model, monkeypatch):
    kind = type(model.model.norm)
    monkeypatch.setattr(kind, "forward", doubled(kind.forward))


def patch_the_rotation(_, monkeypatch):
    monkeypatch.setattr(
        "transformers.models.llama.modeling_llama.apply_rotary_pos_emb", lambda q, k, *_: (q, k)
    )


def hook_the_activation(model, _):
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda *given: given[2].abs())


def change_the_limit(model, _):
    model.model.layers[0].mlp.experts.limit = 0.1


def use_another_attention(model, monkeypatch):
    from transformers import AttentionInterface

    def values_alone(module, query, key, value, *_, **named):
        return value.repeat_interleave(2, dim=1).transpose(1, 2), None

    monkeypatch.setitem(AttentionInterface._global_mapping, "mine", values_alone)
    model.set_attn_implementation("mine")


@pytest.mark.parametrize(
    ("name", "changes", "alter", "kind", "op", "reason"),
    [
        ("llama", {}, subclass_attention, "LlamaAttention", "attention", "shares its config"),
        ("llama", {}, replace_a_forward, "LlamaMLP", "act_and_mul", "forward was replaced"),
        ("llama", {}, patch_the_class, "LlamaRMSNorm", "rmsnorm2d", "forward was replaced"),
        ("llama", {}, patch_the_rotation, "LlamaAttention", "rope", "its rotation"),
        ("llama", {}, hook_the_activation, "LlamaMLP", "act_and_mul", "has a hook"),
        ("llama", {}, use_another_attention, "LlamaAttention", "attention", "set to use mine"),
        ("gpt_oss", {}, change_the_limit, "GptOssExperts", "fused_moe", "shares its config"),
        ("mixtral", {"hidden_act": "mish"}, None, "MixtralExperts", "fused_moe", "like Mish"),
        ("olmo2", {}, None, "Olmo2Attention", "attention", "does not know this class"),
    ],
)
def test_what_may_compute_something_else_is_left(
    emulated, monkeypatch, name, changes, alter, kind, op, reason
):
    model, tokens = tiny_model(name, **changes), torch.randint(96, (1, 5))
    if alter:
        alter(model, monkeypatch)
    with torch.no_grad():
        expected = model(tokens).logits.float()
        assert distance(swap_modules(model, emulated)(tokens).logits, expected).median() < ROUNDING
    assert reason in left(model)[kind, op]


def test_hooks_on_projections_see_their_own_results(emulated):
    model, tokens, seen = swap_modules(tiny_model("llama"), emulated), torch.randint(96, (1, 5)), []
    expected, layer = model(tokens).logits, model.model.layers[0]
    for module in (layer.self_attn.q_proj, layer.mlp.up_proj):
        module.register_forward_hook(lambda *given: seen.append(given))
    assert torch.equal(model(tokens).logits, expected)
    assert [torch.equal(y, module.forward(*x)) for module, x, y in seen] == [True, True]


def test_attention_can_be_given_back(emulated):
    model = swap_modules(tiny_model("llama", attention_dropout=0.1), emulated).train()
    with pytest.raises(kerndex.ArgumentError, match=r"no dropout; call the model's eval\(\)"):
        model(torch.randint(96, (1, 5)))
    model.set_attn_implementation("sdpa")
    with Arithmetic() as mode:
        model(torch.randint(96, (1, 5)))
    assert "attention" not in mode.ours
    assert left(model) == {("LlamaAttention", "attention"): "the model has since been set to sdpa"}
