"""Tells KERNDEX_RECORD's recorder of each call. Without that variable, none of this runs."""

from collections.abc import Callable
from typing import Any

from kerndex.dispatch.arguments import STREAM, flattened, layouts_of, read_tensors
from kerndex.dispatch.frameworks import TORCH, framework_of, stream_handle
from kerndex.dispatch.memo import LAUNCHED, Memo
from kerndex.dispatch.native import NativeLibrary, NativePlan
from kerndex.ops.base import AnyOp, Dispatch
from kerndex.workload.recording import Recorder

_MOST_OPTION_SETS = 256


class CallCounter:
    """A repeated call never shows Python its problem. So this keeps memos of its own, whose recipe
    for a call is to count that problem.
    """

    def __init__(self, op: AnyOp, recorder: Recorder) -> None:
        self._op, self._recorder = op, recorder
        self._memos: dict[tuple[Any, ...], Memo] = {}
        self._library: NativeLibrary | None = None

    def counting(self, run: Dispatch) -> Dispatch:
        def counted(tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
            # Counted first, since a problem that no instance takes matters most.
            self._count(tensors, options[STREAM + 1 :], options[STREAM])
            return run(tensors, options)

        return counted

    def watching(self, plan_for: Callable[[Any], NativePlan]) -> Callable[[Any], NativePlan]:
        """A memo's code lies in a library, so the first plan's is kept for that."""

        def watched(posed: Any) -> NativePlan:
            plan = plan_for(posed)
            self._library = self._library or plan.library
            return plan

        return watched

    def _count(self, tensors: tuple[Any, ...], options: tuple[Any, ...], stream: Any) -> None:
        try:
            memo, library = self._memos.get(options), self._library
        except TypeError:
            memo = library = None
        if memo is not None and (answer := memo.call(memo.handle, tensors)) > LAUNCHED:
            memo.recipes[answer][0][1]()
            return
        flat = flattened(self._op, tensors)
        views = read_tensors(flat, stream_handle(stream))
        problem, _ = self._op.describe(layouts_of(views), *options)
        count = self._recorder.counter(problem)
        count()
        leader = flat.get(self._op.tensors[0])
        if not library or leader is None or framework_of(leader) is not TORCH:
            return
        if (memo is None or memo.is_full) and Memo.is_available():
            if len(self._memos) >= _MOST_OPTION_SETS:
                self._memos.clear()
            memo = Memo(library, 0, None)
        if memo is not None and memo.handle:
            self._memos[options] = memo
            memo.remember_recipe(tensors, [(0, count)])
