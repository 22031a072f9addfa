import gc
import re
import weakref

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

import kerndex
import kerndex.torch
from kerndex.ops import all_ops
from support.machine import product


def calls(machine):
    """For each custom op, the tensors and the options of a call."""
    new = machine.integers
    ends = torch.tensor([3, 3, 8], dtype=torch.int32, device=machine.device)
    routes = torch.randint(-1, 4, (5, 2), device=machine.device)
    kept = torch.tensor([True, False, True, True], device=machine.device)
    return {
        "fused_moe": (
            (new(5, 64), new(3, 128, 64), new(3, 64, 64), routes, new(5, 2, dtype=torch.float32)),
            {"expert_mask": kept, "activation": "gelu"},
        ),
        "gemm": ((new(7, 32), new(24, 32).T), {"bias": new(24), "activation": "relu"}),
        "grouped_gemm": ((new(8, 32), new(3, 32, 16)), {"offsets": ends}),
        "grouped_gemm_lists": (([new(3, 32), new(5, 16)], [new(32, 8), new(16, 24)]), {}),
        "gemm_gemm": ((new(2, 7, 32), new(2, 16, 32).mT, new(2, 16, 8)), {"activation": "relu"}),
        "layernorm2d": (
            (new(7, 64), new(64), new(64)),
            {"residual": new(7, 64), "store_residual": True, "save_stats": True, "eps": 0.5},
        ),
        "rmsnorm2d": ((new(7, 64), new(64)), {"quant": "int8"}),
        "act_and_mul": ((new(7, 64),), {"activation": "relu2", "quant": "int8"}),
        "quantize": ((new(7, 256),), {"quant": "int8", "span": "128"}),
        "topk_routing": ((new(7, 16),), {"topk": 3, "groups": 4, "top_groups": 2}),
        "attention": (
            (new(3, 7, 4, 16), new(3, 9, 2, 16), new(3, 9, 2, 16)),
            {"causal": True, "window": "4,0", "softcap": 2.0, "return_lse": True},
        ),
        "merge_attention": (
            (new(7, 4, 16), new(7, 4).float(), new(7, 4, 16), new(7, 4).float()),
            {},
        ),
    }


# Those that only update their inputs are in tests/ops/decode.
RETURNING = [name for name, op in all_ops().items() if set(op.outputs) - set(op.inputs)]
NAMES = [*RETURNING, *(f"{op.name}_lists" for op in all_ops().values() if op.takes_lists)]


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def folder_of(machine):
    return str(machine.lib.native(machine.lib.targets[0]).path.parent)


@pytest.mark.parametrize("name", NAMES)
def test_each_op_passes_opcheck_and_equals_the_plain_call(machine, name):
    (tensors, options), operator = calls(machine)[name], getattr(torch.ops.kerndex, name).default
    verdicts = torch.library.opcheck(operator, tensors, options | {"library": folder_of(machine)})
    assert set(verdicts.values()) == {"SUCCESS"}
    plain = getattr(machine.lib, name.removesuffix("_lists"))
    # Once a call is remembered, it takes a shorter way.
    for _ in range(2):
        same(operator(*tensors, **options, library=folder_of(machine)), plain(*tensors, **options))


@pytest.mark.parametrize("name", NAMES)
def test_a_plain_call_compiles_to_one_graph(machine, compiled, name):
    (tensors, options), method = calls(machine)[name], name.removesuffix("_lists")

    def call(*tensors):
        return getattr(machine.lib, method)(*tensors, **options)

    found, expected = compiled(call, dynamic=True)(*tensors), call(*tensors)
    assert type(found) is type(expected)
    same(found, expected)


def test_one_graph_serves_every_m(machine, compiled):
    # N is the first M, so that the two cannot be told apart by their values.
    weight, gamma = machine.integers(64, 32), machine.integers(64)

    def block(x):
        y = machine.lib.gemm(x, weight.T, out_dtype=torch.bfloat16)
        return machine.lib.rmsnorm2d(y + 1, gamma).y

    graph = compiled(block)
    for m, may_compile in ((64, True), (7, False), (300, False), (1, True)):
        x = machine.integers(m, 32)
        torch._dynamo.maybe_mark_dynamic(x, 0)
        with torch.compiler.set_stance("default" if may_compile else "fail_on_recompile"):
            same(graph(x), block(x))


