"""From a call's tensors to a launch, for any op."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kerndex.dispatch.arguments import (
    WORKSPACE,
    check_outputs,
    check_workspace,
    layouts_of,
    read_tensors,
)
from kerndex.dispatch.devices import HOST, Place
from kerndex.dispatch.frameworks import TORCH, Framework, framework_of, stream_handle
from kerndex.dispatch.memo import LAUNCHED, Memo, Recipe
from kerndex.dispatch.native import NativePlan
from kerndex.ops.base import AnyOp, Blank

_MOST_OPTION_SETS = 256


class Posed(NamedTuple):
    """A call's problem, where its tensors are, and what the caller insists on."""

    problem: Any
    place: Place
    framework: Framework
    instance: Any
    target: str | None
    k_batch: int | None


def _follow(recipe: Recipe, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    whole = list(tensors)
    for place, allocate in recipe:
        whole[place] = allocate()
    return tuple(whole)


class Dispatcher:
    def __init__(self, op: AnyOp, plan_for: Callable[[Posed], NativePlan]) -> None:
        self._op, self._plan_for = op, plan_for
        self._result = op.result
        self._memos: dict[tuple[Any, ...], Memo] = {}

    def run(self, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """The op's Dispatch. Each line up to the last is on the path of every repeated call."""
        try:
            memo = self._memos[options]
        except (KeyError, TypeError):
            return self._run_in_full(tensors, options)
        answer = memo.call(memo.handle, tensors)
        if answer > LAUNCHED:
            tensors = _follow(memo.recipes[answer], tensors)
            answer = memo.call(memo.handle, tensors)
        return self._result(tensors) if answer == LAUNCHED else self._run_in_full(tensors, options)

    def _run_in_full(self, given: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        op, (instance, target, k_batch, stream, *own_options) = self._op, options
        names = (*op.tensors, WORKSPACE)
        views = read_tensors(op, given)
        framework, place, stream = (
            framework_of(given[0]),
            views[names[0]].place,
            stream_handle(stream),
        )
        problem, blanks = op.describe(layouts_of(views), *own_options)
        check_outputs(op, views)
        plan = self._plan_for(Posed(problem, place, framework, instance, target, k_batch))
        if WORKSPACE in views:
            check_workspace(views[WORKSPACE], plan.choice.workspace_bytes)
        elif plan.choice.workspace_bytes:
            # One for each call, so that streams never share one.
            blanks[WORKSPACE] = Blank("int8", (plan.choice.workspace_bytes,))

        recipe: Recipe = [
            (names.index(name), framework.allocator(blank, given[0], place, stream))
            for name, blank in blanks.items()
            if name not in views
        ]
        tensors = _follow(recipe, given)
        views |= {names[index]: framework.view(tensors[index]) for index, _ in recipe}
        self._launch(
            plan,
            [views[name].address if name in views else None for name in names],
            framework,
            place,
            stream,
        )

        if framework is TORCH and (memo := self._memo_for(options, plan, stream)):
            memo.remember_plan(tensors, plan)
            if recipe:
                memo.remember_recipe(given, recipe)
        return self._result(tensors)

    @staticmethod
    def _launch(
        plan: NativePlan,
        addresses: list[int | None],
        framework: Framework,
        place: Place,
        stream: int | None,
    ) -> None:
        if place == HOST or stream is not None:
            plan.launch(addresses, stream or 0)
            return
        framework.settle(place)
        plan.launch(addresses, framework.current_stream(place))
        framework.settle(place)

    def _memo_for(
        self, options: tuple[Any, ...], plan: NativePlan, stream: int | None
    ) -> Memo | None:
        try:
            memo = self._memos.get(options)
        except TypeError:
            return None
        if memo is not None and not memo.is_full:
            return memo
        if not Memo.is_available():
            return None
        names = (*self._op.tensors, WORKSPACE)
        written = sum(1 << names.index(name) for name in (*self._op.outputs, WORKSPACE))
        memo = Memo(plan.library, written, stream)
        if not memo.handle:
            return None
        if len(self._memos) >= _MOST_OPTION_SETS:
            self._memos.clear()
        self._memos[options] = memo
        return memo
