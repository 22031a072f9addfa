"""gemm: a matrix product, with scales, elementwise functors, a bias and an activation."""

from kerndex.formula import Number
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.package import PackageOp
from kerndex.pipeline.functors import Functor
from kerndex.pipeline.specialization import GemmSpecialization


class GemmOp(PackageOp[GemmConfig, Gemm]):
    kernels = ("main", "reduce", "repack", "widen_scales", "gather")
    exports = (GemmSpecialization, Functor)

    def kernels_of(self, config: GemmConfig) -> tuple[str, ...]:
        needed = {
            "repack": config.repack,
            "widen_scales": config.scales in ("row_column", "block"),
            "gather": config.packed,
        }
        return tuple(name for name in self.kernels if needed.get(name, True))

    def operations(self, problem: Gemm) -> Number:
        return 2 * problem.batch * problem.m * problem.n * problem.k


OPS = (GemmOp(),)
