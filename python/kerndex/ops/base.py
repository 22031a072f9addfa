"""What an op defines. The rest of kerndex knows ops only through this."""

import math
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.dtypes import Array
from kerndex.formula import Number, Rule
from kerndex.keys import Key, Params, keys_of
from kerndex.limits import VECTOR_BYTES
from kerndex.targets import Target


def named_numbers(name: str, fields: Iterable[str]) -> Any:
    """A named tuple for an op's `fields` or `settings`, where the names are computed."""
    return namedtuple(name, fields)


def brief_repr(problem: Any, **usual: Any) -> str:
    """The problem's class and those of its fields that are not their default, or as in `usual`."""
    usual = {field.name: field.default for field in fields(problem)} | usual
    shown = (f"{name}={value!r}" for name, value in vars(problem).items() if value != usual[name])
    return f"{type(problem).__name__}({', '.join(shown)})"


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    """A tensor without its data. Strides are in elements, and alignment in bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = VECTOR_BYTES

    @property
    def reach(self) -> tuple[int, int]:
        """How many elements it extends before its first one, and after."""
        spans = [
            stride * max(extent - 1, 0)
            for extent, stride in zip(self.shape, self.strides, strict=True)
        ]
        return -sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return 0 in self.shape or all(
            extent == 1 or found == dense for extent, found, dense in axes
        )


class Blank(NamedTuple):
    """A dense output for the dispatcher to allocate, unless the caller gave one."""

    dtype: str
    shape: tuple[int, ...]


class Expected(NamedTuple):
    """An output's exact value, and how far from it each element may be before it is rounded."""

    value: Array
    tolerance: Array | float


ConfigT = TypeVar("ConfigT", bound=Config)
ProblemT = TypeVar("ProblemT")


@dataclass(frozen=True)
class Case(Generic[ProblemT]):
    """A problem that `kerndex verify` gives an instance."""

    name: str
    problem: ProblemT
    k_batch: int = 1
    compute_units: int | None = None
    # Changes an input, given with its name, after it has been filled at random.
    adjust: Callable[[str, Array], None] | None = None


# Runs a call: (the tensors, then the workspace), (instance, target, k_batch, stream, *options).
Dispatch: TypeAlias = Callable[[tuple[Any, ...], tuple[Any, ...]], Any]


class Op(ABC, Generic[ConfigT, ProblemT]):
    name: ClassVar[str]
    config: type[ConfigT]
    # A frozen dataclass, published as kerndex.<its name>.
    problem: type[ProblemT]
    # Named tuples of integers: a problem as formulas and C see it, and what the launcher needs.
    # A field whose name ends in _alignment is a least value. New fields go last, and 0 must mean
    # what the op did without them, so that older libraries keep working.
    fields: ClassVar[Any]
    settings: ClassVar[Any]
    # The tensors of a call, in the launcher's order, with the inputs before `out`; those it
    # writes; and each (output, input) that may be the very same tensor.
    tensors: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]]
    in_place: ClassVar[frozenset[tuple[str, str]]] = frozenset()
    # Fields, other than strides, that vary with the `sizes`. A tuning record of another size may
    # differ in them.
    follows_size: ClassVar[tuple[str, ...]] = ()
    # The most that an extent of the problem can be, where the op sets a limit of its own.
    largest: ClassVar[Mapping[str, int]] = {}
    # Whether a tensor may be a list. Its items are then named as in a[0].
    takes_lists: ClassVar[bool] = False
    kernels: ClassVar[tuple[str, ...]] = ("main",)
    # Paths under templates/.
    template: ClassVar[str]
    launcher: ClassVar[str]
    # Anything more to publish as kerndex.<its name>.
    exports: ClassVar[tuple[Any, ...]] = ()
    # The method of a Library. Its first parameter is a Dispatch.
    call: Any

    @property
    def keys(self) -> dict[str, Key]:
        config: type = self.config
        return keys_of(config)

    @property
    def sizes(self) -> tuple[str, ...]:
        """The `fields` that change from call to call, such as M; by default the first.

        A tuning record also serves the problems that are near its own in each of these.
        """
        return tuple(self.fields._fields[:1])

    def configure(self, target: Target, params: Params) -> ConfigT:
        loaded = {name: key.kind.load(params[name]) for name, key in self.keys.items()}
        return self.config(target, **loaded)

    def parts(self, problem: ProblemT, /) -> Sequence[Any]:
        """The `fields` of each part, such as a group. An instance must accept every one."""
        return ()

    def structure(self, problem: ProblemT, /) -> dict[str, Array]:
        """Typical values for the inputs that cannot be random, such as offsets."""
        return {}

    def miniature(self, problem: ProblemT, /) -> ProblemT:
        """A small problem whose inputs and outputs, each repeated along its axes, are this one's.

        `kerndex tune` then needs only the small one's reference to check every element.
        """
        return problem

    def operations(self, problem: ProblemT, /) -> int:
        """The arithmetic that the problem needs, a multiply-add being two; 0 if not known."""
        return 0

    def multiples(self, problem: ProblemT, /) -> Mapping[str, int]:
        """What some extents must be multiples of, for such a problem to exist."""
        return {}

    def tensors_named(self, named: dict[str, Any], /) -> dict[str, Any]:
        """A plan's keyword arguments, by the names in `tensors`."""
        return named

    def kernels_of(self, config: ConfigT, /) -> tuple[str, ...]:
        """Those of `kernels` that this instance's source defines."""
        return self.kernels

    @abstractmethod
    def faults(self, config: ConfigT, /) -> Iterator[Fault]:
        """Everything that can be known to be wrong before compiling."""

    @abstractmethod
    def rules(self, config: ConfigT, fields: Any, run: Run, /) -> Iterator[Rule]:
        """Which problems the instance accepts. Rules of the signature come first."""

    @abstractmethod
    def estimate(self, config: ConfigT, fields: Any, run: Run, /) -> Estimate:
        """The cost model."""

    @abstractmethod
    def arrange(self, config: ConfigT, fields: Any, run: Run, /) -> tuple[Number, Any]:
        """The bytes of workspace, and the launcher's `settings`."""

    @abstractmethod
    def encode(self, problem: ProblemT, /) -> Any:
        """The problem as `fields`."""

    @abstractmethod
    def suggest(self, problem: ProblemT, target: Target, /) -> Params:
        """The keys of a manifest entry for the problem."""

    @abstractmethod
    def describe(
        self, tensors: Mapping[str, Layout], /, *options: Any
    ) -> tuple[ProblemT, dict[str, Blank]]:
        """The problem that a call poses, and its outputs. Raises ArgumentError for a bad call."""

    @abstractmethod
    def options(self, problem: ProblemT, /) -> tuple[Any, ...]:
        """The options of `describe` that pose this problem."""

    @abstractmethod
    def layouts(self, problem: ProblemT, /) -> dict[str, Layout]:
        """The tensors that pose this problem, outputs included."""

    @abstractmethod
    def result(self, tensors: tuple[Any, ...], /) -> Any:
        """What a call returns."""

    @abstractmethod
    def cases(self, config: ConfigT, /) -> Iterator[Case[ProblemT]]:
        """Problems that the instance must accept, chosen to reach each of its paths."""

    @abstractmethod
    def reference(self, problem: ProblemT, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        """The outputs, from inputs in float64."""


AnyOp: TypeAlias = Op[Any, Any]

# The names of the rules that say what is computed, as opposed to how.
SIGNATURE_RULES = ("data type", "layout", "fusion")
