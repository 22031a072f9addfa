"""Every form of line that AITER, hipBLASLt, rocBLAS and TunableOp print, in a real log."""

import json
from itertools import product

import numpy as np
import pytest

from kerndex import Functor, FusedMoe, Gemm, GroupedGemm, ManifestRegistry, WorkloadError
from kerndex.cli import main
from kerndex.select import card_of
from kerndex.workload import problem_from_json, read_workload
from kerndex.workload.coverage import NONE, services
from kerndex.workload.recording import record_text
from support.building import SHARED_DATA, library_of, written
from support.log_lines import (
    AITER,
    BATCHED,
    BENCH,
    BENCH_FP8,
    MOE_KEY,
    PROFILE,
    SGEMM,
    TRACE,
    TUNABLE,
)

SHAPE = (24, 384, 512)
LINEAR = Gemm(*SHAPE, "bf16")
BY_LINE = {"a_scale": "row", "b_scale": "column"}
MXFP4 = {"dtype": "fp4", "packed": "fp4", "group_size": 32, "a_scale": "mx", "shuffled": True}
BY_BLOCK = {"a_scale": "block", "b_scale": "block"}


@pytest.fixture
def read(tmp_path):
    def run(text, dtype="bf16", name="work", **options):
        return read_workload(written(tmp_path / name, text), dtype, **options)

    return run


def weights(workload):
    assert (workload.unreadable, workload.inexpressible) == ([], [])
    return {entry.problem: entry.weight for entry in workload.entries}


@pytest.fixture
def coverage(capsys):
    def run(path, targets="gfx942"):
        options = ["--target", targets, "--dtype", "bf16", "--manifests", "--json"]
        status, (out, error) = main(["coverage", str(path), *options]), capsys.readouterr()
        return status, json.loads(out), error

    return run


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (BATCHED.format(" dtype is bf16"), Gemm(*SHAPE, "bf16", batch=4)),
        (BATCHED.format(""), Gemm(*SHAPE, "int8", batch=4, out_dtype="f16", **BY_LINE)),
        (
            AITER.format("/srv/a4w4/a8w8_blockscale_tuned_gemm.csv"),
            Gemm(*SHAPE, "fp8", out_dtype="f16", **BY_BLOCK),
        ),
        (AITER.format("CKGEMM or asmGEMM"), Gemm(*SHAPE, out_dtype="f16", **MXFP4)),
        (AITER.format("/srv/a8w8_models/tuned_gemm.csv"), Gemm(*SHAPE, "f16")),
        (
            "[aiter] shape M:24, N:384, K:512 q_dtype_w:torch.int8, found padded_M: 32, N:384, "
            "K:512 is tuned, in a8w8_tuned_gemm.csv!",
            Gemm(*SHAPE, "int8", out_dtype="f16", **BY_LINE),
        ),
        (
            "[aiter] using torch solution:0 for M=24 N=384 K=512 dtype=torch.bfloat16 bias=True, "
            "scaleAB=False",
            Gemm(*SHAPE, "bf16", bias=True),
        ),
        (
            "using soltype=0, solidx=0 for m=24 n=384 k=512 dtype=torch.bfloat16 bias=False",
            LINEAR,
        ),
        *(
            (
                f"[aiter] [fused_moe] using 2stage {tag} for ({card}{MOE_KEY.format(activation)}) ",
                FusedMoe(8, 512, 256, 4, 2, "bf16", activation="gelu"),
            )
            for tag, card, activation in (
                ("default", "", "'ActivationType.Gelu'"),
                ("(kernelName1='a', kernelName2='b')", "304, ", "'ActivationType.Gelu'"),
                ("default", "'gfx950', 256, ", "<ActivationType.Gelu: 1>"),
            )
        ),
    ],
)
def test_aiters_lines_keep_what_they_imply_whatever_dtype_is_given(read, line, problem):
    assert weights(read(line, "f16")) == {problem: 1}


