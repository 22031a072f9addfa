"""What an op defines. The rest of kerndex knows ops only through this."""

import math
import sys
import zlib
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.dtypes import Array
from kerndex.errors import ArgumentError
from kerndex.formula import Number, Rule
from kerndex.keys import Key, Params, keys_of
from kerndex.signature import Layout, Signature
from kerndex.signature.method import method_of
from kerndex.signature.resizing import resized
from kerndex.targets import Target


def named_numbers(name: str, fields: Iterable[str]) -> Any:
    """A named tuple for an op's `settings`, where the names are computed."""
    return namedtuple(name, fields, module=sys._getframe(1).f_globals["__name__"])


class Expected(NamedTuple):
    """What `verify` holds an output to.

    Args:
        value: Its exact value.
        tolerance: How far from that each element may be before it is rounded to the output's type.
    """

    value: Array
    tolerance: Array | float


class Order(NamedTuple):
    """How an instance adds up a token's result.

    Args:
        text: Words that follow "it adds". Instances that have the same give the same bits.
        is_fixed: False if the rest of the batch can change the bits. `text` then says how.
    """

    text: str
    is_fixed: bool = True


# That of an instance whose bits are fixed, but may be like no other's.
OWN_ORDER = Order("in an order of its own")
# That of every instance of an op whose results are no sums.
NO_SUMS = Order("nothing")
# From a decode to a prefill. They are odd, so that only instances that pad take them.
TYPICAL_TOKENS = (1, 31, 255, 4095)

ConfigT = TypeVar("ConfigT", bound=Config)
ProblemT = TypeVar("ProblemT")


@dataclass(frozen=True)
class Case(Generic[ProblemT]):
    """A problem that `kerndex verify` gives an instance.

    Args:
        name: What a failure calls it.
        problem: The problem. The instance must accept it.
        k_batch: Into how many parts the work is split.
        compute_units: Plans for so many, to reach the paths of a block that takes several tiles.
        adjust: Changes an input, given with its name, after it has been filled at random.
    """

    name: str
    problem: ProblemT
    k_batch: int = 1
    compute_units: int | None = None
    adjust: Callable[[str, Array], None] | None = None


# Runs a call: (the tensors, then the workspace), (instance, target, k_batch, stream, *options).
Dispatch: TypeAlias = Callable[[tuple[Any, ...], tuple[Any, ...]], Any]


