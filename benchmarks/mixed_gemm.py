"""bf16 by narrow weights: int4 in groups of 128 against Marlin and Machete, and MXFP4 against int4.

Marlin and Machete come from vLLM. Without it, the peer is kerndex's own bf16 GEMM, as it is for
8-bit weights and for grouped GEMM. A gated int4 GEMM runs against a plain one and act_and_mul.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

import kerndex
from harness import Row, check_rows, library_from_command_line, print_family, race

SHAPES = [(m, n, k) for n, k in ((4096, 14336), (28672, 4096)) for m in (1, 16, 64, 256)]
FEW_SHAPES = [(m, 28672, 4096) for m in (16, 2048)]
GROUP, EXPERTS = 128, 8
# From x to x @ W.T, with a copy of the weights of its own.
Layer = Callable[[Any], Any]


def marlin(qweight: Any, scales: Any) -> Layer:
    ops, types = map(importlib.import_module, ("vllm._custom_ops", "vllm.scalar_type"))
    utils = importlib.import_module("vllm.model_executor.layers.quantization.utils.marlin_utils")
    k, n, none = 8 * len(qweight), qweight.shape[1], qweight.new_empty(0)
    weight = ops.gptq_marlin_repack(qweight, none, k, n, 4)
    permuted = utils.marlin_permute_scales(scales, k, n, GROUP)
    locks, kind = utils.marlin_make_workspace_new(qweight.device), types.scalar_types.uint4b8
    return lambda x: utils.apply_gptq_marlin_linear(
        x, weight, permuted, none, none, none, locks, kind, n, k, is_k_full=True
    )


def machete(qweight: Any, scales: Any) -> Layer:
    ops, types = map(importlib.import_module, ("vllm._custom_ops", "vllm.scalar_type"))
    kind, own = types.scalar_types.uint4b8, scales.clone()
    weight = ops.machete_prepack_B(qweight.T.contiguous().T, own.dtype, kind, own.dtype)
    return lambda x: ops.machete_mm(x, weight, kind, b_group_scales=own, b_group_size=GROUP)


def int4_tensors(n: int, k: int) -> dict[str, Any]:
    """A symmetric GPTQ layer, whose zero points are all 8."""
    words = torch.randint(0, 256, (k // 8, 4 * n), dtype=torch.uint8, device="cuda")
    return {
        "qweight": words.view(torch.int32),
        "scales": ((torch.rand(k // GROUP, n, device="cuda") + 0.5) / 64).bfloat16(),
        "qzeros": torch.full((k // GROUP, n // 8), 0x77777777, dtype=torch.int32, device="cuda"),
    }


def mxfp4_tensors(n: int, k: int) -> dict[str, Any]:
    return {
        "blocks": torch.randint(0, 256, (n, k // 32, 16), dtype=torch.uint8, device="cuda"),
        "scales": torch.randint(120, 124, (n, k // 32), dtype=torch.uint8, device="cuda"),
    }


def eight_bit_tensors(format: str, n: int, k: int) -> dict[str, Any]:
    values = (32 * torch.randn(n, k, device="cuda")).clamp(-127, 127)
    return {
        "weight": values.to(torch.int8 if format == "int8" else torch.float8_e4m3fn),
        "weight_scale": (torch.rand(n, device="cuda") + 0.5) / 64,
    }


def ours(lib: kerndex.Library, format: str, tensors: dict[str, Any], **options: Any) -> Layer:
    weight = kerndex.pack_weight(format, **tensors)
    return lambda x: lib.gemm(x, weight, **options)


def dense(lib: kerndex.Library, exact: Any) -> Layer:
    weight = exact.bfloat16().T
    return lambda x: lib.gemm(x, weight)


def product(weights: Any) -> Layer:
    return lambda x: x.float() @ weights.T


def raced(shape: tuple[int, int, int], exact: Layer, makers: dict[str, Callable[[], Layer]]) -> Row:
    """The first of the `makers` against the others. `exact` gives its result."""
    m, n, k = shape
    # So many copies of the weights that no call finds its own in the cache.
    copies = 3 * torch.cuda.get_device_properties(0).L2_cache_size // (n * k // 2) + 2
    sets = [{name: make() for name, make in makers.items()} for _ in range(copies)]
    x = torch.randn(m, k, device="cuda").bfloat16()
    first, *others = makers
    check_rows(sets[0][first](x), exact(x))

    def call(name: str) -> Callable[[Any], Any]:
        return lambda layers: layers[name](x)

    return race(f"{m}x{n}x{k}", call(first), {name: call(name) for name in others}, sets)


def int4(lib: kerndex.Library, shape: tuple[int, int, int]) -> Row:
    tensors = int4_tensors(*shape[1:])
    exact = kerndex.pack_weight("gptq", **tensors).dequantize()
    peers: dict[str, Callable[[], Layer]] = {"kerndex bf16": lambda: dense(lib, exact)}
    if importlib.util.find_spec("vllm") and lib.runnable_targets()[0] == "sm_90a":
        layer = tensors["qweight"], tensors["scales"]
        peers = {"Marlin": lambda: marlin(*layer), "Machete": lambda: machete(*layer)}
    return raced(shape, product(exact), {"int4": lambda: ours(lib, "gptq", tensors)} | peers)


def mxfp4(lib: kerndex.Library, shape: tuple[int, int, int]) -> Row:
    tensors, integers = mxfp4_tensors(*shape[1:]), int4_tensors(*shape[1:])
    makers = {
        "mxfp4": lambda: ours(lib, "mxfp4", tensors),
        "kerndex int4": lambda: ours(lib, "gptq", integers),
    }
    return raced(shape, product(kerndex.pack_weight("mxfp4", **tensors).dequantize()), makers)


def eight_bit(lib: kerndex.Library, format: str, shape: tuple[int, int, int]) -> Row:
    tensors = eight_bit_tensors(format, *shape[1:])
    exact = kerndex.pack_weight(format, **tensors).dequantize()
    makers = {format: lambda: ours(lib, format, tensors), "kerndex bf16": lambda: dense(lib, exact)}
    return raced(shape, product(exact), makers)


def gated(lib: kerndex.Library, shape: tuple[int, int, int]) -> Row:
    tensors = int4_tensors(*shape[1:])
    both = product(kerndex.pack_weight("gptq", **tensors).dequantize())

    def exact(x: Any) -> Any:
        gate, up = both(x).chunk(2, -1)
        return torch.nn.functional.silu(gate) * up

    def apart() -> Layer:
        plain = ours(lib, "gptq", tensors)
        return lambda x: lib.act_and_mul(plain(x))

    makers = {
        "gated": lambda: ours(lib, "gptq", tensors, gated=True, activation="silu"),
        "gemm and act_and_mul": apart,
    }
    return raced(shape, exact, makers)


def grouped(lib: kerndex.Library, shape: tuple[int, int, int]) -> Row:
    """The shape's M and N are dealt evenly to the experts."""
    m, n, k = shape
    each = [int4_tensors(n // EXPERTS, k) for _ in range(EXPERTS)]
    tensors: dict[str, Any] = {name: torch.stack([own[name] for own in each]) for name in each[0]}
    weights = kerndex.pack_weight("gptq", **tensors).dequantize()
    ends = torch.arange(1, EXPERTS + 1, dtype=torch.int32, device="cuda") * (m // EXPERTS)

    def exact(x: Any) -> Any:
        return (x.float().unflatten(0, (EXPERTS, -1)) @ weights.mT).flatten(0, 1)

    def layer(b: Any) -> Layer:
        return lambda x: lib.grouped_gemm(x, b, offsets=ends)

    makers = {
        "int4": lambda: layer(kerndex.pack_weight("gptq", **tensors)),
        "kerndex bf16": lambda: layer(weights.bfloat16().mT),
    }
    return raced(shape, exact, makers)


def main(lib: kerndex.Library) -> None:
    print_family("gemm-int4", (int4(lib, shape) for shape in SHAPES))
    print_family("gemm-mxfp4", (mxfp4(lib, shape) for shape in SHAPES))
    for format in ("int8", "fp8"):
        print_family(f"gemm-{format}-weights", (eight_bit(lib, format, own) for own in FEW_SHAPES))
    print_family("gemm-int4-gated", (gated(lib, shape) for shape in FEW_SHAPES))
    print_family("grouped-int4", (grouped(lib, shape) for shape in FEW_SHAPES))


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
