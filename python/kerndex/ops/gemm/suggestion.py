"""A manifest entry for a GEMM that no instance takes."""

from kerndex.dtypes import bits_of, bytes_of, elements_in
from kerndex.keys import Params
from kerndex.limits import WINDOW_BYTES
from kerndex.ops.gemm.config import DS, WGMMA_TURN_LINES
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.block_gemm import SLAB_BYTES, operand_type
from kerndex.pipeline.functors import PASS_THROUGH
from kerndex.pipeline.instruction import wgmma_depth
from kerndex.pipeline.matrices import widest_vector
from kerndex.pipeline.packing import RUN
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES
from kerndex.targets import Target


def _fusions(problem: Gemm) -> Params:
    fusions = {name: getattr(problem, name).name for name in ("a_op", "b_op", "epilogue")}
    fusions["ds"] = {
        name: {"dtype": dtype, "layout": layout}
        for name, (dtype, layout) in zip(DS, problem.ds, strict=False)
    }
    fusions["scales"] = problem.scales
    return {
        name: value for name, value in fusions.items() if value not in (PASS_THROUGH, "none", {})
    }


def _widths(problem: Gemm) -> dict[str, int]:
    letters = zip("abc", problem.layout, strict=True)
    widths = {name: widest_vector(problem.tensor(name), letter) for name, letter in letters}
    return widths | {"c": 1} if problem.strides or problem.layout[2] == "c" else widths


def _portable_block(target: Target, dtype: str, depth: int) -> Params:
    # A type that the target lacks gets any shape: the manifest's own checks then say so.
    _, m, n, k = (target.instructions_for(dtype) or target.instructions["f16"])[0]
    return {"tile": f"64x64x{depth}", "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"}


def _is_near(problem: Gemm) -> bool:
    """Whether 32-bit offsets surely reach all that a tile reads of A and of B."""
    a, b = problem.tensor("a"), problem.tensor("b")
    rows = max(problem.n if problem.gated else 0, 128)
    return 4 * rows * max(a.strides[1], b.strides[2], problem.k) < WINDOW_BYTES


def _packed_entry(problem: Gemm, target: Target, entry: Params) -> Params:
    widths = _widths(problem) | {"b": full_vector(problem.packed) if _is_near(problem) else 1}
    if problem.k_order and problem.layout[0] == "c":
        widths["a"] = 1
    entry["dtypes"]["b"] = problem.packed
    entry |= {"packed": True} if bits_of(problem.packed) == 8 else {}
    entry |= {"gated": True} if problem.gated else {}
    return entry | {"vector": widths, "block": _portable_block(target, problem.dtype, RUN)}


def _microscaled_entry(problem: Gemm, entry: Params) -> Params:
    entry["dtypes"]["b"] = problem.packed or "fp8"
    entry |= {"gated": True} if problem.gated else {}
    entry |= {"shuffled": True} if problem.shuffled and not problem.packed else {}
    block = {"tile": "64x64x128", "waves": "2x2", "wave_tile": "32x32x64"}
    widths = {"c": _widths(problem)["c"]} | ({} if _is_near(problem) else {"a": 1, "b": 1})
    return entry | {"vector": widths, "block": block}


def suggest(problem: Gemm, target: Target, may_repack: bool = True) -> Params:
    """The keys of an instance for that `problem` and `target`.

    Unless `may_repack`, unaligned operands get the portable pipeline.
    """
    entry: Params = {
        "dtypes": {"a": problem.dtype, "c": problem.out_dtype},
        "layouts": problem.layout,
        "specialization": "MNKPadding",
    } | _fusions(problem)
    if problem.b_dtype:
        entry["dtypes"]["b"] = problem.b_dtype
    if problem.scales == "mx":
        return _microscaled_entry(problem, entry)
    if problem.packed:
        return _packed_entry(problem, target, entry)
    entry |= {name: True for name in ("shuffled", "gated") if getattr(problem, name)}
    widths, b_dtype = _widths(problem), problem.tensor("b").dtype
    dtype = operand_type(problem.dtype, b_dtype)
    widths |= {name: min(widths[name], full_vector(dtype)) for name in "ab"}
    repack = min(widths["a"], widths["b"]) < full_vector(dtype) or {"a_op", "b_op"} & entry.keys()
    operands_fit = bits_of(dtype) == 16 or (
        problem.dtype in ("fp8", "bf8", "int8") and problem.layout[:2] == "rc"
    )
    if problem.gated:
        # The lines of B are picked one by one, at 32-bit offsets if they are loaded as vectors.
        reach = bytes_of(problem.n * problem.tensor("b").strides[2], b_dtype)
        if problem.layout[1] == "r" or reach > WINDOW_BYTES:
            widths["b"] = 1
        unit = B_BLOCK_SCALES.lines if problem.scales == "block" else 2 * WGMMA_TURN_LINES
        operands_fit &= not repack and widths["b"] > 1 and problem.n % unit == 0
        widths["c"] = min(widths["c"], 8)
    if (
        target.family == "hopper"
        and operands_fit
        and not (problem.shuffled or problem.b_dtype)
        and bits_of(str(problem.out_dtype)) > 8
        and (may_repack or not repack)
    ):
        block = {
            "tile": f"128x128x{elements_in(SLAB_BYTES, dtype)}",
            "waves": "2x1",
            "wave_tile": f"64x128x{wgmma_depth(dtype)}",
        }
        return (
            entry
            | ({"repack": True} if repack else {})
            | {"vector": {"c": widths["c"]}, "block": block}
        )
    depth = A_BLOCK_SCALES.depth if problem.scales == "block" else elements_in(64, dtype)
    return entry | {"vector": widths, "block": _portable_block(target, dtype, depth)}
