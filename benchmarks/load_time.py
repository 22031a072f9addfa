"""The share of loading time that goes to checking that libraries are whole. Needs no GPU.

    python benchmarks/load_time.py [FOLDER]

Each figure is a median over new processes, with the files in the page cache.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from kerndex.build import toolchain
from kerndex.catalog import read_catalog
from kerndex.dispatch.loading import library_files
from kerndex.resources import REGISTRY

REPEATS = 9
# Each prints the seconds of a whole load, and then of the check alone.
FROM_PYTHON = """
import pathlib, sys, time
import kerndex
from kerndex.checksum import checked_catalog
load, file = kerndex.load, pathlib.Path(sys.argv[1])
start = time.perf_counter()
load(file).runnable_targets()
loaded = time.perf_counter()
checked_catalog(file.read_bytes())
print(loaded - start, time.perf_counter() - loaded)
"""
FROM_C = """
#include <kerndex.h>
#include <time.h>
static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}
int main(int count, char** words) {
  kdx_library* library;
  const double start = now();
  if (kdx_open(words[1], words[2], 0, &library, NULL)) return 1;
  const double loaded = now();
  if (kdx_inline_flaw(words[3])) return 1;
  printf("%f %f", loaded - start, now() - loaded);
}
"""


def cells(*command: str | Path) -> str:
    """The load, the check and its share, as `command` times them."""
    runs = [subprocess.check_output(command).split() for _ in range(REPEATS)]
    load, check = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    return f"{load * 1e3:.1f} | {check * 1e3:.1f} | {check / load:.0%}"


def main() -> None:
    """Prints a table, with two rows for each library."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="build", type=Path)
    files = library_files(parser.parse_args().folder)
    print("| Library | Instances | MB | From | Load, ms | Check, ms | Share |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        source, program = Path(scratch, "load.c"), Path(scratch, "load")
        source.write_text(FROM_C)
        flags = "-x", "c", "-O2", f"-I{REGISTRY / 'include'}"
        toolchain.host_compiler().run(*flags, source, "-o", program, "-ldl")
        for file in files:
            catalog = read_catalog(file)
            target = catalog.target.name
            head = f"| {target} | {len(catalog.instances)} | {file.stat().st_size / 1e6:.1f}"
            print(f"{head} | Python | {cells(sys.executable, '-c', FROM_PYTHON, file)} |")
            print(f"{head} | C | {cells(program, file.parent, target, file)} |")


if __name__ == "__main__":
    main()
