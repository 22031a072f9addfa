"""From a call's tensors to a launch, for any op."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from kerndex.dispatch.arguments import (
    WORKSPACE,
    addresses_of,
    base_name,
    check_outputs,
    check_workspace,
    flattened,
    layouts_of,
    nested,
    read_tensors,
)
from kerndex.dispatch.devices import HOST, Place, driver_at
from kerndex.dispatch.frameworks import TORCH, Framework, View, framework_of, stream_handle
from kerndex.dispatch.memo import Memo
from kerndex.dispatch.native import NativePlan
from kerndex.ops.base import AnyOp
from kerndex.signature import Blank, Layout, dense_strides
from kerndex.workload.recording import active_recorder

_MOST_OPTION_SETS = 256
# For each tensor that a call left out and that must be made: its place, and what makes it.
Recipe: TypeAlias = list[tuple[int, Callable[[], Any]]]


class Call(NamedTuple):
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
    """Checks and launches calls, unseen by PyTorch. tracking.py stands in front of it.

    Args:
        op: The op that is called.
        plan_for: What chooses the instance for a call.
        make_result: What gives a call's result from all its tensors; by default the op's `result`.
    """

    def __init__(
        self,
        op: AnyOp,
        plan_for: Callable[[Call], NativePlan],
        make_result: Callable[[tuple[Any, ...]], Any] | None = None,
    ) -> None:
        self._op, self._plan_for = op, plan_for
        self._result = make_result or op.signature.result
        self._recorder = active_recorder()
        self.memos: dict[tuple[Any, ...], Memo] = {}

    def run(self, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """The op's Dispatch: it takes `tensors` and then the workspace, and `options`."""
        try:
            memo = self.memos.get(options)
        except TypeError:
            memo = None
        if memo is not None and (result := memo.run(tensors, options)) is not NotImplemented:
            return result
        return self._run_in_full(tensors, options)

    def _run_in_full(self, given: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        op, (instance, target, k_batch, stream, *own_options) = self._op, options
        names = (*op.tensors, WORKSPACE)
        flat, stream = flattened(op, given), stream_handle(stream)
        views, leader = read_tensors(flat, stream), next(iter(flat))
        framework, place = framework_of(flat[leader]), views[leader].place
        layouts = layouts_of(views)
        problem, blanks = op.signature.infer(layouts, *own_options)
        if not framework.has_strides and any(own.is_column_major for own in blanks.values()):
            dense = {
                name: Layout(own.dtype, own.shape, dense_strides(own.shape))
                for name, own in blanks.items()
            }
            problem, _ = op.signature.infer(dense | layouts, *own_options)
        starts = op.signature.launches(layouts, *own_options)
        # Counted first, since a problem that no instance takes matters most.
        count = self._recorder.counter(problem, place.vendor) if self._recorder else None
        if count is not None:
            for _ in starts:
                count()
        check_outputs(op, views)
        plan = self._plan_for(Call(problem, place, framework, instance, target, k_batch))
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
        for name, tensor in flat.items():
            if base_name(name) in (*op.outputs, WORKSPACE):
                framework_of(tensor).mark_written(tensor)
        whole = flattened(op, tensors)
        views |= {name: framework.view(whole[name]) for name in whole if name not in views}

        def launch(stream: int) -> None:
            for start in starts:
                addresses = addresses_of(views, start)
                plan.launch([addresses.get(name) for name in names], stream)

        if place == HOST:
            launch(0)
        else:
            _launch_in_order(launch, whole.values(), views.values(), place, stream)

        # Lists, and calls of several launches, are read anew each time.
        if (
            framework is TORCH
            and leader == names[0]
            and len(starts) == 1
            and (memo := self._memo_for(options, plan, stream))
        ):
            memo.remember(tensors, options, plan, count)
            if recipe:
                memo.remember(given, options, None, partial(_follow, recipe))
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
        if not Memo.is_available(plan.library):
            return None
        memo = Memo(self._op, plan.library, self._result, stream)
        if len(self.memos) >= _MOST_OPTION_SETS:
            self.memos.clear()
        self.memos[options] = memo
        return memo