@pytest.mark.parametrize(
    ("name", "kernel", "changes"),
    [
        ("dsv3_a8w8_blockscale_untuned_gemm.csv", "", {"dtype": "fp8_fnuz", **BY_BLOCK}),
        ("shapes.csv", "a8w8_blockscale_1x128x128", {"dtype": "fp8_fnuz", **BY_BLOCK}),
        (
            "a8w8_blockscale_bpreshuffle.csv",
            "",
            {"dtype": "fp8_fnuz", "shuffled": True, **BY_BLOCK},
        ),
        ("a4w4_blockscale_untuned_gemm.csv", "", MXFP4),
        ("shapes.csv", "_ZN5aiter41f4gemm_bf16", MXFP4),
        ("gemm_a8w8_blockscale_mxscale_tuned.csv", "", {"dtype": "fp8_fnuz", **BY_BLOCK}),
        ("shapes.csv", "I8gemm_BpreShuffle", {"dtype": "int8", "shuffled": True, **BY_LINE}),
        ("a8w8_tuned_batched_gemm.csv", "", {"dtype": "int8", **BY_LINE}),
        ("bf16_untuned_batched_gemm.csv", "", {"dtype": "bf16", "out_dtype": "bf16"}),
    ],
)
def test_the_names_of_a_table_and_its_kernels_give_the_types(read, name, kernel, changes):
    workload = read(f"M,N,K,kernelName\n24,384,512,{kernel}\n", "f32", name, targets="gfx942")
    assert weights(workload) == {Gemm(*SHAPE, **{"out_dtype": "f32"} | changes): 1}


def test_an_a8w8_table_that_may_be_int8_or_fp8_asks_which(read):
    table, name = "M,N,K\n24,384,512\n", "a8w8_untuned_gemm.csv"
    with pytest.raises(WorkloadError, match="give --dtype int8 or --dtype fp8_fnuz"):
        read(table, "bf16", name, targets="gfx942")
    assert weights(read(table, "int8", name)) == {Gemm(*SHAPE, "int8", **BY_LINE): 1}


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a4w4_blockscale_untuned_gemm.csv", "M,N,K\n1,2,3", "K must be a multiple of 32"),
        *(
            ("work", f"token,model_dim,inter_dim,expert,topk,{column}\n1,8,8,2,1,{value}", reason)
            for column, value, reason in (
                ("act_type", "ActivationType.Future", "act_type future"),
                ("q_type", "QuantType.per_3x7", "q_type per_3x7"),
                ("q_dtype_w", "torch.float3_e1m1", "no type 'torch.float3_e1m1'"),
            )
        ),
        ("work", TRACE.replace("_DEFAULT", "_GELU_AUX"), "auxiliary output"),
        ("work", TRACE.replace("_DEFAULT", "_CLAMP_EXT"), "no activation 'clamp'"),
        ("work", "rocblas_saxpy,100,2,0x10,1,0x20,1,atomics_allowed", "not a GEMM"),
        ("work", "rocblas_zgemm,N,N,2,2,2,(1,0),0x1,2,0x2,2,(0,0),0x3,2", "no type 'z'"),
    ],
)
def test_what_kerndex_lacks_is_not_covered_and_says_why(read, name, text, reason):
    workload = read(text, name=name)
    ((_, found, _, _),) = workload.inexpressible
    assert (reason in found, workload.entries, workload.unreadable) == (True, [], [])


