"""The reference, and the problems on which `kerndex verify` holds an instance to it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, Array
from kerndex.ops.base import Case, Expected
from kerndex.ops.gemm_gemm.config import DIMENSIONS, GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.pipeline.accuracy import SUM_ERROR
from kerndex.pipeline.activations import ACTIVATIONS, activation_error
from kerndex.pipeline.matrices import spread_arguments
from kerndex.pipeline.subnormals import slack_with_flushing
from kerndex.signature import replace


def reference(problem: GemmGemm, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of `problem` with their tolerances, from its `inputs` in float64."""
    a, b0, b1, bias = inputs["a"], inputs["b0"], inputs["b1"], inputs.get("bias", np.zeros(1))
    biased = a @ b0 + bias
    exact = ACTIVATIONS[problem.activation or "none"](biased)
    error = SUM_ERROR * (np.abs(a) @ np.abs(b0) + np.abs(bias))
    error = activation_error(problem.activation, biased, error)
    # An element of S that is close to a tie may round either way. No other gets any slack, so an S
    # that was truncated, or not narrowed at all, fails.
    low, high = (
        (exact + sign * error).astype(DTYPES[problem.dtype].numpy).astype(np.float64)
        for sign in (-1, 1)
    )
    s = (low + high) / 2
    slack = slack_with_flushing(s, high - s, problem.dtype)
    return {"out": Expected(s @ b1, (slack + SUM_ERROR * np.abs(s)) @ np.abs(b1))}


def _problem(c: GemmGemmConfig, tiles: tuple[int, ...], tail: int, **more: Any) -> GemmGemm:
    """So many tiles in M, N, K and O; where one is padded, the last holds `tail` vectors."""
    extents: dict[str, Any] = {}
    for (dimension, tile), count in zip(c.tiles.items(), tiles, strict=True):
        widths = (getattr(c.vector, name) for name in DIMENSIONS if c.contiguous(name) == dimension)
        last = tail * max(widths, default=1) % tile if c.pads(dimension) else 0
        extents[dimension] = count and (count - 1) * tile + (last or tile)
    return GemmGemm(**extents, dtype=c.dtypes.a, out_dtype=c.dtypes.c, layout=c.layouts, **more)


def _strided(c: GemmGemmConfig, problem: GemmGemm, irregular: bool = False) -> GemmGemm:
    """With gaps between rows and matrices, at the least alignment that the instance takes."""
    changes: dict[str, Any] = {}
    for name in DIMENSIONS:
        width = getattr(c.vector, name)
        changes |= spread_arguments(
            name, problem.tensor(name), problem.letter(name), width, irregular
        )
    return replace(problem, **changes)


def cases(c: GemmGemmConfig) -> Iterator[Case[GemmGemm]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""
    deep = c.stages + 2
    yield Case("whole tiles", _problem(c, (1, 2, deep, 1), 0))
    yield Case("the smallest problem", _problem(c, (1, 1, 1, 1), 1, activation="relu"))
    tails = _problem(c, (2, 2, 2, 2), 3, bias=True, activation="gelu")
    yield Case("tails and strides", _strided(c, tails))
    batched = _problem(c, (1, 3, 1, 1), -1, batch=2, bias="f32", activation="silu")
    shared = replace(_strided(c, batched, irregular=True), stride_b1=0, inc_bias=3)
    yield Case("a batch that shares B1", shared)
    if c.is_wgmma:
        # Few compute units make each block take several tiles. A stays while K fits its ring.
        for n_tiles, k_tiles in ((deep, 1), (1, 1), (3, c.stages), (2, c.stages + 1)):
            many = _problem(c, (3, n_tiles, k_tiles, 2), 3, batch=2, bias="f16", activation="relu")
            yield Case(
                "persistent blocks", replace(_strided(c, many), stride_b0=0), compute_units=4
            )
    else:
        yield Case("K of 0", _problem(c, (1, 2, 0, 1), 1, bias="f16", activation="gelu_tanh"))
        yield Case("N of 0", _problem(c, (1, 0, 1, 1), -1, bias="bf16"))
