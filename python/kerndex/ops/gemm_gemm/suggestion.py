"""A manifest entry for a gemm_gemm that no instance takes."""

from kerndex.keys import Params
from kerndex.ops.gemm_gemm.config import DIMENSIONS
from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.pipeline.matrices import widest_vector
from kerndex.targets import Target


def suggest(problem: GemmGemm, target: Target) -> Params:
    """The keys of an instance for that `problem` and `target`."""
    types = {"a": problem.dtype, "c": problem.out_dtype}
    entry: Params = {"dtypes": types, "layouts": problem.layout}
    widths = {
        name: widest_vector(problem.tensor(name), problem.letter(name)) for name in DIMENSIONS
    }
    if target.family == "hopper" and min(widths.values()) == 8 and problem.n * problem.k:
        block = {"tile": "128x128x64", "waves": "2x1", "wave_tile": "64x128x16"}
        return entry | {"block": block}
    _, m, n, k = target.instructions[problem.dtype][-1]
    block = {"tile": "32x32x32", "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"}
    return entry | {"vector": widths, "block": block}
