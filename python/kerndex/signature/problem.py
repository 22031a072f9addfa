"""The base of the classes that declare an op's signature. An instance of one is a problem."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from kerndex.formula import Number
from kerndex.signature.layout import Layout
from kerndex.signature.parameters import Declaration, Layouts
from kerndex.signature.signature import Signature
from kerndex.signature.words import REQUIRED

ProblemT = TypeVar("ProblemT")


class Problem:
    """Subclass it with an op's tensors (In, Out, InOut) and parameters (Extent, DataType, Option,
    Switch, Scalar). Its docstring says what the op computes.

    The subclass becomes a frozen dataclass of the parameters. Its `normalize`, `checks` and
    `derived`, like the functions given as defaults, also run on traced values when a library is
    built. So they use `where`, `given`, `==`, `&` and `|`, and not `if`, `is`, `and` or `not`.
    """

    signature: ClassVar[Signature]
    # The arguments that the method takes by position. By default the required inputs.
    positional: ClassVar[str | None] = None
    # The named tuple that a call with several outputs returns. By default one of their names.
    returns: ClassVar[Any] = None
    # If `returns` is a function: the tensors that it takes, each None where a call has none.
    returned: ClassVar[str | None] = None
    # For an op that can split its work: what the method's k_batch means.
    split: ClassVar[str | None] = None
    # For a product of matrices, whose tensors are all [batch?, rows, columns]: the extent of the
    # result's rows. A call may then have any leading dimensions, as batches.py describes.
    batch_into: ClassVar[str | None] = None
    # The names of the integer fields, in the order in which built libraries and tuning files hold
    # them. A tensor among them stands for its type if it may be absent, its alignment and its
    # strides. By default every parameter's and then every tensor's. New ones go last, and 0 must
    # mean what the op did without them.
    field_order: ClassVar[Any] = None

    @property
    def is_empty(self) -> Number:
        """Whether nothing is read, though some inputs have elements."""
        return False

    def __init_subclass__(cls) -> None:
        inherited = getattr(cls, "signature", None)
        own = {name: item for name, item in vars(cls).items() if isinstance(item, Declaration)}
        summary = cls.__doc__ or (inherited.summary if inherited else "")
        cls.signature = Signature(
            cls, (inherited.declared if inherited else {}) | own, summary, cls.field_order
        )
        for name in own:
            delattr(cls, name)
        cls.__annotations__ = {}
        for name, parameter in cls.signature.parameters.items():
            usual = dataclasses.MISSING if parameter.usual is REQUIRED else parameter.usual
            cls.__annotations__[name] = parameter.annotation
            setattr(cls, name, dataclasses.field(default=usual, kw_only=parameter.keyword_only))
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        cls.__doc__ = cls.signature.problem_doc()

    if TYPE_CHECKING:

        def __init__(self, *parameters: Any, **named: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

    def __post_init__(self) -> None:
        self.signature.validate(self)

    def __repr__(self) -> str:
        """Leaves out the parameters that have their defaults."""
        shown = (
            f"{name}={value!r}"
            for name, own in self.signature.parameters.items()
            if (value := getattr(self, name)) != own.complete(self, own.usual)
            or isinstance(own, Layouts)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def layouts(self) -> dict[str, Layout]:
        """The tensors that the problem has, outputs included."""
        return self.signature.layouts(self)

    def tensor(self, name: str) -> Layout:
        """The layout of the tensor of that `name` or label."""
        return self.signature.layout(self, name)

    def normalize(self) -> dict[str, Any]:
        """New values for parameters, so that two ways to state one problem give the same."""
        return {}

    def checks(self) -> Iterator[tuple[Number, str]]:
        """Each thing that must hold for the problem to make sense, with the error's text."""
        return iter(())

    def derived(self) -> dict[str, Number]:
        """Integer fields beside those of the parameters and tensors."""
        return {}

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        """Sets the parameters that a call's shapes and types do not show plainly.

        Args:
            values: The options, and the extents and types that were read from the tensors.
            tensors: The call's tensors. One may be replaced by a view in its declared shape.
        """


def replace(problem: ProblemT, **changes: Any) -> ProblemT:
    """A problem like that one, with other values for some parameters."""
    return type(problem)(**vars(problem) | changes)
