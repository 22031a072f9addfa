"""Counts the instructions of the AMD kernels that served models use, as Markdown.

    python benchmarks/amd_counts.py [--target gfx942] [--only PART ...]
    python benchmarks/amd_counts.py --loops [MANIFEST] [--match REGEX]

Each row is of the shipped instance that selection picks for its problem. --loops instead lists
every matrix loop of every instance with vector loads. Nothing needs a card.
"""

import argparse
import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import kerndex
from amd_trace import trace
from kerndex.build import build
from kerndex.build.amd_listing import MATRIX, Counts, Kernel, count, listing
from kerndex.config import Run
from kerndex.dtypes import DTYPES
from kerndex.manifest import manifest_text, read_manifests
from kerndex.ops import op_named
from kerndex.ops.gemm.tiling import Tiling
from kerndex.targets import EMULATED, TARGETS

CACHE = Path(os.environ.get("KERNDEX_CACHE") or "build/cache").resolve()
FP8 = {"gfx942": "fp8_fnuz", "gfx950": "fp8"}
OBSERVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
# N and K of Llama 3's layers.
LLAMA_LAYERS = {
    "8B QKV": (6144, 4096),
    "8B output": (4096, 4096),
    "8B gate and up": (28672, 4096),
    "8B down": (4096, 14336),
    "70B QKV": (10240, 8192),
    "70B output": (8192, 8192),
    "70B gate and up": (57344, 8192),
    "70B down": (8192, 28672),
}
# Of memory under load: an assumed round figure.
LATENCY_MICROSECONDS = 1
Row = Sequence[object]


@cache
def kernels_of(instance: kerndex.Instance) -> dict[str, Kernel]:
    text = listing(instance, CACHE)
    return {name: Kernel(text, symbol) for name, symbol in instance.kernels.items()}


def work_of(loop: list[str]) -> float:
    """Its matrix instructions. A deeper one of gfx950 counts as those of gfx942 it replaces."""
    work = 0.0
    for line in loop:
        if line.startswith(MATRIX) and (shape := re.search(r"_(\d+)x\d+x(\d+)_?(\w*)", line)):
            depth = (512 if "8" in shape[3] else 256) // int(shape[1])
            work += max(int(shape[2]) / depth, 1) if line.startswith("v_mfma") else 1
    return work


def loop_rows(label: str, instance: kerndex.Instance) -> Iterator[Row]:
    for name, kernel in kernels_of(instance).items():
        for loop in kernel.loops:
            found = count(loop, repeats=True)
            names = {line.split()[0] for line in loop if line.startswith(MATRIX)}
            yield (
                *(instance.target, f"{label}, {name}", instance.params["tile"]),
                f"{found.matrix} {', '.join(f'`{name}`' for name in sorted(names))}",
                f"{found.instructions / work_of(loop):.1f}",
                *(found.loads, found.narrow_loads, found.drains, kernel.waves_per_simd),
            )


def executed(instance: kerndex.Instance, *tensors: Any, **options: Any) -> Counts:
    """What the main kernel's first wave executes outside its matrix loops, in a call of its op.

    The emulator runs the call, and shows the launch's arguments.
    """
    kernel, target = kernels_of(instance)["main"], EMULATED + instance.target
    traces: list[list[int]] = []
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "one.yaml")
        entry = {"targets": instance.target} | instance.params
        manifest.write_text(manifest_text(instance.op, [entry]))
        build(manifest, targets=[target], out=folder, cache=CACHE)
        library = kerndex.load(folder)
        api = library.native(target).api
        main = ctypes.cast(api[instance.id], ctypes.c_void_p).value

        def observe(launched: int, arguments: int) -> None:
            if launched == main:
                traces.append(trace(kernel, arguments))

        observer = OBSERVER(observe)
        api.kdx_emulate_observe(observer)
        try:
            getattr(library, instance.op)(*tensors, **options, target=target, instance=instance.id)
        finally:
            api.kdx_emulate_observe(None)
    (places,) = traces
    return count(kernel.outside_loops(places))


def ones(dtype: str, *shape: int) -> Any:
    return np.ones(shape, DTYPES[dtype].numpy)


def chosen(problem: Any, target: str) -> kerndex.Instance:
    return shipped().select(problem, target).instance


