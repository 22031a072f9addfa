"""The reference, and the problems on which `kerndex verify` holds an instance to it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerndex.dtypes import Array, rounded
from kerndex.formula import round_up
from kerndex.ops.base import Case, Expected
from kerndex.ops.gemm.config import DIMENSIONS, DS, GemmConfig
from kerndex.ops.gemm.gating import half_multiple
from kerndex.ops.gemm.microscaling import unpaired
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.accuracy import SUM_ERROR, sum_error
from kerndex.pipeline.activations import (
    ACTIVATIONS,
    STEEPEST,
    SWIGLU_OAI,
    activation_error,
    gate_product,
)
from kerndex.pipeline.block_gemm import MAX_CLUSTER_SLICES, operand_type
from kerndex.pipeline.functors import FUNCTORS, PASS_THROUGH, Functor
from kerndex.pipeline.launch import resident_clusters
from kerndex.pipeline.matrices import spread_arguments
from kerndex.pipeline.packing import GROUP_SIZES, random_rows, rounded_weights, unpacked
from kerndex.pipeline.quantization import divided
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffle_weights, unshuffled
from kerndex.pipeline.subnormals import slack_with_flushing
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, MX_SCALES, expand_scales
from kerndex.signature import replace


def _operand(values: Array, op: Functor, dtype: str) -> tuple[Array, Array | float]:
    """The operand as it is multiplied, and by how much each element may have rounded otherwise."""
    if op.name == PASS_THROUGH:
        return values, 0.0
    scaled = op.combine(values)
    exact = ACTIVATIONS[op.activation or "none"](scaled)
    error = activation_error(op.activation, scaled, SUM_ERROR * np.abs(scaled))
    operand, low, high = (rounded(own, dtype) for own in (exact, exact - error, exact + error))
    return operand, slack_with_flushing(operand, high - low, dtype)


def _gated(problem: Gemm, sums: Array, error: Array) -> Expected:
    """`sums` may have only the first of the problem's columns, which the others repeat."""
    period, half = sums.shape[-1], problem.n // 2
    results = np.arange(min(half, period))
    columns = (2 * results, 2 * results + 1) if problem.interleaved else (results, half + results)
    halves = (own[..., part % max(period, 1)] for own in (sums, error) for part in columns)
    return Expected(*gate_product(problem.activation, *halves))


def structure(problem: Gemm) -> dict[str, Array]:
    """Packed rows for `problem` that hold finite weights, and an order of its K."""
    random, found = np.random.default_rng(0), {}
    if problem.packed:
        batch, words, n = problem.layouts()["b"].shape
        rows = random_rows((batch, n, words), problem.k, problem.packed, problem.group_size, random)
        found["b"] = (shuffle_weights(rows) if problem.shuffled else rows).swapaxes(-1, -2)
    for name, layout in problem.sides().items():
        if layout.dtype == "e8m0":
            found[name] = 2.0 ** random.integers(-4, 3, layout.shape)
    if problem.k_order:
        found["k_order"] = np.tile(random.permutation(problem.k), (problem.batch, 1, 1))
    return found


