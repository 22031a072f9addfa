"""The kinds of value that state a problem. Each is an argument of its class, and a word in C."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kerndex.dtypes import SPELLINGS, TENSOR_TYPES, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number, where
from kerndex.limits import LARGEST_F32, VECTOR_BYTES
from kerndex.signature.layout import alignment, stride, whole
from kerndex.signature.symbols import float_bits, lookup, otherwise, type_code
from kerndex.signature.words import REQUIRED, Words


class Declaration:
    """Something that a signature's class names: a parameter or a tensor."""

    name = ""
    doc = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    if TYPE_CHECKING:
        # On a problem, the name holds a value.
        def __get__(self, problem: object, owner: type) -> Any: ...


class Parameter(Declaration):
    # Its type in the problem's class, and as an option in a PyTorch schema.
    annotation: Any = Any
    schema_type = "str"
    # Whether the problem's class takes it only by name.
    keyword_only = False

    def __init__(self, doc: str = "", default: Any = REQUIRED, *, option: bool = False) -> None:
        """`default` may be a function of the problem. An `option` is also the method's argument."""
        self.doc, self.default, self.is_option = doc, default, option
        # What stands in the class's arguments.
        self.usual: Any = None if callable(default) else default

    @property
    def usual_in_call(self) -> Any:
        """What stands in the method's arguments, for an option."""
        return self.usual

    def clean(self, value: Any) -> Any:
        """The value in its one spelling. Raises ArgumentError for one that makes no sense."""
        raise NotImplementedError

    def read(self, words: Words) -> Any:
        """The same value from C's words, traced."""
        raise NotImplementedError

    @property
    def is_computed(self) -> bool:
        """Whether `complete` has anything to do."""
        return callable(self.default)

    def complete(self, p: Any, value: Any) -> Any:
        """Fills in what depends on the problem's other parameters."""
        return otherwise(value, self.default(p)) if callable(self.default) else value

    def fields(self, value: Any) -> dict[str, Number]:
        """The integers by which rules and kernels see it."""
        return {}


class Extent(Parameter):
    """A size. One that a shape names and the class does not declare is declared for it."""

    schema_type = "int"

    def __init__(
        self,
        doc: str = "",
        default: Any = REQUIRED,
        *,
        least: int = 0,
        tuned: bool = False,
        option: bool = False,
    ) -> None:
        """
        Args:
            doc: What it counts.
            default: Its value if none is given, or a function of the problem.
            least: Its smallest legal value.
            tuned: Whether it changes from call to call, so that a tuning record also serves the
                problems near its own. If no extent says so, the first is.
            option: Whether a call gives it as an argument, since no input's shape shows it.
        """
        super().__init__(doc, default, option=option)
        self.least, self.is_tuned = least, tuned
        self.annotation = int | None if self.usual is None else int

    def clean(self, value: Any) -> int:
        return whole(self.name, value, self.least)

    def read(self, words: Words) -> Any:
        return words.read(self.name, "integer", self.usual, least=self.least, most=2**31 - 1)

    def fields(self, value: Any) -> dict[str, Number]:
        return {self.name: otherwise(value, 0)}


class Stride(Parameter):
    annotation, keyword_only = int | None, True

    def clean(self, value: Any) -> int:
        return stride(self.name, value)

    def read(self, words: Words) -> Any:
        return words.read(self.name, "integer", self.usual)


class Alignment(Parameter):
    annotation, keyword_only = int, True

    def __init__(self, doc: str) -> None:
        super().__init__(doc, VECTOR_BYTES)

    def clean(self, value: Any) -> int:
        return alignment(self.name, value)

    def read(self, words: Words) -> Any:
        return words.read(self.name, "alignment", self.usual, least=1)


class Switch(Parameter):
    """True or false."""

    annotation, schema_type = bool, "bool"

    def __init__(self, doc: str = "", default: bool = False, *, option: bool = True) -> None:
        """
        Args:
            doc: What it turns on.
            default: Its value if none is given.
            option: Whether a call gives it as an argument. If not, the call's tensors show it.
        """
        super().__init__(doc, default, option=option)

    def clean(self, value: Any) -> bool:
        if value not in (None, False, True):
            raise ArgumentError(f"{self.name} must be true or false, not {value!r}")
        return bool(value)

    def read(self, words: Words) -> Any:
        spellings = {"false": 0, "true": 1}
        return words.read(
            self.name, "choice", self.usual, spellings=spellings, listing=[*spellings]
        )

    def fields(self, value: Any) -> dict[str, Number]:
        return {self.name: value + 0}


class Scalar(Parameter):
    """An f32 that a call passes. Its value never affects the choice of instance."""

    annotation, schema_type = float, "float"

    def __init__(self, doc: str, default: float | None, *, least: float = -LARGEST_F32) -> None:
        """
        Args:
            doc: What it means.
            default: Its value if none is given. None reaches the kernel as a NaN.
            least: Its smallest legal value.
        """
        super().__init__(doc, default if default is None else float(default), option=True)
        self.least = least

    def clean(self, value: Any) -> float:
        is_number = isinstance(value, numbers.Real | np.floating)
        if not (is_number and self.least <= float(value) < LARGEST_F32):
            limit = f", {self.least} or more" * (self.least > -LARGEST_F32)
            raise ArgumentError(f"{self.name} must be a finite number{limit}, not {value!r}")
        return float(value)

    def read(self, words: Words) -> Any:
        bits = float_bits(self.usual)
        return words.read(self.name, "scalar", bits, least=self.least, most=LARGEST_F32)

    def fields(self, value: Any) -> dict[str, Number]:
        return {f"{self.name}_bits": float_bits(value)}


