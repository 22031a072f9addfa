"""Whatever follows a call sees the op or gets an error, on the first call and on a repeated one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import kerndex
import kerndex.torch
from kerndex import ArgumentError
from kerndex.torch import GradientError
from support.machine import product
from support.samples import unpack_version_1

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

TRACERS = {
    "make_fx": lambda function, *inputs: make_fx(function)(*inputs),
    "pre_dispatch": lambda function, *inputs: make_fx(function, pre_dispatch=True)(*inputs),
    "symbolic": lambda function, *inputs: make_fx(function, tracing_mode="symbolic")(*inputs),
    "functional": lambda function, *inputs: make_fx(torch.func.functionalize(function))(*inputs),
    "jit": lambda function, *inputs: torch.jit.trace(function, inputs, check_trace=False),
}


def operands(machine):
    return machine.integers(8, 32), machine.integers(32, 32), machine.full((8, 32), 0)


def overload(machine):
    """Calls the custom ops as a compiled graph does."""
    library = str(machine.lib.native(machine.lib.targets[0]).path.parent)

    def call(a, b, out=None):
        if out is None:
            return torch.ops.kerndex.gemm.default(a, b, library=library)
        torch.ops.kerndex.gemm_out.default(a, b, library=library, out=out)
        return out

    return call


@pytest.fixture(params=["method", "plan", "overload"])
def gemm(request, machine):
    """Takes `operands`, and has been called on such tensors, with `out=` and without."""
    plan = machine.lib.plan(kerndex.Gemm(8, 32, 32, "bf16", layout="rrr"))
    call = {"method": machine.lib.gemm, "plan": plan, "overload": overload(machine)}[request.param]
    a, b, out = operands(machine)
    for _ in range(2):
        call(a, b), call(a, b, out=out)
    return call


@pytest.fixture
def operator(machine):
    folder = str(machine.lib.native(machine.lib.targets[0]).path.parent)
    return lambda a, b: torch.ops.kerndex.gemm(a, b, library=folder)


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_computes_the_op(machine, gemm, tracer, has_out):
    def function(a, b, out):
        return gemm(a, b, out=out if has_out else None) + 1

    if isinstance(gemm, kerndex.Plan):
        with pytest.raises(ArgumentError, match="a plan's launch is hidden from tracers"):
            TRACERS[tracer](function, *operands(machine))
        return
    if tracer == "functional" and has_out:
        with pytest.raises(RuntimeError, match="only support functionalizing"):
            TRACERS[tracer](function, *operands(machine))
        return
    graph, (a, b, out) = TRACERS[tracer](function, *operands(machine)), operands(machine)
    assert torch.equal(graph(a, b, out), product(a, b) + 1)
    assert torch.equal(out, product(a, b) * has_out)


@pytest.mark.parametrize("tracer", ["make_fx", "jit"])
def test_a_swapped_model_is_traced(machine, tracer):
    model = torch.nn.Sequential(torch.nn.RMSNorm(64), torch.nn.Linear(64, 8))
    kerndex.torch.swap_modules(model.to(machine.device, torch.bfloat16), machine.lib)
    first, second = machine.integers(2, 5, 64)
    expected = model(second)
    assert torch.equal(TRACERS[tracer](model, first)(second), expected)


def test_a_plan_runs_outside_a_compiled_graph(machine, gemm):
    torch.compiler.reset()
    graph = torch.compile(lambda a, b: gemm(a + 1, b) + 1, backend="aot_eager")
    for a, b, _ in (operands(machine), operands(machine)):
        assert torch.equal(graph(a, b), product(a + 1, b) + 1)


@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
@pytest.mark.parametrize("gemm", ["method", "overload"], indirect=True)
def test_a_mode_sees_the_op(machine, gemm, kind):
    def note(self, function, types, arguments=(), named=None):
        seen.append(str(function))
        return function(*arguments, **(named or {}))

    hook = "__torch_dispatch__" if kind is TorchDispatchMode else "__torch_function__"
    seen, (a, b, out) = [], operands(machine)
    gemm(a, b, out=out)
    with type("Noting", (kind,), {hook: note})():
        gemm(b[:8], b, out=out)
    assert any(name.startswith("kerndex.gemm_out") for name in seen)
    assert torch.equal(out, product(b[:8], b))


@pytest.mark.parametrize("gemm", ["overload"], indirect=True)
def test_a_repeated_custom_op_skips_the_dispatcher_unless_it_is_profiled(
    machine, gemm, monkeypatch
):
    a, b, out = operands(machine)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        gemm(a, b)
    assert "kerndex::gemm" in [event.name for event in profile.events()]
    # Every kernel that the dispatcher can reach calls this.
    monkeypatch.delattr("kerndex.torch.operators._Operator._read")
    assert torch.equal(gemm(a, b), product(a, b))
    assert torch.equal(gemm(a, b, out=out), product(a, b))
    with pytest.raises(AttributeError, match="_read"):
        gemm(a[:, :19], b[:19])


def test_a_default_device_follows_nothing(machine, gemm):
    a, b, _ = operands(machine)
    with torch.device("meta"):
        found = gemm(a, b)
    assert torch.equal(found, product(a, b))


def test_a_subclass_sees_the_op(machine, gemm):
    class Halving(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), named=None):
            result = super().__torch_function__(function, types, arguments, named)
            return result / 2 if str(function).startswith("kerndex.gemm") else result

    a, b, _ = operands(machine)
    if isinstance(gemm, kerndex.Plan):
        with pytest.raises(ArgumentError, match="tensor subclasses"):
            gemm(a, b.as_subclass(Halving))
        return
    for _ in range(2):
        assert torch.equal(gemm(a, b.as_subclass(Halving)), product(a, b) / 2)
    pair = gemm(TwoTensor(a, -a), b)
    assert torch.equal(pair.a, product(a, b)) and torch.equal(pair.b, -pair.a)


def test_a_tangent_is_an_error(machine, gemm, operator):
    a, b, out = operands(machine)
    with forward_ad.dual_level():
        for call in (gemm, operator):
            with pytest.raises(GradientError), torch.no_grad():
                call(forward_ad.make_dual(a, a.clone()), b)
            assert torch.equal(call(a, b), product(a, b))
        with pytest.raises(GradientError):
            gemm(a, b, out=forward_ad.make_dual(out, a))
    assert not out.any()


@pytest.mark.parametrize("way", ["method", "operator"])
def test_torch_func_gets_no_derivative(machine, operator, way):
    (a, b, _), call = operands(machine), operator if way == "operator" else machine.lib.gemm
    with pytest.raises(GradientError):
        torch.func.jvp(lambda x: call(x, b) + x, (a,), (a,))
    with pytest.raises(GradientError):
        torch.func.grad(lambda x: (call(x, b) + x).sum())(a)


def test_autograd_notices_that_a_saved_tensor_was_overwritten(machine, gemm):
    a, b, out = operands(machine)
    loss = (a.clone().requires_grad_() * out).sum()
    gemm(a, b, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_each_tensor_that_is_written_gets_a_new_version(machine):
    x, residual, out = (machine.integers(3, 72) for _ in range(3))
    a, b, group = operands(machine)
    workspace = machine.full((2**16,), 0)
    for _ in range(2):
        before = [each._version for each in (x, a, residual, out, group, workspace)]
        machine.lib.layernorm2d(x, residual=residual, residual_out=residual, out=out)
        machine.lib.grouped_gemm([a], [b], out=[group], workspace=workspace)
        after = [each._version for each in (x, a, residual, out, group, workspace)]
        assert [old != new for old, new in zip(before, after, strict=True)] == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("kind", ["parameter", "its view", "one of several views", "inference"])
def test_an_output_that_autograd_guards_is_refused_before_it_is_written(machine, gemm, kind):
    a, b, zeros = operands(machine)
    with torch.inference_mode():
        inference = zeros.clone()
    out = {
        "parameter": torch.nn.Parameter(zeros),
        "its view": torch.nn.Parameter(zeros)[:],
        "one of several views": zeros.repeat(2, 1).chunk(2)[0],
        "inference": inference,
    }[kind]
    a.requires_grad_(not out.requires_grad)
    with pytest.raises(GradientError, match="cannot write to"):
        gemm(a, b, out=out)
    assert not out.any()
    with torch.no_grad():
        assert torch.equal(gemm(a, b, out=out), product(a, b))


def test_a_lazily_negated_tensor_keeps_its_sign_on_a_repeated_call_too(machine, gemm, request):
    a, b, _ = operands(machine)
    if request.node.callspec.params["gemm"] == "overload":
        assert torch.equal(gemm(torch._neg_view(a), b), product(-a, b))
        return
    with pytest.raises(ArgumentError, match="a: PyTorch has put off negating it"):
        gemm(torch._neg_view(a), b)


def test_the_imaginary_part_of_a_conjugate_is_not_taken_for_the_original(machine, f32):
    z, one = machine.full((6,), 1j, torch.complex64), machine.full((1, 4), 1, torch.float32)
    assert (f32.gemm(z.imag[:, None], one) == 1).all()
    with pytest.raises(ArgumentError, match="a: PyTorch has put off negating it"):
        f32.gemm(z.conj().imag[:, None], one)


@pytest.mark.parametrize("kept", [0, 1000])
@pytest.mark.parametrize("name", ["a", "out"])
def test_a_view_past_the_end_of_its_storage_is_refused(machine, gemm, name, kept):
    tensors = dict(zip(("a", "b", "out"), operands(machine), strict=True))
    tensors[name] = machine.integers(16, 32)[8:]
    tensors[name].untyped_storage().resize_(kept)
    with pytest.raises(ArgumentError, match=f"{name}: it needs 1024 bytes .* resized to {kept}"):
        gemm(**tensors)


def test_the_memo_in_a_library_of_version_1_is_not_trusted(tmp_path):
    lib = kerndex.load(unpack_version_1(tmp_path))
    a, b, out = (torch.ones(8, 8, dtype=torch.bfloat16) for _ in range(3))
    for call in (lib.gemm, lib.plan(kerndex.Gemm(8, 8, 8, "bf16"))):
        for _ in range(3):
            version = out._version
            assert (call(a, b.T, out=out) == 8).all() and out._version > version
        with pytest.raises(ArgumentError, match="negating"):
            call(torch._neg_view(a), b.T, out=out)


def test_vmap_calls_the_op_for_each_item(machine):
    a, b = machine.integers(3, 8, 32), machine.integers(32, 32)
    assert torch.equal(torch.vmap(lambda x: machine.lib.gemm(x, b))(a), product(a, b))


def test_an_option_that_only_equals_a_remembered_one_is_checked(machine):
    a, b, _ = operands(machine)
    machine.lib.gemm(a, b, stream=0)
    with pytest.raises(ArgumentError, match="stream must be"):
        machine.lib.gemm(a, b, stream=False)


def test_a_call_runs_while_another_thread_exports(machine):
    a, b, out = operands(machine)
    workspace, stream = machine.full((2**16,), 0), 0

    class Waiting(torch.nn.Module):
        def forward(self, x):
            call = pool.submit(machine.lib.gemm, a, b, out=out, workspace=workspace, stream=stream)
            assert call.result() is out
            return x + 1

    with ThreadPoolExecutor(1) as pool:
        torch.export.export(Waiting(), (a,), strict=False)
    assert torch.equal(out, product(a, b))