class Op(ABC, Generic[ConfigT, ProblemT]):
    """An op with a launcher of its own. For one that only launches its kernels, see SimpleOp."""

    name: ClassVar[str]
    # The subclass of Problem that declares its signature. It is published as kerndex.<its name>.
    problem: type[ProblemT]
    config: type[ConfigT]
    # A named tuple of the integers that the launcher needs.
    settings: ClassVar[Any]
    kernels: ClassVar[tuple[str, ...]] = ("main",)
    # Paths under templates/.
    template: ClassVar[str]
    launcher: ClassVar[str]
    # Fields, other than strides, that vary with the `sizes`. A tuning record of another size may
    # differ in them.
    follows_size: ClassVar[tuple[str, ...]] = ()
    # The extents that count a batch's tokens, the main one first. To name them is to promise that
    # no token's result depends on another's. Without them, batch invariance refuses the op.
    token_extents: ClassVar[tuple[str, ...]] = ()
    # The most that an extent of the problem can be, where the op sets a limit of its own.
    largest: ClassVar[Mapping[str, int]] = {}
    # Inputs that hold places in other tensors, and so do not repeat those of a `reference_problem`.
    # Tuning takes them from the large problem's own `structure`.
    offsets: ClassVar[tuple[str, ...]] = ()
    # Anything more to publish as kerndex.<its name>.
    exports: ClassVar[tuple[Any, ...]] = ()

    # These come from the signature: the named tuple of a problem's integers, and those that tuning
    # varies; the tensors in the launcher's order, those read and those written; each (output,
    # input) that may be the very same tensor; and the Library's method, which takes a Dispatch.
    signature: ClassVar[Signature]
    fields: ClassVar[Any]
    sizes: ClassVar[tuple[str, ...]]
    tensors: ClassVar[tuple[str, ...]]
    inputs: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]]
    in_place: ClassVar[frozenset[tuple[str, str]]]
    takes_lists: ClassVar[bool]
    option_names: ClassVar[tuple[str, ...]]
    call: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        problem = getattr(cls, "problem", None)
        if problem is None or not hasattr(cls, "name"):
            return
        if not isinstance(getattr(problem, "signature", None), Signature):
            raise ArgumentError(f"the problem of {cls.name} must subclass kerndex.extend.Problem")
        signature = cls.signature = problem.signature
        cls.fields, cls.sizes = signature.fields, signature.sizes
        cls.tensors, cls.takes_lists = tuple(signature.tensors), signature.takes_lists
        cls.inputs, cls.outputs = signature.inputs, signature.outputs
        cls.option_names = tuple(own.name for own in signature.options)
        cls.in_place = frozenset(
            (name, other) for name, own in signature.tensors.items() for other in own.may_be
        )
        cls.call = staticmethod(method_of(cls.name, signature))

    @property
    def keys(self) -> dict[str, Key]:
        """Its manifest keys."""
        config: type = self.config
        return keys_of(config)

    def configure(self, target: Target, params: Params) -> ConfigT:
        """The config of the instance of that `target` with these `params`."""
        loaded = {name: key.kind.load(params[name]) for name, key in self.keys.items()}
        return self.config(target, **loaded)

    def encode(self, problem: ProblemT, /) -> Any:
        """The `problem` as `fields`."""
        return self.signature.encode(problem)

    def layouts(self, problem: ProblemT, /) -> dict[str, Layout]:
        """The tensors that the `problem` has, outputs included."""
        layouts: dict[str, Layout] = problem.layouts()  # type: ignore[attr-defined]
        return layouts

    def structure(self, problem: ProblemT, /) -> dict[str, Array]:
        """Typical values for those of the `problem`'s inputs that cannot be random.

        By default, indices that are in range, and that differ if there are enough.
        """
        values = {}
        for name, layout in self.layouts(problem).items():
            if (own := self.signature.tensors.get(name)) and own.indexes:
                random = np.random.default_rng(zlib.crc32(name.encode()))
                bound = max(own.indexes.of(problem)[0], 1)
                repeats = bound < math.prod(layout.shape)
                values[name] = np.asarray(random.choice(bound, layout.shape, replace=repeats))
        return values

    def reference_problem(self, problem: ProblemT, /) -> ProblemT:
        """A small problem whose inputs and outputs, repeated along their axes, are `problem`'s.

        `kerndex tune` then needs only the small one's reference to check every element.
        """
        return problem

    def operations(self, problem: ProblemT, /) -> int:
        """The arithmetic that the `problem` needs, a multiply-add being two; 0 if not known."""
        return 0

    def multiples(self, problem: ProblemT, /) -> Mapping[str, int]:
        """What some extents must be multiples of, for such a `problem` to exist."""
        return {}

    def unpacked(self, call: Mapping[str, Any], /) -> dict[str, Any]:
        """The tensors and options that stand for the PackedWeights among a `call`'s arguments."""
        return {}

    def typical_batches(self, problem: ProblemT, /) -> tuple[ProblemT, ...]:
        """Problems like that `problem`, from a small batch to a large one, but never its own.

        Batch invariance takes the order of summation that is fastest for these.
        """
        if not self.token_extents:
            return ()
        parameters, (tokens, *others) = self.signature.parameters, self.token_extents
        fixed = {name: parameters[name].usual for name in self.follows_size if name in parameters}
        fixed |= dict.fromkeys(others, 1)
        return resized(problem, ({tokens: count} | fixed for count in TYPICAL_TOKENS))

    def summation_order(self, config: ConfigT, problem: ProblemT, k_batch: int, /) -> Order:
        """How a `config` adds with that `k_batch`, for any batch of a typical `problem`."""
        return OWN_ORDER

    def fitted_blocks(
        self, config: ConfigT, fields: Any, compute_units: int, /
    ) -> Iterable[Params]:
        """Values for some keys of that `config`, such as its tile, for `kerndex search` to try.

        They should suit a problem's `fields` on so many `compute_units`, and need not be legal.
        """
        return ()

    def would_spill(self, config: ConfigT, /) -> bool:
        """Whether that legal `config` is all but sure to spill. `kerndex search` then skips it."""
        return False

    def kernels_of(self, config: ConfigT, /) -> tuple[str, ...]:
        """Those of `kernels` that the source of the instance with that `config` defines."""
        return self.kernels

    @abstractmethod
    def faults(self, config: ConfigT, /) -> Iterator[Fault]:
        """Everything that can be known to be wrong with a `config` before compiling."""

    @abstractmethod
    def rules(self, config: ConfigT, fields: Any, run: Run, /) -> Iterator[Rule]:
        """What the `config` asks of a problem's `fields` and its `run`, types and fusions first."""

    @abstractmethod
    def estimate(self, config: ConfigT, fields: Any, run: Run, /) -> Estimate:
        """The cost model: the time of the `config` on a problem's `fields` in that `run`."""

    @abstractmethod
    def arrange(self, config: ConfigT, fields: Any, run: Run, /) -> tuple[Number, Any]:
        """The bytes of workspace, and the `settings`, for a `config`, `fields` and `run`."""

    @abstractmethod
    def suggest(self, problem: ProblemT, target: Target, /) -> Params:
        """The keys of a manifest entry for the `problem` on that `target`."""

    @abstractmethod
    def cases(self, config: ConfigT, /) -> Iterator[Case[ProblemT]]:
        """Problems that the `config` must accept, chosen to reach each of its paths."""

    @abstractmethod
    def reference(self, problem: ProblemT, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        """The `problem`'s outputs, from its `inputs` in float64."""


AnyOp: TypeAlias = Op[Any, Any]

# The names of the rules that say what is computed, as opposed to how.
SIGNATURE_RULES = ("data type", "layout", "fusion")
