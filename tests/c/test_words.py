"""C reads a problem's words as Python does.

A record is keyed by every field, so C finds Python's record only if it made the very same fields.
"""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kerndex
from kerndex.ops import op_named
from support import c_interface as c
from support.building import folder_of
from support.tuning import OTHER_OPS, copied, made_up, record

TARGET = "emu-gfx942"
# Nothing runs, so these need only accept.
MANIFEST = (
    OTHER_OPS
    + """\
---
version: 1
op: gemm
instances:
  - targets: gfx942
    block: &any {tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32, vector: 1}
    layouts: [rcr, crc]
  - {targets: gfx942, block: *any, gated: true}
  - {targets: gfx942, block: *any, dtypes: [int8, {a: int8, c: bf16}, {a: bf16, b: [f32, int8]}]}
  - {targets: gfx942, dtypes: {a: bf16, b: fp4}, tile: 16x16x32, waves: 1x1, wave_tile: 16x16x32,
     vector: {a: 1, c: 1}}
  - {targets: gfx942, dtypes: {a: fp8_fnuz, c: bf16}, scales: block,
     tile: 16x16x128, waves: 1x1, wave_tile: 16x16x32, vector: 1}
  - {targets: gfx942, block: *any, ds: {d0: f32, d1: {dtype: bf16, layout: c}}, epilogue: bilinear,
     a_op: scale_relu, b_op: gelu_tanh}
---
version: 1
op: rmsnorm2d
instances:
  - {targets: gfx942, dtypes: {y: int8}, block: &row {tile: 1x256, waves: 1x1, vector: 1},
     two_pass: true, x_bias: true, fused_add: add_and_store, fused_quant: smooth_dynamic,
     save_stats: true}
  - {targets: gfx942, dtypes: {y: fp8_fnuz}, block: *row, two_pass: true,
     fused_add: optional, residual_dtype: any, gamma_offset: true, quant_options: true}
---
version: 1
op: fused_moe
instances:
  {targets: gfx942, gpt_oss: true, tile: 16x32x32, waves: 1x1, wave_tile: 16x16x32, vector: 1}
"""
    + "".join(
        f"---\n{{version: 1, op: {op}, instances: {{targets: gfx942, {keys}}}}}\n"
        for op, keys in {
            "act_and_mul": "dtypes: {x: f16, out: int8}, vector: 1, runs: 1",
            "norm_rope_append": "dtypes: {q: f16, k_cache: int8}, vector: 1, runs: 1",
            "rope": "vector: 1, runs: 1",
            "topk_routing": "experts: 129",
        }.items()
    )
)

extents, strides = st.sampled_from([0, 1, 2, 24, 129, 300]), st.sampled_from([-400, 0, 1, 3, 400])
activations = st.sampled_from(["none", "relu", "SiLU", "gelu", "gelu_new", "relu2", "quick_gelu"])
biases = st.sampled_from([True, False, "f16", "float32"])
floats = st.sampled_from(["f32", "f16", "bf16"])


def words(required, optional):
    def drawn(options):
        return {
            n: own if isinstance(own, st.SearchStrategy) else st.just(own)
            for n, own in options.items()
        }

    return st.fixed_dictionaries(drawn(required), optional=drawn(optional))


def storage(*names, batched=True):
    kinds = {
        "ld": strides,
        "inc_": st.sampled_from([1, 2, -1]),
        "align_": st.sampled_from([2, 8, 48]),
    }
    kinds |= {"stride_": strides} if batched else {}
    return {prefix + name: values for name in names for prefix, values in kinds.items()}


