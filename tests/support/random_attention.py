"""Random instances and problems of attention and merge_attention."""

from dataclasses import replace

import kerndex
from kerndex.dtypes import bits_of
from kerndex.ops.attention.cases import Lengths
from kerndex.ops.attention.problem import MAX_HEAD_DIM

from . import random_decode

HALVES, FLOATS = ("f16", "bf16"), ("f32", "f16", "bf16")
FLAGS = (
    *("pad_seqlen", "pad_head", "paged", "causal", "window", "softcap", "alibi", "sinks", "lse"),
    *("scales", "split_keys", "pack_gqa"),
)


def _lacking(random):
    """Padding is left out the more often, since a few instances must be enough to test its rule."""
    odds = {name: 0.3 if name.startswith("pad_") else 0.15 for name in FLAGS}
    return {name: False for name in FLAGS if random.random() < odds[name]}


def _wgmma_entry(random):
    down, across = random.choice(((1, 1), (2, 1), (3, 1), (1, 2)))
    q = random.choice(HALVES)
    return {
        "pipeline": "wgmma",
        "dtypes": {"q": q, "kv": random.choice((q, "fp8"))},
        "head_dim": 64 * random.randint(1, 3),
        "v_dim": 64 * random.randint(1, 2),
        "tile": f"{64 * down}x{16 * random.randint(1, 6)}",
        "waves": f"{down}x{across}",
        "stages": random.randint(2, 4),
        "q_in_registers": random.random() < 0.5,
        **_lacking(random),
    }


def _skinny_entry(random):
    waves = random.randint(1, 6)
    return {
        "pipeline": "skinny",
        "dtypes": random.choice(HALVES),
        "head_dim": 64 * random.randint(1, 3),
        "v_dim": 64 * random.randint(1, 2),
        "tile": f"8x{16 * waves}",
        "waves": f"1x{waves}",
        "stages": random.randint(1, 3),
        **_lacking(random),
    }


def _attention_entry(random, target, fixed):
    if fixed["wgmma"]:
        return _skinny_entry(random) if random.random() < 0.3 else _wgmma_entry(random)
    down, across = random.choice((1, 1, 2)), random.choice((1, 1, 2, 4))
    q = random.choice(HALVES)
    return {
        "dtypes": {"q": q, "kv": random.choice((q, q, "fp8", "fp8_fnuz"))},
        "head_dim": 16 * across * random.randint(1, 3),
        "v_dim": 32 * across * random.randint(1, 3),
        "tile": f"{16 * down * random.randint(1, 2)}x{random.choice((16, 32))}",
        "waves": f"{down}x{across}",
        "stages": random.randint(1, 2),
        "vector": random.choice((8, 8, 1)),
        "mask": random.random() < 0.5,
        **_lacking(random),
    }


def _merge_entry(random, target, fixed):
    sizes = {"vector": random.choice((1, 8, 8, 16)), "runs": random.randint(1, 3)}
    return {"dtypes": random.choice(FLOATS), "threads": target.wave_size * 2} | sizes


def _traits(draw, c):
    def has(name):
        return draw.declared(getattr(c, name) and draw.chance(0.4), True)

    sides = (-1, 0, 1, 7, c.tile.n + 1, 2**31 - 1)
    return {
        "causal": has("causal"),
        "window": (draw.pick(*sides), draw.pick(*sides)) if has("window") else None,
        "softcap": draw.pick(0.5, 30) if has("softcap") else draw.pick(None, 0),
        "alibi_slopes": has("alibi"),
        "sinks": draw.pick(*FLOATS) if has("sinks") else None,
        "return_lse": has("lse"),
        "scale": draw.pick(None, None, None, 1, 0, -0.3),
        **{f"{name}_scale": has("scales") for name in "qkv"},
    }


def _laid_out(draw, c, problem):
    storage = {}
    for name, (dtype, shape, *_) in problem.layouts().items():
        axes = problem.signature.tensors[name].storage.axes
        is_vector = c.vector > 1 and name in ("q", "k", "v", "out")
        width = 128 // bits_of(dtype) if is_vector else 1
        # Where sequences differ, no two of their keys or pages may be one place.
        is_apart = "out" in name or (problem.form != "dense" and name in ("k", "v", "block_table"))
        is_apart |= c.is_wgmma and name in ("k", "v")
        if axes:
            strides, aligned = draw.storage(shape, dtype, width, is_apart)
            storage[name] = dict(zip(axes, strides, strict=True)) | {"align": aligned}
    return replace(problem, storage=storage)


def _attention(draw, c):
    form = draw.pick("dense", "packed", "paged" if draw.declared(c.paged, True) else "dense")
    form = form if c.pad_seqlen or draw.chance(draw.wild) else "dense"
    batch, kv_heads, group = draw.pick(1, 1, 2, 3), draw.pick(1, 1, 2), draw.pick(1, 1, 2, 3, 5)
    units = (1, 1) if c.pad_seqlen else c.tile[:2]
    queries = [draw.extent(draw.pick(2, c.tile.m // group + 1), units[0]) for _ in range(batch)]
    keys = [draw.extent(c.tile.n, units[1], 3) for _ in range(batch)]
    width = 128 // bits_of(c.dtypes.kv) if c.vector > 1 else 1
    sizes = {
        name: max(min(draw.extent(most, width, 1), most, MAX_HEAD_DIM), width)
        if c.pad_head or draw.chance(draw.wild)
        else most
        for name, most in (("head_dim", c.head_dim), ("v_dim", c.v_dim))
    }
    more = {"kv_heads": kv_heads, "form": form, "kv_dtype": c.dtypes.kv, "out_dtype": c.dtypes.q}
    more["dtype"] = draw.pick(c.dtypes.q, c.dtypes.kv if c.fp8_query else c.dtypes.q)
    if draw.declared(False, True):
        more |= dict.fromkeys(("dtype", "kv_dtype", "out_dtype"), draw.pick(*HALVES))
    if form == "dense" and draw.declared(c.mask and draw.chance(0.5), True):
        more["mask"] = draw.pick("bool", *FLOATS)
    if form != "dense":
        more["q_tokens"] = sum(queries)
    if form == "packed":
        more["k_tokens"] = sum(keys) + draw.pick(0, 5)
    if form == "paged":
        more["page_size"] = size = draw.pick(
            *(
                (1, 3, 16, 544)
                if draw.declared(c.pipeline == "portable", True)
                else (16, 48, 64, 544)
            )
        )
        more["pages"] = sum(-(-own // size) for own in keys) + draw.pick(0, 2)
    slack = draw.pick(0, 0, 70) * (form != "dense")
    lengths = (max(queries) + slack, max(keys) + slack)
    problem = kerndex.Attention(
        batch, *lengths, kv_heads * group, **sizes | more | _traits(draw, c)
    )
    k_batch = draw.pick(1, 1, 2, 3, 7) if c.split_keys or draw.chance(draw.wild) else 1
    adjust = None if form == "dense" else Lengths(problem, queries, keys)
    return draw.case(_laid_out(draw, c, problem), k_batch, adjust)


def _merge(draw, c):
    sizes = draw.extent(6, 1), draw.extent(3, 1), max(draw.extent(40, c.vector), c.vector)
    problem = kerndex.MergeAttention(*sizes, draw.declared(c.dtype, *FLOATS), draw.pick(1, 1, 2))
    return draw.case(random_decode.laid_out(draw, problem, c.vector))


ENTRIES = {"attention": _attention_entry, "merge_attention": _merge_entry}
PROBLEMS = {"attention": _attention, "merge_attention": _merge}