@pytest.mark.parametrize(
    ("text", "problem", "weight"),
    [
        (BENCH.replace(" --", " \\\n  --"), LINEAR, 1),
        (BENCH.replace(" --", " \\ \r\n--") + " \\", LINEAR, 1),
        (BENCH + " 2>&1 | grep -m 1 -n us", LINEAR, 1),
        (f"#{SGEMM}\n{BENCH} # was -k 64", LINEAR, 1),
        (
            BENCH.replace("-m 384", "--grouped_gemm -m 8 -n 4 -k 32 --lda 64 --ldb 32 -m 384"),
            GroupedGemm.of([Gemm(4, 8, 32, "bf16", ldb=64), LINEAR]),
            1,
        ),
        (
            "[0]:transA,transB,grouped_gemm,m,n,k,a_type,b_type,us\n"
            "    T,N,0,384,24,512,bf16_r,bf16_r,9.5",
            LINEAR,
            1,
        ),
        (PROFILE, LINEAR, 5),
        (PROFILE.replace("vector: false", "vector: true"), Gemm(*SHAPE, "bf16", bias="f32"), 5),
        (
            "- { rocblas_function: \"rocblas_sgemm\", transA: 'N', transB: 'N', M: 384, N: 24, "
            "K: 512, lda: 400, call_count: 12 }",
            Gemm(*SHAPE, "f32", "rrr", ldb=400),
            12,
        ),
        (
            "- {K: 512, M: 384, N: 24, rocblas_function: rocblas_hgemm}",
            Gemm(*SHAPE, "f16", "rrr"),
            1,
        ),
        (
            "rocblas_create_handle,atomics_allowed\nrocblas_set_stream,0,atomics_allowed\n"
            "rocblas_sgemm,N,T,384,24,512,2,0x10,384,0x20,24,0,0x30,384,atomics_allowed",
            Gemm(*SHAPE, "f32", "crr", epilogue=Functor("scale", 2)),
            1,
        ),
        (
            "rocblas_gemm_strided_batched_ex,112,111,384,24,512,1,0x10,bf16_r,512,0,0x20,bf16_r,"
            "512,12288,0,0x30,f32_r,384,9216,0x30,f32_r,384,9216,3,f32_r,0,0,none",
            Gemm(*SHAPE, "bf16", batch=3, out_dtype="f32", stride_b=0),
            1,
        ),
        ("function,transA,m,n,k,dtype\nrocblas_gemm_ex,T,384,24,512,bf16", LINEAR, 1),
        (TRACE.replace("[Trace]", "[Api]") + "\n" + TRACE, LINEAR, 1),
        (
            TRACE.replace("_DEFAULT", "_GELU_BIAS").replace("beta=0", "beta=1"),
            Gemm(*SHAPE, "bf16", bias=True, activation="gelu_tanh", ds=["bf16"]),
            1,
        ),
        (
            TRACE.replace("R_16BF rows=512", "R_8I rows=512")
            .replace("R_16BF", "Invalid")
            .replace("COMPUTE_32F", "COMPUTE_32I")
            .replace("alpha=1", "alpha=1.4013e-45"),
            Gemm(*SHAPE, "int8"),
            1,
        ),
        (f"finding fastest for {TUNABLE.replace(',', '(')}) out of 9 candidates", LINEAR, 1),
        (
            f"{TUNABLE},Default,0.1,BLAS_PARAMS: {PROFILE.replace('alpha: 1.0', 'alpha: 0.5')}",
            Gemm(*SHAPE, "bf16", epilogue=Functor("scale", 0.5)),
            1,
        ),
    ],
)
def test_each_form_of_a_blas_gives_its_problem(read, text, problem, weight):
    assert weights(read(text, "fp8")) == {problem: weight}


