"""Random problems, drawn near what an instance accepts."""

from dataclasses import replace
from math import lcm

import numpy as np

import kerndex
from kerndex.dtypes import bits_of, bytes_of
from kerndex.formula import round_up
from kerndex.ops.base import Case
from kerndex.ops.fused_moe import checking as moe_checking

from . import random_attention, random_decode
from .random_manifests import ACTIVATIONS, FLOATS

MOE_SCALES = ("a_scale", "g_scale", "d_scale", "y_smooth_scale")


class Draw:
    """Each choice suits the instance, unless it slips, which it does with the chance `wild`.

    With `foreign`, the signature may slip too. Without `gaps`, tensors are dense and aligned.
    """

    def __init__(self, random, wild, foreign=False, gaps=True):
        self.random, self.wild, self.foreign, self.gaps = random, wild, foreign, gaps

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *values):
        return self.random.choice(values)

    def unit(self, suitable):
        return 1 if self.chance(self.wild) else suitable

    def declared(self, value, *others):
        return self.pick(*others) if self.foreign and self.chance(0.04) else value

    def extent(self, tile, unit, tiles=2):
        """Up to so many tiles and a little, and often at an edge."""
        unit = self.unit(unit)
        if self.chance(0.04):
            return 0
        edge = tile * self.random.randint(1, tiles) + self.pick(-unit, 0, unit)
        extent = self.pick(1, edge, *[self.random.randint(1, tile * tiles)] * 3)
        return max(-(-extent // unit), 1) * unit

    def storage(self, shape, dtype, width, written):
        """Strides, the last being the contiguous one, and an alignment."""
        if not self.gaps or self.chance(0.3):
            return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))), 16
        strides = [self.pick(1, 1, 2, 3, -1, -2) if self.unit(width) == 1 else 1]
        span = abs(strides[0]) * shape[-1]
        for extent in shape[-2::-1]:
            unit = self.unit(width)
            step = (-(-span // unit) + self.pick(0, 0, 1, 3)) * unit
            span = step * extent
            sign = -1 if unit == 1 and self.chance(0.15) else 1
            strides.insert(0, 0 if not written and self.chance(0.1) else sign * step)
        return tuple(strides), min(bytes_of(self.unit(width), dtype) * self.pick(1, 1, 2, 16), 16)

    def activation(self):
        return self.pick(*ACTIVATIONS)

    def case(self, problem, k_batch=1, adjust=None):
        return Case("random", problem, k_batch, self.pick(None, 1, 3, 16), adjust)


def _laid_out(draw, problem, letters, widths):
    """For Gemm and GemmGemm."""
    changes = {}
    for name, letter in letters.items():
        dtype, (batch, rows, columns), *_ = problem.tensor(name)
        shape = (batch, rows, columns) if letter == "r" else (batch, columns, rows)
        if (
            name in ("a", "b")
            and isinstance(problem, kerndex.Gemm)
            and (problem.a_scale == "mx" or (name == "b" and problem.packed))
        ):
            tame = Draw(draw.random, 0, gaps=draw.gaps)
            strides, aligned = tame.storage(shape, dtype, 128 // bits_of(dtype), False)
        else:
            strides, aligned = draw.storage(shape, dtype, widths[name], name == "c")
        prefixes = ("stride_", "ld", "inc_", "align_")
        changes |= {p + name: value for p, value in zip(prefixes, (*strides, aligned), strict=True)}
    return replace(problem, **changes)


def _weights(draw, c):
    if not c.packed:
        return {"b_dtype": c.dtypes.b}
    return {
        "packed": c.dtypes.b,
        "group_size": 32 if c.scales == "mx" else draw.pick(0, 32, 64, 128),
    }


def _gemm_signature(draw, c):
    scaled = {
        "none": {},
        "row_column": {
            "a_scale": draw.pick(None, "tensor", "row"),
            "b_scale": draw.pick(None, "tensor", "column"),
        },
        "block": {"a_scale": "block", "b_scale": "block"},
        "mx": {"a_scale": "mx", "b_scale": None if c.packed else "mx"},
    }
    scalars = (-1.5,) if c.functor == "scale" else (0.5, -3.0) * bool(c.functor_kind.scalars)
    fused = draw.declared(c.epilogue != "none", True)
    activation = draw.activation() if fused else None
    if c.gated and draw.chance(0.2):
        activation = "swiglu_oai"
    signature = scaled[c.scales] | {
        "gated": c.gated,
        "interleaved": c.gated and draw.chance(0.5),
        "dtype": c.dtypes.a,
        **_weights(draw, c),
        "out_dtype": draw.declared(c.dtypes.c, *FLOATS),
        "layout": draw.declared(c.layouts, "rcr", "rcr" if c.packed else "rrr", "ccr", "rcc"),
        "bias": draw.pick(None, *FLOATS) if fused else None,
        "activation": activation,
        "ds": [(d.dtype, d.layout) for d in c.d_tensors],
        "epilogue": kerndex.Functor(c.functor, *scalars),
        **{
            name: kerndex.Functor(own, 0.75 if own.startswith("scale") else 1)
            for name, own in (("a_op", c.a_op), ("b_op", c.b_op))
        },
    }

    if signature["out_dtype"] not in FLOATS and c.scales_c:
        signature["out_scale"] = draw.chance(0.5)
    return signature | ({"layout": "rc" + signature["layout"][2]} if c.scales == "mx" else {})


def _scale_types(draw, c):
    if c.scales == "mx":
        return {}
    return {f"{name}_scale_dtype": draw.pick("f32", *FLOATS) for name in "ab"}


def _one_gemm(draw, c, signature, k_batch, batch):
    widths = vars(c.vector) | ({"a": 1, "b": 1} if c.repack else {"b": 1} if c.packed else {})
    letters = dict(zip("abc", signature["layout"], strict=True))
    extents = {}
    for dimension, tile in zip("mnk", c.tile, strict=True):
        along = (
            name
            for name, own in (("a", "mk"), ("b", "kn"), ("c", "mn"))
            if own[letters[name] == "r"] == dimension
        )
        whole = tile * (k_batch if dimension == "k" else 1)
        unit = lcm(1 if c.pads(dimension) else whole, *(widths[name] for name in along))
        extents[dimension] = draw.extent(tile, unit, 5 if dimension == "k" else 2)
    if c.scales == "mx":
        extents["k"] = round_up(extents["k"], 32)
    if c.gated:
        halves = lcm(c.vector.c, (64 if c.scales == "block" else 8) if c.is_wgmma else 1)
        extents["n"] = round_up(extents["n"], 2 * draw.unit(halves))
    problem = _laid_out(draw, kerndex.Gemm(**extents, batch=batch, **signature), letters, widths)
    strides = {}
    for name, (dtype, shape, *_) in problem.sides().items():
        order = -1 if name[0] == "d" and problem.ds[int(name[1])][1] == "c" else 1
        (apart, *own), _ = draw.storage((shape[0], *shape[1:][::order]), dtype, 1, False)
        if name[0] == "d":
            own = [abs(own[0]), 1]
        strides[name] = (apart, *own[::order])
    return replace(problem, strides=strides)


def _gemm(draw, c):
    k_batch, batch = draw.pick(1, 1, 1, 2, 3, 7), draw.pick(*[1] * 12, 2, 2, 3, 0)
    signature = _gemm_signature(draw, c) | _scale_types(draw, c)
    return draw.case(_one_gemm(draw, c, signature, k_batch, batch), k_batch)


def _grouped_gemm(draw, c):
    k_batch, signature, groups = (
        draw.pick(1, 1, 2, 3),
        _gemm_signature(draw, c),
        draw.pick(1, 2, 3, 7),
    )
    if draw.chance(0.5):
        members = [_one_gemm(draw, c, signature, k_batch, 1) for _ in range(groups)]
        return draw.case(kerndex.GroupedGemm.of(members), k_batch)
    member = _one_gemm(draw, c, signature | _scale_types(draw, c), k_batch, groups)
    shared = {name: (0, *own[1:]) for name, own in member.strides if name[0] in "ad"}
    member = replace(member, stride_a=0, stride_c=0, strides=dict(member.strides) | shared)
    ends = [draw.random.randint(-2, member.m + 2) for _ in range(groups)]
    ends = sorted(ends) if draw.chance(0.7) else ends

    def adjust(name, values):
        if name == "offsets":
            values[:] = [*ends[:-1], max(ends[-1], member.m)]

    return draw.case(
        kerndex.GroupedGemm.of([member], draw.pick(1, 2, -1) if draw.gaps else 1), k_batch, adjust
    )


def _gemm_gemm(draw, c):
    extents = {}
    for dimension, tile in c.tiles.items():
        widths = (
            width for name, width in vars(c.vector).items() if c.contiguous(name) == dimension
        )
        extents[dimension] = draw.extent(tile, lcm(1 if c.pads(dimension) else tile, *widths))
    problem = kerndex.GemmGemm(
        **extents,
        dtype=c.dtypes.a,
        out_dtype=draw.declared(c.dtypes.c, *FLOATS),
        layout=draw.declared(c.layouts, "rcrr", "rrcr"),
        batch=draw.pick(*[1] * 8, 2, 2, 3, 0),
        bias=draw.pick(None, *FLOATS),
        inc_bias=draw.pick(1, 1, 3, -1, 0) if draw.gaps else 1,
        activation=draw.activation(),
    )
    letters = dict(zip(("a", "b0", "b1", "c"), problem.layout, strict=True))
    return draw.case(_laid_out(draw, problem, letters, vars(c.vector)))


def _norm(draw, c):
    has = {
        name: draw.declared(
            use == "always" or (use == "optional" and draw.chance(0.5)), True, False
        )
        for name, use in c.uses.items()
    }
    types, width = c.dtypes, 1 if c.unaligned else c.vector
    held = c.tile.n * c.cluster.n
    n = draw.extent(held, width if c.pad_n else c.tile.n, 3 if c.two_pass else 1)
    groups, rows = draw.pick(1, 1, 2, 3), draw.extent(min(c.tile.m, 32) + 1, 1)

    def typed(declared):
        return draw.pick(*FLOATS) if declared == "any" else declared

    gamma = draw.declared(draw.pick(*[typed(types.gamma)] * 2, False), *FLOATS)
    options = {}
    if c.quantized and draw.declared(c.quant_options, True):
        options = draw.pick({}, {"span": 128}, {"span": 32}, {"scale": typed("any")})
        options["unquantized_out"] = draw.chance(0.5)
    centered = (
        {"beta": draw.pick(typed(types.beta), False), "mean_dtype": types.mean}
        if c.centered
        else {}
    )
    problem = (kerndex.LayerNorm2d if c.centered else kerndex.RmsNorm2d)(
        groups * rows,
        n,
        types.x,
        eps=draw.pick(1e-5, 0.25),
        gamma=gamma,
        gamma_offset=draw.pick(0, 1) if gamma and draw.declared(c.gamma_offset, True) else 0,
        residual_dtype=draw.declared(typed(c.residual_dtype), *FLOATS),
        x_bias=has["x_bias"] and types.x_bias,
        residual=has["residual"] or has["residual_out"],
        store_residual=has["residual_out"],
        quant=types.y if c.quantized else None,
        smooth_scale=c.quantized and has["smooth_scale"] and types.smooth_scale,
        save_stats=has["statistics"],
        out_dtype=types.y,
        inv_std_dtype=types.inv_std,
        y_scale_dtype=types.y_scale,
        groups=groups,
        **centered | options,
    )
    storage = {}
    for name, (dtype, *_) in problem.layouts().items():
        if name in ("x", "residual", "out", "residual_out", "unquantized_out"):
            (apart, leading, step), aligned = draw.storage(
                (groups, rows, n), dtype, width, "out" in name
            )
        elif not name.endswith("_out") and name != "scale":
            apart, leading, ((step,), aligned) = None, None, draw.storage((n,), dtype, width, False)
        else:
            continue
        storage[name] = (
            leading,
            1 if c.unaligned and not draw.chance(draw.wild) else step,
            apart,
            aligned,
        )
    return draw.case(replace(problem, storage=storage))


def _fused_moe(draw, c):
    def typed(name, *open_to):
        declared = getattr(c.dtypes, name)
        if c.is_wgmma and c.scales == "block" and name in MOE_SCALES[:3]:
            declared = "f32"
        return draw.pick(*open_to) if declared == "any" else draw.declared(declared, *open_to)

    def extent(tiles, padded, *widths):
        whole = lcm(*widths, *(() if padded else tiles))
        found = draw.extent(max(tiles), whole)
        return -(-found // 16) * 16 if c.shuffled else found

    vector, by_block = c.vector, c.scales == "block"
    crossed = (vector.g, vector.d) * c.transposed
    gate_only = draw.declared(c.gate_only, True, False)
    gpt_oss = draw.declared(c.gpt_oss, True)
    activation = (
        draw.activation() if c.activation == "any" else draw.declared(c.activation, *ACTIVATIONS)
    )
    if gpt_oss and not gate_only and c.activation == "any":
        activation = draw.pick(activation, "swiglu_oai")
    panel = 64 if c.is_wgmma and by_block else 1
    intermediate = extent((c.up.columns, c.down_tile.k), c.pad_i, vector.d, panel, *crossed[:1])
    experts = draw.pick(*[1, 2, 3, 5, 9] * 4, 33, 0)
    # Sums of 8-bit products overflow f16 unless they are scaled.
    needed = {
        "a_scale": bits_of(c.dtypes.a) == 8,
        "g_scale": by_block or (bits_of(c.dtypes.g) == 8 and not c.packed),
        "d_scale": bits_of(c.dtypes.d) == 8 and not c.packed,
    }
    packing = {}
    if c.packed:
        if gate_only and intermediate:
            intermediate *= 32 // intermediate + 1
        packing = {"packed": draw.declared(c.dtypes.g, "int4", "fp4")}
        packing |= {name: draw.pick(0, 32, 64, 128) for name in ("group_size", "d_group_size")}
        packing |= {name: draw.chance(0.3) for name in ("g_order", "d_order")}
    problem = kerndex.FusedMoe(
        draw.extent(c.tile.m, 1),
        extent((c.tile.k, c.down.columns), c.pad_h, vector.a, vector.g, vector.o, *crossed[1:]),
        intermediate,
        experts,
        draw.pick(*[1, 2, 3, 6] * 5, 0),
        c.dtypes.a,
        "int32" if c.packed else c.dtypes.g,
        "int32" if c.packed else c.dtypes.d,
        draw.declared(c.dtypes.o, *FLOATS),
        activation,
        gate_only=gate_only,
        g_bias=gpt_oss and draw.pick(False, *FLOATS),
        d_bias=gpt_oss and draw.pick(False, *FLOATS),
        interleaved=gpt_oss and not gate_only and draw.chance(0.5),
        g_scale_by_projection=not (gate_only or by_block) and intermediate > 1 and draw.chance(0.3),
        apply_router_weight_on_input=draw.chance(0.2),
        block_scales=by_block,
        y_span=c.y_span if c.qmax else None,
        local_experts=draw.random.randint(0, experts) if draw.chance(0.4) else None,
        shuffled=c.shuffled,
        atomic=draw.declared(c.atomic, True, False),
        index_dtype=typed("index", "int32", "int64"),
        topk_weight_dtype=typed("topk_weight", *FLOATS),
        mask_dtype=draw.pick("int8", "int32", "int64"),
        **packing,
        **{
            name: typed(name, *FLOATS)
            for name in MOE_SCALES
            if needed.get(name) or draw.chance(0.5)
        },
    )
    widths = {"x": vector.a, "g": vector.g, "d": vector.d, "out": vector.o}
    storage = []
    for name, (dtype, shape, dense, _) in problem.layouts().items():
        if c.packed and name in "gd":
            continue
        order = (0, 2, 1) if c.transposed and name in "gd" else range(len(shape))
        stored = [shape[axis] for axis in order]
        strides, aligned = draw.storage(stored, dtype, widths.get(name, 1), name == "out")
        strides = tuple(strides[axis] for axis in order)
        storage.append((name, dense if c.shuffled and name in "gd" else strides, aligned))
    problem = replace(problem, storage=tuple(storage))

    values = np.random.default_rng(draw.random.getrandbits(32))
    ids = draw.pick(
        range(max(experts, 1)),
        range(-2, experts + 2),
        (0, -1),
        (experts - 1,),
        (0, 1, 2**31 - 1, -(2**31)),
    )
    routing = values.choice(ids, (problem.tokens, problem.topk))
    mask = values.choice(draw.pick((0, 1), (0, 1, 1), (0,), (1,)), experts)

    def adjust(name, tensor):
        moe_checking.normalize_input(problem, name, tensor)
        if name == "topk_ids":
            tensor[...] = routing
        if name == "expert_mask":
            tensor[...] = mask

    return draw.case(problem, adjust=adjust)


_PROBLEMS = {
    "gemm": _gemm,
    "grouped_gemm": _grouped_gemm,
    "gemm_gemm": _gemm_gemm,
    "layernorm2d": _norm,
    "rmsnorm2d": _norm,
    "fused_moe": _fused_moe,
    **random_decode.PROBLEMS,
    **random_attention.PROBLEMS,
}


def random_case(draw, instance):
    return _PROBLEMS[instance.op](draw, instance.config)
