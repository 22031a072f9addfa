"""lib.layernorm2d and lib.rmsnorm2d in bf16, against the faster of eager and compiled PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race
from kerndex.bench.timing import device_microseconds, tensor_sets
from kerndex.ops import op_of

EPS = 1e-5
# M, N, and whether a residual is added and stored and the result quantised to int8.
SHAPES = [
    (32768, 768, False),
    (16384, 4096, False),
    (4096, 16384, False),
    (512, 131072, False),
    (32, 4096, False),
    (8192, 4099, False),
    (16384, 4096, True),
    (4096, 16384, True),
]


def normalize(x: Any, gamma: Any, beta: Any = None) -> Any:
    if beta is None:
        return F.rms_norm(x, x.shape[-1:], gamma, EPS)
    return F.layer_norm(x, x.shape[-1:], gamma, beta, EPS)


def add_and_quantize(x: Any, residual: Any, gamma: Any, beta: Any = None) -> tuple[Any, Any, Any]:
    total = x.float() + residual.float()
    z = normalize(total, gamma.float(), None if beta is None else beta.float())
    scale = z.abs().amax(-1, keepdim=True) / 127
    return (z / scale).round().to(torch.int8), total.to(x.dtype), scale


def bytes_per_microsecond() -> float:
    """Of an elementwise kernel: a captured copy is slower."""
    pairs = [torch.randn(2, 1 << 27, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
    time = device_microseconds({"negate": lambda pair: torch.neg(pair[0], out=pair[1])}, pairs)
    return float(pairs[0].nbytes / time["negate"])


def measure(lib: kerndex.Library, kind: Any, m: int, n: int, fused: bool, bandwidth: float) -> Row:
    fusions: dict[str, Any] = {"store_residual": True, "quant": "int8"} if fused else {}
    problem = kind(m, n, "bf16", EPS, residual=fused, **fusions)
    op = op_of(problem)
    sets = [
        {
            name: tensor[0] if tensor.ndim == 3 else tensor
            for name, tensor in tensors.items()
            if name not in op.outputs
        }
        for tensors in tensor_sets(op.layouts(problem))
    ]
    # Each set keeps its last result, as a model would. A freed one would be rewritten in the cache.
    results: dict[int, Any] = {}

    def keeping(function: Any, **options: Any) -> Any:
        return lambda inputs: results.__setitem__(id(inputs), function(**inputs, **options))

    call = getattr(lib, op.name)
    found, wide = (
        call(**sets[0], **fusions),
        {name: tensor.float() for name, tensor in sets[0].items()},
    )
    if fused:
        wide["x"] += wide.pop("residual")
        check_rows(found.residual, wide["x"])
        check_rows(found.y * found.y_scale[:, None], normalize(**wide), tolerance=2**-4)
    else:
        check_rows(found.y, normalize(**wide))

    eager = add_and_quantize if fused else normalize
    torch.compiler.reset()
    peers = {"eager": keeping(eager), "torch.compile": keeping(torch.compile(eager, dynamic=False))}
    row = race(f"{'add+int8 ' * fused}{m}x{n}", keeping(call, **fusions), peers, sets)
    share = m * n * (7 if fused else 4) / row.ours / bandwidth
    return row._replace(note=f"{share:.0%} of bandwidth")


def main(lib: kerndex.Library) -> None:
    bandwidth = bytes_per_microsecond()
    print(f"\nmeasured bandwidth: {bandwidth / 1e6:.2f} TB/s")
    for family, kind in (("layernorm", kerndex.LayerNorm2d), ("rmsnorm", kerndex.RmsNorm2d)):
        print_family(family, (measure(lib, kind, *shape, bandwidth) for shape in SHAPES))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