def test_f8_r_is_the_fp8_of_each_card(read, coverage, tmp_path):
    for line in (BENCH_FP8, TRACE.replace("R_16BF rows=512", "R_8F_E4M3 rows=512")):
        for target, dtype in (("emu-gfx942", "fp8_fnuz"), ("gfx950", "fp8")):
            assert weights(read(line, "fp8", targets=target)) == {Gemm(*SHAPE, dtype): 1}
    both = f"{BENCH_FP8}\n{BENCH_FP8.replace('f8_r', 'f8_fnuz_r')}"
    assert weights(read(both, targets="gfx942")) == {Gemm(*SHAPE, "fp8_fnuz"): 2}
    status, found, _ = coverage(written(tmp_path / "log", BENCH_FP8), "gfx942,gfx950")
    assert (status, [row["problem"]["dtype"] for row in found["results"]]) == (
        0,
        ["fp8_fnuz", "fp8"],
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[aiter] picked a kernel for rows 24 by 384", "line of AITER is in no form"),
        ("[aiter] [fused_moe] using 2stage default for (1, 2, 3)", "should end with (token,"),
        ("INFO:AITER_TRITON:GEMM_A8W8: x=(24, 512) w=(384, 512)", "line of AITER is in no form"),
        (TRACE.replace("rocblaslt_matmul", "rocblaslt_other"), "line of hipBLASLt is in no form"),
        (TRACE[:200], "lacks computedesc"),
        (PROFILE[:60], "cut short"),
        ("- rocblas_function: rocblas_sgemm", "line of rocBLAS is in no form"),
        ("rocblas_sgemm,N,T,384,24", "has 13 arguments, and this 4"),
        ("  --lda 512 --ldb 512", "line of a bench command"),
        (BENCH.partition("--b_type")[0], "only one of a_type and b_type"),
    ],
)
def test_a_line_of_theirs_that_is_not_understood_is_reported(read, line, cause):
    workload = read(f"{TUNABLE}\n{line}\n")
    assert [(line, cause in found) for _, line, found in workload.unreadable] == [(2, True)]
    assert (len(workload.entries), workload.other_lines) == (1, 0)


def test_aiters_other_messages_do_not_fail_a_log(read):
    known = "[aiter] import [module_gemm_a8w8] under /opt/3.12/x.so"
    workload = read(f"{known}\n[aiter] good morning\n{TUNABLE}\n[aiter] good night\n")
    assert (weights(workload), workload.other_lines) == ({LINEAR: 1}, 1)
    assert workload.notes == [
        "passed over as an unknown message of AITER with no shape: 2 lines, from line 2: "
        "'[aiter] good morning'"
    ]


@pytest.mark.parametrize(
    ("prefix", "weight", "is_noted"),
    [
        ("20270104 INFO ", 1, False),
        ("20270104 ", 1, False),
        ("     7\t", 1, False),
        ("4 Jan 10:00:01 ", 1, False),
        ("4242 INFO ", 1, True),
        ("      7 20270104 INFO ", 7, False),
        ("      7 Jan  4 10:00:01 ", 7, False),
        ("   7 10:00:01 ", 7, False),
        ("7 (Worker 0) ", 7, True),
        ("12345678 INFO ", 12345678, True),
    ],
)
def test_only_a_count_from_uniq_is_a_weight(read, prefix, weight, is_noted):
    workload = read(prefix + AITER.format("x.csv"))
    assert (weights(workload), bool(workload.notes)) == ({LINEAR: weight}, is_noted)


def test_a_repeated_text_is_not_counted_where_it_means_something_else(read):
    workload = read(f"{BENCH}\n# {BENCH}\n{TUNABLE}\nGrouped{TUNABLE}\n      5 {TUNABLE}\n")
    assert workload.entries == [(LINEAR, 7, 1)]
    assert [complaint.line for complaint in workload.unreadable] == [4]


def test_problems_that_share_a_line_are_each_read(read):
    lines = [AITER.format("x.csv"), BENCH, TUNABLE + ",Default,0.1", TRACE, PROFILE, SGEMM]
    lines.append(record_text(LINEAR, 100).strip())
    alone = {line: weights(read(line)) for line in lines}
    for first, second in [*product(lines, repeat=2)]:
        expected = {
            problem: alone[first].get(problem, 0) + alone[second].get(problem, 0)
            for problem in alone[first] | alone[second]
        }
        for between in ("", " "):
            assert weights(read(first + between + second)) == expected


@pytest.mark.parametrize("count", ["35.000", '"35,000"', "1.250"])
def test_a_count_that_may_be_thousands_is_refused(read, count):
    workload = read(f"M;N;K;count\n1;8;8;{count}\n2;8;8;2,5\n3;8;8;0.125\n")
    assert [entry.weight for entry in workload.entries] == [2.5, 0.125]
    assert [(line, "ambiguous" in cause) for _, line, cause in workload.unreadable] == [(2, True)]


