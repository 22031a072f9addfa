"""Users' ops in PyTorch. A project changes its process, so these run in one of their own."""

import shutil

from support.building import CACHE, ROOT, run_python, written

SHAPES_ONLY = '''

from kerndex.extend import Extent


class Stack(Problem):
    """Has only outputs' shapes to offer: each is computed in another way."""

    dtype = DataType()
    copies = Extent(default=1, option=True)
    longest = Extent(default=0)
    x = In("*m n", dtype)
    doubled = Out("*m 2*n", dtype)
    blocks = Out("m/128 copies", "f32")
    with_square = Switch()
    square = Out("longest longest", dtype, when=with_square)

    @classmethod
    def infer(cls, values, tensors):
        values["longest"] = max(values["m"], values["n"])


class StackOp(HalvesOp):
    name = "stack"
    problem = Stack


OPS += (StackOp(),)
'''
SCRIPT = """
import re, pytest, torch, kerndex, kerndex.cli, kerndex.torch
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx

assert kerndex.cli.main("build --project . --target emu-gfx942".split()) == 0
lib = kerndex.load()
x, slots, cache = torch.arange(6.0).view(2, 3), torch.tensor([4, 1]), torch.ones(50, 3)

# A tensor that is updated in place is declared so, and inductor copies nothing.
append = torch.compile(lambda *tensors: lib.scatter(*tensors, mode="add"), fullgraph=True)
found, (code,) = run_and_get_code(append, x, slots, cache)
assert found is cache and torch.equal(cache, torch.ones(50, 3).index_add(0, slots, x))
body = re.sub("#.*", "", code.partition("def call(")[2].partition("return ")[0])
assert "kerndex.scatter.default(" in body and not re.search("empty_strided|cpp_fused", body)
torch.library.opcheck(torch.ops.kerndex.scatter.default, (x, slots, cache), {"library": "build"})

for _ in range(2):
    loss = (torch.ones(3, requires_grad=True) * cache).sum()
    lib.scatter(x, slots, cache)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
with pytest.raises(kerndex.torch.GradientError):
    lib.scatter(x.clone().requires_grad_(), slots, cache).sum().backward()

# x is [*m, 2*n] and out [*m, n], and one graph serves every size.
halves = torch.compile(lib.halves, fullgraph=True, dynamic=True, backend="aot_eager")
for shape, stance in [((3, 5, 8), "default"), ((7, 2, 22), "fail_on_recompile")]:
    with torch.compiler.set_stance(stance):
        rows = torch.randn(shape)
        assert torch.equal(halves(rows).out, torch.mul(*rows.chunk(2, -1)))


def traced_shapes(**options):
    call = lambda x, y: lib.stack(x, copies=y.shape[0], **options)
    graph = make_fx(call, tracing_mode="symbolic")(torch.ones(3, 50, 7), torch.ones(4))
    (node,) = graph.graph.find_nodes(op="call_function", target=torch.ops.kerndex.stack.default)
    return [each.shape for each in node.meta["val"] if each is not None]


(a, b, twice_n), (blocks, copies) = traced_shapes()
values = [{a.node.expr: 10, b.node.expr: 100}, dict.fromkeys(twice_n.node.expr.free_symbols, 9)]
assert (blocks.node.expr.subs(values[0]), twice_n.node.expr.subs(values[1])) == (8, 18)
assert copies.node.expr.is_symbol
assert traced_shapes(with_square=True) == [(3, 50, 14), (2, 4), (150, 150)]
"""


def test_a_users_op_is_compiled_from_its_signature(tmp_path):
    project = shutil.copytree(ROOT / "tests/extend/features", tmp_path / "features")
    written(project / "kernels.py", (project / "kernels.py").read_text() + SHAPES_ONLY)
    done = run_python("-c", SCRIPT, cwd=project, environment={"KERNDEX_CACHE": str(CACHE)})
    assert done.returncode == 0, done.stderr[-4000:]
