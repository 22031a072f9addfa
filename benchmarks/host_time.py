"""The host's time for a repeated call of one small kernel, beside a bare launch from C."""

import ctypes
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import kerndex
from harness import check_rows, library_from_command_line
from kerndex.bench.timing import host_microseconds
from kerndex.build import toolchain
from kerndex.resources import REGISTRY

Call = Callable[[], torch.Tensor]
# Makes CALLS calls, which are too few to fill the launch queue.
Loop = Callable[[], object]
M, N, K, CALLS = 64, 64, 256, 200
LOOPS = """
#include <kerndex.h>

__global__ void nothing() {}

extern "C" int launch_nothing(int calls) {
  while (calls--) nothing<<<1, 32>>>();
  return cudaGetLastError();
}

static kdx_plan* plan;

extern "C" int prepare(const char* folder, const char* problem) {
  kdx_library* library;
  if (kdx_open(folder, NULL, 0, &library, NULL)) return 1;
  return kdx_plan_create(library, problem, &plan, NULL);
}

extern "C" int launch_plan(int calls, void* a, void* b, void* out) {
  const kdx_tensor tensors[] = {{"a", a}, {"b", b}, {"out", out}};
  int status = 0;
  while (calls--) status |= kdx_plan_launch(plan, tensors, 3, NULL, 0, NULL, NULL);
  return status;
}
"""


def compiled_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "loops.cu"), Path(scratch, "loops.so")
        source.write_text(LOOPS)
        flags = ("-O2", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", f"-I{REGISTRY}/include")
        toolchain.nvcc().run(*flags, source, "-o", library, "-ldl")
        return ctypes.CDLL(str(library))


def from_c(lib: kerndex.Library, *tensors: torch.Tensor) -> dict[str, Loop]:
    loops, addresses = compiled_loops(), [ctypes.c_void_p(own.data_ptr()) for own in tensors]
    folder, problem = (
        lib.native("sm_90a").path.parent,
        f"gemm m={M} n={N} k={K} dtype=bf16 k_batch=1",
    )
    if (
        loops.prepare(bytes(folder), problem.encode())
        or loops.launch_plan(1, *addresses)
        or loops.launch_nothing(1)
    ):
        raise SystemExit("a launch from C failed")
    return {
        "an empty kernel, from C": lambda: loops.launch_nothing(CALLS),
        "kdx_plan_launch, from C": lambda: loops.launch_plan(CALLS, *addresses),
    }


def repeat(call: Call) -> None:
    for _ in range(CALLS):
        call()


def main(lib: kerndex.Library) -> None:
    a, w, out = (
        torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for shape in ((M, K), (N, K), (M, N))
    )
    b, plan = w.T, lib.plan(kerndex.Gemm(M, N, K, "bf16"), k_batch=1)
    calls: dict[str, Call] = {
        "plan(out=)": lambda: plan(a, b, out=out),
        "lib.gemm(out=)": lambda: lib.gemm(a, b, out=out),
        "torch.mm(out=)": lambda: torch.mm(a, b, out=out),
        "lib.gemm": lambda: lib.gemm(a, b),
        "torch.mm": lambda: torch.mm(a, b),
    }
    for call in [*calls.values()] * 2:
        out.zero_()
        check_rows(call(), a.float() @ b.float())
    loops = from_c(lib, a, b, out) if "sm_90a" in lib.runnable_targets() else {}
    loops |= {name: partial(repeat, call) for name, call in calls.items()}
    times = {name: time / CALLS for name, time in host_microseconds(loops).items()}
    first = next(iter(times))
    print(f"\n| Host time a call | µs | Of {first} | Of torch.mm(out=) |\n|---|---|---|---|")
    for name, time in times.items():
        ratios = f"{time / times[first]:.2f} | {time / times['torch.mm(out=)']:.2f}"
        print(f"| {name} | {time:.2f} | {ratios} |")


if __name__ == "__main__":
    main(library_from_command_line(__doc__))
