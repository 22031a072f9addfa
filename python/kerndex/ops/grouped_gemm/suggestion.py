"""A manifest entry for a grouped GEMM that no instance takes."""

from kerndex.dtypes import bytes_of
from kerndex.keys import Params
from kerndex.ops.gemm import suggestion
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.signature import replace
from kerndex.targets import Target


def suggest(problem: GroupedGemm, target: Target) -> Params:
    """The keys of an instance for that `target`, with vectors that suit all of the `problem`."""
    members = problem.members
    if problem.has_offsets and members[0].layout[0] == "c":
        # A group may start at any row, and so at any address.
        members = (replace(members[0], align_a=bytes_of(1, members[0].dtype)),)
    entries = [suggestion.suggest(member, target, may_repack=False) for member in members]
    entry = max(entries, key=lambda own: (len(own["vector"]), own.get("scales") == "block"))
    widths = {
        name: min(own["vector"].get(name, width) for own in entries)
        for name, width in entry["vector"].items()
    }
    return entry | {"vector": widths}
