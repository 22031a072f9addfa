"""Builds demo.yaml, shows the choice for a layer of Llama 70B, runs it and checks the result."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import kerndex
from kerndex.build import build, default_targets

OUT = "build/demo"
TARGETS = ["gfx942", "emu-gfx942"]
# The QKV projection of one of eight tensor-parallel ranks, for 16 tokens.
PROBLEM = kerndex.Gemm(m=16, n=1280, k=8192, dtype="bf16", layout="rcr")


def build_for(targets: list[str]) -> None:
    for library in build(Path(__file__).with_suffix(".yaml"), targets=targets, out=OUT):
        print("built", library)


def main() -> int:
    build_for(TARGETS)
    try:
        for target in set(default_targets()) - set(TARGETS):
            build_for([target])
    except kerndex.BuildError as reason:
        print(f"not building for this machine's GPU: {reason}", file=sys.stderr)
    lib = kerndex.load(OUT)
    print(f"\n{lib.explain(PROBLEM, target='gfx942')}\n")

    random = np.random.default_rng(0)
    x = random.standard_normal((PROBLEM.m, PROBLEM.k)).astype(ml_dtypes.bfloat16)
    weight = random.standard_normal((PROBLEM.n, PROBLEM.k)).astype(ml_dtypes.bfloat16)
    target = lib.runnable_targets()[0]
    if target.startswith("emu-"):
        y = lib.gemm(x, weight.T)
    else:
        place = lib.place_for(target)
        y = lib.gemm(kerndex.to_device(x, place), kerndex.to_device(weight.T, place)).to_host()

    exact = x.astype(np.float64) @ weight.T.astype(np.float64)
    error = np.linalg.norm(y.astype(np.float64) - exact, axis=1) / np.linalg.norm(exact, axis=1)
    right = bool(error.max() < 2**-8)
    print(f"ran on {target}: {'right' if right else 'WRONG'}")
    print(f"the worst row is off by {error.max():.1e} of its norm; rounding to bf16 allows 3.9e-03")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
