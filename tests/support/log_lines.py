"""Lines as AITER and the BLAS libraries print them. Each GEMM has m=24, n=384 and k=512."""

AITER = (
    "[aiter] shape is M:24, N:384, K:512, not found tuned config in {}, will use default config!"
)
BATCHED = "[aiter] shape is B:4, M:24, N:384, K:512{}, not found tuned config in CKGEMM"
MOE_KEY = (
    "8, 512, 256, 4, 2, {}, 'torch.bfloat16', 'torch.bfloat16', 'torch.bfloat16', 'QuantType.No', "
    "True, False"
)
BENCH = (
    "hipblaslt-bench --api_method c -m 384 -n 24 -k 512 --lda 512 --ldb 512 --transA T --transB N "
    "--a_type bf16_r --b_type bf16_r --d_type bf16_r --compute_type f32_r"
)
BENCH_FP8 = BENCH.replace("bf16_r", "f8_r", 2)
SGEMM = "./rocblas-bench -f gemm -r f32_r --transposeA T -m 384 -n 24 -k 512 --ldc 384"
TUNABLE = "GemmTunableOp_BFloat16_TN,tn_384_24_512_ld_512_512_384"
TRACE = (
    "[2026-02-03 04:05:06][HIPBLASLT][77][Trace][rocblaslt_matmul] A=0x10 "
    "Adesc=[type=R_16BF rows=512 cols=384 ld=512] B=0x20 "
    "Bdesc=[type=R_16BF rows=512 cols=24 ld=512] "
    "C=0x30 Cdesc=[type=R_16BF rows=384 cols=24 ld=384] D=0x30 "
    "Ddesc=[type=R_16BF rows=384 cols=24 ld=384] computeDesc=[computeType=COMPUTE_32F "
    "scaleType=R_32F transA=OP_T transB=OP_N epilogue=EPILOGUE_DEFAULT biasPointer=0x0] "
    "workSpace=0x40 workSpaceSizeInBytes=64 alpha=1 beta=0 stream=0"
)
PROFILE = (
    "- { function: matmul, M: 384, N: 24, K: 512, lda: 512, ldb: 512, alpha: 1.000000, transA: T, "
    "transB: N, scaleA: 0, gradient: false, bias_vector: false, a_type: bf16_r, b_type: bf16_r, "
    "d_type: bf16_r, bias_type: f32_r, activation_type: none, iters: 9, call_count: 5 }"
)
