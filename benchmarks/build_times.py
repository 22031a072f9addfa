"""How long builds take: one tuned instance, and 2,000 with nothing to do. Needs no GPU."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kerndex.build.sources import kernel_source
from kerndex.build.toolchain import kernel_recipe
from kerndex.manifest import read_manifests, read_text
from kerndex.targets import TARGETS

TARGET = TARGETS["gfx942"]
MANY = """\
version: 1
op: gemm
instances:
  targets: gfx942
  dtypes: [f16, bf16, f32, {a: [f16, bf16], c: f32}]
  layouts: [rcr, rrr, crr, ccr]
  specialization: [Default, MPadding, NPadding, KPadding, MNKPadding]
  tile: [16x16x16, 16x32x16, 32x16x16, 32x32x16, 16x16x32]
  waves: 1x1
  wave_tile: 16x16x16
  stages: [1, 2]
  epilogue: [none, bias_activation]
"""


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(folder: Path) -> None:
    wanted = "gemm_gfx942_f16_f16_f32_f16_rcr_Default_t256x256x32"
    tuned = next(instance for instance in read_manifests() if instance.id.startswith(wanted))
    source = folder / "tuned.hip"
    source.write_text(kernel_source(tuned, TARGET))
    compiling = seconds(lambda: kernel_recipe(TARGET).compile(source, folder / "tuned.hsaco"))
    print(f"{compiling:6.2f} s  {tuned.id}, from source to code object")

    (folder / "many.yaml").write_text(MANY)
    command = [sys.executable, "-m", "kerndex", "build", "many.yaml", "--target", TARGET.name]

    def build() -> None:
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    print(f"{seconds(build, 1):6.2f} s  kerndex build of {len(read_text(MANY))} small instances")
    print(f"{seconds(build):6.2f} s  the same again, with nothing to do")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