def blocks(target: str) -> Iterator[Row]:
    problem = kerndex.Gemm(
        4096, 7168, 7168, FP8[target], out_dtype="bf16", a_scale="block", b_scale="block"
    )
    yield from loop_rows("Block-scaled GEMM, M = 4,096", chosen(problem, target))


def deepseek(tokens: int, target: str, intermediate: int = 256, **scales: Any) -> kerndex.FusedMoe:
    """DeepSeek-V3's experts, under eight-way tensor parallelism."""
    shape = tokens, 7168, intermediate, 256, 8
    return kerndex.FusedMoe(*shape, FP8[target], out_dtype="bf16", block_scales=True, **scales)


def moe(target: str) -> Iterator[Row]:
    halves = dict.fromkeys(("a_scale", "g_scale", "d_scale"), "bf16")
    for label, problem in {
        **{f"{tokens:,} tokens": deepseek(tokens, target) for tokens in (4096, 1024, 512, 16)},
        "4,096 tokens, I = 2,048": deepseek(4096, target, 2048),
        "4,096 tokens, I = 1,344, bf16 scales": deepseek(4096, target, 1344, **halves),
        "16 tokens, I = 1,344, bf16 scales": deepseek(16, target, 1344, **halves),
    }.items():
        yield from loop_rows(f"Block-scaled MoE, {label}", chosen(problem, target))


def epilogue(target: str) -> Iterator[Row]:
    """Against the plain f16 GEMM, so bf16 results also pay for gfx942's rounding in software."""
    scales = {"a_scale": ones("f32", 256, 1), "b_scale": ones("f32", 1, 256)}
    baseline = None
    for dtype, name, fusions in (
        ("f16", "plain", {}),
        ("f16", "a bias", {"bias": ones("f16", 256)}),
        ("bf16", "plain", {}),
        (FP8[target], "row and column scales", scales),
        (FP8[target], "those and a bias", scales | {"bias": ones("bf16", 256)}),
    ):
        instance = next(
            i
            for i in shipped().instances("gemm", target)
            if (i.dtype, i.config.tile[:2], i.config.layouts) == (dtype, (256, 256), "rcr")
            if i.params["specialization"] == "MNKPadding" and i.config.dtypes.c in ("f16", "bf16")
        )
        c = instance.config
        a, out = ones(dtype, 256, 8 * c.tile.k), ones(c.dtypes.c, 256, 256)
        found = executed(instance, a, a.T, out=out, k_batch=1, **fusions)
        baseline = baseline or found.instructions
        yield (
            *(target, f"{dtype} to {c.dtypes.c}, {c.tile}, {name}", found.instructions),
            *(found.instructions - baseline, found.narrow_loads, found.drains),
        )


def norm(target: str) -> Iterator[Row]:
    for n in (4096, 8192):
        for quant in (None, FP8[target]):
            instance = chosen(kerndex.RmsNorm2d(4096, n, "bf16", quant=quant), target)
            found = executed(instance, ones("bf16", 4, n), ones("bf16", n), quant=quant)
            c = instance.config
            elements = c.tile.m * n / c.threads
            waves = kernels_of(instance)["main"].waves_per_simd
            an_element = f"{found.instructions / elements:.1f}"
            yield (
                target,
                f"N = {n:,}, to {quant or 'bf16'}",
                f"{elements:g}",
                an_element,
                found.drains,
                waves,
            )


