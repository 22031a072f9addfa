"""The reference, and the problems on which `kerndex verify` holds a norm instance to it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerndex.dtypes import FLOATS, Array, bytes_of
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.base import Case, Expected
from kerndex.ops.norm.config import ALWAYS, ANY, NEVER, RmsNormConfig
from kerndex.ops.norm.problem import ALL_MATRICES, WEIGHTS, LayerNorm2d, RmsNorm2d
from kerndex.pipeline.quantization import divided, quantized
from kerndex.signature import replace

# A few f32 roundings, as a sum in a tree or an approximate reciprocal makes.
_ERROR = 2.0**-20


def reference(problem: RmsNorm2d, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of `problem` with their tolerances, from its `inputs` in float64."""

    def average(values: Array) -> Array:
        return np.asarray(values.sum(axis=-1, keepdims=True) / max(problem.n, 1))

    # The sum is defined in f32, in this order, and is rounded no further for the statistics.
    s = inputs["x"].astype(np.float32)
    for name in ("x_bias", "residual"):
        s = s + inputs[name].astype(np.float32) if name in inputs else s
    s = s.astype(np.float64)
    mean = average(s) * problem.centered
    variance = average((s - mean) ** 2)
    # Of the spread, not of the values' size: a constant row is allowed no error at all.
    mean_error = _ERROR * np.sqrt(variance) * problem.centered
    inv_std = 1 / np.sqrt(variance + float(np.float32(problem.eps)))
    relative = _ERROR + mean_error * inv_std
    gamma = np.float32(problem.gamma_offset) + np.asarray(inputs.get("gamma", 1), np.float32)
    beta, smooth = inputs.get("beta", 0), inputs.get("smooth_scale", 1)
    normal = (s - mean) * inv_std
    z = normal * gamma + beta
    z_error = (np.abs(normal) * relative + mean_error * inv_std) * np.abs(gamma) + _ERROR * np.abs(
        beta
    )
    u, error = z * smooth, z_error * np.abs(smooth)

    outputs = {
        "out": Expected(u, error),
        "unquantized_out": Expected(z, z_error),
        "residual_out": Expected(s, 0.0),
        "mean_out": Expected(mean[..., 0], mean_error[..., 0]),
        "inv_std_out": Expected(inv_std[..., 0], (inv_std * relative)[..., 0]),
    }
    if problem.scale:
        outputs["out"] = Expected(*divided(u, error, inputs["scale"]))
    elif problem.quant:
        y, scales = quantized(u, error, problem.quant, problem.span)
        outputs |= {"out": Expected(*y), "y_scale_out": Expected(*scales)}
    return {name: expected for name, expected in outputs.items() if name in problem.layouts()}


def _problem(c: RmsNormConfig, m: int, n: int, everything: bool, **more: Any) -> RmsNorm2d:
    """With every fusion that the instance offers, or with only those that it insists on."""

    def chosen(dtype: str, turn: int) -> str:
        return FLOATS[(m + turn) % len(FLOATS)] if dtype == ANY else dtype

    types = c.dtypes
    has = {name: use == ALWAYS or (everything and use != NEVER) for name, use in c.uses.items()}
    arguments = {
        "gamma": chosen(types.gamma, 0),
        "residual_dtype": chosen(c.residual_dtype, 1),
        "gamma_offset": 0.75 * (c.gamma_offset and everything),
        "unquantized_out": c.quant_options and everything,
        "x_bias": has["x_bias"] and types.x_bias,
        "residual": has["residual"],
        "store_residual": has["residual_out"],
        "quant": types.y if c.quantized else None,
        "smooth_scale": has["smooth_scale"] and types.smooth_scale,
        "save_stats": has["statistics"],
        "out_dtype": types.y,
        "inv_std_dtype": types.inv_std,
        "y_scale_dtype": types.y_scale,
    }
    if c.centered:
        return LayerNorm2d(
            m,
            n,
            types.x,
            **arguments | {"beta": chosen(types.beta, 2), "mean_dtype": types.mean} | more,
        )
    return RmsNorm2d(m, n, types.x, **arguments | more)