@pytest.mark.parametrize("name", RETURNING)
def test_no_op_fixes_the_first_extent_of_its_output(machine, name):
    tensors, options = calls(machine)[name]
    mode = FakeTensorMode(shape_env=ShapeEnv())
    tensors, options = tree_map_only(torch.Tensor, mode.from_tensor, (tensors, options))
    with mode:
        result = getattr(torch.ops.kerndex, name)(*tensors, **options)
    rows = (result[0] if isinstance(result, tuple) else result).shape[0]
    assert rows.node.expr.is_symbol and rows.node.expr == tensors[0].shape[0].node.expr


def test_a_size_that_depends_on_data_is_traced(machine):
    a, b = machine.integers(8, 32), machine.integers(32, 16)

    def call(a, b):
        return machine.lib.gemm(a[a[:, 0] > 0], b)

    graph, fresh = make_fx(call, tracing_mode="symbolic")(a, b), machine.integers(8, 32)
    same(graph(fresh, b), call(fresh, b))


def test_a_bad_call_is_refused_while_it_is_traced(machine):
    with pytest.raises(kerndex.ArgumentError, match="b must have shape"):
        make_fx(lambda a: machine.lib.gemm(a, a), tracing_mode="fake")(machine.integers(8, 32))


def test_compiled_calls_write_their_outputs_in_place(machine, compiled):
    def add_and_norm(x, residual, out):
        return machine.lib.layernorm2d(x, residual=residual, residual_out=residual, out=out)

    x, residual = machine.integers(5, 64), machine.integers(5, 64)
    expected = add_and_norm(x, residual.clone(), torch.empty_like(x))
    out = torch.empty_like(x)
    same(compiled(add_and_norm)(x, residual, out), expected)
    same((out, residual), expected[:2])


def gemm_into_a_cache(lib, x, w, cache):
    lib.gemm(x, w, out=cache[8:16])


def groups_into_a_list(lib, x, w, cache):
    lib.grouped_gemm([x], [w], out=[cache[:8]])


def norm_in_place(lib, x, w, cache):
    lib.layernorm2d(x, residual=cache[:8], residual_out=cache[:8], out=x)


def norm_into_a_new_tensor(lib, x, w, cache):
    return lib.layernorm2d(x, residual=cache[:8], residual_out=cache[:8]).y


@pytest.mark.parametrize(
    "call", [gemm_into_a_cache, groups_into_a_list, norm_in_place, norm_into_a_new_tensor]
)
def test_inductor_copies_nothing_for_a_call_that_writes_in_place(machine, call):
    torch.compiler.reset()
    tensors = [machine.integers(rows, 32) for rows in (8, 32, 100)]
    twins = [tensor.clone() for tensor in tensors]
    graph = torch.compile(call, fullgraph=True, dynamic=call is gemm_into_a_cache)
    found, (code,) = run_and_get_code(graph, machine.lib, *tensors)
    same((found, tensors), (call(machine.lib, *twins), twins))
    # One op, and no buffer or kernel of inductor's own.
    body = re.sub("#.*", "", code.partition("def call(")[2].partition("return ")[0])
    assert len(re.findall(r"torch\.ops\.kerndex\.\w+_out\.default\(", body)) == 1
    assert not re.search("empty_strided|cpp_fused|triton_|copy_\\(|clone", body)


def test_an_output_whose_clone_inductor_drops_does_not_overwrite_the_input(machine):
    def twice(a, b):
        h = machine.lib.gemm(a, b)
        return machine.lib.gemm(h, b, out=h.clone())

    a, b = machine.integers(8, 32), machine.integers(32, 32)
    same(torch.compile(twice, fullgraph=True)(a, b), twice(a, b))


def test_the_ops_that_write_pass_opcheck(machine):
    x, residual, b = machine.integers(8, 32), machine.integers(8, 32), machine.integers(32, 32)
    for operator, tensors, named in [
        (torch.ops.kerndex.gemm_out, (x, b), {"out": residual}),
        (torch.ops.kerndex.layernorm2d_out, (x,), {"residual": x + 1, "residual_out": residual}),
    ]:
        torch.library.opcheck(operator.default, tensors, named | {"library": folder_of(machine)})


