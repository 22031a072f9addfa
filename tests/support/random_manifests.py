"""Random manifest entries of every op. Most cannot exist, so they are drawn until one can."""

from functools import partial

from kerndex.errors import ManifestError
from kerndex.manifest import manifest_text, read_text
from kerndex.pipeline.packing import PACKINGS
from kerndex.pipeline.specialization import GemmSpecialization
from kerndex.targets import TARGETS

from . import random_attention, random_decode

FLOATS = ("f32", "f16", "bf16")
ACTIVATIONS = ("none", "relu", "silu", "gelu", "gelu_tanh", "relu2", "quick_gelu")
_SPECIALIZATIONS = list(GemmSpecialization.__members__)
_TRIES = 5000


def _shape(*extents):
    return "x".join(map(str, extents))


def _some(random, chance, **choices):
    """Each key, with that chance, at one of its values."""
    return {key: random.choice(own) for key, own in choices.items() if random.random() < chance}


def _vectors(random, names):
    return {"vector": _some(random, 0.5, **dict.fromkeys(names, (1, 1, 2, 4, 8)))}


def _block(random, target, dtype, wgmma, swapped=False):
    """tile, waves and wave_tile, as numbers."""
    if wgmma:
        width = random.choice((8, 16, 24, 32, 64) if swapped else (32, 64, 96, 128))
        depth = 16 if dtype in FLOATS else 32
        wave_tile = (width, 64, depth) if swapped else (64, width, depth)
        waves, repeats = random.choice(((1, 1), (2, 1), (1, 2))), (1, 1, 2)
        k = depth * random.choice((4, 8))
    else:
        _, m, n, depth = random.choice(target.instructions[dtype])
        wave_tile = (m, n, depth * random.choice((1, 2, 4)))
        waves, repeats = random.choices((1, 1, 2, 2, 3, 4), k=2), (1, 1, 2, 3)
        k = min(random.choice((128, *(wave_tile[2] * count for count in (1, 2, 3, 4)))), 256)
    m, n = (
        count * own * random.choice(repeats)
        for count, own in zip(waves, wave_tile[:2], strict=True)
    )
    return (m, n, k), waves, wave_tile


def _named(block, prefix=""):
    names = ("tile", "waves", "wave_tile")
    return {prefix + name: _shape(*own) for name, own in zip(names, block, strict=True)}


def _gemm(random, target, fixed):
    dtype, wgmma = fixed["dtype"], fixed["wgmma"]
    entry = _named(_block(random, target, dtype, wgmma, random.random() < 0.3))
    entry |= {"dtypes": {"a": dtype} | _some(random, 0.5, c=(*FLOATS, "int8"))}
    if dtype == "f32" and random.random() < 0.4:
        entry["dtypes"] |= {"a": random.choice(FLOATS[1:]), "b": dtype}
    entry |= {"layouts": "".join(random.choices("rc", k=2)) + random.choice("rrrc")}
    entry |= _some(random, 0.6, specialization=_SPECIALIZATIONS[:8])
    entry |= _some(
        random, 0.3, stages=(1, 2, 3), wave_groups=(1, 2), scales=("none", "row_column", "block")
    )
    entry |= _some(
        random,
        0.15,
        a_op=("scale", "relu"),
        b_op=("scale_gelu", "silu"),
        epilogue=("none", "scale"),
        direct_loads=(True,),
        repack=(True,),
        cluster=("2x1", "1x2"),
    )
    if random.random() < 0.3:
        ds = [{"dtype": random.choice(FLOATS), "layout": random.choice("rc")} for _ in range(2)]
        entry["ds"] = {f"d{index}": d for index, d in enumerate(ds[: random.randint(1, 2)])}
        entry["epilogue"] = random.choice(("add", "multiply", "bilinear"))
    entry |= {"gated": True} if fixed["gated"] else {}
    if fixed["narrow"]:
        entry |= {"dtypes": {"a": dtype, "b": fixed["narrow"]}}
        entry |= {"packed": "4" in fixed["narrow"] or random.random() < 0.5}
    if wgmma:
        return entry | _some(random, 0.3, min_width=(8, 16, 24), vector=({"c": 1}, {"c": 8}))
    return entry | _vectors(random, "abc")


def _gemm_gemm(random, target, fixed):
    dtype = fixed["dtype"] if fixed["dtype"] in FLOATS else "f16"
    entry = _named(_block(random, target, dtype, fixed["wgmma"]))
    entry |= {"dtypes": {"a": dtype} | _some(random, 0.3, c=FLOATS)}
    entry |= {"layouts": "r{}{}r".format(*random.choices("rc", k=2))}
    entry |= _some(random, 0.6, specialization=_SPECIALIZATIONS, tile_o=(32, 48, 64, 96, 128))
    entry |= _some(random, 0.3, stages=(1, 2, 3), cluster=("1x1", "2x1"))
    return entry | ({} if fixed["wgmma"] else _vectors(random, ("a", "b0", "b1", "c")))


