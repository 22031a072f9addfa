"""The reference, and the problems on which `kerndex verify` holds an instance to it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kerndex.dtypes import size_of
from kerndex.ops.activations import ACTIVATIONS
from kerndex.ops.base import Array, Case, Expected
from kerndex.ops.gemm.config import MAX_CLUSTER_SLICES, GemmConfig
from kerndex.ops.gemm.problem import DIMENSIONS, Gemm

# Of the sum of the products' magnitudes. Tensor cores truncate as they add, so this is some f32
# roundings; it is still thousands of times less than one dropped product.
_SUM_ERROR = 2.0**-20


def reference(problem: Gemm, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    a, b, bias = inputs["a"], inputs["b"], inputs.get("bias", np.zeros(1))
    value = ACTIVATIONS[problem.activation or "none"](a @ b + bias)
    exact = problem.out_dtype == "int32" and not (problem.bias or problem.activation)
    return {
        "out": Expected(
            value, 0.0 if exact else _SUM_ERROR * (np.abs(a) @ np.abs(b) + np.abs(bias))
        )
    }


def _granules(c: GemmConfig) -> dict[str, int]:
    """The step in which each padded dimension may vary."""
    granules = dict.fromkeys("mnk", 1)
    for name, letter in zip("abc", c.layouts, strict=True):
        if name == "c" or not c.repack:
            inner = DIMENSIONS[name][letter == "r"]
            granules[inner] = max(granules[inner], getattr(c.vector, name))
    return granules


def _problem(
    c: GemmConfig, tiles: tuple[int, int, int], tail: int, k_batch: int = 1, **more: Any
) -> Gemm:
    """So many tiles in each dimension; where it is padded, the last holds `tail` granules."""
    extents: dict[str, Any] = {}
    for (dimension, granule), count, tile in zip(_granules(c).items(), tiles, c.tile, strict=True):
        if not c.pads(dimension):
            step = k_batch if dimension == "k" else 1
            extents[dimension] = -(-count // step) * step * tile
        else:
            extents[dimension] = count and (count - 1) * tile + ((tail * granule) % tile or tile)
    fusions = more if c.has_epilogue else {"batch": more.get("batch", 1)}
    return Gemm(**extents, dtype=c.dtypes.a, out_dtype=c.dtypes.c, layout=c.layouts, **fusions)


def _spread(c: GemmConfig, problem: Gemm, wild: bool = False) -> Gemm:
    """With gaps between rows and matrices, at the least alignment that the instance takes."""
    changes: dict[str, Any] = {}
    for name, letter in zip("abc", c.layouts, strict=True):
        dtype, (_, rows, columns), *_ = problem.matrix(name)
        inner, outer = (columns, rows) if letter == "r" else (rows, columns)
        width = 1 if c.repack and name != "c" else getattr(c.vector, name)
        step = 2 if wild and width == 1 else 1
        leading = inner * step + 3 * width
        changes |= {f"inc_{name}": step, f"ld{name}": -leading if step > 1 else leading}
        changes |= {
            f"stride_{name}": outer * leading + width,
            f"align_{name}": width * size_of(dtype),
        }
    return replace(problem, **changes)


def cases(c: GemmConfig) -> Iterator[Case[Gemm]]:
    deep = c.stages * c.wave_groups + 3
    yield Case("whole tiles", _problem(c, (1, 1, deep), 0))
    yield Case("the least of everything", _problem(c, (1, 1, 1), 1, activation="relu"))
    tails = _problem(c, (2, 2, 2), 3, bias=True, activation="gelu")
    yield Case("tails and strides", _spread(c, tails))
    batched = _spread(
        c, _problem(c, (1, 1, 2), -1, batch=2, bias="f32", activation="silu"), wild=True
    )
    yield Case("a batch that shares B", replace(batched, stride_b=0, inc_bias=3))
    yield Case("K of 0", _problem(c, (1, 1, 0), -1, bias="f16", activation="gelu_tanh"))
    split = _problem(c, (1, 2, 4), -1, 3, bias="bf16", activation="gelu_tanh")
    yield Case("split K", _spread(c, split), k_batch=3)
    if c.is_wgmma:
        # Few compute units make each block take several tiles, and the order span several bands.
        many = _problem(c, (7, 3, deep), 3, batch=2, bias=True)
        yield Case("persistent blocks", _spread(c, many), compute_units=4)
        slices = MAX_CLUSTER_SLICES + 3
        split = _problem(c, (3, 2, slices - 2), -1, slices, batch=2, activation="relu")
        yield Case("K split past a cluster", split, k_batch=slices, compute_units=6)
    elif c.tile.m * c.tile.n <= 64 * 64:
        yield Case("several bands", _problem(c, (5, 3, 1), 1), compute_units=4 * c.target.chiplets)
