"""A manifest entry for a norm that no instance takes."""

from kerndex.keys import Params
from kerndex.ops.norm.problem import RmsNorm2d
from kerndex.signature.symbols import float_bits
from kerndex.targets import Target


def suggest(problem: RmsNorm2d, target: Target) -> Params:
    """The keys of an instance for that `problem` and `target`."""
    tensors = problem.signature.tensors
    names = {name: "y" if name == "out" else name.removesuffix("_out") for name in tensors}
    types = {names[name]: own.dtype for name, own in problem.layouts().items()}
    types = {
        name: own for name, own in types.items() if name not in ("residual", "scale", "unquantized")
    }
    add = problem.residual and ("add_and_store" if problem.store_residual else "add")
    quant = "smooth_dynamic" if problem.smooth_scale else not problem.quant and "none"
    traits = {"save_stats": problem.save_stats, "x_bias": bool(problem.x_bias)}
    traits |= {"fused_add": add, "fused_quant": quant}
    options = bool(problem.span != "row" or problem.scale or problem.unquantized_out)
    traits |= {"residual_dtype": problem.residual_dtype, "quant_options": options}
    traits["gamma_offset"] = bool(float_bits(problem.gamma_offset))
    waves = f"1x{256 // target.wave_size}"
    block: Params = {"tile": "1x4096", "waves": waves, "two_pass": problem.n > 4096}
    in_vectors = all(inc is None for _, (_, inc, *_) in problem.storage)
    block |= {"unaligned": True} if in_vectors else {"vector": 1}
    if options:
        block = {"tile": "4x256", "waves": "4x1", "two_pass": True, "vector": 1}
    return {"dtypes": types, **{x: own for x, own in traits.items() if own}, "block": block}
