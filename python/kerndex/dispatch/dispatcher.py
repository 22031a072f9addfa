"""From a call's tensors to a launch, for any op."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from kerndex.dispatch.arguments import (
    WORKSPACE,
    check_outputs,
    check_workspace,
    flattened,
    layouts_of,
    nested,
    read_tensors,
)
from kerndex.dispatch.counting import CallCounter
from kerndex.dispatch.devices import HOST, Place, driver_at
from kerndex.dispatch.frameworks import TORCH, Framework, View, framework_of, stream_handle
from kerndex.dispatch.memo import LAUNCHED, Memo, Recipe, may_be_negated
from kerndex.dispatch.native import NativePlan
from kerndex.ops.base import AnyOp, Blank, Dispatch
from kerndex.workload.recording import active_recorder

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


def _make_each(makers: list[Callable[[], Any]]) -> list[Any]:
    return [make() for make in makers]


def _launch_in_order(
    launch: Callable[[int], None],
    tensors: Iterable[Any],
    views: Iterable[View],
    place: Place,
    stream: int | None,
) -> None:
    """On the stream that the caller named, or else on the first tensor's current one."""
    frameworks = list(map(framework_of, tensors))
    is_unordered = stream is None and not all(each.names_its_stream for each in frameworks)
    if is_unordered:
        _wait_for(place)
    launch(frameworks[0].current_stream(place) if stream is None else stream)
    # A copy that its producer made for this call is freed when the call returns.
    if is_unordered or any(view.export and view.export.is_copy for view in views):
        _wait_for(place)


def _wait_for(place: Place) -> None:
    with driver_at(place) as driver:
        driver.synchronize()


class Dispatcher:
    """`run` is the op's Dispatch."""

    def __init__(self, op: AnyOp, plan_for: Callable[[Posed], NativePlan]) -> None:
        self._op, self._plan_for = op, plan_for
        self._result = op.result
        self.memos: dict[tuple[Any, ...], Memo] = {}
        self.run: Dispatch = self._run
        if recorder := active_recorder():
            counter = CallCounter(op, recorder)
            self._plan_for, self.run = counter.watching(plan_for), counter.counting(self._run)

    def _run(self, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """Each line up to the last is on the path of every repeated call."""
        try:
            memo = self.memos.get(options)
        except TypeError:
            memo = None
        if memo is None:
            return self._run_in_full(tensors, options)
        answer = memo.call(memo.handle, tensors)
        if answer > LAUNCHED:
            tensors = _follow(memo.recipes[answer], tensors)
            answer = memo.call(memo.handle, tensors)
        return self._result(tensors) if answer == LAUNCHED else self._run_in_full(tensors, options)

    def _run_in_full(self, given: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        op, (instance, target, k_batch, stream, *own_options) = self._op, options
        names = (*op.tensors, WORKSPACE)
        flat, stream = flattened(op, given), stream_handle(stream)
        views, leader = read_tensors(flat, stream), next(iter(flat))
        framework, place = framework_of(flat[leader]), views[leader].place
        problem, blanks = op.describe(layouts_of(views), *own_options)
        check_outputs(op, views)
        plan = self._plan_for(Posed(problem, place, framework, instance, target, k_batch))
        if WORKSPACE in views:
            check_workspace(views[WORKSPACE], plan.choice.workspace_bytes)
        elif plan.choice.workspace_bytes:
            # One for each call, so that streams never share one.
            blanks[WORKSPACE] = Blank("int8", (plan.choice.workspace_bytes,))

        makers = nested(
            {
                name: framework.allocator(blank, flat[leader], place, stream)
                for name, blank in blanks.items()
                if name not in views
            }
        )
        recipe: Recipe = [
            (names.index(name), partial(_make_each, make) if isinstance(make, list) else make)
            for name, make in makers.items()
        ]
        tensors = _follow(recipe, given)
        whole = flattened(op, tensors)
        views |= {name: framework.view(whole[name]) for name in whole if name not in views}
        addresses = nested({name: view.address for name, view in views.items()})
        launch = partial(plan.launch, [addresses.get(name) for name in names])
        if place == HOST:
            launch(0)
        else:
            _launch_in_order(launch, whole.values(), views.values(), place, stream)

        # Lists are read anew each time.
        if (
            framework is TORCH
            and leader == names[0]
            and not any(map(may_be_negated, views.values()))
            and (memo := self._memo_for(options, plan, stream))
        ):
            memo.remember_plan(tensors, plan)
            if recipe:
                memo.remember_recipe(given, recipe)
        return self._result(tensors)

    def _memo_for(
        self, options: tuple[Any, ...], plan: NativePlan, stream: int | None
    ) -> Memo | None:
        try:
            memo = self.memos.get(options)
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
        if len(self.memos) >= _MOST_OPTION_SETS:
            self.memos.clear()
        self.memos[options] = memo
        return memo
