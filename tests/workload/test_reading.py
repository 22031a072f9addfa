"""Each format, as tools write it and as people save it."""

import gzip
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndex import Functor, FusedMoe, Gemm, GroupedGemm, LayerNorm2d, WorkloadError
from kerndex.workload import read_workload, reading
from kerndex.workload.recording import record_text
from support.log_lines import MOE_KEY, PROFILE, TRACE

LINEAR = Gemm(16, 1280, 8192, "bf16")
TYPES = "--a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r"
HIPBLASLT = (
    "hipblaslt-bench --api_method c -m 1280 -n 16 -k 8192 --lda 8192 --ldb 8192 --ldc 1280 "
    f"--ldd 1280  --stride_a 0 --stride_b 0 --alpha 1.000000 --beta 0.000000 --transA T --transB N "
    f"--batch_count 1 --scaleA 0 --scaleB 0 {TYPES} --bias_type f32_r --compute_type f32_r "
    "--solution_index -2105 --activation_type none --any_stride"
)
ROCBLAS = f"./rocblas-bench -f gemm_ex --transposeA T --transposeB N -m 1280 -n 16 -k 8192 {TYPES}"
TUNABLE = "GemmTunableOp_BFloat16_TN,tn_1280_16_8192_ld_8192_8192_1280"
AITER = "(Worker 3) [aiter] shape is M:16, N:1280, K:8192, not found tuned config in /tmp/a.csv"
TABLE = "M,N,K,bias,dtype\n16,1280,8192,False,torch.bfloat16\n7,64,32,True,torch.float16\n"
IN_TABLE = [LINEAR, Gemm(7, 64, 32, "f16", bias=True)]


def read(content, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "work")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload(path, *arguments, **options)


def problems(content, *arguments, **options):
    workload = read(content, *arguments, **options)
    assert (workload.unreadable, workload.inexpressible) == ([], [])
    return [entry.problem for entry in workload.entries]


def test_all_formats_of_one_problem_add_up_in_a_mixed_log():
    lines = [
        "loading shard 1 of 4",
        f"     12 {HIPBLASLT}",
        "",
        f"25 Dec 10:00:01 {ROCBLAS}",
        "Validator,PT_VERSION,2.9.1",
        f"3 {TUNABLE},Gemm_Hipblaslt_19791,0.018",
        "GemmTunableOp_BFloat16_TN,tn_1280_16_8192",
        f"\x1b[36m{AITER}\x1b[0m",
        AITER.replace("8192,", "8192"),
        "make: built hipblaslt-bench",
        f"      2 {record_text(LINEAR, 50)}",
    ]
    workload = read("\n".join(lines), "bf16")
    assert workload.entries == [(LINEAR, 119, 2)]
    assert (workload.unreadable, workload.other_lines) == ([], 3)


