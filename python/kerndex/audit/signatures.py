"""Instances by what they compute, and a problem of each such signature at any shape."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import islice, product, takewhile
from typing import Any, NamedTuple, TypeAlias

from kerndex.audit.direct import Calculated
from kerndex.audit.intervals import holds
from kerndex.audit.sharing import Shared, Subject
from kerndex.config import Run
from kerndex.errors import ArgumentError
from kerndex.formula import Rule, Step, Tracer, round_up
from kerndex.instance import Instance
from kerndex.ops.base import SIGNATURE_RULES, AnyOp
from kerndex.problems import (
    Fields,
    fields_of,
    parameters_of,
    problem_from_json,
    problem_to_json,
    required_of,
)
from kerndex.signature import Extent

# The shapes that count as every shape.
LARGEST_EXTENT = 2**20
MOST_ELEMENTS = 2**32
# A prime past any tile, so that no rule of padding or of vectors holds by luck.
_AWKWARD = 4099

Shape: TypeAlias = tuple[int, ...]
# The steps of the rules of a signature, which are the same for each of its instances.
Signature: TypeAlias = tuple[Step, ...]


def traced_rules(op: AnyOp, config: Any) -> tuple[Tracer, Iterator[Rule]]:
    """The rules of `op` for a `config`, at a k_batch of 1. Each is traced when it is asked for."""
    tracer = Tracer()
    fields = op.fields(*map(tracer.input, range(1, 1 + len(op.fields._fields))))
    return tracer, op.rules(config, fields, Run(1, tracer.input(0)))


def by_signature(
    op: AnyOp, instances: Iterable[Instance]
) -> dict[str, dict[Signature, list[Subject]]]:
    """For each target, the `instances` of `op` grouped by signature."""
    numbers: dict[Signature, int] = {}
    blank = Calculated(op, [0] * len(op.fields._fields), 1)

    def count_rules(config: Any) -> int:
        return len(list(takewhile(lambda rule: rule.name in SIGNATURE_RULES, blank.rules(config))))

    def number_of(count: int, config: Any) -> int:
        tracer, rules = traced_rules(op, config)
        for rule in islice(rules, count):
            tracer.require(rule)
        return numbers.setdefault(tuple(tracer.steps), len(numbers))

    # Counting reads on into the first other rule, and so keys such as the tile. Tracing, which
    # costs more, then need not, and so is shared more widely.
    count, tracing = Shared(count_rules), cache(lambda count: Shared(partial(number_of, count)))
    groups: dict[str, dict[int, list[Subject]]] = {}
    for subject in map(Subject, instances):
        groups.setdefault(subject.instance.target, {}).setdefault(
            tracing(count(subject))(subject), []
        ).append(subject)
    signatures = list(numbers)
    return {
        target: {signatures[number]: members for number, members in own.items()}
        for target, own in groups.items()
    }


def extents_of(op: AnyOp) -> dict[str, int]:
    """The names of the extents in a shape of `op`, each with the most that it can be."""
    return {
        name: min(op.largest.get(name, LARGEST_EXTENT), LARGEST_EXTENT)
        for name in required_of(op.problem)
        if parameters_of(op.problem)[name].annotation in (int, "int")
    }


def awkward_shape(op: AnyOp) -> Shape:
    """A shape of `op` whose extents are multiples of no tile or vector width."""
    return tuple(min(_AWKWARD, most // 8 | 1) for most in extents_of(op).values())


class Point(NamedTuple):
    """A problem with its fields, and whether it is past the shapes that a proof covers."""

    problem: Any
    rows: Fields
    is_too_large: bool


def point_of(op: AnyOp, problem: Any) -> Point:
    """The Point of a `problem` of `op`."""
    sizes = (sum(tensor.reach) for tensor in op.layouts(problem).values())
    return Point(problem, fields_of(problem), max(sizes) >= MOST_ELEMENTS)


def is_of(signature: Signature, point: Point) -> bool:
    """Whether the problem of `point` has that `signature`."""
    return all(holds(signature, [(0, 0), *zip(row, row, strict=True)], []) for row in point.rows)


def _maps(value: Any) -> Iterator[dict[str, Any]]:
    """Those of a problem's JSON: itself, and any that it holds."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            yield from _maps(item)