class Option(Parameter):
    """One of several names. Rules and kernels see its place among them, and "none" is None."""

    annotation: Any = str | None

    def __init__(
        self,
        doc: str,
        values: Iterable[str],
        default: Any = REQUIRED,
        *,
        aliases: Mapping[str, str] = {},
        option: bool = True,
    ) -> None:
        """
        Args:
            doc: What it chooses.
            values: The names. Built libraries hold their order, so new ones go last.
            default: Its value if none is given, or a function of the problem. By default the first.
            aliases: Other spellings, each with the name that it means.
            option: Whether a call gives it as an argument. If not, the call's tensors show it.
        """
        self.values = tuple(values)
        meanings = {name: None if name == "none" else name for name in self.values}
        self._spellings = meanings | {alias: meanings[name] for alias, name in aliases.items()}
        self._codes = {meaning: code for code, meaning in enumerate(meanings.values())}
        first = meanings[self.values[0]]
        super().__init__(doc, first if default is REQUIRED else default, option=option)

    def clean(self, value: Any) -> str | None:
        spelled = str(value).strip().lower()
        if spelled not in self._spellings:
            raise ArgumentError(unknown(self.name, value, self.values))
        return self._spellings[spelled]

    def read(self, words: Words) -> Any:
        spellings, listing = self._spellings, self.values
        return words.read(self.name, "choice", self.usual, spellings=spellings, listing=listing)

    def fields(self, value: Any) -> dict[str, Number]:
        return {self.name: lookup(value, self._codes, self._codes.get)}


class Layouts(Option):
    """A letter for each matrix: r for row-major, c for column-major. A call's strides show them."""

    annotation = str

    def __init__(self, doc: str, values: Iterable[str], default: str) -> None:
        super().__init__(doc, values, default, option=False)

    def letter(self, index: int) -> "Letter":
        """One matrix's letter, for its tensor's `strides`."""
        return Letter(self, index, self.usual[index] == "c")

    def fields(self, value: Any) -> dict[str, Number]:
        return {}


@dataclass(frozen=True)
class Letter:
    layouts: Layouts
    place: int
    # What is said of one row or one column, which has both layouts.
    usual: bool

    def __call__(self, p: Any) -> Number:
        own, place = self.layouts, self.place
        return lookup(getattr(p, own.name), own.values, lambda letters: letters[place] == "c")


class DataType(Parameter):
    """The type of one or more tensors."""

    def __init__(
        self,
        doc: str = "",
        legal: Iterable[str] = TENSOR_TYPES,
        default: Any = REQUIRED,
        *,
        true: Any = None,
        like: Callable[[Any], Any] | None = None,
        option: bool = False,
    ) -> None:
        """
        Args:
            doc: Whose type it is.
            legal: The types that it may be.
            default: Its value if none is given, or a function of the problem.
            true: For a type that may be absent: what True stands for, or a function of the problem.
                False and None then mean that there is none.
            like: For a type that is nearly always another: a function of the problem that gives
                that one. It is then None, and 0 as a field, unless it differs.
            option: Whether a call may give it as an argument, as for an output.
        """
        super().__init__(doc, None if like else default, option=option)
        self.legal, self.true, self.like = tuple(legal), true, like

    def of(self, p: Any) -> Any:
        """The type in the problem `p`."""
        value = getattr(p, self.name)
        return otherwise(value, self.like(p)) if self.like else value

    @property
    def annotation(self) -> Any:
        return str | bool | None if self.true else str | None if self.usual is None else str

    def clean(self, value: Any) -> Any:
        if self.true and (value is None or isinstance(value, int)):
            return bool(value) or None
        if value is None and self.usual is not REQUIRED:
            return self.usual
        dtype = dtype_name(value, "data type" if self.name == "dtype" else f"type of {self.name}")
        return self.allowed(self.name, dtype)

    def allowed(self, what: str, dtype: str) -> str:
        if dtype not in self.legal:
            raise ArgumentError(f"{what} must be one of {', '.join(self.legal)}, not {dtype}")
        return dtype

    def read(self, words: Words) -> Any:
        spellings: dict[str, Any] = {
            text: name for text, name in SPELLINGS.items() if name in self.legal
        }
        spellings |= {"true": True, "false": None, "none": None} if self.true else {}
        return words.read(self.name, "choice", self.usual, spellings=spellings, listing=self.legal)

    @property
    def is_computed(self) -> bool:
        return bool(self.true or self.like) or callable(self.default)

    def complete(self, p: Any, value: Any) -> Any:
        if self.like:
            return where(value == self.like(p), None, value)
        if self.true and value is not None:
            value = where(value == 1, self.true(p) if callable(self.true) else self.true, value)
        return super().complete(p, value)

    def fields(self, value: Any) -> dict[str, Number]:
        return {self.name: type_code(value)}