def decoding(problem: kerndex.Gemm, target: str) -> tuple[str, int, float, float]:
    """The tile, the launches, the blocks a CU, and the KiB of weights in flight on the idlest."""
    choice = shipped().select(problem, target)
    c, kernel = choice.instance.config, kernels_of(choice.instance)["main"]
    units = TARGETS[target].compute_units
    tiling = Tiling(c, op_named("gemm").encode(problem), Run(choice.k_batch, units))
    resident = min(tiling.items // units, 4 * 64 * (kernel.waves_per_simd or 1) // c.threads)
    found = count(kernel.main_loop(), repeats=True)
    # Loads of 4 bytes are scales. Of those of 16, A's share comes from L2.
    wide = 16 * (found.loads - found.narrow_loads)
    in_flight = found.bytes_in_flight * c.threads * wide / (wide + 4 * found.narrow_loads)
    weights = c.tile.n / (c.tile.m + c.tile.n) / (2 if tiling.halved else 1)
    return (
        choice.instance.params["tile"],
        1 + tiling.split_k_in_workspace,
        tiling.items / units,
        resident * in_flight * weights / 1024,
    )


def small(target: str) -> Iterator[Row]:
    card, fp8 = TARGETS[target], {"dtype": FP8[target], "out_dtype": "bf16"}
    needed = card.terabytes_a_second * 1e6 * LATENCY_MICROSECONDS / card.compute_units / 1024
    kinds: dict[str, dict[str, Any]] = {
        "bf16": {"dtype": "bf16"},
        "fp8": fp8 | {"a_scale": "row", "b_scale": "column"},
        "fp8 by block": fp8 | {"a_scale": "block", "b_scale": "block"},
    }
    for (layer, (n, k)), (kind, options) in product(LLAMA_LAYERS.items(), kinds.items()):
        found = [decoding(kerndex.Gemm(m, n, k, **options), target) for m in range(1, 17)]
        tiles, launches, launched, in_flight = zip(*found, strict=True)
        yield (
            *(target, f"{layer}, {n} x {k}, {kind}", ", ".join(sorted(set(tiles))), max(launches)),
            *(f"{min(launched):.2f}", f"{min(in_flight):.0f}", f"{needed:.0f}"),
        )


def workspace(target: str) -> Iterator[Row]:
    size = shipped().select(deepseek(4096, target), target).workspace_bytes
    yield target, "DeepSeek's shape, 4,096 tokens", round(size / 1e6)


def every_loop(instances: Sequence[kerndex.Instance]) -> Iterator[Row]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for rows in pool.map(lambda instance: list(loop_rows(instance.id, instance)), instances):
            yield from rows


def is_tuned(instance: kerndex.Instance) -> bool:
    """Whether it loads its operands as vectors. The others exist to take any stride."""
    vector = instance.params.get("vector")
    widths = vector if isinstance(vector, dict) else {"all": vector}
    return all(width != 1 for name, width in widths.items() if name != "c")


def print_table(headings: str, rows: Iterator[Row]) -> None:
    print(f"\n| {headings} |\n{'|---' * (headings.count('|') + 1)}|")
    for row in rows:
        print(
            f"| {' | '.join(f'{x:,}' if isinstance(x, int) else str(x) for x in row)} |", flush=True
        )


shipped = cache(kerndex.ManifestRegistry)
LOOPS = (
    "Target | Loop | Tile | Matrix instructions | Instructions an MFMA | Loads | Narrow loads | "
    "Drains | Waves a SIMD"
)
TABLES = {
    LOOPS: (blocks, moe),
    "Target | GEMM | Instructions outside the loop | More than plain f16 | Narrow loads | Drains": (
        epilogue,
    ),
    "Target | rmsnorm2d | Elements a lane | Instructions an element | Drains | Waves a SIMD": (
        norm,
    ),
    "Target | Llama 3, the worst of M = 1 to 16 | Tile | Launches | Blocks a CU | "
    "KiB of weights in flight on the idlest CU | KiB needed": (small,),
    "Target | MoE | MB of workspace": (workspace,),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [part.__name__ for parts in TABLES.values() for part in parts]
    parser.add_argument("--target", nargs="+", default=list(FP8))
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--loops", nargs="?", const="", metavar="MANIFEST")
    parser.add_argument("--match", default="", help="with --loops, a pattern that ids must contain")
    options = parser.parse_args()
    if options.loops is not None:
        instances = [
            instance
            for instance in read_manifests(options.loops or None)
            if instance.target in options.target and "wave_tile" in instance.params
            if is_tuned(instance)
            if re.search(options.match, instance.id)
        ]
        return print_table(LOOPS, every_loop(instances))
    if set(options.target) - set(FP8):
        parser.error(f"without --loops, the targets are {' and '.join(FP8)}")
    for headings, parts in TABLES.items():
        if wanted := [part for part in parts if part.__name__ in options.only]:
            rows = (row for part in wanted for target in options.target for row in part(target))
            print_table(headings, rows)
    return None


if __name__ == "__main__":
    main()
