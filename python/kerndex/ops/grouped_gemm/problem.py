"""The signature of grouped_gemm: gemm's, for a list of problems or for one with offsets."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from kerndex.errors import ArgumentError
from kerndex.formula import Number, maximum, minimum, where
from kerndex.ops.gemm.config import DS
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.gemm.tiling import partials_pitch
from kerndex.signature import Blank, In, Layout, Signature, given, otherwise, replace
from kerndex.signature.layout import stride, whole
from kerndex.signature.symbols import type_code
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

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(own for own in inspect.signature(Gemm).parameters.values() if own.name != "batch"),
            inspect.Parameter("groups", inspect.Parameter.KEYWORD_ONLY, default=None),
        ]
    )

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
        shared = {(g.dtype, *_GEMM.option_values(g)) for g in members}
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

    def layouts(self) -> dict[str, Layout]:
        each = [member.layouts() for member in self.members]
        if not self.has_offsets:
            return {f"{x}[{at}]": own[x].first() for x in each[0] for at, own in enumerate(each)}
        shared = [x for x, own in each[0].items() if own.strides[0] == 0 or self.groups == 1]
        by_row = {name: each[0][name].first() for name in shared if name in _BY_ROW}
        offsets = Layout("int32", (self.groups,), (self.offsets_stride or 0,))
        return each[0] | by_row | {"offsets": offsets}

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


class _GroupedSignature(Signature):
    """Its fields are gemm's, of the first group or with offsets of the whole, and the summary."""

    takes_lists = True

    def encode(self, problem: GroupedGemm) -> Any:
        terms = zip(*(_terms(g.m, g.n, g.k) for g in problem.members), strict=True)
        summary = _summary(problem.groups, problem.offsets_stride, list(map(sum, terms)))
        return self.fields(*_GEMM.encode(problem.members[0]), **summary)

    def parts(self, problem: GroupedGemm) -> list[Any]:
        """The deepest groups come first, so that the tiles left at the end are the quickest."""
        summary = self.encode(problem)[len(Gemm.field_order) :]
        members = sorted(enumerate(problem.members), key=lambda group: -group[1].k)
        rows = (self.fields(*_GEMM.encode(g), *summary)._replace(place=at) for at, g in members)
        return [] if problem.has_offsets else list(rows)

    def parse(self, words: Words) -> Parsed:
        groups = words.read("groups", "integer", None, least=1, most=MAX_GROUPS)
        words.check(given(groups) <= (words.parts == 1), "with groups, no number may be a list")
        fixed = {"batch": otherwise(groups, 1), "stride_a": 0, "stride_c": 0}
        row, needs = _GEMM.trace(words, fixed, {f"{name}_batch_stride": 0 for name in _BY_ROW})
        row |= _summary(otherwise(groups, words.parts), where(given(groups), 1, None), words.totals)
        fields = [(row | {"place": words.part})[name] for name in self.fields._fields]
        needs.insert(-1, Need(given(groups) * type_code("int32"), False, 1))
        return Parsed(fields, needs, 1 - given(groups), 0 - row["k"], _terms(*fields[:3]))

    def option_values(self, problem: GroupedGemm) -> tuple[Any, ...]:
        return _GEMM.option_values(problem.members[0])

    def spread(self, argument: str, tensors: Any) -> tuple[Any, ...]:
        """With lists, `ds` has a tuple for each group. Each D is then a list of the groups'."""
        if isinstance(tensors, list | tuple) and tensors and isinstance(tensors[0], list | tuple):
            if len({len(own) if isinstance(own, list | tuple) else None for own in tensors}) != 1:
                raise ArgumentError("each group must have the same number of ds")
            tensors = [list(d) for d in zip(*tensors, strict=True)]
        return super().spread(argument, tensors)

    def blanks(self, tensors: Mapping[str, Layout], *options: Any) -> dict[str, Blank]:
        return _each_group(lambda own: (None, _GEMM.blanks(own, *options)), tensors)[1]

    def infer(self, tensors: Mapping[str, Layout], *options: Any) -> tuple[Any, dict[str, Blank]]:
        members, blanks = _each_group(lambda own: _GEMM.infer(own, *options), tensors)
        if (offsets := tensors.get("offsets")) is None:
            return GroupedGemm.of(members), blanks
        if offsets[:2] != ("int32", tensors["b"].shape[:1]):
            found = f"{offsets.dtype} of {list(offsets.shape)}"
            raise ArgumentError(f"offsets must be int32 of [{tensors['b'].shape[0]}], not {found}")
        return GroupedGemm.of(
            [replace(members[0], stride_a=0, stride_c=0)], *offsets.strides
        ), blanks


def _each_group(
    infer: Callable[[dict[str, Layout]], tuple[Any, dict[str, Blank]]],
    tensors: Mapping[str, Layout],
) -> tuple[list[Any], dict[str, Blank]]:
    """Runs `infer` on each group's tensors, or with offsets on all of them as one batch."""
    has_offsets, groups = "offsets" in tensors, dict[str, dict[str, Layout]]()
    for spelled, tensor in tensors.items():
        name, bracket, index = spelled.partition("[")
        if bool(bracket) == has_offsets:
            raise ArgumentError(f"{name} must be one tensor with offsets, and a list without them")
        groups.setdefault(index[:-1], {})[name] = tensor
    if has_offsets:
        own = {name: tensor for name, tensor in tensors.items() if name != "offsets"}
        if [len(own[name].shape) for name in ("a", "b") if name in own] != [2, 3]:
            raise ArgumentError("with offsets, a must be [rows, k] and b [groups, k, n]")
        batched = (
            name for name in ("a", "out", "a_scale") if name in own and len(own[name].shape) == 2
        )
        member, blanks = infer(
            own | {name: own[name].unsqueezed(0, own["b"].shape[0]) for name in batched}
        )
        return [member], {"out": blanks["out"]._replace(shape=blanks["out"].shape[1:])}
    members, blanks = [], {}
    for index, own in groups.items():
        if missing := groups["0"].keys() - own.keys():
            raise ArgumentError(f"the lists differ in length: there is no {min(missing)}[{index}]")
        try:
            member, made = infer(own)
        except ArgumentError as error:
            raise ArgumentError(f"group {index}: {error}") from None
        members.append(member)
        blanks[f"out[{index}]"] = made["out"]
    return members, blanks


_OFFSETS = In("batch", "int32", "Where each group's rows of a end.", when=lambda p: False)
_OFFSETS.name = "offsets"
GroupedGemm.signature = _GroupedSignature(
    Gemm,
    {name: own for name, own in _GEMM.declared.items() if name != "out"}
    | {"offsets": _OFFSETS, "out": _GEMM.tensors["out"]},
    """gemm for each of several groups, in one launch.

    Each tensor is a list, with one for each group. Or with `offsets`, a is [rows, k], b is
    [groups, k, n], and bias and b_scale may lead with the groups.""",
    (*Gemm.field_order, *_summary(1, None, _terms(1, 1, 1))),
)
