"""grouped_gemm: many GEMMs of their own sizes, in one launch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kerndex.dtypes import size_of
from kerndex.errors import ArgumentError
from kerndex.keys import Params
from kerndex.ops.base import Blank, Dispatch, Layout, Op
from kerndex.ops.gemm import GemmOp, padded, with_ds_by_name
from kerndex.ops.gemm.problem import SIDES
from kerndex.ops.gemm.suggestion import suggest
from kerndex.ops.grouped_gemm import checking, planning
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig, faults
from kerndex.ops.grouped_gemm.miniature import miniature
from kerndex.ops.grouped_gemm.problem import Fields, GroupedGemm, describe, encode, layouts, parts
from kerndex.pipeline.functors import Functor
from kerndex.targets import Target

_GEMM = GemmOp()


def _each_d(ds: Any) -> tuple[Any, ...]:
    """From a tuple of Ds for each group, if it is that, to a list of groups for each D."""
    if isinstance(ds, list | tuple) and ds and isinstance(ds[0], list | tuple):
        if len({len(own) if isinstance(own, list | tuple) else None for own in ds}) != 1:
            raise ArgumentError("each group must have the same number of ds")
        ds = [list(d) for d in zip(*ds, strict=True)]
    return padded(ds)


def grouped_gemm(
    dispatch: Dispatch,
    a: Any,
    b: Any,
    *,
    offsets: Any = None,
    bias: Any = None,
    activation: str | None = None,
    a_scale: Any = None,
    b_scale: Any = None,
    ds: Any = None,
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
    """gemm for each group: of lists of matrices, or of a [rows,K] and b [G,K,N] with `offsets`."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple) and not a and not b:
        return []
    return dispatch(
        (a, b, bias, a_scale, b_scale, *_each_d(ds), offsets, out, workspace),
        (instance, target, k_batch, stream, activation, out_dtype, a_op, b_op, epilogue),
    )


class GroupedGemmOp(Op[GroupedGemmConfig, GroupedGemm]):
    name = "grouped_gemm"
    config = GroupedGemmConfig
    problem = GroupedGemm
    fields = Fields
    settings = planning.Settings
    tensors = ("a", "b", *SIDES, "offsets", "out")
    outputs = ("out",)
    follows_size = ("busy_groups", "typical_m", "partial_elements")
    takes_lists = True
    kernels = ("main", "reduce", "read_offsets", "upload")
    template = "grouped_gemm/instance.hip.j2"
    launcher = "grouped_gemm/launch.cc"

    call = staticmethod(grouped_gemm)
    faults = staticmethod(faults)
    rules = staticmethod(planning.rules)
    estimate = staticmethod(planning.estimate)
    arrange = staticmethod(planning.arrange)
    encode = staticmethod(encode)
    parts = staticmethod(parts)
    layouts = staticmethod(layouts)
    miniature = staticmethod(miniature)
    cases = staticmethod(checking.cases)
    structure = staticmethod(checking.structure)
    reference = staticmethod(checking.reference)

    def describe(
        self, tensors: Mapping[str, Layout], /, *options: Any
    ) -> tuple[GroupedGemm, dict[str, Blank]]:
        return describe(tensors, *options)

    def options(self, problem: GroupedGemm) -> tuple[Any, ...]:
        return _GEMM.options(problem.members[0])

    def operations(self, problem: GroupedGemm) -> int:
        return sum(2 * own.m * own.n * own.k for own in problem.members)

    def result(self, tensors: tuple[Any, ...]) -> Any:
        return tensors[-2]

    def tensors_named(self, named: dict[str, Any]) -> dict[str, Any]:
        return with_ds_by_name(named, _each_d(named.pop("ds", None)))

    def suggest(self, problem: GroupedGemm, target: Target) -> Params:
        """The entry of the group that allows the narrowest vectors, narrowed for all."""
        members = problem.members
        if problem.has_offsets and members[0].layout[0] == "c":
            # A group may start at any row, and so at any address.
            members = (replace(members[0], align_a=size_of(members[0].dtype)),)
        entries = [suggest(member, target, may_repack=False) for member in members]
        entry = max(entries, key=lambda own: (len(own["vector"]), own.get("scales") == "block"))
        widths = {
            name: min(own["vector"].get(name, width) for own in entries)
            for name, width in entry["vector"].items()
        }
        return entry | {"vector": widths}


OPS = (GroupedGemmOp(),)
