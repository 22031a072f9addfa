"""From the tensors and options of a call to its problem, and to the outputs that it needs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.signature.layout import Blank, Layout
from kerndex.signature.parameters import DataType, Letter, Parameter, Switch
from kerndex.signature.shapes import Shape
from kerndex.signature.tensors import Tensor
from kerndex.signature.words import REQUIRED


class Inference:
    """Making one reads the extents and the types, and compares no extent with anything."""

    def __init__(self, signature: Any, tensors: Mapping[str, Layout], options: Sequence[Any]):
        self.signature, self.given = signature, tensors
        self.declared: dict[str, Tensor] = signature.tensors
        self.values: dict[str, Any] = {
            own.name: value if value is own.usual_in_call or _is_symbol(value) else own.clean(value)
            for own, value in zip(signature.options, options, strict=False)
        }
        # The leading dimensions that * axes stand for, and the ? axes that the call leaves out.
        self.leading: tuple[int, ...] | None = None
        self.left_out: set[str] = set()
        # The tensor that each extent and type was read from.
        self._source: dict[str, str] = {}
        for name, tensor in self.declared.items():
            if name in tensors:
                self._read_extents(tensor, tensors[name].shape)
                self._read_type(tensor, tensors[name].dtype)
            elif tensor.is_required:
                raise ArgumentError(f"{name} must be a tensor, not None")
            if isinstance(tensor.when, Switch) and name in tensors:
                self.values[tensor.when.name] = True
            elif tensor.is_optional and name not in tensors:
                self.values[name] = tensor.implied[0].clean(None)
        for extra in options[len(signature.options) :]:
            self.values = dict(extra) | self.values

    def _read_extents(self, tensor: Tensor, shape: tuple[int, ...]) -> None:
        declared, values = tensor.shape, self.values
        axes = declared.axes[declared.merged :]
        is_first_merged = declared.merged and self.leading is None
        has_news = any(own.extent and values.get(own.extent) is None for own in axes)
        if tensor.varies or not (has_news or is_first_merged):
            return
        missing = len(axes) - len(shape)
        if (missing < 0 and not declared.merged) or not all(
            own.is_optional for own in axes[: max(missing, 0)]
        ):
            raise ArgumentError(
                f"{tensor.name} must be {declared}{_note(declared)}, not {list(shape)}"
            )
        if is_first_merged:
            self.leading, self._leader = shape[: max(-missing, 0)], tensor.name
        for place, axis in enumerate(axes):
            if axis.extent and values.get(axis.extent) is None:
                if place < missing:
                    self.left_out.add(axis.text)
                extent = 1 if place < missing else shape[place - missing]
                values[axis.extent] = extent if axis.factor == 1 else extent // axis.factor
                self._source[axis.extent] = tensor.name

    def _read_type(self, tensor: Tensor, dtype: str) -> None:
        name, own = tensor.name, tensor.dtype
        if isinstance(own, str) and dtype != own:
            raise ArgumentError(f"{name} must be {own}, not {dtype}")
        if not isinstance(own, DataType):
            return
        known = self.values.get(own.name)
        if tensor.may_be_paired and dtype == "fp4":
            raise ArgumentError(f"{name} must hold fp4 in pairs, as int8, and not one to a byte")
        if tensor.may_be_paired and (known, dtype) == ("fp4", "int8"):
            return
        if known is None or (known is own.usual and own.name not in self._source):
            self.values[own.name], self._source[own.name] = own.allowed(name, dtype), name
        elif known != dtype and own.name in self._source:
            raise ArgumentError(f"{self._source[own.name]} is {known}, but {name} is {dtype}")
        elif known != dtype:
            raise ArgumentError(f"{name} is {dtype}, but {own.name} is {known}")

    def blanks(self) -> dict[str, Blank]:
        parameters: dict[str, Parameter] = self.signature.parameters
        # What only the Problem's `infer` sets is not known here. NaN passes through arithmetic.
        usual = {
            name: math.nan if own.usual is REQUIRED else own.usual
            for name, own in parameters.items()
        }
        p = self.signature.draft(usual | self.values)
        for name, own in parameters.items():
            if own.usual is REQUIRED and vars(p)[name] is None:
                vars(p)[name] = math.nan
        for tensor in self.declared.values():
            if tensor.varies and tensor.by and tensor.is_optional and tensor.name in self.given:
                # Which form it has does not bear on the outputs.
                vars(p)[tensor.by.name] = next(iter(tensor.shapes))
            # How the leading dimensions divide among several * axes depends on their strides.
            for place, axis in enumerate(tensor.shape.axes[: tensor.shape.merged][::-1]):
                vars(p)[axis.text] = 1 if place else math.prod(self.leading or ())
        self.signature.complete(p)
        return self._blanks(p)

    def _blanks(self, p: Any) -> dict[str, Blank]:
        outputs = (self.declared[name] for name in self.signature.outputs)
        return {
            own.name: Blank(
                own.dtype_of(p),
                self._as_given(_form(own, p), own.shape_of(p)),
                # A letter of a layout says only what the strides of a given tensor show.
                not isinstance(own.column_major, Letter | None) and bool(own.column_major(p)),
            )
            for own in outputs
            if not own.is_read and own.is_present(p)
        }

    def _as_given(self, declared: Shape, shape: Sequence[int]) -> tuple[int, ...]:
        """With the call's own leading dimensions, and without the axes that it leaves out."""
        axes = zip(declared.axes[declared.merged :], shape[declared.merged :], strict=True)
        kept = (size for own, size in axes if not (own.is_optional and own.text in self.left_out))
        return (*(self.leading if declared.merged and self.leading else ()), *kept)

    def problem(self) -> tuple[Any, dict[str, Blank]]:
        signature, values = self.signature, self.values
        tensors = dict(self.given) | (self._merged() if self.leading is not None else {})
        signature.problem.infer(values, tensors)
        tensors = self._as_declared(tensors)
        values |= {own.name: own.shown_by(tensors) for own in signature.tuples}
        for name, layout in tensors.items():
            self._read_form(self.declared[name], layout)
        arguments = {name: value for name, value in values.items() if name in signature.parameters}
        problem = signature.problem(**arguments)

        blanks, stated = self._blanks(problem), dict[str, int]()
        for name, layout in tensors.items():
            tensor = self.declared[name]
            if not tensor.is_present(problem):
                raise ArgumentError(f"{name} is given, but {problem} has no such tensor")
            fitted = fit(tensor, _form(tensor, problem), tensor.shape_of(problem), layout)
            if fitted is None or (name in blanks and self.given[name].shape != blanks[name].shape):
                raise self._misfit(tensor, problem)
            for word, value in tensor.stated(problem, fitted).items():
                # Only an alignment can be several tensors' parameter.
                stated[word] = min(value, stated.get(word, value))
        if stated:
            problem = signature.problem(**arguments | signature.storage_arguments(stated))
        return problem, blanks

    def _as_declared(self, tensors: dict[str, Layout]) -> dict[str, Layout]:
        """For a subclass that takes tensors in further shapes: views in the declared ones."""
        return tensors

    def _read_form(self, tensor: Tensor, layout: Layout) -> None:
        """Which of its shapes it has, and whether it is row-major."""
        values = self.values
        if tensor.by is not None and tensor.by.name not in values:
            p = SimpleNamespace(**values)
            fits = (
                key for key, own in tensor.shapes.items() if fit(tensor, own, own.of(p), layout)
            )
            if (found := next(fits, fits)) is fits:
                raise self._misfit(tensor, p)
            values[tensor.by.name] = found
        letter = tensor.column_major
        if isinstance(letter, Letter) and len(layout.shape) > 1 and min(layout.shape[-2:]) > 1:
            letters = list(values.get(letter.layouts.name, letter.layouts.usual))
            letters[letter.place] = "rc"[layout.is_column_major]
            # Where the op has no such layout, the strides alone say how the matrix lies.
            if "".join(letters) in letter.layouts.values:
                values[letter.layouts.name] = "".join(letters)

    def _chosen_form(self, name: str) -> Shape:
        """The shape that an option chooses for the tensor of that name, or else its first."""
        tensor = self.declared[name]
        return tensor.shapes.get(tensor.by and self.values.get(tensor.by.name), tensor.shape)

    def _merged(self) -> dict[str, Layout]:
        """The tensors with * axes, with their leading dimensions merged into those."""
        leading, first = self.leading or (), self.declared[self._leader].shape
        tensors = {
            name: own for name, own in self.given.items() if self._has_leading(name, own.shape)
        }
        for name, layout in tensors.items():
            declared = self._chosen_form(name)
            rank = len(leading) + len(declared.axes) - declared.merged
            if declared.merged and (
                len(layout.shape) != rank or layout.shape[: len(leading)] != leading
            ):
                raise ArgumentError(
                    f"{name} must have shape {declared} with the leading dimensions of "
                    f"{self._leader}, {list(leading)}; it is {list(layout.shape)}"
                )
        axes = list(merged_axes(leading, tensors))
        if len(axes) > first.merged:
            strides = ", ".join(f"{name} {list(own.strides)}" for name, own in tensors.items())
            raise ArgumentError(
                f"the leading dimensions of {self._leader} must merge into {first.merged} or "
                f"fewer, but the strides are {strides}; make them contiguous"
            )
        axes = [(1, dict.fromkeys(tensors, 0))] * (first.merged - len(axes)) + axes
        self.values |= {
            own.text: extent for own, (extent, _) in zip(first.axes, axes, strict=False)
        }
        return {
            name: own._replace(
                shape=(*(extent for extent, _ in axes), *own.shape[len(leading) :]),
                strides=(*(strides[name] for _, strides in axes), *own.strides[len(leading) :]),
            )
            for name, own in tensors.items()
        }

    def _has_leading(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether a tensor of that shape should have the call's leading dimensions.

        An input may have them flattened. One that names their extent without a * may have them too.
        """
        tensor, leading = self.declared[name], self.leading or ()
        declared, first = self._chosen_form(name), self.declared[self._leader].shape
        if not declared.merged:
            names_them = [own.text for own in declared.axes[:1]] == [first.axes[0].text]
            return names_them and len(leading) > first.merged and shape[: len(leading)] == leading
        is_flat = len(shape) == len(declared.axes) and shape[0] == math.prod(leading)
        # [1] is not the empty shape flattened: a q of [1, heads * d] would pass as one head.
        is_flat = is_flat and len(leading) + len(shape) > 1
        return name == self._leader or tensor.is_written or declared.merged > 1 or not is_flat

    def _misfit(self, tensor: Tensor, p: Any) -> ArgumentError:
        """Lists each shape that would do."""
        forms, by = [], tensor.by
        for key, declared in tensor.shapes.items():
            shape = self._as_given(declared, declared.of(p))
            label = (
                f" (by {key})"
                if isinstance(key, str)
                else f" (with {by.name})"
                if by and key
                else ""
            )
            is_vector = len(shape) == 2 and any(
                own.text == "1" and own.is_optional for own in declared.axes
            )
            forms.append(f"{list(shape[is_vector:])}{label}")
        names = dict.fromkeys(name for own in tensor.shapes.values() for name in own.names)
        sources = [
            f"{self._source[name]} has {name} = {self.values[name]}"
            for name in names
            if self._source.get(name, tensor.name) != tensor.name and name not in self.left_out
        ]
        return ArgumentError(
            f"{tensor.name} must have shape {' or '.join(forms)}, not "
            f"{list(self.given[tensor.name].shape)}{': ' * bool(sources)}{', '.join(sources)}"
        )


def _is_symbol(value: Any) -> bool:
    """Whether it is a SymInt of PyTorch, whose value would be fixed by any check."""
    return type(value).__name__ == "SymInt"


def _note(declared: Shape) -> str:
    optional = [own.text for own in declared.axes if own.is_optional and own.extent]
    return f", with or without {' and '.join(optional)}" if optional else ""


def _form(tensor: Tensor, problem: Any) -> Shape:
    return tensor.shapes[tensor.by and getattr(problem, tensor.by.name)]


def fit(tensor: Tensor, declared: Shape, shape: Sequence[int], layout: Layout) -> Layout | None:
    """The layout broadcast to that shape, if it may be."""
    if layout.shape == shape:
        return layout
    missing = len(shape) - len(layout.shape)
    if missing < 0:
        return None
    strides = [0] * missing + list(layout.strides)
    for place, found in enumerate((1,) * missing + layout.shape):
        if found != shape[place]:
            if found != 1 or tensor.is_written or not declared.axes[place].is_optional:
                return None
            strides[place] = 0
    return Layout(layout.dtype, tuple(shape), tuple(strides), layout.alignment)


def merged_axes(
    leading: tuple[int, ...], tensors: Mapping[str, Layout]
) -> Iterator[tuple[int, dict[str, int]]]:
    """Each run of dimensions that merge in every tensor: its extent, and each tensor's stride."""
    filled = {name: own for name, own in tensors.items() if 0 not in own.shape}
    axes: list[tuple[int, dict[str, int]]] = []
    for axis, extent in enumerate(leading):
        strides = {name: own.strides[axis] for name, own in tensors.items()}
        if axes and all(axes[-1][1][name] == strides[name] * extent for name in filled):
            axes[-1] = axes[-1][0] * extent, strides
        elif extent != 1:
            axes.append((extent, strides))
    return iter(axes)