MNK = dict.fromkeys("mnk", extents)
FUSED = {"bias": biases, "activation": activations}
BATCH = {"batch": st.integers(0, 3)}
SCALES = {
    "a_scale": st.sampled_from(["tensor", "row"]),
    "b_scale": st.sampled_from(["tensor", "column"]),
    "a_scale_dtype": floats,
    "b_scale_dtype": floats,
}
NORM = {
    "groups": st.sampled_from([1, 2]),
    "eps": st.sampled_from([0.0, 1e-6]),
    "ldx": strides,
    "ldy": strides,
    "gamma": st.booleans(),
}
LISTS = st.lists(extents, min_size=3, max_size=3)
PROBLEMS = {
    "gemm": words(MNK | {"dtype": "BF16"}, FUSED | BATCH | storage(*"abc") | {"layout": "crc"}),
    "gemm gated": words(
        MNK | {"dtype": "bf16", "gated": True},
        FUSED
        | BATCH
        | {"interleaved": True, "activation": st.sampled_from(["silu", "swiglu_oai"])},
    ),
    "gemm scaled": words(MNK | {"dtype": "i8"}, FUSED | BATCH | SCALES),
    "gemm of a router": words(MNK | {"dtype": "bf16", "b_dtype": "f32"}, FUSED | BATCH),
    "gemm of two types": words(
        MNK | {"dtype": st.sampled_from(["bf16", "i8"]), "b_dtype": "i8"},
        BATCH | SCALES,
    ),
    "gemm packed": words(
        MNK | {"dtype": "bf16", "packed": "fp4"},
        BATCH
        | {"group_size": st.sampled_from([32, 64, 128, 48]), "ldb": st.sampled_from([400, 401])}
        | {"shuffled": st.booleans(), "k_order": True},
    ),
    "gemm by blocks": words(
        MNK | {"dtype": "fp8_fnuz", "a_scale": "block"},
        BATCH | {"b_scale": st.sampled_from(["tensor", "block"])},
    ),
    "gemm with functors": words(
        MNK
        | {
            "dtype": "bf16",
            "ds": "f32,bf16:c",
            "a_op": "scale_relu(0.1)",
            "b_op": "gelu_pytorch_tanh",
        }
        | {"epilogue": st.sampled_from(["bilinear", "bilinear(-2, 1e-3)", "bilinear_gelu(3)"])},
        BATCH | {"bias": biases},
    ),
    "grouped_gemm of lists": words(
        {"m": LISTS, "n": LISTS | extents, "k": LISTS | extents, "dtype": "bf16"},
        FUSED | storage(*"abc", batched=False),
    ),
    "grouped_gemm by offsets": words(
        MNK | {"dtype": "bf16", "groups": st.integers(1, 30)}, FUSED | storage("b")
    ),
    "gemm_gemm": words(
        MNK | {"o": extents, "dtype": "bf16"},
        FUSED | BATCH | storage("a", "b0", "b1", "c") | {"inc_bias": strides},
    ),
    "fused_moe": words(
        dict.fromkeys(("tokens", "hidden", "intermediate", "experts"), extents)
        | {"topk": st.integers(1, 3), "dtype": "f16"},
        dict.fromkeys(("a_scale", "g_scale", "d_scale", "y_smooth_scale"), biases)
        | {
            "activation": activations,
            "local_experts": st.integers(0, 2),
            "mask_dtype": "bool",
            "expert_map": "int32",
            "index_dtype": "int64",
            "topk_weight_dtype": "bf16",
            "atomic": True,
        },
    ),
    "fused_moe of gpt-oss": words(
        dict.fromkeys(("tokens", "hidden", "intermediate", "experts"), extents)
        | {"topk": st.integers(1, 3), "dtype": "bf16"},
        dict.fromkeys(("g_bias", "d_bias", "g_scale"), biases)
        | {"interleaved": True, "activation": "swiglu_oai", "g_scale_by_projection": True},
    ),
    "fused_moe shuffled": words(
        dict.fromkeys(
            ("tokens", "hidden", "intermediate", "experts"), st.sampled_from([16, 128, 400])
        )
        | {"topk": st.integers(1, 3), "dtype": "fp8_fnuz", "block_scales": True, "shuffled": True},
        {"y_smooth_scale": biases, "y_span": "block"},
    ),
    "layernorm2d": words(
        {"m": extents, "n": extents, "dtype": "bf16", "quant": "int8"}, NORM | {"beta": False}
    ),
    "rmsnorm2d": words({"m": extents, "n": extents, "dtype": "bf16"}, NORM),
    "rmsnorm2d with options": words(
        {"m": extents, "n": extents, "dtype": "bf16", "quant": "fp8_fnuz", "residual": True},
        {"groups": 2, "span": st.sampled_from(["row", 128, 32, "tensor"]), "scale": biases}
        | {"residual_dtype": floats, "gamma_offset": 1, "unquantized_out": True},
    ),
    "rmsnorm2d fused": words(
        {"m": extents, "n": extents, "dtype": "bf16", "quant": "int8"}
        | dict.fromkeys(
            ("x_bias", "residual", "store_residual", "smooth_scale", "save_stats"), True
        ),
        NORM,
    ),
    "act_and_mul": words(
        {"m": extents, "n": extents, "dtype": "f16", "quant": "int8"},
        {"span": st.sampled_from(["row", "tensor", 128, 32]), "scale": True, "interleaved": True}
        | {"activation": activations, "x_m_stride": strides, "y_scale_out_m_stride": strides},
    ),
    "rope": words(
        {"tokens": extents, "heads": st.integers(0, 3), "d": st.integers(1, 25), "dtype": "f16"},
        {"kv_heads": st.integers(0, 2), "r": 4, "style": "gptj", "k_tokens_stride": strides},
    ),
    "norm_rope_append": words(
        {"tokens": extents, "heads": 3, "kv_heads": st.integers(0, 2), "d": 24, "dtype": "f16"}
        | {"cache_dtype": "int8"},
        {"k_gamma": biases, "k_scale": True, "v_scale": True, "v_scale_kv_heads_stride": strides}
        | {"appended": st.integers(0, 2), "page_size": 3, "slots_dtype": "int32", "eps": 0.5},
    ),
    "topk_routing": words(
        {"tokens": extents, "experts": st.sampled_from([0, 24, 120, 129]), "dtype": "f16"},
        {"topk": st.integers(0, 9), "groups": 3, "top_groups": st.integers(1, 2), "bias": biases}
        | {"scoring": "sigmoid", "renormalize": True, "scale": 2.5, "ids_dtype": "int64"},
    ),
}


