"""A grouped GEMM problem: a list of GEMMs, or one whose rows are dealt out by offsets."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.access import required, stride, whole
from kerndex.ops.base import Blank, Layout, named_numbers
from kerndex.ops.gemm import problem as gemm
from kerndex.ops.gemm.config import DS
from kerndex.ops.gemm.describing import describe as describe_gemm
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.gemm.tiling import partials_pitch

MAX_GROUPS = 65536
# With offsets, these have a row for each of A's, and are no batch.
_BY_ROW = ("a", "out", "a_scale", *DS)

# gemm's fields are those of the first group, or with offsets of the whole. The typical extents are
# for the cost model. `place` is a part's own in the lists.
Fields = named_numbers(
    "Fields",
    (
        *gemm.FIELD_NAMES,
        "groups",
        "has_offsets",
        "offsets_stride",
        "place",
        "busy_groups",
        "typical_m",
        "typical_n",
        "typical_k",
        "partial_elements",
    ),
)


@dataclass(frozen=True, init=False, repr=False)
class GroupedGemm:
    """GroupedGemm(m=[16, 48], n=[32, 64], k=128, dtype="bf16") is the form with lists: any of m, n
    and k may be a list. GroupedGemm(m=rows, n=n, k=k, dtype="bf16", groups=8) is that with offsets.
    Both take Gemm's other arguments. GroupedGemm.of(gemms) gives each group its own.
    """

    members: tuple[Gemm, ...]
    # The stride of the offsets, if there are any. The one member's batch is then the groups.
    offsets_stride: int | None

    def __init__(
        self, m: Any, n: Any, k: Any, dtype: str, groups: int | None = None, **more: Any
    ) -> None:
        lists = {len(extent) for extent in (m, n, k) if isinstance(extent, Sequence)}
        if len(lists) != (groups is None) or "batch" in more:
            raise ArgumentError(
                "give either lists of one length among m, n and k, or groups; and no batch"
            )
        if groups is None:
            count = lists.pop()
            extents = (
                extent if isinstance(extent, Sequence) else [extent] * count for extent in (m, n, k)
            )
            self._set(
                [Gemm(m, n, k, dtype, **more) for m, n, k in zip(*extents, strict=True)], None
            )
            return
        member = Gemm(
            m, n, k, dtype, batch=whole("groups", groups, 1), stride_a=0, stride_c=0, **more
        )
        by_row = {
            name: (0, *side.strides[1:]) for name, side in member.sides().items() if name in _BY_ROW
        }
        self._set([replace(member, strides=by_row | dict(member.strides))], 1)

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(
                parameter
                for parameter in inspect.signature(Gemm).parameters.values()
                if parameter.name != "batch"
            ),
            inspect.Parameter("groups", inspect.Parameter.KEYWORD_ONLY, default=None),
        ]
    )

    @classmethod
    def of(cls, members: Sequence[Gemm], offsets_stride: int | None = None) -> "GroupedGemm":
        problem = cls.__new__(cls)
        problem._set(members, offsets_stride)
        return problem

    def _set(self, members: Sequence[Gemm], offsets_stride: int | None) -> None:
        vars(self).update(
            members=tuple(members),
            offsets_stride=None
            if offsets_stride is None
            else stride("the stride of offsets", offsets_stride),
        )
        whole("the number of groups", self.groups if members else 0, 1, MAX_GROUPS)
        shared = {(g.dtype, g.out_dtype, g.activation, g.a_op, g.b_op, g.epilogue) for g in members}
        if len(shared) > 1 or (not self.has_offsets and any(g.batch != 1 for g in members)):
            raise ArgumentError(
                "the groups must be single matrices that share their types, functors and activation"
            )

    @property
    def has_offsets(self) -> bool:
        return self.offsets_stride is not None

    @property
    def groups(self) -> int:
        return self.members[0].batch if self.has_offsets else len(self.members)

    def __repr__(self) -> str:
        more = f", and {len(self.members) - 3} more" * (len(self.members) > 3)
        form = f"{self.groups} groups by offsets: " * self.has_offsets
        return f"GroupedGemm({form}{', '.join(map(repr, self.members[:3]))}{more})"


def encode(problem: GroupedGemm) -> Any:
    members = problem.members
    busy = [g for g in members if g.m and g.n]
    rows, area = sum(g.m for g in busy), sum(g.m * g.n for g in busy)
    busy_groups = min(problem.groups, rows) if problem.has_offsets else len(busy)
    return Fields(
        *gemm.encode(members[0]),
        groups=problem.groups,
        has_offsets=int(problem.has_offsets),
        offsets_stride=(problem.offsets_stride or 0) * (problem.groups > 1),
        place=0,
        busy_groups=busy_groups,
        typical_m=rows // max(busy_groups, 1),
        typical_n=area // max(rows, 1),
        typical_k=sum(g.m * g.n * g.k for g in busy) // max(area, 1),
        partial_elements=sum(g.m * partials_pitch(g.n) for g in busy),
    )


def parts(problem: GroupedGemm) -> list[Any]:
    """The deepest groups come first, so that the tiles left at the end are the quickest."""
    if problem.has_offsets:
        return []
    common = encode(problem)[len(gemm.FIELD_NAMES) :]
    deepest_first = sorted(enumerate(problem.members), key=lambda group: -group[1].k)
    return [
        Fields(*gemm.encode(member), *common)._replace(place=place)
        for place, member in deepest_first
    ]


def _without_batch(tensor: Layout) -> Layout:
    return tensor._replace(shape=tensor.shape[1:], strides=tensor.strides[1:])


def layouts(problem: GroupedGemm) -> dict[str, Layout]:
    if not problem.has_offsets:
        each = [gemm.layouts(member) for member in problem.members]
        return {
            f"{name}[{index}]": _without_batch(own[name])
            for name in each[0]
            for index, own in enumerate(each)
        }
    tensors = gemm.layouts(problem.members[0])
    tensors |= {
        name: _without_batch(tensor)
        for name, tensor in tensors.items()
        if name in _BY_ROW and not tensor.strides[0]
    }
    return tensors | {"offsets": Layout("int32", (problem.groups,), (problem.offsets_stride or 0,))}


def describe(tensors: Mapping[str, Layout], *options: Any) -> tuple[GroupedGemm, dict[str, Blank]]:
    return (_describe_offsets if "offsets" in tensors else _describe_lists)(tensors, options)


def _describe_offsets(
    tensors: Mapping[str, Layout], options: Sequence[Any]
) -> tuple[GroupedGemm, dict[str, Blank]]:
    if any("[" in name for name in tensors):
        raise ArgumentError("with offsets, each argument is one tensor and not a list")
    a, b, offsets = required(tensors, "a"), required(tensors, "b"), tensors["offsets"]
    if (len(a.shape), len(b.shape)) != (2, 3):
        raise ArgumentError(
            f"with offsets, a must be [rows,K] and b [G,K,N]; they are {list(a.shape)} and "
            f"{list(b.shape)}"
        )
    if (offsets.dtype, offsets.shape) != ("int32", b.shape[:1]):
        raise ArgumentError(
            f"offsets must be int32 of shape {list(b.shape[:1])}, not {offsets.dtype} of "
            f"{list(offsets.shape)}"
        )
    if "out" in tensors and tensors["out"].shape != (a.shape[0], b.shape[2]):
        raise ArgumentError(
            f"out must have shape {[a.shape[0], b.shape[2]]}, not {list(tensors['out'].shape)}"
        )
    batched = {
        name: tensor._replace(shape=(b.shape[0], *tensor.shape), strides=(0, *tensor.strides))
        for name, tensor in tensors.items()
        if name in ("a", "out")
    }
    member, blanks = describe_gemm({**tensors, **batched}, *options)
    problem = GroupedGemm.of([replace(member, stride_a=0, stride_c=0)], offsets.strides[0])
    return problem, {"out": blanks["out"]._replace(shape=blanks["out"].shape[1:])}


def _describe_lists(
    tensors: Mapping[str, Layout], options: Sequence[Any]
) -> tuple[GroupedGemm, dict[str, Blank]]:
    groups: dict[str, dict[str, Layout]] = {}
    for spelled, tensor in tensors.items():
        name, bracket, index = spelled.partition("[")
        if not bracket:
            raise ArgumentError(
                f"without offsets, {name} must be a list with a tensor for each group"
            )
        groups.setdefault(index[:-1], {})[name] = tensor
    members, blanks = [], {}
    for index, own in groups.items():
        if missing := groups["0"].keys() - own.keys():
            raise ArgumentError(f"the lists differ in length: there is no {min(missing)}[{index}]")
        try:
            member, blank = describe_gemm(own, *options)
        except ArgumentError as error:
            raise ArgumentError(f"group {index}: {error}") from None
        members.append(member)
        blanks[f"out[{index}]"] = blank["out"]
    return GroupedGemm.of(members), blanks