def reference(problem: Gemm, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """The outputs of `problem` with their tolerances, from its `inputs` in float64."""
    result = _result(problem, inputs)
    if problem.out_scale:
        result = Expected(*divided(*result, inputs["out_scale"]))
    return {"out": result}


def _result(problem: Gemm, inputs: Mapping[str, Array]) -> Expected:
    a_slack: Array | float
    b_slack: Array | float
    a = unpaired(inputs["a"]) if problem.dtype == "fp4" else inputs["a"]
    a, a_slack = _operand(a, problem.a_op, problem.dtype)
    b, b_dtype = inputs["b"], problem.tensor("b").dtype
    if problem.shuffled:
        b = unshuffled(b.swapaxes(-1, -2), b_dtype).swapaxes(-1, -2)
    if problem.packed:
        weights = unpacked(b.swapaxes(-1, -2), problem.k, problem.packed, problem.group_size)
        b, b_slack = weights.swapaxes(-1, -2), 0.0
        if problem.scales != "mx":
            b, b_slack = rounded_weights(b, problem.dtype)
    else:
        b, b_slack = _operand(b, problem.b_op, b_dtype)
    if problem.k_order:
        a = np.take_along_axis(a, inputs["k_order"].astype(int), -1)
    a_scale, b_scale = (inputs.get(name, np.ones(1)) for name in ("a_scale", "b_scale"))
    if problem.a_scale == "block":
        a_scale = expand_scales(a_scale, a.shape, (A_BLOCK_SCALES.lines, A_BLOCK_SCALES.depth))
    if problem.b_scale == "block":
        b_scale = expand_scales(b_scale, b.shape, (B_BLOCK_SCALES.depth, B_BLOCK_SCALES.lines))
    if problem.a_scale == "mx":
        a_scale = expand_scales(a_scale, a.shape, (1, MX_SCALES.depth))
    if problem.b_scale == "mx":
        b_scale = expand_scales(b_scale, b.shape, (MX_SCALES.depth, 1))
    a, b = a * a_scale, b * b_scale
    error = sum_error(operand_type(problem.dtype, problem.packed or b_dtype)) * (
        np.abs(a) @ np.abs(b)
    )
    if np.any(a_slack) or np.any(b_slack):
        error += (a_slack * np.abs(a_scale) + 0 * a) @ np.abs(b) + np.abs(a) @ (
            b_slack * np.abs(b_scale) + 0 * b
        )

    ds, bias = [inputs[name] for name in DS if name in inputs], inputs.get("bias", np.zeros(1))
    sums, epilogue = a @ b, problem.epilogue
    # As in BLAS, a term whose alpha or beta is 0 is left out, whatever it holds.
    if epilogue.kind in FUNCTORS.shipped and epilogue.alpha == 0:
        sums = error = np.zeros_like(sums)
    if epilogue.kind == "bilinear" and epilogue.beta == 0:
        ds = []
    biased = epilogue.combine(sums, ds) + bias
    error = SUM_ERROR * (epilogue.error_bound(sums, error, ds, SUM_ERROR) + np.abs(bias))
    if problem.gated:
        return _gated(problem, biased, error + 0 * biased)
    value = ACTIVATIONS[problem.activation or "none"](biased)
    # A weight that may round either way leaves no margin for a slope just over 1.
    error = activation_error(
        problem.activation, biased, error * (STEEPEST if problem.packed else 1)
    )
    exact = (
        problem.out_dtype == "int32"
        and problem.scales == "none"
        and problem.activation in (None, "relu", "relu2")
        and epilogue.kind in FUNCTORS.shipped
        and not (np.any(a_slack) or np.any(b_slack))
    )
    return Expected(value, 0.0 if exact else error)


def _extent_steps(c: GemmConfig) -> dict[str, int]:
    """The step in which each padded dimension may vary."""
    steps = dict.fromkeys("mnk", 1)
    for name, letter in zip("abc", c.layouts, strict=True):
        if name == "c" or not (c.repack or (name == "b" and c.packed)):
            inner = DIMENSIONS[name][letter == "r"]
            steps[inner] = max(steps[inner], getattr(c.vector, name))
    if c.shuffled:
        steps |= {"n": GROUP_ROWS, "k": full_vector(c.dtypes.b)}
    if c.packed and c.is_wgmma:
        steps["n"] = GROUP_ROWS
    if c.is_microscaled:
        steps["k"] = MX_SCALES.depth
    if c.gated:
        steps["n"] = max(steps["n"], 2 * c.vector.c, 2 * half_multiple(c))
    return steps


def tiled_problem(
    c: GemmConfig, tiles: tuple[int, int, int], tail: int, k_batch: int = 1, **more: Any
) -> Gemm:
    """A problem for the config `c`, with that many `tiles` along M, N and K.

    Where a dimension is padded, its last tile holds only `tail` vectors. An unpadded K is rounded
    up to divide into `k_batch` slices. `more` has further arguments of the problem.
    """
    extents: dict[str, Any] = {}
    for (dimension, granule), count, tile in zip(
        _extent_steps(c).items(), tiles, c.tile, strict=True
    ):
        if not c.pads(dimension):
            step = k_batch if dimension == "k" else 1
            extents[dimension] = -(-count // step) * step * tile
        else:
            extents[dimension] = count and (count - 1) * tile + ((tail * granule) % tile or tile)
    if c.gated:
        extents["n"] = round_up(extents["n"], _extent_steps(c)["n"])
    unwanted = ("bias", "activation") * (not c.has_epilogue) + ("a_scale", "b_scale") * (
        c.scales != "row_column"
    )
    fusions = {name: value for name, value in more.items() if name not in unwanted}
    if c.scales == "block":
        fusions |= {"a_scale": "block", "b_scale": "block"}
    for name, alpha in (("a_op", 0.75), ("b_op", -0.5)):
        fusions[name] = Functor(
            getattr(c, name), alpha if getattr(c, name).startswith("scale") else 1
        )
    scalars = (-1.5,) if c.functor == "scale" else (0.5, -3.0) * bool(c.functor_kind.scalars)
    fusions |= {
        "ds": [(d.dtype, d.layout) for d in c.d_tensors],
        "epilogue": Functor(c.functor, *scalars),
        "shuffled": c.shuffled,
        "b_dtype": None if c.packed else c.dtypes.b,
        "gated": c.gated,
    }
    if c.packed:
        # Between them the cases have each size of group, and the rows in both orders.
        sizes = (0, *GROUP_SIZES)
        fusions |= {
            "packed": c.dtypes.b,
            "group_size": more.get("group_size", sizes[(tail + k_batch) % len(sizes)]),
            "shuffled": extents["n"] % GROUP_ROWS == 0 and more.get("shuffled", True),
        }
    if c.is_microscaled:
        fusions |= {"a_scale": "mx", "a_scale_dtype": None, "b_scale_dtype": None}
        fusions |= {"group_size": MX_SCALES.depth} if c.packed else {"b_scale": "mx"}
    fusions["out_scale"] = c.scales_c and tail != 0
    return Gemm(**extents | fusions, dtype=c.dtypes.a, out_dtype=c.dtypes.c, layout=c.layouts)


def strided(c: GemmConfig, problem: Gemm, irregular: bool = False) -> Gemm:
    """`problem` with gaps between rows and matrices, at the least alignment that `c` accepts.

    With `irregular`, a matrix that is moved by element also has an inner stride and runs backwards.
    """
    changes: dict[str, Any] = {}
    for name, letter in zip("abc", c.layouts, strict=True):
        width = 1 if c.repack and name != "c" else getattr(c.vector, name)
        if (c.packed and name == "b") or (c.is_microscaled and name != "c"):
            width = full_vector(problem.tensor(name).dtype)
        changes |= spread_arguments(name, problem.tensor(name), letter, width, irregular)
    if problem.shuffled:
        changes |= {"inc_b": 1, "ldb": problem.tensor("b").shape[1]}
    return replace(problem, **changes)


def _every_width(c: GemmConfig) -> Iterator[Case[Gemm]]:
    """Each width has a loop of its own. An extent that gives every cluster one tile chooses it."""
    side, blocks = ("m", c.cluster.m) if c.swapped else ("n", c.cluster.n)
    cluster = c.cluster.m * c.cluster.n
    units = 4 if cluster <= 2 else 32
    for width in c.widths:
        extent = (
            int(resident_clusters(units, cluster)) * blocks * width - _extent_steps(c)[side] % width
        )
        problem = tiled_problem(c, (1, 1, 2), -1, bias=True, **{side: extent})
        yield Case(f"a width of {width}", strided(c, problem), compute_units=units)


def cases(c: GemmConfig) -> Iterator[Case[Gemm]]:
    """The problems on which `kerndex verify` runs an instance with the config `c`."""
    deep = c.stages * c.wave_groups + 3
    yield Case("whole tiles", tiled_problem(c, (1, 1, deep), 0))
    yield Case("the smallest problem", tiled_problem(c, (1, 1, 1), 1, activation="relu"))
    tails = tiled_problem(
        c, (2, 2, 2), 3, bias=True, activation="gelu", a_scale="row", b_scale="column"
    )
    yield Case("tails and strides", strided(c, tails))
    batched = strided(
        c,
        tiled_problem(
            c,
            (1, 1, 2),
            -1,
            batch=2,
            bias="f32",
            activation="silu",
            a_scale="tensor",
            b_scale="column",
        ),
        irregular=True,
    )
    yield Case(
        "a batch that shares B",
        replace(batched, stride_b=0, strides={"bias": (1, 0, 3), "d0": (0, 1, 0)}),
    )
    yield Case("K of 0", tiled_problem(c, (1, 1, 0), -1, bias="f16", activation="gelu_tanh"))
    split = tiled_problem(
        c, (1, 2, 4), -1, 3, bias="bf16", activation="gelu_tanh", a_scale="row", b_scale="tensor"
    )
    yield Case("split K", strided(c, split), k_batch=3)
    if c.operand_type == "f32" and c.pads("k"):
        yield Case("slices with no K", tiled_problem(c, (1, 2, 3), -1), k_batch=5)
    if c.gated:
        woven = replace(tails, interleaved=True)
        yield Case("interleaved, with gpt-oss's gate", replace(woven, activation=SWIGLU_OAI))
        yield Case("interleaved, with split K", replace(split, interleaved=True), k_batch=3)
        # Past one block of scales in each half.
        wide = tiled_problem(c, (1, -(-600 // c.tile.n), 2), 1, activation="silu", b_scale="column")
        yield Case("wide halves", wide)
    if c.packed:
        # More than 16 bytes of scales, even of fp4's.
        depth, n = -(-1100 // c.tile.k), c.tile.n + (32 if c.pads("n") else 0)
        long = tiled_problem(c, (1, 1, depth), -1, 2, n=n, group_size=64)
        yield Case("shuffled rows, with many groups", long, k_batch=2)
        for size in (32, 128) if c.is_wgmma else ():
            # Scales serve several stages, and these slices start among them.
            long = tiled_problem(c, (1, 1, 11), -1, 2 + size // 128, group_size=size)
            yield Case(f"groups of {size}", long, k_batch=2 + size // 128)
        if (c.layouts[0] == "r" or c.vector.a == 1) and not c.is_microscaled:
            ordered = tiled_problem(c, (2, 1, 3), -1, 2, batch=2, k_order=True, group_size=128)
            yield Case("K in another order", strided(c, ordered, irregular=True), k_batch=2)
    if c.is_microscaled:
        apart = {"a_scale": (7, 1, 2 * tails.m), "b_scale": (0, -1, 2 * tails.k)}
        yield Case("scales with strides", replace(tails, strides=apart))
    elif c.scales != "none":
        narrow = tiled_problem(c, (2, 2, 3), 3, 2, batch=2, a_scale="row", b_scale="column")
        narrow = replace(narrow, a_scale_dtype="bf16", b_scale_dtype="f16")
        yield Case("16-bit scales", replace(narrow, strides={"a_scale": (7, 3, 1)}), k_batch=2)
    if c.is_wgmma:
        # With few compute units each block takes several tiles, from several bands of the order.
        many = tiled_problem(c, (7, 3, deep), 3, batch=2, bias=True, a_scale="row")
        yield Case("persistent blocks", strided(c, many), compute_units=4)
        slices = MAX_CLUSTER_SLICES + 3
        split = tiled_problem(c, (3, 2, slices - 2), -1, slices, batch=2, activation="relu")
        yield Case("split K past a cluster", split, k_batch=slices, compute_units=6)
        if c.narrows:
            yield from _every_width(c)
    elif c.halves_tiles:
        # The other problems are so small that all their tiles are halved.
        mixed = tiled_problem(c, (2, 10, 2), -1, bias=True, a_scale="row", b_scale="column")
        yield Case("whole tiles beside halves", strided(c, mixed), compute_units=26)
    elif c.tile.m * c.tile.n <= 64 * 64:
        yield Case(
            "several bands of the tile order",
            tiled_problem(c, (5, 3, 1), 1),
            compute_units=4 * c.target.chiplets,
        )
