"""gemm_gemm: C = activation(A @ B0 + bias) @ B1, with the intermediate kept on chip."""

from kerndex.formula import Number
from kerndex.ops.gemm_gemm.config import GemmGemmConfig
from kerndex.ops.gemm_gemm.problem import GemmGemm
from kerndex.ops.package import PackageOp


class GemmGemmOp(PackageOp[GemmGemmConfig, GemmGemm]):
    token_extents = ("m", "batch")

    def operations(self, problem: GemmGemm) -> Number:
        return 2 * problem.batch * problem.m * problem.n * (problem.k + problem.o)


OPS = (GemmGemmOp(),)
