"""gemm: a matrix product, with scales, elementwise functors, a bias and an activation."""

from collections.abc import Mapping, Sequence
from typing import Any

from kerndex.config import Run
from kerndex.errors import ArgumentError
from kerndex.formula import Number
from kerndex.ops.base import Blank, Dispatch, Layout, Op
from kerndex.ops.gemm import checking, cost, faults, rules
from kerndex.ops.gemm.config import DS, GemmConfig
from kerndex.ops.gemm.describing import describe
from kerndex.ops.gemm.miniature import miniature
from kerndex.ops.gemm.problem import SIDES, Fields, Gemm, encode, layouts
from kerndex.ops.gemm.suggestion import suggest
from kerndex.ops.gemm.tiling import Settings, Tiling
from kerndex.pipeline.functors import Functor
from kerndex.pipeline.specialization import GemmSpecialization

_NO_DS = (None,) * len(DS)


def padded(ds: Any) -> tuple[Any, ...]:
    """The `ds` of a call, as one tensor or None for each D that there can be."""
    if not isinstance(ds, list | tuple | None) or len(ds or ()) > len(DS):
        raise ArgumentError(f"ds must be a tuple of at most {len(DS)} tensors")
    return (*(ds or ()), *_NO_DS)[: len(DS)]


def with_ds_by_name(named: dict[str, Any], ds: Sequence[Any]) -> dict[str, Any]:
    return {name: d for name, d in zip(DS, ds, strict=True) if d is not None} | named


def gemm(
    dispatch: Dispatch,
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    a_scale: Any = None,
    b_scale: Any = None,
    ds: Sequence[Any] | None = None,
    a_op: Functor | str | None = None,
    b_op: Functor | str | None = None,
    epilogue: Functor | str | None = None,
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
        (a, b, bias, a_scale, b_scale, *(_NO_DS if ds is None else padded(ds)), out, workspace),
        (instance, target, k_batch, stream, activation, out_dtype, a_op, b_op, epilogue),
    )


class GemmOp(Op[GemmConfig, Gemm]):
    name = "gemm"
    config = GemmConfig
    problem = Gemm
    fields = Fields
    settings = Settings
    tensors = ("a", "b", *SIDES, "out")
    outputs = ("out",)
    kernels = ("main", "reduce", "repack")
    template = "gemm/instance.hip.j2"
    launcher = "gemm/launch.cc"
    exports = (GemmSpecialization, Functor)

    call = staticmethod(gemm)
    faults = staticmethod(faults.faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    encode = staticmethod(encode)
    layouts = staticmethod(layouts)
    suggest = staticmethod(suggest)
    miniature = staticmethod(miniature)
    cases = staticmethod(checking.cases)
    reference = staticmethod(checking.reference)

    def kernels_of(self, config: GemmConfig) -> tuple[str, ...]:
        return self.kernels if config.repack else self.kernels[:2]

    def arrange(self, config: GemmConfig, fields: Any, run: Run) -> tuple[Number, Settings]:
        return Tiling(config, fields, run).arrange()

    def describe(
        self, tensors: Mapping[str, Layout], *options: Any
    ) -> tuple[Gemm, dict[str, Blank]]:
        return describe(tensors, *options)

    def options(self, problem: Gemm) -> tuple[Any, ...]:
        return problem.activation, problem.out_dtype, problem.a_op, problem.b_op, problem.epilogue

    def operations(self, problem: Gemm) -> int:
        return 2 * problem.batch * problem.m * problem.n * problem.k

    def result(self, tensors: tuple[Any, ...]) -> Any:
        return tensors[-2]

    def tensors_named(self, named: dict[str, Any]) -> dict[str, Any]:
        return with_ds_by_name(named, padded(named.pop("ds", None)))


OPS = (GemmOp(),)