def test_a_numbered_name_is_no_comment_and_a_total_is_no_problem(read):
    workload = read(
        "layer,M,N,K\n#1 up,1,8,8\n# the rest\n#old,2,8,8\ntotal_proj,3,8,8\nTOTAL,4,16,16\n"
    )
    assert [problem.m for problem in weights(workload)] == [1, 3]
    assert workload.notes[1:] == [
        "passed over as a comment: 1 line, from line 4: '#old,2,8,8'",
        "passed over as a total of other rows: 1 line, from line 6: 'TOTAL,4,16,16'",
    ]


def test_what_ships_takes_any_alpha_and_beta(read):
    lines = [
        f"rocblas-bench -r {dtype} --transposeA {a} --transposeB {b} -m 70 -n 33 -k 129 "
        f"--alpha {alpha} --beta {beta}"
        for dtype, a, b in product(("f32_r", "f16_r", "bf16_r"), "NT", "NT")
        for alpha, beta in ((0.5, 0), (1, 1), (-1, 2))
    ]
    problems, registry = list(weights(read("\n".join(lines)))), ManifestRegistry()
    assert len(problems) == 36
    for target in ("gfx942", "gfx1100", "sm_90a"):
        got = services(card_of(registry, target), problems)
        assert [service.reason for service in got if service.status == NONE] == []


def test_a_bilinear_instance_computes_add():
    manifest = """
version: 1
op: gemm
instances:
  - {targets: gfx942, dtypes: f32, layouts: rrr, ds: {d0: f32}, epilogue: bilinear,
     tile: 32x32x16, waves: 1x1, wave_tile: 32x32x8, vector: 1}
"""
    library = library_of(manifest, "emu-gfx942")
    a, b, d = np.random.default_rng(0).integers(-9, 9, (3, 5, 5)).astype(np.float32)
    assert np.array_equal(library.gemm(a, b, ds=(d,)), a @ b + d)


FP8_MOE = FusedMoe(16, 1024, 256, 8, 2, "fp8_fnuz", block_scales=True)
ONE_EACH = {Gemm(m, 1280, 8192, "bf16"): 1 for m in (16, 32)}


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the sample logs")
@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        ("hipblaslt_continued_lines.sh", 0, {Gemm(47, 256, 128, "f16"): 1}),
        ("hipblaslt_mi300_fp8.log", 0, {Gemm(16, 1280, 8192, "fp8_fnuz", **BY_LINE): 1}),
        (
            "aiter_moe_and_batched.log",
            0,
            {
                Gemm(72, 512, 1024, "fp8_fnuz", **BY_BLOCK): 1,
                Gemm(8, 512, 128, "int8", batch=16, **BY_LINE): 1,
                FP8_MOE: 1,
            },
        ),
        ("a4w4_blockscale_tuned_gemm.csv", 1, "the input is fp4"),
        ("aiter_new_activation_fmoe.csv", 1, "situv2"),
        ("rocblas_profile.yaml", 0, {Gemm(40, 96, 64, "f32", "rrr"): 12}),
        ("hipblaslt_trace.log", 0, {Gemm(27, 128, 64, "f32"): 1}),
        ("rocblas_beta_one.log", 0, '"covered": 4'),
        ("date_prefix.log", 0, ONE_EACH),
        ("count_point.csv", 2, "ambiguous"),
        ("hash_name.csv", 0, ONE_EACH | {Gemm(64, 1280, 8192, "bf16"): 1}),
        ("two_on_a_line.log", 0, ONE_EACH),
        ("totals_row.csv", 0, {Gemm(16, 1280, 8192, "bf16"): 1, Gemm(16, 8192, 1024, "bf16"): 1}),
    ],
)
def test_the_sample_logs(coverage, name, status, expected):
    got, found, _ = coverage(SHARED_DATA / "logs" / name)
    if isinstance(expected, str):
        assert expected in json.dumps(found)
    else:
        rows = found["results"]
        assert {problem_from_json(row["problem"]): row["weight"] for row in rows} == expected
    assert got == status
