"""Registers each op's custom ops with PyTorch, and runs them. schema.py has their arguments."""

from functools import cache
from operator import itemgetter
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.autograd import forward_ad

from kerndex.dispatch.arguments import STREAM, WORKSPACE, OverlapError, flattened, nested
from kerndex.dispatch.dispatcher import Dispatcher
from kerndex.dispatch.loading import library_named
from kerndex.dispatch.torch_state import is_plain, tensors_in
from kerndex.dtypes import DTYPES
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp
from kerndex.torch.gradients import call_without_gradient
from kerndex.torch.schema import (
    operator_name,
    options_of,
    pure_outputs,
    returned_outputs,
    schema_of,
)
from kerndex.torch.shapes import output_shapes
from kerndex.torch.shortcut import add_shortcut

_LIBRARY: Any = torch.library.Library("kerndex", "FRAGMENT")  # type: ignore[no-untyped-call]
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_DEVICES = (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)


@cache
def define_operators(op_name: str) -> None:
    """Defines torch.ops.kerndex.<op_name> and its variants, unless that has been done."""
    op = op_named(op_name)
    for in_lists in (False, True)[: 1 + op.takes_lists]:
        for has_out in (False, True)[: 1 + bool(pure_outputs(op))]:
            _Operator(op, in_lists, has_out)


class _Operator:
    """One custom op. Its kernels take the arguments of its schema, by position."""

    def __init__(self, op: AnyOp, in_lists: bool, has_out: bool) -> None:
        self._op, self._has_out = op, has_out
        # The schema's arguments, tensors by name and options by place, and then what it lacks.
        defaults: dict[Any, Any] = dict.fromkeys(op.inputs)
        defaults |= {option.place: option.default for option in options_of(op)}
        defaults |= dict.fromkeys(("library", *pure_outputs(op), WORKSPACE, *range(STREAM + 1)))
        self._defaults, places = tuple(defaults.values()), list(defaults)
        self._library = places.index("library")
        tensors = list(map(places.index, (*op.tensors, WORKSPACE)))
        options = list(map(places.index, range(STREAM + 1 + len(op.signature.options))))
        self._tensors, self._options = itemgetter(*tensors), itemgetter(*options)
        written = [name for name in op.outputs if has_out or name in op.inputs]
        self._written_arguments = [places.index(name) for name in written]
        self._returned = [op.tensors.index(name) for name in returned_outputs(op, has_out)]

        name = operator_name(op.name, in_lists, has_out)
        _LIBRARY.define(schema_of(op, in_lists, has_out), tags=[torch.Tag.pt2_compliant_tag])
        self._overload = getattr(torch.ops.kerndex, name).default
        self._dispatchers: WeakValueDictionary[str | None, Dispatcher] = WeakValueDictionary()
        add_shortcut(self._overload, self._dispatchers, tensors, options, self._returned)
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self._overload, self._fake, lib=_LIBRARY)

    def _autograd(self, keys: Any, *given: Any) -> Any:
        below = keys & _BELOW_AUTOGRAD

        def call() -> Any:
            # A second trip through PyTorch's dispatcher would cost as much as all the rest.
            if below.highestPriorityTypeId() in _DEVICES:
                return self._run(*given)
            with torch._C._AutoDispatchBelowAutograd():
                return self._overload.redispatch(below, *given)

        written = tensors_in(given[at] for at in self._written_arguments if at < len(given))
        if forward_ad._current_level >= 0 or torch.is_grad_enabled():
            result = call_without_gradient(self._op.name, call, tensors_in(given), written)
        else:
            result = call()
        # A launch does this too, but not to a subclass that wraps the tensor which is written.
        if written:
            torch.autograd.graph.increment_version(written)
        return result

    def _read(self, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...], str | None]:
        """A Dispatch's tensors and options, and the library's name."""
        first_output = self._library + 1
        if len(given) > first_output and not self._has_out:
            given = (*given[:first_output], *map(_copy, given[first_output:]))
        # PyTorch leaves off the last arguments where they have their defaults.
        values = given + self._defaults[len(given) :]
        return self._tensors(values), self._options(values), values[self._library]

    def _results(self, given: tuple[Any, ...], whole: tuple[Any, ...]) -> Any:
        """The outputs that are new. A custom op must not return one of its arguments."""
        new = [
            None if self._has_out and given[place] is not None else whole[place]
            for place in self._returned
        ]
        return new[0] if len(new) == 1 else tuple(new) or None

    def _run(self, *given: Any) -> Any:
        tensors, options, library = self._read(given)
        dispatcher = self._dispatchers[library] = library_named(library)._dispatchers[self._op.name]
        tensors = tuple(map(_plain, tensors))
        try:
            whole = dispatcher.run(tensors, options)
        except OverlapError:
            # Inductor may drop the clone in `gemm(h, w, out=h.clone())`, and pass h twice.
            whole = dispatcher.run(self._with_inputs_apart(tensors), options)
        return self._results(tensors, whole)

    def _with_inputs_apart(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        """With a copy of each input that lies in the storage of a tensor which is written."""
        outputs = [self._op.tensors.index(name) for name in self._op.outputs]
        written = tensors_in(tensors[place] for place in outputs)

        def apart(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(apart, given))
            is_shared = given is not None and any(_share_storage(given, own) for own in written)
            return given.clone() if is_shared else given

        return tuple(
            given if place in outputs else apart(given) for place, given in enumerate(tensors)
        )

    def _fake(self, *given: Any) -> Any:
        op, (tensors, options, _) = self._op, self._read(given)
        flat = flattened(op, tensors)
        first = next(iter(flat.values()))
        made = {
            name: first.new_empty_strided(
                blank.shape, blank.strides, dtype=getattr(torch, DTYPES[blank.dtype].numpy_name)
            )
            for name, blank in output_shapes(op, flat, options[STREAM + 1 :]).items()
        }
        return self._results(tensors, tuple(map(nested(made | flat).get, op.tensors)))


def _share_storage(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def _plain(tensor: Any) -> Any:
    """A subclass has seen the op by now, and its memory is read like any tensor's."""
    if tensor is None or type(tensor) is list or is_plain(tensor):
        return tensor
    return tensor.as_subclass(torch.Tensor)


def _copy(initial: Any) -> Any:
    if isinstance(initial, list):
        return [each.clone() for each in initial]
    return None if initial is None else initial.clone()
