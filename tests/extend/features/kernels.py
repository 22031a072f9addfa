"""Two ops that between them use all that a signature can say."""

import numpy as np

from kerndex.extend import (
    FLOATS,
    Case,
    DataType,
    Expected,
    In,
    InOut,
    Option,
    Out,
    Problem,
    SimpleOp,
    Switch,
    minimum,
)


class Scatter(Problem):
    """cache[slots[t]] = x[t] * weight, or += with mode="add"."""

    dtype = DataType("The type of x and the cache.", FLOATS)
    mode = Option("What is done to the cache.", ["set", "add"])
    x = In("tokens d", dtype, "The new rows.", strides="tokens")
    slots = In("tokens", ["int64", "int32"], "Where each goes.", indexes="length")
    cache = InOut("length d", dtype, "The rows so far.", strides="length")
    weight = In("d", FLOATS, "Multiplies each row.", optional=True)


class ScatterOp(SimpleOp):
    name = "scatter"
    problem = Scatter
    template = "scatter.hip.j2"

    def blocks(self, c, p):
        return p.tokens

    def cases(self, c):
        types = {"dtype": c.dtypes.x, "slots_dtype": c.dtypes.slots}
        yield Case("dense", Scatter(tokens=3, d=70, length=9, **types))
        strides = {"x_tokens_stride": 11, "cache_length_stride": -7}
        more = {"mode": "add", "weight": c.dtypes.weight}
        yield Case("all of it", Scatter(tokens=4, d=5, length=4, **types | strides | more))

    def reference(self, p, inputs):
        cache, slots = inputs["cache"].copy(), inputs["slots"].astype(int)
        new, old = inputs["x"] * inputs.get("weight", 1), cache[slots] * (p.mode == "add")
        cache[slots], tolerance = new + old, np.zeros_like(cache)
        tolerance[slots] = 2**-22 * (abs(new) + abs(old))
        return {"cache": Expected(cache, tolerance)}


class Halves(Problem):
    """The product of each row's halves, and if asked the sum of all of those."""

    dtype = DataType("The type of x.", FLOATS)
    out_dtype = DataType("The type of out.", FLOATS, lambda p: p.dtype, option=True)
    with_total = Switch("Whether to give the total.")
    x = In("*m 2*n", dtype, "The rows.", strides="m")
    out = Out("*m n", out_dtype, "The products.")
    total = Out("", "f32", "Their sum.", when=with_total)


class HalvesOp(SimpleOp):
    name = "halves"
    problem = Halves
    kernels = ("main", "add_up")
    template = "halves.hip.j2"

    def blocks(self, c, p):
        return p.m, minimum(p.with_total, 1)

    def workspace_bytes(self, c, p):
        return 4 * p.m

    def cases(self, c):
        types = {"dtype": c.dtypes.x, "out_dtype": c.dtypes.out}
        yield Case("a total", Halves(m=3, n=5, with_total=True, x_m_stride=13, **types))
        yield Case("no total", Halves(m=2, n=1, **types))

    def reference(self, p, inputs):
        out = inputs["x"][:, : p.n] * inputs["x"][:, p.n :]
        total = {"total": Expected(np.asarray(out.sum()), 2**-20 * abs(out).sum())}
        return {"out": Expected(out, 2**-23 * abs(out))} | (total if p.with_total else {})


OPS = (ScatterOp(), HalvesOp())
