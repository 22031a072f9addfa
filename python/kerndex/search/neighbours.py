"""The legal instances that are one step from another, for any op.

A step changes one manifest key, or the same axis of two shapes at once, since such keys as a tile
and its waves are often legal only together. Keys that were left at their defaults follow.
"""

from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import Any

from kerndex.instance import Instance, declare, fewest_keys
from kerndex.keys import REQUIRED, Choice, Flag, Integer, Key, Kind, Params, Record, Shape
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp
from kerndex.targets import TARGETS, Target


def neighbours(instance: Instance) -> Iterator[Instance]:
    """The legal instances one step from `instance`. Some may come twice."""
    op, target = op_named(instance.op), TARGETS[instance.target].real
    stated = fewest_keys(op, target, instance.params)
    kinds = {
        name: key.kind for name, key in op.keys.items() if key.searched and key.tag is not None
    }
    steps = _steps(kinds, declare(op, target, stated)[1], stated)
    yield from _changed(op, target, stated, steps)


def with_blocks(instance: Instance, blocks: Iterable[Params]) -> Iterator[Instance]:
    """The `instance` with each of the `blocks` that is legal. Its other numbers are defaults."""
    op, target = op_named(instance.op), TARGETS[instance.target].real
    stated = {
        name: value
        for name, value in fewest_keys(op, target, instance.params).items()
        if not (_is_optional(op.keys[name]) and isinstance(op.keys[name].kind, Integer))
    }
    return _changed(op, target, stated, blocks)


def _is_optional(key: Key) -> bool:
    return key.searched and key.tag is not None and key.default is not REQUIRED


def _changed(
    op: AnyOp, target: Target, stated: Params, steps: Iterable[Params]
) -> Iterator[Instance]:
    optional = [name for name in stated if _is_optional(op.keys[name])]
    for step in steps:
        given = stated | step
        # A larger tile may be legal once, say, its stages go back to their default.
        attempts = (
            {name: value for name, value in given.items() if name != dropped}
            for dropped in (None, *(name for name in optional if name not in step))
        )
        if found := next(filter(None, (_legal(op, target, own) for own in attempts)), None):
            yield found


def _legal(op: AnyOp, target: Target, given: Params) -> Instance | None:
    try:
        name, params = declare(op, target, given)
        config = op.configure(target, params)
        if any(op.faults(config)) or op.would_spill(config):
            return None
    except ArithmeticError:
        return None
    named = {key: value for key, value in params.items() if op.keys[key].tag is not None}
    return Instance(name, op.name, target.name, named)


def _steps(kinds: dict[str, Kind], params: Params, stated: Params) -> Iterator[Params]:
    for name, kind in kinds.items():
        yield from ({name: value} for value in _other_values(kind, params[name]))
    shapes = {
        name: _extents(params[name])
        for name, kind in kinds.items()
        if isinstance(kind, Shape) and name in stated
    }
    yield {name: _transposed(extents) for name, extents in shapes.items()}
    for (name, extents), (other, others) in permutations(shapes.items(), 2):
        for axis, (old, beside) in enumerate(zip(extents, others, strict=False)):
            for new in _numbers_near(old):
                # In proportion, or for a doubling also the other way.
                ratios = [(new, old)] * (name < other) + [(old, new)] * (new == 2 * old)
                for above, below in ratios:
                    if beside * above % below == 0:
                        yield {
                            name: _with(extents, axis, new),
                            other: _with(others, axis, beside * above // below),
                        }


def _other_values(kind: Kind, value: Any) -> Iterator[Any]:
    if isinstance(kind, Integer):
        near = _numbers_near(value) if value else [1]
        yield from (number for number in (*near, 0) if kind.least <= number <= kind.most)
    elif isinstance(kind, Shape):
        extents = _extents(value)
        yield _transposed(extents)
        for axis, extent in enumerate(extents):
            yield from (_with(extents, axis, number) for number in _numbers_near(extent))
    elif isinstance(kind, Choice | Flag):
        values = kind.values if isinstance(kind, Choice) else (False, True)
        yield from (other for other in values if other != value)
    elif isinstance(kind, Record):
        # Its numbers are such as vector widths. Its words are types, which the problem fixes.
        for name, own in kind.fields.items():
            if isinstance(own, Integer) and name in value:
                yield from (value | {name: other} for other in _other_values(own, value[name]))


def _numbers_near(number: int) -> list[int]:
    """Those near 128 are 64, 96, 112, 144, 160, 192 and 256."""
    power = 1 << number.bit_length() - 1
    steps = (sign * max(power // part, 1) for part in (2, 4, 8) for sign in (1, -1))
    return sorted({number // 2, 2 * number, *(number + step for step in steps)} - {0, number})


def _extents(shape: str) -> list[int]:
    return list(map(int, shape.split("x")))


def _with(extents: list[int], axis: int, extent: int) -> str:
    return "x".join(map(str, (*extents[:axis], extent, *extents[axis + 1 :])))


def _transposed(extents: list[int]) -> str:
    return "x".join(map(str, (*extents[1::-1], *extents[2:])))