def test_an_output_starts_as_a_copy_of_its_initial_value(machine):
    (a, b), named = calls(machine)["grouped_gemm"]
    named["offsets"][-1], initial = 6, machine.full((8, 16), 7)
    named |= {"library": folder_of(machine)}
    for _ in range(2):
        found = torch.ops.kerndex.grouped_gemm.default(a, b, **named, initial_out=initial)
    assert (initial == 7).all()
    torch.ops.kerndex.grouped_gemm_out(a, b, **named, out=initial)
    same(found, initial)
    assert (found[6:] == 7).all()


def test_a_functors_scalars_reach_a_compiled_call(emulated):
    a, b, d = (torch.randint(-3, 4, (8, 8)).bfloat16() for _ in range(3))
    epilogue = kerndex.Functor("bilinear_relu", 0.5, -2)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def call(a, b, d):
        return emulated.gemm(a, b.T, ds=(d,), epilogue=epilogue)

    same(call(a, b, d), (product(a, b.T) / 2 - 2 * d).relu())


def test_a_compiled_call_names_a_bad_argument(machine, compiled):
    with pytest.raises(Exception, match="b must have shape"):
        compiled(lambda a, b: machine.lib.gemm(a, b))(*[machine.integers(8, 32)] * 2)


@pytest.mark.parametrize("way", ["plain", "out", "lists", "operator", "compiled", "compiled out"])
def test_asking_for_a_gradient_is_an_error(machine, compiled, way):
    lib, a, b = machine.lib, machine.integers(8, 32), machine.integers(32, 32)
    call = {
        "plain": lambda: lib.gemm(a, b),
        "out": lambda: lib.gemm(a, b, out=torch.empty_like(a)),
        "lists": lambda: lib.grouped_gemm([a], [b])[0],
        "operator": lambda: torch.ops.kerndex.grouped_gemm_lists(
            [a], [b], library=folder_of(machine)
        )[0],
        "compiled": compiled(lambda: lib.gemm(a, b)),
        "compiled out": compiled(lambda: lib.gemm(a, b, out=torch.empty_like(a))),
    }[way]
    # Once a call is remembered, it takes a shorter way.
    assert not call().requires_grad
    a.requires_grad_()
    with torch.no_grad():
        assert not call().requires_grad
    y = call()
    same(y.detach(), product(a.detach(), b))
    # With a way round the op, as in a residual block, the gradient would be silently wrong.
    with pytest.raises(kerndex.torch.GradientError, match="gemm is for inference"):
        (y + a).sum().backward()


def test_an_exported_program_finds_its_library_again(emulated, tmp_path):
    library = kerndex.load(emulated.native("emu-gfx942").path)
    model = kerndex.torch.Linear(8, 4, dtype=torch.bfloat16, library=library)
    x, gone = torch.randn(5, 8).bfloat16(), weakref.ref(library)
    expected = model(x)
    program = torch.export.export(model, (x[:3],), dynamic_shapes=({0: torch.export.Dim("m")},))
    torch.export.save(program, tmp_path / "model.pt2")
    del library, model.library
    gc.collect()
    assert gone() is None
    same(torch.export.load(tmp_path / "model.pt2").module()(x), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_each_op_is_captured_and_replayed_on_new_inputs(gpu, name):
    (tensors, options), operator = calls(gpu)[name], getattr(torch.ops.kerndex, name)
    graph, options = torch.cuda.CUDAGraph(), options | {"library": folder_of(gpu)}
    operator(*tensors, **options)
    with torch.cuda.graph(graph):
        result = operator(*tensors, **options)
    first = tensors[0][0] if name.endswith("_lists") else tensors[0]
    for _ in range(3):
        first.copy_(gpu.integers(*first.shape))
        graph.replay()
        same(result, operator(*tensors, **options))


@pytest.mark.gpu
def test_a_compiled_call_runs_on_its_tensors_device_and_the_current_stream(gpu):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    a, b, fresh = (gpu.integers(256, 256).to(device) for _ in range(3))
    call, stream = torch.compile(gpu.lib.gemm, fullgraph=True), torch.cuda.Stream(device)
    call(a, b)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        c = call(a.copy_(fresh), b)
    stream.synchronize()
    same(c, product(fresh, b))