class Template:
    """A dense, aligned problem with its extents left open."""

    def __init__(self, op: AnyOp, problem: Any) -> None:
        self._op, self._json, self._names = op, problem_to_json(problem), list(extents_of(op))
        # An extent that follows from the others by default goes on doing so.
        for name, own in op.signature.parameters.items():
            if (
                isinstance(own, Extent)
                and own.is_computed
                and self._json[name] == own.default(problem)
            ):
                del self._json[name]
        self._holders = [own for own in _maps(self._json) if own.keys() >= set(self._names)]
        self._multiples = op.multiples(problem)
        self._points: dict[Shape, Point | None] = {}

    @property
    def title(self) -> str:
        """The op, and the problem's other fields as the problem itself shows them."""
        point = self.at(awkward_shape(self._op))
        shown = re.sub(
            rf"\b({'|'.join(self._names)})=\d+(, )?|'", "", repr(point and point.problem)
        )
        return f"{self._op.name}: {shown.partition('(')[2].removesuffix(')')}"

    @cached_property
    def axes(self) -> dict[int, int]:
        """For each field that is just an extent, which one."""
        shape = tuple(
            max(extent - 2 * axis, 1) for axis, extent in enumerate(awkward_shape(self._op))
        )
        shape = tuple(map(round_up, shape, (self._multiples.get(name, 1) for name in self._names)))
        point = self.at(shape)
        fields = point.rows[-1] if point else ()
        return {index: shape.index(value) for index, value in enumerate(fields) if value in shape}

    def at(self, shape: Shape) -> Point | None:
        """The problem of that `shape`, rounded up where the op needs multiples; or None."""
        if shape not in self._points:
            for holder, (name, extent) in product(
                self._holders, zip(self._names, shape, strict=True)
            ):
                holder[name] = round_up(extent, self._multiples.get(name, 1))
            try:
                self._points[shape] = point_of(self._op, problem_from_json(self._json))
            except ArgumentError:
                self._points[shape] = None
        return self._points[shape]


def _tensors(op: AnyOp, problem: Any) -> set[tuple[str, str, int]]:
    layouts = op.layouts(problem).items()
    return {(name.partition("[")[0], tensor.dtype, len(tensor.shape)) for name, tensor in layouts}


def _plainer(op: AnyOp, problem: Any, signature: Signature) -> Any:
    """The problem without each field that says only how its tensors lie, and with one part."""
    whole, essence = (
        problem_to_json(problem),
        (_tensors(op, problem), op.signature.option_values(problem)),
    )
    for items in whole.values():
        if isinstance(items, list) and items and isinstance(items[0], dict):
            del items[1:]
    needed = {"op", "class", *extents_of(op)}
    for own in list(_maps(whole)):
        for name in [name for name in own if name not in needed]:
            value = own.pop(name)
            try:
                without = problem_from_json(whole)
                same = (_tensors(op, without), op.signature.option_values(without)) == essence
                same = same and is_of(signature, point_of(op, without))
            except ArgumentError:
                same = False
            if not same:
                own[name] = value
    return problem_from_json(whole)


def templates_of(op: AnyOp, signature: Signature, instance: Instance) -> list[Template]:
    """Problems of that `signature` of `op`: one with no optional tensor, and one with all.

    They come from the `cases` of `instance`, which has the signature.
    """
    problems = [case.problem for case in op.cases(instance.config)]
    counts = {problem: len(_tensors(op, problem)) for problem in problems}
    found: dict[Any, Template] = {}
    for order in (1, -1):
        for problem in sorted(problems, key=lambda problem: order * counts[problem]):
            template = Template(op, _plainer(op, problem, signature))
            point = template.at(awkward_shape(op))
            if point and is_of(signature, point):
                found.setdefault(point.problem, template)
                break
    return list(found.values())
