"""Each op as a torch.library custom op, made from the op's own definition.

It takes the op's inputs, its options, the library's name, and for each output a tensor that the
output starts as a copy of. It changes none of them, and returns every output or None for it.
"""

from operator import itemgetter
from typing import Any

import torch

from kerndex.dispatch.arguments import STREAM, WORKSPACE, flattened, nested
from kerndex.dispatch.loading import library_named
from kerndex.dispatch.tracking import untracked
from kerndex.dtypes import DTYPES, dtype_name
from kerndex.errors import ArgumentError
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp, Layout, dense_strides
from kerndex.torch.gradients import forbid_gradient
from kerndex.torch.options import options_of

LISTS = "_lists"
# For an extent that is known only when the graph runs.
_TYPICAL_EXTENT = 256

OPERATORS: dict[str, "Operator"] = {}


def define(op_name: str) -> None:
    """Once for each op; and again, as <op>_lists, if it also takes lists."""
    op = op_named(op_name)
    for name in (op.name, op.name + LISTS)[: 1 + op.takes_lists]:
        if name not in OPERATORS:
            OPERATORS[name] = Operator(op, name)


class _Extent(int):
    """A number that remembers the symbol for which it stands."""

    symbol: Any

    @classmethod
    def of(cls, symbol: Any) -> "_Extent":
        hint = symbol if isinstance(symbol, int) else symbol.node.hint
        extent = cls(_TYPICAL_EXTENT if hint is None else hint)
        extent.symbol = symbol
        return extent


class Operator:
    def __init__(self, op: AnyOp, name: str) -> None:
        self._op = op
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

        tensor = "Tensor[]" if name.endswith(LISTS) else "Tensor"
        arguments = [
            f"{tensor} {inputs[0]}",
            *(f"{tensor}? {each}=None" for each in inputs[1:]),
            *map(str, self.options),
            "str? library=None",
            *(f"{tensor}? initial_{each}=None" for each in op.outputs),
        ]
        results = ", ".join([tensor] * len(op.outputs))
        qualified = f"kerndex::{name}"
        torch.library.define(
            qualified,
            f"({', '.join(arguments)}) -> ({results})",
            tags=[torch.Tag.pt2_compliant_tag],
        )
        torch.library.impl(qualified, "default", self._run)
        torch.library.register_fake(qualified, self._shape)
        forbid_gradient(qualified, op.name)

    def _read(self, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...], str | None]:
        """A Dispatch's tensors and options, and the library's name."""
        first_output = self._library + 1
        if len(given) > first_output:
            given = (*given[:first_output], *map(_copy, given[first_output:]))
        # PyTorch leaves off the last arguments where they have their defaults.
        values = given + self._defaults[len(given) :]
        return self._tensors(values), self._options(values), values[self._library]

    def _run(self, *given: Any) -> Any:
        op, (tensors, options, library) = self._op, self._read(given)
        result = untracked(getattr(library_named(library), op.name))(tensors, options)
        return result if len(op.outputs) == 1 else tuple(result)

    def _shape(self, *given: Any) -> Any:
        """The outputs without their data. Their extents keep the inputs' symbols."""
        op, (tensors, options, _) = self._op, self._read(given)
        flat = flattened(op, tensors)
        layouts = {name: _layout(name, tensor) for name, tensor in flat.items()}
        _, blanks = op.describe(layouts, *options[STREAM + 1 :])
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
        outputs = tuple(map(nested(made | flat).get, op.outputs))
        return outputs[0] if len(outputs) == 1 else outputs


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
