"""Random instances and problems of the ops of a decode step."""

from dataclasses import replace

import numpy as np

import kerndex

FLOATS, INDICES = ("f32", "f16", "bf16"), ("int32", "int64")
EIGHT_BIT = ("int8", "fp8", "fp8_fnuz")
GATES = ("none", "relu", "silu", "gelu", "gelu_tanh", "relu2", "quick_gelu", "swiglu_oai")
# For each op: the parameter of each type that a manifest declares.
TYPES = {
    "act_and_mul": {"x": "dtype", "out": "out_dtype"},
    "quantize": {"x": "dtype", "out": "quant"},
    "rope": {"q": "dtype"},
    "cache_append": {"k": "dtype", "k_cache": "cache_dtype"},
    "norm_rope_append": {"q": "dtype", "k_cache": "cache_dtype"},
    "topk_routing": {"logits": "dtype"},
}
# The tensors that are always read or written element by element.
BY_ELEMENT = ("positions", "slots", "scale", "k_scale", "v_scale", "y_scale_out")


def random_entry(op, random, target, fixed):
    first, *second = TYPES[op]
    types = {first: random.choice(FLOATS)}
    types |= {name: random.choice((*FLOATS, *EIGHT_BIT, *EIGHT_BIT)) for name in second}
    entry = {"dtypes": types, "threads": target.wave_size * random.choice((1, 2, 3, 4))}
    if op == "topk_routing":
        return entry | {"experts": random.choice((7, 64, 200, 1024))}
    return entry | {"vector": random.choice((1, 8, 8, 16)), "runs": random.randint(1, 3)}


def laid_out(draw, problem, width):
    changes = {}
    for name, (dtype, shape, *_) in problem.layouts().items():
        tensor = problem.signature.tensors[name]
        strides, aligned = draw.storage(
            shape, dtype, 1 if name in BY_ELEMENT else width, tensor.is_written
        )
        changes |= dict(zip((tensor.align_word, *tensor.words), (aligned, *strides), strict=False))
    changes.pop(None, None)
    return replace(problem, **changes)


def _with_indices(draw, problem):
    """Positions and slots inside their tables and far outside. No slot occurs twice."""
    values = np.random.default_rng(draw.random.getrandbits(32))
    limits = {"positions": getattr(problem, "length", 0)}
    limits["slots"] = getattr(problem, "pages", 0) * getattr(problem, "page_size", 0)

    def adjust(name, tensor):
        if name in limits:
            choices = [*range(-2, limits[name] + len(tensor)), 2**31 - 1, -(2**31)]
            is_shared = name == "slots" and tensor.strides == (0,)
            tensor[...] = -1 if is_shared else values.choice(choices, len(tensor), replace=False)

    return draw.case(problem, adjust=adjust)


def _rows(draw, c, kind, **more):
    quantized = c.dtypes.out in EIGHT_BIT
    if quantized:
        more |= draw.pick(
            {"scale": draw.pick(*FLOATS)}, *({"span": own} for own in ("row", "tensor", 128, 32))
        )
    m, n = (
        draw.extent(5, 1),
        draw.extent(draw.pick(24, c.threads * c.runs * c.run_length), c.vector),
    )
    quant = c.dtypes.out if quantized else None
    problem = kind(m, n, draw.declared(c.dtype, *FLOATS), quant=quant, **more)
    return draw.case(laid_out(draw, problem, c.vector))


def _act_and_mul(draw, c):
    gate = {"activation": draw.pick(*GATES), "interleaved": draw.chance(0.5)}
    return _rows(draw, c, kerndex.ActAndMul, out_dtype=c.dtypes.out, **gate)


def _angles(draw, c):
    r = 2 * max(draw.extent(40, c.vector), 1)
    return {
        "r": r,
        "d": r + 2 * draw.unit(c.vector) * draw.pick(0, 0, 1, 3),
        "heads": draw.extent(3, 1),
        "length": draw.pick(1, 5, 40),
        "style": draw.pick("neox", "gptj"),
        "positions_dtype": draw.pick(*INDICES),
        "cos_sin_dtype": draw.pick(*FLOATS),
    }


def _tokens(draw, c):
    dtype = draw.declared(c.dtype, *FLOATS)
    return {"tokens": draw.extent(6, 1), "kv_heads": draw.extent(2, 1), "dtype": dtype}


def _caches(draw, c, tokens):
    scaled = c.dtypes.k_cache in EIGHT_BIT
    return tokens | {
        "cache_dtype": c.dtypes.k_cache,
        "pages": draw.extent(3, 1),
        "page_size": draw.pick(1, 3, 16),
        "appended": draw.pick(tokens["tokens"], draw.random.randint(0, tokens["tokens"])),
        "slots_dtype": draw.pick(*INDICES),
        **{name: scaled and draw.pick(None, *FLOATS) for name in ("k_scale", "v_scale")},
    }


def _rope(draw, c):
    problem = kerndex.Rope(**_tokens(draw, c), **_angles(draw, c))
    return _with_indices(draw, laid_out(draw, problem, c.vector))


def _cache_append(draw, c):
    widths = {name: draw.extent(40, c.vector) for name in ("d", "dv")}
    problem = kerndex.CacheAppend(**_caches(draw, c, _tokens(draw, c)), **widths)
    return _with_indices(draw, laid_out(draw, problem, c.vector))


def _norm_rope_append(draw, c):
    norms = {name: draw.pick(None, *FLOATS) for name in ("q_gamma", "k_gamma")}
    norms |= {"eps": draw.pick(1e-6, 0.25), "gamma_offset": draw.pick(0, 1)}
    arguments = _caches(draw, c, _tokens(draw, c)) | _angles(draw, c) | norms
    return _with_indices(draw, laid_out(draw, kerndex.NormRopeAppend(**arguments), c.vector))


def _topk_routing(draw, c):
    most = min(c.experts + 3 * draw.chance(draw.wild), 1024)
    groups = min(draw.pick(1, 1, 2, 3, 8, 32), most)
    size, kept = (
        draw.pick(most // groups, draw.random.randint(1, most // groups)),
        draw.random.randint(1, groups),
    )
    problem = kerndex.TopkRouting(
        draw.extent(c.waves + 1, 1),
        groups * size,
        draw.declared(c.dtype, *FLOATS),
        topk=min(draw.extent(draw.pick(4, 4, 40), 1), kept * size),
        scoring=draw.pick("softmax", "sigmoid"),
        renormalize=draw.chance(0.5),
        scale=draw.pick(1, 2.5),
        groups=groups,
        top_groups=kept,
        bias=draw.pick(None, *FLOATS),
        ids_dtype=draw.pick(*INDICES),
    )
    return draw.case(laid_out(draw, problem, 1))


PROBLEMS = {
    "act_and_mul": _act_and_mul,
    "quantize": lambda draw, c: _rows(draw, c, kerndex.Quantize),
    "rope": _rope,
    "cache_append": _cache_append,
    "norm_rope_append": _norm_rope_append,
    "topk_routing": _topk_routing,
}