def _strided(c: RmsNormConfig, problem: RmsNorm2d) -> RmsNorm2d:
    """In two groups, each tensor with gaps and an address of its own, as awkward as it may be."""
    granule = 1 if c.unaligned else c.vector
    step = 2 if c.vector == 1 else 1
    storage: dict[str, tuple[int | None, ...]] = {}
    for number, (name, (dtype, *_)) in enumerate(problem.layouts().items()):
        align = min(bytes_of(granule, dtype) << number % 3 * c.unaligned, VECTOR_BYTES)
        leading = problem.n * step + (number + 1) * granule
        if name == "y_scale_out" and problem.span != "row":
            storage[name] = (problem.n + 2, 2, problem.m * (problem.n + 2) + 1, None)
        elif name in ALL_MATRICES:
            storage[name] = (leading, step, problem.m * leading + granule, align)
        elif name in WEIGHTS:
            storage[name] = (None, step, None, align)
    return replace(problem, m=2 * problem.m, groups=2, storage=storage)


def _zero_and_offset_rows(name: str, tensor: Array) -> None:
    """A row of zeros, and one whose mean dwarfs its spread, which E[x^2] - E[x]^2 gets wrong."""
    if name in ("x", "residual"):
        tensor[:, 0] = 0
    if name == "x":
        tensor[:, 1] = tensor[:, 1].astype(np.float32) + 200


def _static_scale(name: str, tensor: Array) -> None:
    """So small that some values saturate."""
    if name == "scale":
        tensor[...] = 0.011


def _level_rows(name: str, tensor: Array) -> None:
    """Constant rows, and last a row that varies by a few ulps of f32. No sum of them is exact."""
    if name == "x_bias":
        tensor[...] = 0.0123
    elif name in ("x", "residual"):
        levels = np.array([[10.1], [-777.7], [33.3]]) * (1 if name == "x" else 1e-4)
        spreads = np.array([[0], [0], [1e-5]])
        tensor[...] = levels + spreads * tensor.astype(np.float32)


def cases(c: RmsNormConfig) -> Iterator[Case[RmsNorm2d]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""
    granule = c.tile.n if not c.pad_n else 1 if c.unaligned else c.vector
    held = c.tile.n * c.cluster.n
    longest = 2 * held + c.tile.n if c.two_pass else held + (c.vector - 1) * c.unaligned
    ragged = (
        max(longest * 5 // 8 // granule | 1, 1) * granule
        if c.pad_n
        else max(longest - granule, granule)
    )
    yield Case("the longest row", _problem(c, c.tile.m + 1, longest, True))
    yield Case("the shortest row", _problem(c, 1, granule, True))
    yield Case("no fusion that is optional", _problem(c, 2, ragged, False, eps=0.25))
    yield Case("strides and groups", _strided(c, _problem(c, c.tile.m // 2 + 2, ragged, True)))
    bare = {"gamma": False, "beta": False}
    yield Case(
        "a row of zeros, and one with a large mean",
        _problem(c, 3, ragged, False, **bare),
        adjust=_zero_and_offset_rows,
    )
    if c.centered:
        yield Case("constant rows", _problem(c, 3, ragged, True, eps=1e-12), adjust=_level_rows)
    if c.quant_options:
        for span in (128, 32):
            spans = _problem(c, c.tile.m + 2, ragged, False, span=span)
            yield Case(f"spans of {span}", spans, adjust=_zero_and_offset_rows)
        spans = _strided(c, _problem(c, 2, longest, True, span=32))
        yield Case("spans with strides", spans)
        yield Case(
            "a static scale", _problem(c, 3, ragged, True, scale="bf16"), adjust=_static_scale
        )
    if c.unaligned:
        yield Case("rows within one vector", _problem(c, 2 * c.vector, c.vector - 1, True))
    if c.pad_n:
        yield Case("N of 0", _problem(c, 2, 0, True))
