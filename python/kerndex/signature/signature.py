"""What is derived from a Problem class: its parameters, its tensors' layouts and its fields."""

import math
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from inspect import cleandoc
from itertools import takewhile
from operator import itemgetter
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.formula import Number
from kerndex.signature.batches import BatchInference
from kerndex.signature.inference import Inference
from kerndex.signature.layout import Blank, Layout
from kerndex.signature.method import COMMON_ARGUMENTS, documented
from kerndex.signature.parameters import DataType, Declaration, Extent, Parameter
from kerndex.signature.storage import StorageMap
from kerndex.signature.symbols import given, otherwise, type_code
from kerndex.signature.tensors import Tensor
from kerndex.signature.tuples import InTuple
from kerndex.signature.words import REQUIRED, Need, Parsed, Words

# As in registry/c/parser.h and registry/table.h.
MAX_TENSORS, MAX_FIELDS = 31, 96


class Signature:
    # Whether a tensor may be a list. Its items are then named as in a[0].
    takes_lists = False

    def __init__(
        self, problem: Any, declared: Mapping[str, Declaration], summary: str, order: Any
    ) -> None:
        """`order` is that of the fields, or None for the usual one."""
        self._order = order
        self._inference = BatchInference if problem.batch_into else Inference
        self.problem, self.declared, self.summary = problem, dict(declared), cleandoc(summary)
        self.tuples = [own for own in declared.values() if isinstance(own, InTuple)]
        self.tensors: dict[str, Tensor] = {}
        for name, item in declared.items():
            if isinstance(item, Tensor | InTuple):
                self.tensors |= {name: item} if isinstance(item, Tensor) else item.tensors
        self.inputs = tuple(name for name, own in self.tensors.items() if own.is_read)
        self.outputs = tuple(name for name, own in self.tensors.items() if own.is_written)
        # Those that a plan takes by position.
        self.leading_inputs = tuple(takewhile(self.inputs.__contains__, self.tensors))
        if not self.outputs or len(self.tensors) > MAX_TENSORS:
            raise ArgumentError(f"an op has an Out or an InOut, and at most {MAX_TENSORS} tensors")
        if not next(iter(self.tensors.values())).is_required:
            raise ArgumentError("an op's first tensor must be an input that every call gives")
        for name in declared.keys() & {*COMMON_ARGUMENTS, "k_batch", "compute_units", "library"}:
            raise ArgumentError(f"the name {name} is taken by an argument of every op")

        named = [*self._undeclared_extents(), *self._declared_parameters()]
        self.parameters = {
            own.name: own for own in sorted(named, key=lambda own: own.usual is not REQUIRED)
        }
        # The parameters of strides and alignments. Those in a StorageMap are words in C alone.
        self._storage: dict[str, Parameter] = {}
        for tensor in self.tensors.values():
            own = {parameter.name: parameter for parameter in tensor.storage_parameters()}
            self._storage |= own
            if tensor.storage.within is None:
                self.parameters = self.parameters | own | self.parameters
            elif tensor.name not in tensor.storage.within.tensors:
                tensor.storage.within.tensors.append(tensor.name)
        self._maps = [own for own in self.parameters.values() if isinstance(own, StorageMap)]
        mapped = (self.tensors[name] for own in self._maps for name in own.tensors)
        self._also_arguments = [
            word for own in mapped for word in own.words if word and word in self.parameters
        ]
        self._computed = [own for own in self.parameters.values() if own.is_computed]
        self.options = [own for own in self.parameters.values() if own.is_option]
        self._absent: dict[str, Number] = {}
        for tensor in self.tensors.values():
            self._absent |= tensor.absent_fields

    def _declared_parameters(self) -> Iterator[Parameter]:
        for own in self.declared.values():
            if isinstance(own, Parameter):
                yield own
            elif isinstance(own, Tensor):
                yield from own.implied

    def _undeclared_extents(self) -> Iterator[Extent]:
        shapes = [(own, shape) for own in self.tensors.values() for shape in own.shapes.values()]
        shown = {axis.extent for own, shape in shapes if own.is_required for axis in shape.axes}
        names = {name: own.name for own, shape in shapes[::-1] for name in shape.names[::-1]}
        for name in dict.fromkeys(name for _, shape in shapes for name in shape.names):
            if name in self.declared or isinstance(getattr(self.problem, name, None), property):
                continue
            tensor = self.tensors[names[name]]
            if name not in shown and not tensor.is_read:
                raise ArgumentError(f"no input has the extent {name} of {tensor.name}")
            extent = Extent(f"An extent of {tensor.name}, which is {tensor.shape}.")
            extent.name, extent.usual = name, REQUIRED if name in shown else 0
            yield extent

    @cached_property
    def fields(self) -> Any:
        """The named tuple of integers by which rules, costs, kernels and tuning see a problem."""
        if (order := self._order) is None:
            row = self.trace(Words())[0]
            order = [*(name for name in row if name not in self._absent), *self.tensors.values()]
        names = []
        for own in order:
            if isinstance(own, Tensor):
                # Its type, its layout and its alignment come before its strides.
                names += own.field_names[: own.when is not None] + own.field_names[2:]
            else:
                names.append(own)
        if len(names) > MAX_FIELDS:
            raise ArgumentError(f"a problem has at most {MAX_FIELDS} fields, not {len(names)}")
        return namedtuple("Fields", names)

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The fields that change from call to call, such as M."""
        extents = [own for own in self.parameters.values() if isinstance(own, Extent)]
        return tuple(own.name for own in extents if own.is_tuned) or self.fields._fields[:1]

    @cached_property
    def result(self) -> Callable[[Sequence[Any]], Any]:
        """What a call returns, from its tensors in their order."""
        names = self.problem.returned.split() if self.problem.returned else self.outputs
        places = [list(self.tensors).index(name) for name in names]
        if len(places) == 1:
            return lambda tensors: tensors[places[0]]
        kind = self.problem.returns or namedtuple("Result", self.outputs)
        return lambda tensors: kind(*[tensors[place] for place in places])

    def problem_doc(self) -> str:
        return documented(self.summary, {name: own.doc for name, own in self.parameters.items()})

    def validate(self, problem: Any) -> None:
        """Brings a new problem's parameters to their one form, and checks them."""
        values = vars(problem)
        for name, parameter in self.parameters.items():
            if (value := values[name]) is not parameter.usual:
                values[name] = parameter.clean(value)
        self.complete(problem)
        for holds, message in self._checks(problem):
            if not holds:
                raise ArgumentError(message)
        values |= problem.normalize()
        for own in self._maps:
            self._tidy(problem, own)

    def _checks(self, p: Any) -> Iterator[tuple[Number, str]]:
        yield from p.checks()
        for tensor in self.tensors.values():
            yield from tensor.checks(p)

    def draft(self, values: Mapping[str, Any]) -> Any:
        """A problem with just those `values`, which are neither checked nor completed."""
        p = object.__new__(self.problem)
        vars(p).update(values)
        return p

    def complete(self, p: Any) -> None:
        values = vars(p)
        for parameter in self._computed:
            values[parameter.name] = parameter.complete(p, values[parameter.name])

    def _tidy(self, problem: Any, storage: StorageMap) -> None:
        """Leaves in the map just what is not dense. A stride that is also an argument joins it."""
        values = vars(problem)
        loose = [word for word in self._also_arguments if values[word] is not None]
        if values[storage.name] or loose:
            layouts = self.layouts(problem)
            stated: dict[str, int] = {}
            for name in layouts.keys() & storage.tensors:
                stated |= self.tensors[name].stated(problem, layouts[name])
            values |= dict.fromkeys(loose) | {storage.name: self._entries(storage, stated)}

    def _entries(self, storage: StorageMap, stated: Mapping[Any, int]) -> tuple[Any, ...]:
        entries = (
            (
                name,
                tuple(stated.get(self.tensors[name].keyed_words.get(key)) for key in storage.keys),
            )
            for name in storage.tensors
        )
        return tuple(entry for entry in entries if any(own is not None for own in entry[1]))

    def storage_arguments(self, stated: Mapping[str, int]) -> dict[str, Any]:
        """The problem's arguments that give these strides and alignments."""
        arguments = {word: value for word, value in stated.items() if word in self.parameters}
        return arguments | {own.name: self._entries(own, stated) for own in self._maps}

    def _stated(self, p: Any) -> Mapping[str, Any]:
        """The values of the storage parameters, wherever the problem holds them."""
        values: dict[str, Any] = vars(p)
        for own in self._maps:
            for name, numbers in values[own.name]:
                words = self.tensors[name].keyed_words
                pairs = (
                    (words.get(key), value) for key, value in zip(own.keys, numbers, strict=True)
                )
                values = values | {
                    word: value
                    for word, value in pairs
                    if word and value is not None and values.get(word) is None
                }
        return values

    def layouts(self, problem: Any) -> dict[str, Layout]:
        """The tensors that the problem has, outputs included."""
        stated = self._stated(problem)
        return {
            name: tensor.layout(problem, stated)
            for name, tensor in self.tensors.items()
            if tensor.when is None or tensor.is_present(problem)
        }

    def layout(self, problem: Any, name: str) -> Layout:
        (tensor,) = (own for own in self.tensors.values() if name in (own.name, own.label))
        return tensor.layout(problem, self._stated(problem))

    def row(self, p: Any, layouts: Mapping[str, Layout]) -> dict[str, Number]:
        """Every field that the problem could have, by its name."""
        values, row = vars(p), self._absent.copy()
        for parameter in self._with_fields:
            row |= parameter.fields(values[parameter.name])
        for name, layout in layouts.items():
            tensor = self.tensors[name]
            row.update(tensor.fields(p, layout, tensor.when is None or tensor.is_present(p)))
        derived: dict[str, Number] = p.derived()
        row |= derived
        return row

    @cached_property
    def _with_fields(self) -> list[Parameter]:
        return [own for own in self.parameters.values() if type(own).fields is not Parameter.fields]

    @cached_property
    def _ordered(self) -> Callable[[Mapping[str, Number]], tuple[Number, ...]]:
        # The last keeps the result a tuple, even of one field.
        names = self.fields._fields
        return itemgetter(*names, names[0])

    def encode(self, problem: Any) -> Any:
        """The problem as `fields`."""
        return self.fields._make(self._ordered(self.row(problem, self.layouts(problem)))[:-1])

    def parts(self, problem: Any) -> Sequence[Any]:
        """The `fields` of each part, such as a group. An instance must accept every one."""
        return ()

    def option_values(self, problem: Any) -> tuple[Any, ...]:
        """The options with which a call on the problem's inputs has that problem.

        The last holds the types of outputs that no option sets.
        """
        outputs = (self.tensors[name] for name in self.outputs if name not in self.inputs)
        types = {own.dtype.name for own in outputs if isinstance(own.dtype, DataType)}
        types -= {getattr(self.tensors[name].dtype, "name", None) for name in self.inputs}
        rest = sorted(name for name in types if not self.parameters[name].is_option)
        values = tuple(getattr(problem, own.name) for own in self.options)
        return (*values, tuple((name, getattr(problem, name)) for name in rest)) if rest else values

    def infer(self, tensors: Mapping[str, Layout], *options: Any) -> tuple[Any, dict[str, Blank]]:
        """A call's problem, and its outputs. Raises ArgumentError for a bad call."""
        return self._inference(self, tensors, options).problem()

    def blanks(self, tensors: Mapping[str, Layout], *options: Any) -> dict[str, Blank]:
        """A call's outputs alone. No extent is compared, so they may be PyTorch's symbols."""
        return self._inference(self, tensors, options).blanks()

    def launches(self, tensors: Mapping[str, Layout], *options: Any) -> list[dict[str, int]]:
        """For each launch of a call's problem, how many elements into its tensors that starts.

        There is more than one only where a call's leading dimensions do not merge.
        """
        is_batched = self._inference is BatchInference and not self.takes_lists
        if is_batched and any(len(own.shape) > 3 for own in tensors.values()):
            return BatchInference(self, tensors, options).offsets()
        return [{}]

    def spread(self, argument: str, tensors: Any) -> tuple[Any, ...]:
        """An argument such as `ds`, as a tensor or None for each that there can be."""
        most = sum(own.argument == argument for own in self.tensors.values())
        if not isinstance(tensors, list | tuple | None) or len(tensors or ()) > most:
            raise ArgumentError(f"{argument} must be a tuple of at most {most} tensors")
        return (*(tensors or ()), *[None] * most)[:most]

    def by_name(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """A plan's keyword arguments, with each such as `ds` spread over its tensors' names."""
        found = dict(named)
        for argument in named.keys() & {own.argument for own in self.tensors.values()}:
            names = (name for name, own in self.tensors.items() if own.argument == argument)
            spread = zip(names, self.spread(argument, found.pop(argument)), strict=True)
            found = {name: tensor for name, tensor in spread if tensor is not None} | found
        return found

    def trace(
        self, words: Words, fixed: Mapping[str, Any] = {}, usual: Mapping[str, Any] = {}
    ) -> tuple[dict[str, Number], list[Need]]:
        """The problem's row and what its tensors need, from C's words.

        `fixed` has the values of parameters that have no word, and `usual` other defaults.
        """
        p = self.draft({})
        for name, parameter in (self.parameters | self._storage).items():
            value = fixed[name] if name in fixed else parameter.read(words)
            vars(p)[name] = otherwise(value, usual[name]) if name in usual else value
        self.complete(p)
        for holds, message in self._checks(p):
            words.check(holds, message)
        vars(p).update(p.normalize())
        layouts = {name: tensor.layout(p, vars(p)) for name, tensor in self.tensors.items()}
        for name, tensor in self.tensors.items():
            if tensor.storage.rotates and tensor.column_major:
                is_dense = sum(given(vars(p)[word]) for word in tensor.words if word) == 0
                words.check(is_dense | tensor.column_major(p), f"{name} must be contiguous")
        needs = [
            Need(
                type_code(own.dtype) * tensor.is_present(p),
                (math.prod(own.shape) == 0) | p.is_empty,
                own.alignment if tensor.align_word else 1,
            )
            for tensor, own in zip(self.tensors.values(), layouts.values(), strict=True)
        ]
        return self.row(p, layouts), needs

    def parse(self, words: Words) -> Parsed:
        row, needs = self.trace(words)
        return Parsed([row[name] for name in self.fields._fields], needs)
