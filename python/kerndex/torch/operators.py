"""Each op as torch.library custom ops, made from the op's own definition.

    <op>(inputs, options, library, initial_<output>...)   returns new tensors
    <op>_out(inputs, options, library, <output>...)       writes to the outputs that are given

An op that takes lists of tensors also has <op>_lists and <op>_lists_out.
"""

from functools import cache
from operator import itemgetter
from typing import Any

import torch
from torch.autograd import forward_ad

from kerndex.dispatch.arguments import STREAM, WORKSPACE, OverlapError, flattened, nested
from kerndex.dispatch.loading import library_named
from kerndex.dispatch.torch_state import is_plain, tensors_in
from kerndex.dtypes import DTYPES, dtype_name
from kerndex.errors import ArgumentError
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp
from kerndex.signature import Layout, dense_strides
from kerndex.torch.gradients import call_without_gradient
from kerndex.torch.options import options_of

# For an extent that is known only when the graph runs.
_TYPICAL_EXTENT = 256
_LIBRARY = torch.library.Library("kerndex", "FRAGMENT")  # type: ignore[no-untyped-call]
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset  # type: ignore[attr-defined]
_DEVICES = (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)


def operator_name(op_name: str, in_lists: bool, has_out: bool) -> str:
    """The custom op for a call of `op_name`: on lists if `in_lists`, with outputs if `has_out`."""
    return op_name + ("_lists" if in_lists else "") + ("_out" if has_out else "")


@cache
def option_kinds(op_name: str) -> tuple[tuple[int, str], ...]:
    """Defines the custom ops of `op_name`, once. Gives each option's place and schema type."""
    op = op_named(op_name)
    for in_lists in (False, True)[: 1 + op.takes_lists]:
        for has_out in (False, True):
            _Operator(op, in_lists, has_out)
    return tuple((option.place, option.kind) for option in options_of(op)[1])


class _Extent(int):
    """A number that remembers the symbol for which it stands."""

    symbol: Any

    @classmethod
    def of(cls, symbol: Any) -> "_Extent":
        hint = symbol if isinstance(symbol, int) else symbol.node.hint
        extent = cls(_TYPICAL_EXTENT if hint is None else hint)
        extent.symbol = symbol
        return extent


class _Operator:
    def __init__(self, op: AnyOp, in_lists: bool, has_out: bool) -> None:
        self._op, self._has_out = op, has_out
        usual, self.options = options_of(op)
        inputs = [tensor for tensor in op.tensors if tensor not in op.outputs]
        defaults: dict[Any, Any] = dict.fromkeys(inputs)
        defaults |= {option.place: option.default for option in self.options}
        defaults |= dict.fromkeys(("library", *op.outputs))
        # After the arguments come the workspace, and the options that no argument sets.
        defaults[WORKSPACE] = None
        defaults |= {place: value for place, value in enumerate(usual) if place not in defaults}
        self._defaults, places = tuple(defaults.values()), list(defaults)
        self._library = places.index("library")
        self._tensors = itemgetter(*map(places.index, (*op.tensors, WORKSPACE)))
        self._options = itemgetter(*map(places.index, range(len(usual))))

        self._outputs = [op.tensors.index(name) for name in op.outputs]

        many = "[]" if in_lists else ""
        outputs = (
            f"Tensor(out{place}!){many}? {each}=None"
            if has_out
            else f"Tensor{many}? initial_{each}=None"
            for place, each in enumerate(op.outputs)
        )
        arguments = [
            f"Tensor{many} {inputs[0]}",
            *(f"Tensor{many}? {each}=None" for each in inputs[1:]),
            *map(str, self.options),
            "str? library=None",
            *outputs,
        ]
        self._result_count = 0 if has_out and len(op.outputs) == 1 else len(op.outputs)
        results = ", ".join([f"Tensor{many}"] * self._result_count)
        name = operator_name(op.name, in_lists, has_out)
        schema = f"{name}({', '.join(arguments)}) -> ({results})"
        _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        self._overload = getattr(torch.ops.kerndex, name).default
        _LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self._overload, self._shape, lib=_LIBRARY)

    def _autograd(self, keys: Any, *given: Any) -> Any:
        below = keys & _BELOW_AUTOGRAD

        def call() -> Any:
            # A second trip through PyTorch's dispatcher would cost as much as all the rest.
            if below.highestPriorityTypeId() in _DEVICES:
                return self._run(*given)
            with torch._C._AutoDispatchBelowAutograd():
                return self._overload.redispatch(below, *given)

        written = tensors_in(given[self._library + 1 :]) if self._has_out else []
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
        if not self._result_count:
            return None
        new = [
            None if self._has_out and given[place] is not None else whole[place]
            for place in self._outputs
        ]
        return new[0] if len(new) == 1 else tuple(new)

    def _run(self, *given: Any) -> Any:
        tensors, options, library = self._read(given)
        dispatcher = library_named(library)._dispatchers[self._op.name]
        tensors = tuple(map(_plain, tensors))
        try:
            whole = dispatcher.run(tensors, options)
        except OverlapError:
            # Inductor may drop the clone in `gemm(h, w, out=h.clone())`, and pass h twice.
            whole = dispatcher.run(self._with_inputs_apart(tensors), options)
        return self._results(tensors, whole)

    def _with_inputs_apart(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        """With a copy of each input that lies in the storage of a tensor which is written."""
        written = tensors_in(tensors[place] for place in self._outputs)

        def apart(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(apart, given))
            is_shared = given is not None and any(_share_storage(given, own) for own in written)
            return given.clone() if is_shared else given

        return tuple(
            given if place in self._outputs else apart(given) for place, given in enumerate(tensors)
        )

    def _shape(self, *given: Any) -> Any:
        """The outputs without their data. Their extents keep the inputs' symbols."""
        op, (tensors, options, _) = self._op, self._read(given)
        flat = flattened(op, tensors)
        layouts = {name: _layout(name, tensor) for name, tensor in flat.items()}
        blanks = op.signature.blanks(layouts, *options[STREAM + 1 :])
        if any(type(extent) is int for blank in blanks.values() for extent in blank.shape):
            # The op computed that extent, so the graph is good for these sizes alone.
            for tensor in flat.values():
                tuple(map(int, tensor.shape))
        leader = next(iter(flat.values()))
        made = {
            name: leader.new_empty(
                [getattr(extent, "symbol", extent) for extent in blank.shape],
                dtype=getattr(torch, DTYPES[blank.dtype].numpy_name),
            )
            for name, blank in blanks.items()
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


def _layout(name: str, tensor: torch.Tensor) -> Layout:
    shape = tuple(map(_Extent.of, tensor.shape))
    try:
        return Layout(dtype_name(tensor.dtype), shape, dense_strides(shape))
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
