"""gemm: C = activation(A @ B + bias)."""

from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import size_of
from kerndex.formula import Number
from kerndex.keys import Params
from kerndex.ops.base import Blank, Dispatch, Layout, Op, Run
from kerndex.ops.gemm import checking, cost, faults, rules
from kerndex.ops.gemm.config import GemmConfig
from kerndex.ops.gemm.problem import Fields, Gemm, describe, encode, layouts
from kerndex.ops.gemm.specialization import GemmSpecialization
from kerndex.ops.gemm.tiling import Settings, Tiling
from kerndex.targets import Target


def gemm(
    dispatch: Dispatch,
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    out_dtype: Any = None,
    k_batch: int | None = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
    instance: str | None = None,
    target: str | None = None,
) -> Any:
    """activation(a @ b + bias), for a [M,K], b [K,N], bias [N]; a and b may lead with a batch."""
    return dispatch(
        (a, b, bias, out, workspace), (instance, target, k_batch, stream, activation, out_dtype)
    )


class GemmOp(Op[GemmConfig, Gemm]):
    name = "gemm"
    config = GemmConfig
    problem = Gemm
    fields = Fields
    settings = Settings
    tensors = ("a", "b", "bias", "out")
    outputs = ("out",)
    kernels = ("main", "reduce", "repack")
    template = "gemm/instance.hip.j2"
    launcher = "gemm/launch.cc"
    exports = (GemmSpecialization,)

    call = staticmethod(gemm)
    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    encode = staticmethod(encode)
    layouts = staticmethod(layouts)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def kernels_of(self, config: GemmConfig) -> tuple[str, ...]:
        return self.kernels if config.repack else self.kernels[:2]

    def arrange(self, config: GemmConfig, fields: Fields, run: Run) -> tuple[Number, Settings]:
        return Tiling(config, fields, run).arrange()

    def describe(
        self, tensors: Mapping[str, Layout], *options: Any
    ) -> tuple[Gemm, dict[str, Blank]]:
        return describe(tensors, *options)

    def options(self, problem: Gemm) -> tuple[Any, ...]:
        return problem.activation, problem.out_dtype

    def result(self, tensors: tuple[Any, ...]) -> Any:
        return tensors[3]

    def suggest(self, problem: Gemm, target: Target) -> Params:
        entry: Params = {
            "dtypes": {"a": problem.dtype, "c": problem.out_dtype},
            "layouts": problem.layout,
            "specialization": "MNKPadding",
        }
        widths = {}
        for name, letter in zip("abc", problem.layout, strict=True):
            dtype, shape, (apart, *strides), aligned = problem.matrix(name)
            leading, step = strides if letter == "r" else strides[::-1]
            multiples = shape[2 if letter == "r" else 1] | leading | aligned // size_of(dtype)
            multiples |= apart if problem.batch > 1 else 0
            plain = (
                step == 1 and 0 <= leading < 2**20 and apart >= 0 and (name, letter) != ("c", "c")
            )
            widths[name] = multiples & -multiples if plain else 1
        if target.family == "hopper" and size_of(problem.dtype) == 2:
            block = {"tile": "128x128x64", "waves": "2x1", "wave_tile": "64x128x16"}
            repack = {"repack": True} if min(widths["a"], widths["b"]) < 8 else {}
            return entry | repack | {"vector": {"c": widths["c"]}, "block": block}
        # A type that the target lacks gets any shape: the manifest's own checks then say so.
        _, m, n, k = target.instructions.get(problem.dtype, target.instructions["f16"])[0]
        tile = f"64x64x{64 // size_of(problem.dtype)}"
        return entry | {
            "vector": widths,
            "block": {"tile": tile, "waves": "2x2", "wave_tile": f"{m}x{n}x{k}"},
        }


OPS = (GemmOp(),)
