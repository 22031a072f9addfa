"""What can be told of the AMD GEMM kernels without a card, as Markdown.

    python benchmarks/amd_code.py [--quick] [--mca PROGRAM]

The cycles column needs llvm-mca, of LLVM 20 or later. --quick leaves out the second table, which
compiles each distinct tuned loop that ships, for its card and for the emulator.
"""

import argparse
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kerndex
from amd_banks import GENERATIONS, loop_cycles, tuned_loops
from kerndex.build.amd_listing import MATRIX, Kernel, is_direct_load, listing
from kerndex.manifest import read_manifests

CACHE = Path(os.environ.get("KERNDEX_CACHE") or "build/cache").resolve()
SHOWN = (
    ("gfx942", "f16", "rcr", "256x256x32"),
    ("gfx942", "f16", "rrr", "256x256x32"),
    ("gfx950", "f16", "rcr", "256x256x64"),
    ("gfx950", "fp8", "rcr", "256x256x128"),
)
ITERATIONS = 100


def mca_cycles(program: str | None, target: str, loop: list[str]) -> str:
    if program is None:
        return "no llvm-mca"
    # It takes straight-line code.
    text = "\n".join(line for line in loop if not line.startswith(("s_branch", "s_cbranch")))
    flags = ("-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}", f"-iterations={ITERATIONS}")
    done = subprocess.run([program, *flags], input=text, capture_output=True, text=True)
    if "is not a recognized processor" in done.stderr:
        return "llvm-mca is too old"
    if not (total := re.search(r"Total Cycles: +(\d+)", done.stdout)):
        raise SystemExit(f"{program} failed: {done.stderr}")
    return f"{int(total[1]) / ITERATIONS:.0f}"


def loop_row(instance: kerndex.Instance, mca: str | None) -> str:
    c, loop = instance.config, Kernel(listing(instance, CACHE), instance.id).main_loop()
    multiplies = [line.split()[0] for line in loop if line.startswith(MATRIX)]
    loads = [
        line.split()[0] + " lds" * is_direct_load(line)
        for line in loop
        if re.match("(buffer|global|flat|scratch)_load", line)
    ]
    cells = (
        f"{instance.target} {instance.dtype} {c.layouts} {c.tile}",
        *(
            ", ".join(f"{names.count(name)} `{name}`" for name in sorted(set(names)))
            for names in (multiplies, loads)
        ),
        f"{(len(loop) - len(multiplies)) * 32 / c.tile.k:g}",
        mca_cycles(mca, instance.target, loop),
    )
    return f"| {' | '.join(cells)} |"


def print_main_loops(mca: str | None) -> None:
    shipped = {
        (i.target, i.dtype, i.params["layouts"], i.params["tile"]): i
        for i in read_manifests()
        if i.op == "gemm" and i.params["specialization"] == "MNKPadding"
        if i.params["dtypes"]["c"] != "f32"
    }
    print(
        "| Main loop | Matrix instructions | Global loads | Others for each 32 of K | "
        "llvm-mca cycles |\n|---|---|---|---|---|"
    )
    for shown in SHOWN:
        print(loop_row(shipped[shown], mca))


def print_every_loop() -> None:
    loops = tuned_loops()
    cycles = loop_cycles(loops)
    print(
        "\n| Target | Tuned loops | With direct loads | LDS cycles | From bank conflicts | "
        "Barriers "
        "| Without their wait | Loops that spill |\n" + "|---" * 8 + "|"
    )
    for target in GENERATIONS:
        own = [instance for instance in loops if instance.target == target]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            texts = list(pool.map(lambda instance: listing(instance, CACHE), own))
        kernels = [Kernel(text, instance.id) for text, instance in zip(texts, own, strict=True)]
        counted = [found for one, found in cycles.items() if one.config.target.name == target]
        cells = (
            len(own),
            sum(any(map(is_direct_load, kernel.instructions)) for kernel in kernels),
            sum(found.needed for found in counted),
            sum(found.conflicts for found in counted),
            sum(len(kernel.barriers) for kernel in kernels),
            sum(len(kernel.early_barriers()) for kernel in kernels),
            sum(bool(re.search(r"; ScratchSize: [1-9]", text)) for text in texts),
        )
        print(f"| {target} | {' | '.join(f'{cell:,}' for cell in cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--mca", default=shutil.which("llvm-mca-22") or shutil.which("llvm-mca"))
    options = parser.parse_args()
    print_main_loops(options.mca)
    if not options.quick:
        print_every_loop()
