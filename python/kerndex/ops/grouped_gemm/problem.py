"""The signature of grouped_gemm: gemm's, for a list of problems or for one with offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from kerndex.errors import ArgumentError
from kerndex.formula import Number, maximum, minimum, where
from kerndex.ops.gemm.config import DS
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.gemm.tiling import partials_pitch
from kerndex.signature import Blank, In, Layout, Signature, replace
from kerndex.signature.layout import stride, whole
from kerndex.signature.lists import InferMember, ListSignature, listed_layouts, takes_arguments_of
from kerndex.signature.symbols import given, otherwise, type_code
from kerndex.signature.words import Need, Parsed, Words

MAX_GROUPS = 65536
# With offsets, these have a row for each of A's, and are no batch.
_BY_ROW = ("a", "out", "a_scale", *DS)
_GEMM = Gemm.signature


@dataclass(frozen=True, init=False, repr=False)
class GroupedGemm:
    """GroupedGemm(m=[16, 48], n=[32, 64], k=128, dtype="bf16") is the form with lists: any of m, n
    and k may be a list. GroupedGemm(m=rows, n=n, k=k, dtype="bf16", groups=8) is that with offsets.
    Both take Gemm's other arguments. GroupedGemm.of(gemms) gives each group its own.
    """

    signature: ClassVar[Signature]
    members: tuple[Gemm, ...]
    # The stride of the offsets, if there are any. The one member's batch is then the groups.
    offsets_stride: int | None

    @takes_arguments_of(Gemm, without="batch", also="groups")
    def __init__(
        self, m: Any, n: Any, k: Any, dtype: str, groups: int | None = None, **more: Any
    ) -> None:
        lists = {len(extent) for extent in (m, n, k) if isinstance(extent, Sequence)}
        if len(lists) != (groups is None) or "batch" in more:
            raise ArgumentError(
                "give lists of one length among m, n and k, or groups; and no batch"
            )
        if groups is None:
            extents = (
                own if isinstance(own, Sequence) else [own] * max(lists) for own in (m, n, k)
            )
            self._set([Gemm(*own, dtype, **more) for own in zip(*extents, strict=True)], None)
        else:
            member = Gemm(m, n, k, dtype, batch=whole("groups", groups, 1), **more)
            by_row = {name: {"batch": 0} for name in _BY_ROW[2:]} | dict(member.strides)
            self._set([replace(member, stride_a=0, stride_c=0, strides=by_row)], 1)

    @classmethod
    def of(cls, members: Sequence[Gemm], offsets_stride: int | None = None) -> "GroupedGemm":
        """From a Gemm for each group in `members`; or from one, with the `offsets_stride`."""
        problem = cls.__new__(cls)
        problem._set(members, offsets_stride)
        return problem

    def _set(self, members: Sequence[Gemm], step: int | None) -> None:
        step = None if step is None else stride("the stride of offsets", step)
        vars(self).update(members=tuple(members), offsets_stride=step)
        whole("the number of groups", self.groups if members else 0, 1, MAX_GROUPS)
        shared = {(g.dtype, g.b_dtype, *_GEMM.option_values(g)) for g in members}
        if len(shared) > 1 or (not self.has_offsets and any(g.batch != 1 for g in members)):
            raise ArgumentError(
                "the groups must be single matrices that share their types, functors and activation"
            )
        if any(g.k_order for g in members):
            raise ArgumentError("only gemm takes k_order, and so weights with an unsorted g_idx")
        if not self.has_offsets and any(g.a_scale_dtype or g.b_scale_dtype for g in members):
            raise ArgumentError("in lists, a_scale and b_scale must be f32")

    @property
    def has_offsets(self) -> bool:
        return self.offsets_stride is not None

    @property
    def groups(self) -> int:
        return self.members[0].batch if self.has_offsets else len(self.members)

    def layouts(self) -> dict[str, Layout]:
        if not self.has_offsets:
            return listed_layouts(self.members)
        found = self.members[0].layouts()
        shared = (name for name, own in found.items() if own.strides[0] == 0 or self.groups == 1)
        found |= {name: found[name].first() for name in shared if name in _BY_ROW}
        return found | {"offsets": Layout("int32", (self.groups,), (self.offsets_stride or 0,))}

    def __repr__(self) -> str:
        more = f", and {len(self.members) - 3} more" * (len(self.members) > 3)
        form = f"{self.groups} groups by offsets: " * self.has_offsets
        return f"GroupedGemm({form}{', '.join(map(repr, self.members[:3]))}{more})"


def _terms(m: Number, n: Number, k: Number) -> list[Number]:
    """What a group adds to each of the totals of `_summary`."""
    return [(m * n > 0) * own for own in (1, m, m * n, m * n * k, m * partials_pitch(n))]


def _summary(groups: Number, step: Any, totals: Sequence[Number]) -> dict[str, Number]:
    """The fields of all groups together. The typical extents are for the cost model."""
    busy, rows, area, volume, partials, *_ = totals
    busy = where(given(step), minimum(groups, rows), busy)
    return {
        "groups": groups,
        "has_offsets": given(step) + 0,
        "offsets_stride": otherwise(step, 0) * (groups > 1),
        "place": 0,
        "busy_groups": busy,
        "typical_m": rows // maximum(busy, 1),
        "typical_n": area // maximum(rows, 1),
        "typical_k": volume // maximum(area, 1),
        "partial_elements": partials,
    }


class _GroupedSignature(ListSignature):
    """Its fields are gemm's, of the first group or with offsets of the whole, and the summary."""

    def encode(self, problem: GroupedGemm) -> Any:
        terms = zip(*(_terms(g.m, g.n, g.k) for g in problem.members), strict=True)
        summary = _summary(problem.groups, problem.offsets_stride, list(map(sum, terms)))
        return self.fields(**_GEMM.encode(problem.members[0])._asdict(), **summary)

    def parts(self, problem: GroupedGemm) -> list[Any]:
        """The deepest groups come first, so that the tiles left at the end are the quickest."""
        first = self.encode(problem)
        members = sorted(enumerate(problem.members), key=lambda group: -group[1].k)
        rows = (first._replace(**_GEMM.encode(g)._asdict(), place=at) for at, g in members)
        return [] if problem.has_offsets else list(rows)

    def parse(self, words: Words) -> Parsed:
        groups = words.read("groups", "integer", None, least=1, most=MAX_GROUPS)
        words.check(given(groups) <= (words.parts == 1), "with groups, no number may be a list")
        fixed = {"batch": otherwise(groups, 1), "stride_a": 0, "stride_c": 0, "k_order": False}
        row, needs = _GEMM.trace(words, fixed, {f"{name}_batch_stride": 0 for name in _BY_ROW})
        row |= _summary(otherwise(groups, words.parts), where(given(groups), 1, None), words.totals)
        fields = [(row | {"place": words.part})[name] for name in self.fields._fields]
        by_name = dict(zip(_GEMM.tensors, needs, strict=True))
        by_name["offsets"] = Need(given(groups) * type_code("int32"), False, 1)
        needs = [by_name[name] for name in self.tensors]
        return Parsed(fields, needs, 1 - given(groups), 0 - row["k"], _terms(*fields[:3]))

    def infer(self, tensors: Mapping[str, Layout], *options: Any) -> tuple[Any, dict[str, Blank]]:
        members, blanks = self.each(lambda own: _GEMM.infer(own, *options), tensors)
        if (offsets := tensors.get("offsets")) is None:
            return GroupedGemm.of(members), blanks
        if offsets[:2] != ("int32", (members[0].batch,)):
            found = f"{offsets.dtype} of {list(offsets.shape)}"
            raise ArgumentError(f"offsets must be int32 of [{members[0].batch}], not {found}")
        member = replace(members[0], stride_a=0, stride_c=0)
        return GroupedGemm.of([member], offsets.strides[0]), blanks

    def each(self, infer: InferMember, tensors: Mapping[str, Layout]) -> Any:
        """With offsets there is one member, whose batch is the groups."""
        if "offsets" not in tensors:
            return super().each(infer, tensors)
        own = {name: tensor for name, tensor in tensors.items() if name != "offsets"}
        if own.keys() - self.tensors or [len(own[x].shape) for x in "ab" if x in own] != [2, 3]:
            raise ArgumentError("with offsets, a is [rows, k], b [groups, k, n], and none a list")
        by_row = [x for x in ("a", "out", "a_scale") if x in own and len(own[x].shape) == 2]
        member, blanks = infer(own | {x: own[x].unsqueezed(0, own["b"].shape[0]) for x in by_row})
        return [member], {"out": blanks["out"]._replace(shape=blanks["out"].shape[1:])}


GroupedGemm.signature = _GroupedSignature(
    _GEMM,
    """gemm for each of several groups, in one launch.

    Each tensor is a list, with one for each group. Or with `offsets`, a is [rows, k], b is
    [groups, k, n], and bias and b_scale may lead with the groups.""",
    list(_summary(1, None, _terms(1, 1, 1))),
    after="d7_column_stride",
    without=["k_order"],
    offsets=In("batch", "int32", "Where each group's rows of a end.", when=lambda p: False),
)
