"""A manifest entry for a fused_moe that no instance takes."""

import math

from kerndex.dtypes import bits_of, bytes_of, elements_in
from kerndex.keys import Params
from kerndex.ops.fused_moe.problem import MATRICES, SCALES, FusedMoe
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.pipeline.block_gemm import SLAB_BYTES
from kerndex.pipeline.instruction import WGMMA_LINES, wgmma_depth
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import Layout
from kerndex.targets import Target


def _widest_vector(tensor: Layout, most: int) -> int:
    *outer, step = tensor.strides
    reach = bytes_of(tensor.shape[-2] * outer[-1], tensor.dtype)
    if step != 1 or min(outer) < 0 or reach >= 2**30:
        return 1
    multiples = tensor.shape[-1] | most | max(elements_in(tensor.alignment, tensor.dtype), 1)
    for distance in outer:
        multiples |= distance
    return multiples & -multiples


def suggest(problem: FusedMoe, target: Target) -> Params:
    """The keys of an instance for that `problem` and `target`."""
    tensors, dtype = problem.layouts(), problem.dtype
    entry: Params = {"dtypes": {key: tensors[name].dtype for name, key in MATRICES.items()}}
    entry |= {name: True for name in ("gate_only", "shuffled") if getattr(problem, name)}
    if problem.g_bias or problem.d_bias or problem.interleaved or problem.activation == SWIGLU_OAI:
        entry["gpt_oss"] = True
    if problem.block_scales:
        entry["scales"] = "block"
    elif problem.y_span == "block":
        entry["y_span"] = "block"
    widths = {
        key: _widest_vector(
            tensors[name],
            full_vector(str(problem.out_dtype) if key == "o" else problem.dtype),
        )
        for name, key in MATRICES.items()
    }
    if problem.packed:
        entry["dtypes"] |= dict.fromkeys("gd", problem.packed)
        entry |= {"packed": True} if bits_of(problem.packed) == 8 else {}
        whole = {"g": full_vector(dtype), "d": math.gcd(problem.intermediate, full_vector(dtype))}
        widths |= {name: own for name, own in whole.items() if widths[name] > 1}
        widths["a"] = 1 if problem.g_order else widths["a"]
    plain_scales = not problem.block_scales or (
        bits_of(dtype) == 8
        and not problem.apply_router_weight_on_input
        and problem.intermediate % WGMMA_LINES == 0
        and all(getattr(problem, name) in (None, "f32") for name in SCALES)
    )
    if (
        target.family == "hopper"
        and problem.dtype == problem.g_dtype == problem.d_dtype != "f32"
        and min(widths[key] for key in "agd") == full_vector(dtype)
        and plain_scales
        and not problem.shuffled
    ):
        block = {
            "tile": f"64x256x{elements_in(SLAB_BYTES, dtype)}",
            "waves": "1x2",
            "wave_tile": f"16x64x{wgmma_depth(dtype)}",
        }
        return entry | {"vector": widths, "block": block}
    # A type that the target lacks gets any shape: the manifest's own checks then say so.
    _, m, n, k = target.instructions.get(problem.dtype, target.instructions["f16"])[-1]
    by_block = problem.block_scales or problem.y_span == "block"
    depth = B_BLOCK_SCALES.depth if by_block else elements_in(64, dtype)
    block = {"tile": f"32x32x{depth}", "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"}
    return entry | {"vector": widths, "block": block}
