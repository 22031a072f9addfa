"""A choice, fixed once and then run on any tensors of its problem."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from kerndex.dispatch.arguments import STREAM
from kerndex.dispatch.dispatcher import Call, Dispatcher
from kerndex.dispatch.memo import Memo
from kerndex.dispatch.native import NativeLibrary, NativePlan
from kerndex.dispatch.tracking import tracked
from kerndex.errors import ArgumentError, unknown
from kerndex.instance import Instance
from kerndex.limits import MAX_EXTENT
from kerndex.ops import op_of
from kerndex.ops.base import AnyOp
from kerndex.select import Choice, Query
from kerndex.signature.layout import whole


def _serves(op: AnyOp, planned: Any, given: Any) -> bool:
    ours, theirs = (
        [op.encode(problem), *op.signature.parts(problem)] for problem in (planned, given)
    )
    return len(ours) == len(theirs) and all(
        found >= expected if name.endswith("_alignment") else found == expected
        for own, other in zip(ours, theirs, strict=True)
        for name, expected, found in zip(own._fields, own, other, strict=True)
    )


def _as_inferred(op: AnyOp, problem: Any) -> Any:
    """The problem of a call on its own tensors. That may be simpler, as when rows merge."""
    return op.signature.infer(op.layouts(problem), *op.signature.option_values(problem))[0]


class Plan:
    """A fixed choice of instance, from `Library.plan`.

    Call it with the op's tensors, and `stream=` if need be. Given its outputs and workspace, it
    allocates nothing.
    """

    def __init__(
        self,
        library: NativeLibrary,
        query: Query,
        choose: Callable[[NativeLibrary, Query], Choice],
        check_place: Callable[[Call], object],
    ) -> None:
        self._library, self._choose, self._check_place = library, choose, check_place
        self._op = op = op_of(query.problem)
        self.problem, self.target = query.problem, library.target.name
        self._options = (None, self.target, None, None, *op.signature.option_values(self.problem))
        self._positional = op.signature.leading_inputs
        self._fix(query)

    def _fix(self, query: Query) -> None:
        self.choice = self._choose(self._library, query)
        self._query = query._replace(instance=self.choice.instance.id, k_batch=self.choice.k_batch)
        self._on_device: dict[int, NativePlan] = {}
        dispatcher = Dispatcher(self._op, self._plan_for)
        self._run, self._memos = tracked(self._op, dispatcher), dispatcher.memos
        self._memo: Memo | None = None
        self._call: Callable[..., Any] = self._call_in_python

    @property
    def instance(self) -> Instance:
        """The instance that it runs."""
        return self.choice.instance

    @property
    def k_batch(self) -> int:
        """Into how many parts it splits the work."""
        return self.choice.k_batch

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that a call needs, at this `k_batch`."""
        return self.choice.workspace_bytes

    def set_k_batch(self, k_batch: int) -> None:
        """Splits the work into `k_batch` parts, on the same instance. A refusal changes nothing."""
        self._fix(self._query._replace(k_batch=whole("k_batch", k_batch, 1, MAX_EXTENT)))

    if TYPE_CHECKING:

        def __call__(
            self,
            *inputs: Any,
            out: Any = None,
            workspace: Any = None,
            stream: Any = None,
            **named: Any,
        ) -> Any: ...

    else:
        # A method would put a frame of Python in front of the shortcut.
        __call__ = property(attrgetter("_call"))

    def _call_in_python(
        self, *inputs: Any, out: Any = None, workspace: Any = None, stream: Any = None, **named: Any
    ) -> Any:
        if len(inputs) > len(self._positional):
            raise ArgumentError(
                f"a {self._op.name} plan takes {', '.join(self._positional)}; pass the rest by name"
            )
        tensors = (*inputs, *[None] * (len(self._op.tensors) - len(inputs)), workspace)
        if out is not None:
            named["out"] = out
        if named:
            tensors = self._with_named(tensors, self._op.signature.by_name(named))
        options = self._options
        if stream is not None:
            return self._run(tensors, (*options[:STREAM], stream, *options[STREAM + 1 :]))
        result = self._run(tensors, options)
        if (memo := self._memos.get(options)) is not self._memo and memo:
            self._memo, self._call = memo, memo.plan_call(options, self._call_in_python)
        return result

    def _with_named(self, tensors: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        filled = list(tensors)
        for name, tensor in named.items():
            if name not in self._op.tensors:
                raise ArgumentError(unknown("tensor", name, self._op.tensors))
            if filled[self._op.tensors.index(name)] is not None:
                raise ArgumentError(f"{name} is given twice")
            filled[self._op.tensors.index(name)] = tensor
        return tuple(filled)

    def _plan_for(self, call: Call) -> NativePlan:
        self._check_place(call)
        op, planned, given = self._op, self.problem, call.problem
        if not (_serves(op, planned, given) or _serves(op, _as_inferred(op, planned), given)):
            raise ArgumentError(
                f"the plan is for {self.problem}, but these tensors are of {call.problem}"
            )
        ordinal = call.place.ordinal
        if ordinal not in self._on_device:
            self._on_device[ordinal] = self._library.plan(self._query, self.choice, ordinal)
        return self._on_device[ordinal]