def _norm(random, target, fixed, centered):
    lanes_m = random.choice((1, 1, 1, 2, 8, target.wave_size))
    lanes, waves = (lanes_m, target.wave_size // lanes_m), random.choices((1, 1, 2, 3), k=2)
    vector = random.choice((1, 2, 4, 8))
    rows, columns = (
        own * count * random.randint(1, 3) for own, count in zip(lanes, waves, strict=True)
    )
    types = (
        "x",
        "x_bias",
        "gamma",
        "inv_std",
        "smooth_scale",
        "y_scale",
        *("beta", "mean") * centered,
    )
    flags = ("pad_n", "unaligned", "two_pass", "fast_division", *("welford",) * centered)
    return (
        {
            "dtypes": _some(
                random, 0.4, y=(*FLOATS, "int8", "fp8", "fp8_fnuz"), **dict.fromkeys(types, FLOATS)
            ),
            "tile": _shape(rows, columns * vector),
            "waves": _shape(*waves),
            "lanes": _shape(*lanes),
            "vector": vector,
        }
        | _some(
            random,
            0.7,
            **dict.fromkeys(flags, (True, False)),
            **dict.fromkeys(("save_stats", "x_bias"), (True, "optional")),
            fused_add=("add", "add_and_store", "optional"),
        )
        | _some(
            random,
            0.3,
            fused_quant=("smooth_dynamic", "optional_smooth"),
            cluster=("1x1", "1x2", "1x3"),
        )
        | _some(
            random,
            0.5,
            residual_dtype=(*FLOATS, "any"),
            gamma_offset=(True,),
            quant_options=(True,),
        )
    )


def _fused_moe(random, target, fixed):
    dtype, wgmma = fixed["dtype"], fixed["wgmma"]
    up, down = (_block(random, target, dtype, wgmma, swapped=True) for _ in range(2))
    (m, n, k), waves, wave_tile = up
    # With instructions of 8 columns, no tile that is drawn would hold a block of y.
    if fixed["by_block"] and fixed["pipeline"] == "on_chip" and wave_tile[1] == 8:
        up = (m, 8 * n, k), waves, wave_tile
    types = {"a": dtype} | _some(random, 0.2, o=FLOATS, g_scale=FLOATS, index=("int32", "int64"))
    if dtype in ("f16", "bf16") and not wgmma:
        types |= _some(random, 0.25, g=("int8", "fp8"), d=("int8", dtype))
    entry = (
        {"dtypes": types} | _named(up) | (_named(down, "down_") if up[0][0] == down[0][0] else {})
    )
    entry |= _some(random, 0.2, stages=(1, 2), down_stages=(1, 2), activation=ACTIVATIONS)
    entry |= _some(random, 0.3, gate_only=(True,), atomic=(True,), pad_h=(False,), pad_i=(False,))
    entry |= _some(random, 0.4, gpt_oss=(True,))
    if fixed["by_block"]:
        entry |= {"scales" if dtype in FLOATS else random.choice(("scales", "y_span")): "block"}
    if wgmma:
        return entry | _some(random, 0.4, cluster=("2x1",), wave_groups=(2,))
    if dtype in ("f16", "bf16") and fixed["pipeline"] == "two_stage":
        packed = {
            "packed": True,
            "dtypes": types | dict.fromkeys("gd", random.choice(PACKINGS[1:])),
        }
        vector = {"a": random.choice((1, 2, 8))} | {name: random.choice((1, 8)) for name in "gd"}
        if random.random() < 0.7:
            return entry | packed | {"vector": vector}
    entry |= {"pipeline": fixed["pipeline"]} | _some(
        random, 0.25, shuffled=(True,), transposed=(True,)
    )
    return entry | _vectors(random, "agdo")


_ENTRIES = {
    "gemm": _gemm,
    "grouped_gemm": _gemm,
    "gemm_gemm": _gemm_gemm,
    "layernorm2d": lambda *given: _norm(*given, centered=True),
    "rmsnorm2d": lambda *given: _norm(*given, centered=False),
    "fused_moe": _fused_moe,
    **{op: partial(random_decode.random_entry, op) for op in random_decode.TYPES},
    **random_attention.ENTRIES,
}
OPS = tuple(_ENTRIES)


def random_manifest(random, op, target_name):
    """The text of a manifest with one instance."""
    target = TARGETS[target_name].real
    dtype = random.choice(list(target.instructions))
    # Drawn once, as those that are refused more often would otherwise hardly occur.
    fixed = {
        "dtype": dtype,
        "wgmma": target.family == "hopper" and dtype != "f32" and random.random() < 0.7,
        "by_block": dtype not in FLOATS and random.random() < 0.5,
        "pipeline": random.choice(("two_stage", "on_chip")),
        "gated": op in ("gemm", "grouped_gemm") and random.random() < 0.3,
    }
    may_widen = op in ("gemm", "grouped_gemm") and dtype in FLOATS[1:] and not fixed["wgmma"]
    fixed["narrow"] = may_widen and random.choice((None, None, "int4", "fp4", "int8", "fp8"))
    for _ in range(_TRIES):
        entry = _ENTRIES[op](random, target, fixed)
        given = {key: value for key, value in entry.items() if value != {}}
        text = manifest_text(op, [{"targets": target.name, "allow_spills": True} | given])
        try:
            read_text(text)
        except ManifestError:
            continue
        return text
    raise AssertionError(f"no {op} with {fixed} can exist on {target.name}")
