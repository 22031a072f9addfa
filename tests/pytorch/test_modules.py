import copy
import importlib
import pickle

import pytest
import torch
from torch import nn

import kerndex
import kerndex.torch
from kerndex.torch import swap_modules


def randomized(module, machine):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(std=0.5)
    return module.to(machine.device, torch.bfloat16).eval()


def assert_rounding_of(found, original, x):
    exact = copy.deepcopy(original).double()(x.double())
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.double(), exact, rtol=2**-7, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "shape"),
    [
        ("Linear", (24, 13), {}, (2, 3, 24)),
        ("Linear", (24, 16), {"bias": False}, (24,)),
        ("Linear", (24, 16), {}, (2, 0, 24)),
        ("LayerNorm", (64,), {"eps": 0.1}, (2, 3, 2, 64)),
        ("LayerNorm", ((4, 16),), {"bias": False}, (3, 4, 16)),
        ("LayerNorm", (64,), {"elementwise_affine": False}, (64,)),
        ("RMSNorm", (64,), {}, (5, 64)),
        ("RMSNorm", ((2, 32),), {"eps": 0.1, "elementwise_affine": False}, (5, 2, 32)),
    ],
)
def test_a_module_stands_in_for_pytorchs(machine, name, arguments, options, shape):
    theirs = randomized(getattr(nn, name)(*arguments, **options), machine)
    ours = getattr(kerndex.torch, name)(
        *arguments, **options, device=machine.device, dtype=torch.bfloat16, library=machine.lib
    )
    ours.load_state_dict(theirs.state_dict())
    for x in (machine.normal(*shape), machine.normal(*shape).transpose(0, len(shape) // 4 * 2)):
        assert_rounding_of(ours(x), theirs, x)


def test_a_norm_refuses_rows_of_another_length(machine):
    norm = kerndex.torch.RMSNorm(64, elementwise_affine=False, library=machine.lib)
    with pytest.raises(kerndex.ArgumentError, match=r"must end in \[64\]"):
        norm(machine.normal(3, 32))


def test_linear_follows_autocast(machine):
    theirs, x = nn.Linear(32, 16, device=machine.device), machine.normal(4, 32, dtype=torch.float32)
    ours = swap_modules(copy.deepcopy(theirs), machine.lib)
    with torch.autocast(machine.device, torch.bfloat16):
        torch.testing.assert_close(ours(x), theirs(x), rtol=2**-6, atol=2**-7)


def test_swapping_keeps_parameters_hooks_and_subclasses(machine):
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(nn.Linear(64, 64), nn.RMSNorm(64), nn.Linear(64, 64), Doubling(64, 8))
    model[2].weight, seen = model[0].weight, []
    before = dict(randomized(model, machine).named_parameters())
    with model[0].register_forward_hook(lambda *_: seen.append(1)):
        y = swap_modules(model, machine.lib)(x := machine.normal(3, 64))
    ours = kerndex.torch
    assert list(map(type, model)) == [ours.Linear, ours.RMSNorm, ours.Linear, Doubling]
    assert [(name, id(each)) for name, each in model.named_parameters()] == [
        (name, id(each)) for name, each in before.items()
    ]
    assert seen == [1]
    for twin in (copy.deepcopy(model[:3]), pickle.loads(pickle.dumps(model[:3]))):
        assert torch.equal(model[3](twin(x)), y)


@pytest.mark.parametrize(
    "name", ["llama.Llama", "mistral.Mistral", "mixtral.Mixtral", "qwen2.Qwen2", "qwen3.Qwen3",
             "qwen3_moe.Qwen3Moe", "gemma.Gemma", "gemma2.Gemma2", "gemma3.Gemma3", "phi3.Phi3",
             "deepseek_v3.DeepseekV3", "gpt_oss.GptOss", "qwen3_next.Qwen3Next"]
)  # fmt: skip
def test_transformers_rms_norms_are_swapped_where_they_are_known(machine, name):
    package, model = name.split(".")
    pytest.importorskip("transformers")
    source = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    theirs = randomized(getattr(source, f"{model}RMSNorm")(64, eps=0.25), machine)
    ours, x = swap_modules(copy.deepcopy(theirs), machine.lib), machine.normal(3, 64)
    assert isinstance(ours, kerndex.torch.RMSNorm) == (model != "Qwen3Next")
    assert_rounding_of(ours(x), theirs, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_llamas_norm_gives_the_wider_of_its_weights_and_inputs_types(machine, dtype):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    theirs, x = randomized(llama.LlamaRMSNorm(64), machine).to(dtype), machine.normal(3, 64)
    ours = swap_modules(copy.deepcopy(theirs), machine.lib)
    assert isinstance(ours, kerndex.torch.RMSNorm) and ours(x).dtype == torch.float32
    torch.testing.assert_close(ours(x), theirs(x), rtol=2**-7, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gemma3.Gemma3", "gpt_oss.GptOss"])
def test_other_norms_give_their_inputs_type_under_autocast(gpu, name):
    package, model = name.split(".")
    source = pytest.importorskip(f"transformers.models.{package}.modeling_{package}")
    theirs, x = randomized(getattr(source, f"{model}RMSNorm")(64), gpu).float(), gpu.normal(3, 64)
    ours = swap_modules(copy.deepcopy(theirs), gpu.lib)
    assert isinstance(ours, kerndex.torch.RMSNorm)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_norms_follow_autocast(gpu, kind, dtype):
    theirs, x = randomized(kind(64), gpu).to(dtype), gpu.normal(3, 64)
    ours = swap_modules(copy.deepcopy(theirs), gpu.lib)
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(ours(x), theirs(x))


class Halved(torch.Tensor):
    """Like a quantised weight, it stands for other numbers than those in its memory."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), named=None):
        result = super().__torch_function__(function, types, arguments, named)
        return result / 2 if function is nn.functional.linear else result


def test_a_weight_of_a_tensor_subclass_keeps_its_meaning(machine):
    x, weight = machine.full((2, 8), 1), nn.Parameter(machine.full((3, 8), 1).as_subclass(Halved))
    before, after = nn.Linear(8, 3, bias=False), nn.Linear(8, 3, bias=False)
    before.weight = weight
    swap_modules(nn.Sequential(before, after), machine.lib)
    after.weight = weight
    assert (before(x) == 4).all()
    with pytest.raises(kerndex.ArgumentError, match=r"is a Halved.*before swap_modules"):
        after(x)


def test_gpt2_gives_the_originals_logits_eager_and_compiled(machine, compiled):
    transformers = pytest.importorskip("transformers")
    tiny = {"n_layer": 1, "n_embd": 64, "n_head": 2, "vocab_size": 101, "initializer_range": 0.1}
    config = transformers.GPT2Config(**({} if machine.device == "cuda" else tiny), use_cache=False)
    torch.manual_seed(0)
    original = transformers.GPT2LMHeadModel(config).to(machine.device, torch.bfloat16).eval()
    exact = copy.deepcopy(original).float()
    swapped = swap_modules(copy.deepcopy(original), machine.lib)
    ours = [each for each in swapped.modules() if type(each).__module__.startswith("kerndex")]
    assert len(ours) == 6 * config.n_layer + 2
    graph = compiled(swapped)

    for length in (7, 64, 200) if machine.device == "cuda" else (7,):
        tokens = torch.randint(config.vocab_size, (2, length), device=machine.device)
        with torch.no_grad():
            right = exact(tokens).logits
            errors = [
                ((model(tokens).logits - right).norm(dim=-1) / right.norm(dim=-1)).max()
                for model in (original, swapped, graph)
            ]
        # No token's logits are much farther from the exact ones than PyTorch's own are in bf16.
        assert max(errors[1:]) <= 1.5 * errors[0] < 0.05
