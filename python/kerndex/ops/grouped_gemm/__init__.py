"""grouped_gemm: many GEMMs of their own sizes, in one launch."""

from kerndex.dtypes import bytes_of
from kerndex.errors import ArgumentError as ArgumentError
from kerndex.formula import Number
from kerndex.keys import Params
from kerndex.ops.base import Op
from kerndex.ops.gemm.problem import SIDES as SIDES
from kerndex.ops.gemm.suggestion import suggest
from kerndex.ops.grouped_gemm import checking, cost, rules, tiling
from kerndex.ops.grouped_gemm.config import GroupedGemmConfig, faults
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.ops.grouped_gemm.reference_problem import reference_problem
from kerndex.pipeline.functors import Functor as Functor
from kerndex.signature import replace
from kerndex.targets import Target


class GroupedGemmOp(Op[GroupedGemmConfig, GroupedGemm]):
    name = "grouped_gemm"
    config = GroupedGemmConfig
    problem = GroupedGemm
    settings = tiling.Settings
    follows_size = ("busy_groups", "typical_m", "partial_elements")
    kernels = ("main", "reduce", "read_offsets", "upload")
    template = "grouped_gemm/instance.hip.j2"
    launcher = "grouped_gemm/launch.cc"

    faults = staticmethod(faults)
    rules = staticmethod(rules.rules)
    estimate = staticmethod(cost.estimate)
    arrange = staticmethod(tiling.arrange)
    reference_problem = staticmethod(reference_problem)
    cases = staticmethod(checking.cases)
    structure = staticmethod(checking.structure)
    reference = staticmethod(checking.reference)

    def operations(self, problem: GroupedGemm) -> Number:
        return sum(2 * own.m * own.n * own.k for own in problem.members)

    def suggest(self, problem: GroupedGemm, target: Target) -> Params:
        """The entry of the group that allows the narrowest vectors, narrowed for all."""
        members = problem.members
        if problem.has_offsets and members[0].layout[0] == "c":
            # A group may start at any row, and so at any address.
            members = (replace(members[0], align_a=bytes_of(1, members[0].dtype)),)
        entries = [suggest(member, target, may_repack=False) for member in members]
        entry = max(entries, key=lambda own: (len(own["vector"]), own.get("scales") == "block"))
        widths = {
            name: min(own["vector"].get(name, width) for own in entries)
            for name, width in entry["vector"].items()
        }
        return entry | {"vector": widths}


OPS = (GroupedGemmOp(),)