def spelled(op, arguments):
    values = (
        ",".join(map(str, own)) if isinstance(own, list) else own for own in arguments.values()
    )
    return " ".join([op, *map("{}={}".format, arguments, values)])


@pytest.fixture
def folder(tmp_path):
    return copied(folder_of(MANIFEST, TARGET), tmp_path)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_c_encodes_a_problem_as_python_does(folder, kind):
    op, lib, accepted = kind.split()[0], kerndex.load(folder), {}

    @given(PROBLEMS[kind])
    @settings(
        derandomize=True,
        deadline=None,
        max_examples=60,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    def gather(arguments):
        try:
            problem = op_named(op).problem(**arguments)
            accepted[spelled(op, arguments)] = problem, lib.select(problem)
        except (kerndex.ArgumentError, kerndex.NoInstanceError):
            with pytest.raises(c.Failure):
                c.Plan(untuned, spelled(op, arguments))

    untuned = c.opened(folder, TARGET)
    gather()
    assert len(accepted) > 20
    record(
        folder, *(made_up(problem, own.instance, own.k_batch) for problem, own in accepted.values())
    )
    tuned = c.opened(folder, TARGET)
    for text, (_, choice) in accepted.items():
        assert c.Plan(untuned, text).chosen == c.Chosen.of(choice), text
        assert c.Plan(tuned, text).chosen.source == "tuned", text


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            "gemm m=8 n=8 k=8 batch=2 dtype=bf16 bias=true bias_batch_stride=64 "
            "bias_column_stride=3",
            kerndex.Gemm(8, 8, 8, "bf16", batch=2, bias=True, strides={"bias": (64, 0, 3)}),
        ),
        (
            "grouped_gemm m=8,4 n=8 k=8 lda=16,24 dtype=bf16",
            kerndex.GroupedGemm.of(
                [kerndex.Gemm(m, 8, 8, "bf16", lda=ld) for m, ld in ((8, 16), (4, 24))]
            ),
        ),
        (
            "rmsnorm2d m=8 n=8 groups=2 dtype=bf16 inc_x=2 group_stride_y=99 align_gamma=2",
            kerndex.RmsNorm2d(
                8,
                8,
                "bf16",
                groups=2,
                storage={"x": {"inc": 2}, "out": {"group_stride": 99}, "gamma": {"align": 2}},
            ),
        ),
        (
            "fused_moe tokens=2 hidden=8 intermediate=8 experts=2 topk=1 dtype=f16 "
            "x_first_stride=9 align_x=2",
            kerndex.FusedMoe(2, 8, 8, 2, 1, "f16", storage=[("x", (9, 1), 2)]),
        ),
    ],
    ids=["strides", "groups", "a norm's storage", "fused_moe's storage"],
)
def test_what_python_takes_as_a_map_has_words(folder, text, problem):
    record(folder, made_up(problem, kerndex.load(folder).select(problem).instance))
    assert c.Plan(c.opened(folder, TARGET), text).chosen.source == "tuned"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gemm m=8 n=8 dtype=bf16", "a gemm problem needs k="),
        ("gemm m=8 n=8 k=8", "needs dtype="),
        ("gemm m=8 n=8 k=8 dtype=f64", "unknown dtype 'f64'"),
        ("gemm m=8 n=8 k=8 dtype=bf16 lad=8", "unknown gemm parameter 'lad'"),
        ("gemm m=8 M=9", "M is given twice"),
        ("gemm m 8", "'m' is not NAME=VALUE"),
        ("gemm m=-1 n=8 k=8 dtype=bf16", "m must be a whole number from 0"),
        ("gemm m=8.5 n=8 k=8 dtype=bf16", "not '8.5'"),
        ("gemm m=8,9 n=8 k=8 dtype=bf16", "m must be one number"),
        ("gemm m=8 n=8 k=8 dtype=bf16 layout=nt", "unknown layout 'nt'"),
        ("gemm m=8 n=8 k=8 dtype=bf16 bias=int8", "unknown bias 'int8'; use one of f32"),
        ("gemm m=8 n=8 k=8 dtype=bf16 epilogue=scale(", "must be written as in"),
        ("gemm m=8 n=8 k=8 dtype=bf16 instance=%s", "unknown emu-gfx942 instance '%s'"),
        (
            "grouped_gemm m=1,2,3 n=1,2 k=8 dtype=bf16",
            "n must be one number, or one for each group",
        ),
        ("gemm m=8 n=8 k=8 dtype=bf16 epilogue=relu(2)", "the epilogue pass_through has no alpha"),
        ("rmsnorm2d m=8 n=8 dtype=bf16 quant=int8 out_dtype=f16", "quant is int8, but out is f16"),
        ("rmsnorm2d m=8 n=8 dtype=bf16 quant=int8 ld_y_scale_out=2", "must be contiguous"),
        ("rmsnorm2d m=8 n=8 dtype=bf16 groups=3", "3 groups do not divide m = 8"),
    ],
)
def test_a_senseless_problem_is_named(folder, text, cause):
    with pytest.raises(c.Failure) as raised:
        c.Plan(c.opened(folder, TARGET), text)
    assert cause in str(raised.value) and raised.value.status == c.BAD_ARGUMENT


def test_no_words_crash(folder):
    library = c.opened(folder, TARGET)
    ops = st.sampled_from(sorted({kind.split()[0] for kind in PROBLEMS}))
    names = st.sampled_from(
        [
            "m",
            "n",
            "k",
            "o",
            "dtype",
            "ds",
            "epilogue",
            "a_op",
            "lda",
            "inc_a",
            "groups",
            "batch",
            "eps",
            "k_batch",
        ]
    )
    values = st.lists(
        st.sampled_from([*"0-,:(_) =", "bf16", "relu", "7", str(2**31 - 1), str(2**48), "9" * 30]),
        max_size=4,
    ).map("".join)

    @given(ops, st.dictionaries(names, values, max_size=3))
    @settings(derandomize=True, deadline=None, max_examples=400, database=None)
    def state(op, changes):
        text = spelled(
            op, {"m": 8, "n": 8, "dtype": "bf16"} | ({"k": 8} if "gemm" in op else {}) | changes
        )
        assert c.call("supports", library, text, None, None) in (c.OK, c.REFUSED, c.BAD_ARGUMENT)

    state()
