"""The tensors of a signature: their shapes, types and storage, from a problem's parameters."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

from kerndex.dtypes import dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number, Value, where
from kerndex.limits import VECTOR_BYTES
from kerndex.signature.layout import Layout
from kerndex.signature.parameters import (
    Alignment,
    DataType,
    Declaration,
    Letter,
    Option,
    Parameter,
    Stride,
    Switch,
)
from kerndex.signature.shapes import Shape
from kerndex.signature.storage import ALIGN, BLAS, Storage, swapped
from kerndex.signature.symbols import given, lookup, type_code
from kerndex.signature.words import REQUIRED

Condition = Callable[[Any], Number]


class Tensor(Declaration):
    is_read: ClassVar[bool]
    is_written: ClassVar[bool]
    # The method's argument, if that is a tuple of this tensor and others.
    argument: str | None = None

    def __init__(
        self,
        shape: str | Mapping[Any, str],
        dtype: Any,
        doc: str = "",
        *,
        strides: str | Storage | Letter = "",
        optional: bool = False,
        when: Parameter | Condition | None = None,
        by: Parameter | None = None,
        indexes: str | None = None,
        may_be: Sequence[str] = (),
        column_major: Condition | None = None,
        shared: Condition | None = None,
        label: str | None = None,
        number: bool = False,
    ) -> None:
        """
        Args:
            shape: Its extents, with spaces between, such as "m 2*n". n/128 rounds up. "batch? m n"
                may lack the batch, and "*m n" takes any leading dimensions that merge into m. A map
                gives a shape for each value of `by`, and a call's tensor then shows which holds.
            dtype: A DataType of the signature, a type such as "f32", or the types that it may have.
                A tensor of fp4 is int8, with two values in each element along its last axis.
            doc: What it holds.
            strides: The extents along which it may have any stride, as in "tokens heads". Along the
                others it must be dense. A Storage names the strides' parameters itself. With a
                letter of a Layouts it is a matrix as in BLAS, row- or column-major by that letter.
            optional: Whether a call may leave it out. The problem then has an argument of its name.
                An optional output is written only if it is given, and never made.
            when: A Switch, or a function of the problem, that says whether there is such a tensor.
            by: The parameter that chooses among its shapes. By default one of its own name.
            indexes: For integers, the extent that they index. `verify` draws them below that.
            may_be: For an output, the inputs that may be the very same tensor.
            column_major: A function of the problem: whether it is, if no strides are given.
            shared: A function of the problem: whether, if no strides are given, its first is 0.
            label: Its name in the names of its parameters and fields, if that is another.
            number: Whether a call may give a number, which stands for an f32 tensor of one value.
        """
        shapes = shape if isinstance(shape, Mapping) else {None: shape}
        self.shapes = {value: Shape(text) for value, text in shapes.items()}
        self.shape, *_ = self.shapes.values()
        self.varies = isinstance(shape, Mapping)
        if isinstance(dtype, tuple | list):
            dtype = DataType(legal=dtype, default=None if optional else dtype[0])
        self.dtype = dtype_name(dtype) if isinstance(dtype, str) else dtype
        if isinstance(strides, Letter):
            column_major, strides = strides, BLAS
        self.storage = strides if isinstance(strides, Storage) else self._storage(strides.split())
        self.doc, self.is_optional, self.when, self.by = doc, optional, when, by
        self.indexes = None if indexes is None else Shape(indexes)
        self.may_be, self.column_major, self.shared = may_be, column_major, shared
        self._label, self.takes_number = label, number
        self.may_be_paired = isinstance(self.dtype, DataType) and "fp4" in self.dtype.legal
        if self.may_be_paired:
            self.shape.of = partial(self._paired_shape, self.shape.of)

    def _paired_shape(self, unpaired: Callable[[Any], Any], p: Any) -> tuple[Number, ...]:
        *outer, last = unpaired(p)
        # A problem's fields have codes for types, and rules count values, not pairs.
        is_paired = not isinstance(p, tuple) and self._declared_type(p) == "fp4"
        return (*outer, where(is_paired, last // 2, last))

    def _storage(self, free: list[str]) -> Storage:
        names = [axis.extent or f"axis{place}" for place, axis in enumerate(self.shape.axes)]
        for name in set(free) - set(names):
            raise ArgumentError(unknown("axis among the strides", name, names))
        # A square tensor names one extent twice.
        axes = [name + str(names[:at].count(name) or "") for at, name in enumerate(names)]
        words = [
            f"{{}}_{axis}_stride" * (name in free) or None
            for axis, name in zip(axes, names, strict=True)
        ]
        return Storage(axes, words) if free else Storage()

    @property
    def label(self) -> str:
        return self._label or self.name

    @property
    def is_required(self) -> bool:
        """Whether every call must give it."""
        return self.is_read and self.when is None and not self.is_optional

    @cached_property
    def implied(self) -> list[Parameter]:
        """The parameter, if any, that says whether there is such a tensor, or its type or shape."""
        own: Parameter | None = None
        if isinstance(self.dtype, DataType) and not self.dtype.name:
            own = self.dtype
            own.doc = f"The type of {self.name}."
            if self.is_optional:
                own.true = own.true or own.legal[0]
                own.default = own.usual = None if own.usual is REQUIRED else own.usual
                own.doc = f"The type of {self.name}; True for the usual one, False for none."
        elif self.varies and self.by is None:
            forms = ("none",) * self.is_optional + tuple(map(str, self.shapes))
            own = self.by = Option(f"Which {self.name}: {', '.join(forms)}.", forms, option=False)
        elif self.is_optional:
            own = Switch(f"Whether there is {self.name}.", option=False)
        if own is None:
            return []
        own.name = self.name + "_dtype" * (own is self.dtype and not self.is_optional)
        self.when = own if self.is_optional else self.when
        return [own]

    @cached_property
    def words(self) -> list[str | None]:
        """The parameter of each axis's stride, or None."""
        rank = max(len(shape.axes) for shape in self.shapes.values())
        return (self.storage.word_names(self.label) + [None] * rank)[:rank]

    @cached_property
    def align_word(self) -> str | None:
        return self.storage.align and self.storage.align.format(self.label)

    @cached_property
    def keyed_words(self) -> dict[str, str]:
        """Its words by their keys in a StorageMap."""
        pairs = (*zip(self.storage.axes, self.words, strict=False), (ALIGN, self.align_word))
        return {key: word for key, word in pairs if word}

    def storage_parameters(self) -> Iterator[Parameter]:
        nested, last = self.storage.nested, len(self.words) - 1
        for axis, word in enumerate(self.words):
            if word:
                usual = 1 if nested and axis == last else None
                yield _named(word, Stride(f"A stride of {self.name}, in elements.", usual))
        if self.align_word:
            yield _named(self.align_word, Alignment(f"The alignment of {self.name}, in bytes."))

    def is_present(self, p: Any) -> Number:
        if isinstance(self.when, Parameter):
            value = getattr(p, self.when.name)
            return value if isinstance(self.when, Switch) else given(value)
        return self.when is None or self.when(p)

    def checks(self, p: Any) -> Iterable[tuple[Number, str]]:
        """For a subclass: what such a tensor asks of the problem `p`, as in a Problem's."""
        return ()

    def dtype_of(self, p: Any) -> Any:
        own = self._declared_type(p)
        return where(own == "fp4", "int8", own) if self.may_be_paired else own

    def _declared_type(self, p: Any) -> Any:
        if isinstance(self.dtype, DataType):
            return self.dtype.of(p)
        return self.dtype if isinstance(self.dtype, str) else self.dtype(p)

    def shape_of(self, p: Any) -> tuple[Number, ...]:
        value = None if self.by is None else getattr(p, self.by.name)
        if not isinstance(value, Value):
            return self.shapes[value].of(p)
        # An axis that one shape lacks is as one of extent 1.
        padded = {key: (*own.of(p), *[1] * len(self.words)) for key, own in self.shapes.items()}
        return tuple(
            lookup(value, padded, {key: own[axis] for key, own in padded.items()}.get)
            for axis in range(len(self.words))
        )

    def _order(self, p: Any) -> tuple[Number, Number]:
        """Whether it is column-major, and whether it is shared along its first axis."""
        column_major = self.column_major is not None and self.column_major(p)
        return column_major, self.shared is not None and self.shared(p)

    def layout(self, p: Any, stated: Mapping[Any, Any]) -> Layout:
        """`stated` has the values of the parameters of its storage."""
        shape = self.shape_of(p)
        strides = self.storage.strides(shape, *self._order(p), [*map(stated.get, self.words)])
        return Layout(self.dtype_of(p), shape, strides, stated.get(self.align_word, VECTOR_BYTES))

    def stated(self, p: Any, layout: Layout) -> dict[str, int]:
        """The inverse of `layout`: those parameters that are not as in a dense, aligned tensor."""
        _, shape, strides, aligned = layout
        if 0 in shape:
            return {}
        found: list[int | None] = [None] * len(shape)
        order, axes = self._order(p), range(len(shape))
        usual = self.storage.strides(shape, *order, found)
        # From the inside out, since a stride's default may follow from the one inside it.
        for word, axis in [*enumerate(swapped(axes, self.storage.nested and order[0]))][::-1]:
            if shape[axis] > 1 and strides[axis] != usual[axis]:
                if self.storage.rotates and not order[0]:
                    raise ArgumentError(
                        f"{self.name} must be contiguous; its strides are {list(strides)}"
                    )
                if self.words[word] is None:
                    along = f" along {self.shape.axes[axis].text}" * any(self.words)
                    raise ArgumentError(
                        f"{self.name} must be contiguous{along}; its strides are {list(strides)}"
                    )
                found[word] = strides[axis]
                usual = self.storage.strides(shape, *order, found)
        pairs = zip(
            [self.align_word, *self.words], [aligned % VECTOR_BYTES or None, *found], strict=False
        )
        return {word: value for word, value in pairs if word and value is not None}

    @cached_property
    def field_names(self) -> list[str]:
        own = (f"{self.label}_{name}" for name in ("type", "layout", "alignment"))
        return [*own, *self.storage.field_names(self.label)]

    @cached_property
    def absent_fields(self) -> dict[str, int]:
        if self.storage.zero_if_absent:
            return dict.fromkeys(self.field_names, 0)
        strides = self.storage.unused or [0] * len(self.storage.axes)
        return dict(zip(self.field_names, (0, 0, VECTOR_BYTES, *strides), strict=True))

    def fields(self, p: Any, layout: Layout, present: Number) -> Iterable[tuple[str, Number]]:
        """Frameworks make up the strides that are never used, so those are given fixed values."""
        dtype, shape, strides, aligned = layout
        steps = _steps(shape, strides)
        used = present & (math.prod(shape) != 0) & (p.is_empty == 0)
        if used is not True:
            unused = self.storage.unused or [
                step * present for step in _steps(shape, self.layout(p, {}).strides)
            ]
            steps = [where(used, *pair) for pair in zip(steps, unused, strict=True)]
            aligned = where(used, aligned, VECTOR_BYTES)
        if self.storage.rotates:
            steps = [step * self._order(p)[0] for step in [*steps, 0][: len(self.words)]]
        letter = 0
        if isinstance(self.column_major, Letter):
            both = (shape[-2] <= 1) | (shape[-1] <= 1)
            letter = where(both, self.column_major.usual, self.column_major(p)) + 0
        values = [type_code(dtype) * present, letter, aligned, *steps]
        if self.storage.zero_if_absent:
            values = [value * present for value in values]
        return zip(self.field_names, values, strict=False)


def _steps(shape: Sequence[Number], strides: Sequence[Number]) -> list[Number]:
    return [stride * (shape[axis] > 1) for axis, stride in enumerate(strides)]


def _named(name: str, parameter: Parameter) -> Parameter:
    parameter.name = name
    return parameter


class In(Tensor):
    """A tensor that the op reads."""

    is_read, is_written = True, False


class Out(Tensor):
    """A tensor that the op writes. A call that does not give it gets a new one."""

    is_read, is_written = False, True


class InOut(Tensor):
    """A tensor that the op updates in place."""

    is_read = is_written = True