@pytest.mark.parametrize(
    ("transposes", "layout", "lda", "ldb"),
    [("TN", "rcr", 32, 32), ("NN", "rrr", 64, 32), ("NT", "crr", 64, 8), ("TT", "ccr", 32, 8)],
)
def test_column_major_logs_swap_their_operands(transposes, layout, lda, ldb):
    def line(lda, ldb, ldc):
        return (
            f"GemmTunableOp_Half_{transposes},{transposes.lower()}_64_8_32_ld_{lda}_{ldb}_{ldc}\n"
        )

    assert problems(line(lda, ldb, 64) + line(100, 200, 300)) == [
        Gemm(8, 64, 32, "f16", layout),
        Gemm(8, 64, 32, "f16", layout, lda=200, ldb=100, ldc=300),
    ]


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        (HIPBLASLT + " --bias_vector --bias_source d", {"bias": "f32"}),
        (HIPBLASLT.replace("type none", "type gelu"), {"activation": "gelu_tanh"}),
        (HIPBLASLT.replace("d_type bf16", "d_type f32"), {"out_dtype": "f32"}),
        (HIPBLASLT.replace("alpha 1.0", "alpha -0.5"), {"epilogue": Functor("scale", -0.5)}),
        (HIPBLASLT.replace("beta 0", "beta 1"), {"ds": ["bf16"]}),
        (
            HIPBLASLT.replace("beta 0", "beta 2"),
            {"ds": ["bf16"], "epilogue": Functor("bilinear", 1, 2)},
        ),
        (
            HIPBLASLT.replace("scaleA 0", "scaleA 2").replace("scaleB 0", "scaleB"),
            {"a_scale": "tensor", "b_scale": "column"},
        ),
        (
            HIPBLASLT.replace("count 1", "count 4").replace("stride_b 0", "stride_b 131072"),
            {"batch": 4, "stride_b": 0},
        ),
        (ROCBLAS.replace("_ex", "").replace(TYPES, "-r f32_r"), {"dtype": "f32"}),
        ("M,N,K,dtype,bpreshuffle\n16,1280,8192,bf16,True", {"shuffled": True}),
        (TUNABLE.replace("Gemm", "GemmAndBias"), {"bias": True}),
        (TUNABLE.replace("Gemm", "GemmStridedBatched").replace("_ld", "_B_12_ld"), {"batch": 12}),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,tn_1280_16_8192_rw_1_bias_Half",
            {
                "dtype": "fp8_fnuz",
                "out_dtype": "f16",
                "a_scale": "row",
                "b_scale": "column",
                "bias": True,
            },
        ),
        (
            AITER.replace("8192,", "8192 dtype='torch.float16' otype='torch.float32' bias=True,"),
            {"dtype": "f16", "out_dtype": "f32", "bias": True},
        ),
        (
            AITER.replace("8192,", "8192, q_dtype_w:torch.float8_e4m3fn,").replace(
                "a.csv", "a8w8_blockscale_tuned.csv"
            ),
            {"dtype": "fp8", "a_scale": "block", "b_scale": "block"},
        ),
    ],
)
def test_what_a_line_says_reaches_the_problem(line, changes):
    assert problems(line) == [Gemm(16, 1280, 8192, **{"dtype": "bf16"} | changes)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (HIPBLASLT.replace("bf16_r", "f64_r"), "no type 'f64_r'"),
        (HIPBLASLT.replace("a_type bf16", "a_type f8"), "the operands are bf16 and fp8"),
        (HIPBLASLT + " --gradient", "no gradient epilogue"),
        (HIPBLASLT.replace("scaleA 0", "scaleA 3"), "mode '3'"),
        ("./rocblas-bench -f axpy -r f32_r -n 100", "'axpy' is not a GEMM"),
        (TUNABLE.replace("BFloat16", "c10::complex<float>"), "no type 'c10::complex<float>'"),
        (HIPBLASLT + " --swizzleA", "no operand in hipBLASLt's swizzled order"),
    ],
)
def test_a_problem_that_no_op_states_is_kept_with_its_reason(line, reason):
    workload = read(f"{line}\n{line}\n")
    ((_, found, weight, _),) = workload.inexpressible
    assert (reason in found, weight, workload.entries, workload.unreadable) == (True, 2, [], [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (HIPBLASLT[:45], "lacks k"),
        (HIPBLASLT.replace("-m 1280", "-m 12x0"), "m must be a whole number"),
        (HIPBLASLT.replace("lda 8192", "lda 8"), "lda = 8 is less than"),
        (HIPBLASLT.replace("bf16_r", "bf61_r"), "unknown data type"),
        (HIPBLASLT[:60] + " " + HIPBLASLT, "two lines had run together"),
        (TUNABLE[:-8], "a TunableOp line is like"),
        (AITER, "give it with --dtype"),
        ("16,1280,8192", "no header"),
        (
            record_text(LINEAR, 1).replace('"m"', '"align_a":null,"m"').strip(),
            "align_a must be a whole number",
        ),
        (record_text(LINEAR, 1).replace('"m"', '"ds":[[1]],"m"').strip(), "wrong kind"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_the_rest_is_kept(line, cause):
    workload = read(f"{TUNABLE}\n{line}\n{TUNABLE}\n")
    assert workload.entries == [(LINEAR, 2, 1)]
    assert [(line, cause in found) for _, line, found in workload.unreadable] == [(2, True)]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TABLE,
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.lower(),
        TABLE.upper(),
        TABLE.replace("torch.float16", "fp16").replace("torch.bfloat16", "bf16"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        TABLE.replace(",", "   "),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("\n", "\n\n,,,,\n"),
        TABLE.replace("16,1280", "16.0,1280.00").replace("False", "0").replace("True", "1"),
        TABLE.replace("16,1280", "1.6E+01,1.280e3").replace("False", "0.0"),
        '"' + TABLE.replace(",", '","').replace("\n", '"\n"')[:-1],
        "Shapes of model 7, with K sorted\n\nsep=,\n" + TABLE + "# the end\n",
        "|" + TABLE.replace(",", " | ").replace("\n", "|\n|---|---|\n|"),
        TABLE + "\ufeff" + TABLE,
        f"```csv\n{TABLE}#1,2,3,False,f16\n```\n".replace(",", ",\xa0"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_problems(saved):
    assert problems(saved) == IN_TABLE


def test_a_table_may_be_sorted_and_counted_or_carry_weights():
    rows = TABLE.splitlines()
    counted = f"      5 {rows[1]}\n      1 {rows[2]}\n      1 {rows[0]}\n"
    assert read(counted).entries == [(IN_TABLE[0], 5, 1), (IN_TABLE[1], 1, 2)]
    workload = read("m,n,k,count,us\n16,1280,8192,2.5,9\n16,1280,8192,4,9\n", "bf16")
    assert workload.entries == [(LINEAR, 6.5, 2)]
    assert workload.notes == ["these columns are not used: 'us'"]


def test_a_table_states_any_field_of_any_op():
    assert problems("B,M,N,K,layout,activation\n2,3,4,5,RRR,GELU\n", "f16") == [
        Gemm(3, 4, 5, "f16", "rrr", 2, activation="gelu")
    ]
    assert problems("m,n,k,transA,transB,dtype\n1280,16,8192,T,N,bf16\n") == [LINEAR]
    table = 'op,m,n,k,residual\nlayernorm2d,8,768,,Y\ngrouped_gemm,"3,5",8,8.0,\n'
    assert problems(table, "f16") == [
        LayerNorm2d(8, 768, "f16", residual=True),
        GroupedGemm([3, 5], 8, 8, "f16"),
    ]


def test_aiters_row_for_any_topk_is_no_error():
    table = "token,model_dim,inter_dim,expert,topk,dtype\n8,7168,3072,96,-1,torch.bfloat16\n"
    workload = read(table)
    assert not workload.unreadable
    assert ["any topk" in own.reason for own in workload.inexpressible] == [True]


def test_aiters_mixtures_of_experts_become_fused_moe():
    header = (
        "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,"
        "doweight_stage1"
    )
    rows = [
        "Silu,float16,float16,float16,QuantType.No,1,0",
        "Gelu,bfloat16,int8,int8,QuantType.per_Token,0,0",
        "Silu,float16,float8_e4m3fn,float8_e4m3fn,QuantType.per_1x128,1,0",
        "Silu,bfloat16,bfloat16,int8,QuantType.per_Token,1,0",
        "Silu,float16,float16,float16,QuantType.No,1,1",
        "Swiglu,float16,float16,float16,QuantType.No,1,0",
        "Silu,bfloat16,int8,int4,QuantType.per_Token,1,0",
        "Silu,bfloat16,bfloat16,int4,QuantType.per_1x32,1,0",
        "Silu,bfloat16,float8_e4m3fn,torch.float4_e2m1fn_x2,QuantType.per_1x32,1,0",
    ]
    workload = read("\n".join([header, *(f"5,512,256,8,2,ActivationType.{row}" for row in rows)]))
    in_words = header.replace("_", " ").title()
    assert problems(f"{in_words}\n5,512,256,8,2,{rows[0]}") == [workload.entries[0].problem]
    shape, scaled = (5, 512, 256, 8, 2), {"g_scale": True, "d_scale": True}
    assert [entry.problem for entry in workload.entries] == [
        FusedMoe(*shape, "f16"),
        FusedMoe(*shape, "int8", activation="gelu", gate_only=True, a_scale=True, **scaled),
        FusedMoe(*shape, "fp8", out_dtype="f16", block_scales=True),
        FusedMoe(*shape, "bf16", "int8", **scaled),
        FusedMoe(*shape, "f16", apply_router_weight_on_input=True),
        FusedMoe(*shape, "f16", activation="swiglu_oai"),
        FusedMoe(*shape, "bf16", packed="int4", group_size=32),
        FusedMoe(*shape, "bf16", packed="fp4", group_size=32),
    ]
    assert any("where AITER quantises them" in note for note in workload.notes)
    assert ["int4" in foreign.reason for foreign in workload.inexpressible] == [True]


def test_options_fill_in_only_what_the_file_leaves_out():
    assert problems(TABLE, "f32") == IN_TABLE
    quantized = "M,N,K,q_dtype_w\n1, 256, 256,torch.int8\n"
    scaled = {"a_scale": "row", "b_scale": "column"}
    assert problems(quantized, out_dtype="f16") == [
        Gemm(1, 256, 256, "int8", out_dtype="f16", **scaled)
    ]
    assert read(quantized).notes[0].startswith("int8 is taken to give bf16")
    assert problems("M,N,K\n1,256,256\n", "fp8", scales="block")[0].scales == "block"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("M,N,K\n" + "1,2,3\n" * 50, r"work:11: this names no data type.* 40 later lines\)$"),
        pytest.param(
            "M,N,K\n" + "".join(f"{m}x,2,3\n" for m in range(300)),
            "'199x'\n.*work:202: from here on, 100 more errors of other kinds$",
            id="many causes",
        ),
        ("M;N;K;dtype\n16;1.280;64;f16\n", "work:2: N must be a whole number .* '1.280'"),
        ("M,N,K,dtype\n16,1,280,64,f16\n", "work:2: this row has 5 cells, and the header 4"),
        ("M,N,K,dtype\n#N/A,2,3,f16\n", "work:2: M must be a whole number"),
        ("M,N,K,dtype\n1,2.87E+04,3,f16\n", "N must be a whole number in plain digits"),
        ('M,name,N,K\n1,"up\nproj",2,3\n', "work:2: .* remove its line break"),
        ("M,N,K,m,dtype\n1,2,3,4,f16\n", "two columns for m"),
        ("op,m,n,dtype,residual\nrmsnorm2d,1,8,f16,maybe\n", "residual must be true or false"),
        ("M,N,K\n", "a header, but no rows"),
        ("", "holds no problem"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        (gzip.compress(TABLE.encode(), mtime=0), "unpack it"),
    ],
)
def test_a_file_without_a_problem_is_refused_with_the_cause(content, message):
    with pytest.raises(WorkloadError, match=message):
        read(content)


def test_weights_outlast_the_texts_that_are_remembered(monkeypatch):
    monkeypatch.setattr(reading, "_REMEMBERED_CHARACTERS", 100)
    workload = read(f"{TUNABLE}\n3 {ROCBLAS}\n{TUNABLE[:-8]}\n" * 5)
    assert workload.entries == [(LINEAR, 20, 1)]
    assert [complaint.line for complaint in workload.unreadable] == [3, 6, 9, 12, 15]


def test_input_past_a_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(reading.MAX_BYTES + 1)
    with pytest.raises(WorkloadError, match="huge:1: a workload may be 4 GiB at most"):
        read_workload(tmp_path / "huge")
    with pytest.raises(WorkloadError, match=":1: a line may be 16 MiB at most"):
        read_workload("/dev/zero")
    with pytest.raises(WorkloadError, match="cannot be read: Is a directory"):
        read_workload(tmp_path)
    for depth, cause in ((20, "nested more than 16 deep"), (100_000, "damaged")):
        nested = record_text(LINEAR, 1).replace('"m":16', '"m":' + "[" * depth + "]" * depth)
        with pytest.raises(WorkloadError, match=cause):
            read(nested)


SAMPLES = [
    *(HIPBLASLT, ROCBLAS, TUNABLE, AITER, TABLE),
    "op,m,n,k,ds,eps,storage,count\ngemm,1,2,3,f16,,,2\nrmsnorm2d,1,2,,,1e-5,,3\n",
    record_text(GroupedGemm([3, 5], 8, 8, "f16", ds=["f32"], strides={"d0": (0, 0, 1)}), 2),
    record_text(LayerNorm2d(8, 8, "f16", ldx=9), 2),
    *(TRACE, PROFILE, f"[fused_moe] using 1stage for ({MOE_KEY.format('ActivationType.Silu')})"),
    "rocblas_sgemm,N,T,384,24,512,2,0x10,384,0x20,24,0,0x30,384",
]
PIECES = [
    *'\0\n\r\t ,;"-.019e_{}[]:\xff\u0663',
    "null",
    "true",
    "nan",
    "1e999",
    # Long runs, on which a careless pattern would never end.
    *(run * 20_000 for run in ("9", " ", "1  ", "Gemm", "_TN", " -m", "(")),
    "[[1]]",
    "{}",
]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(SAMPLES),
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 6), st.sampled_from(PIECES)), max_size=3
    ),
)
def test_a_mangled_workload_is_read_or_refused_with_a_line(text, edits):
    for start, length, piece in edits:
        start %= len(text)
        text = text[:start] + piece + text[start + length :]
    try:
        workload = read(text, "bf16")
    except WorkloadError as error:
        found = error.complaints
    else:
        found = [*workload.entries, *workload.inexpressible, *workload.unreadable]
    assert found
    assert all(1 <= each.line <= len(text.splitlines()) for each in found)
