"""A base for an op that launches each of its kernels once, and so needs no launcher."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.dtypes import FLOATS, bytes_of, dtype_code
from kerndex.formula import Number, Rule, ceil_div, maximum
from kerndex.keys import Integer, Key, Params, Record, data_type, key
from kerndex.limits import MAX_EXTENT
from kerndex.ops.base import Op, named_numbers
from kerndex.ops.kernel_arguments import Member, members_of
from kerndex.pipeline.access import dtype_rule
from kerndex.signature import DataType, Extent, In, Out, Problem, Scalar, Storage
from kerndex.signature.parameters import Alignment
from kerndex.signature.words import REQUIRED
from kerndex.targets import Target

_MOST_THREADS = 2**32 - 1
# A rough guess at how many threads keep a compute unit's share of the bandwidth busy.
_THREADS_A_UNIT = 1024
_BLOCK_MICROSECONDS = 1.0
_ON_EVERY_TARGET = (*FLOATS, "int32", "int64", "bool", "fp4")


@dataclass(frozen=True)
class SimpleConfig(Config):
    """The manifest keys of a SimpleOp. A subclass adds its own with `key()`."""

    dtypes: SimpleNamespace = key(
        Record({"x": data_type()}, spread=("x",)),
        "The tensors' types. One type stands for the first tensor's.",
        lambda target, params: {"x": "f16"},
        always=True,
    )
    threads: int = key(Integer(1, 1024), "The threads of a block.", 256, tag="t", always=True)

    @property
    def dtype(self) -> str:
        """The type of the first tensor."""
        return str(next(iter(vars(self.dtypes).values())))

    @property
    def waves(self) -> int:
        """The waves of a block."""
        return self.threads // self.target.wave_size

    @property
    def resident_blocks(self) -> int:
        """On NVIDIA, the compiler keeps to registers for so many blocks on a multiprocessor."""
        return 1


class SimpleOp(Op[Any, Any]):
    """A subclass gives `name`, `problem`, `template`, `blocks`, `cases` and `reference`.

    For dense tensors of one type and one output, `shapes` and `scalars` declare the `problem`.
    """

    # Each tensor's extents by name, such as {"x": "m n", "out": "m n"}. `out` comes last.
    shapes: ClassVar[Mapping[str, str]]
    # Each number that a call may pass, with its default.
    scalars: ClassVar[Mapping[str, float]] = {}
    # The tensors whose type the kernels read at run time, and which manifests do not declare.
    any_type: ClassVar[tuple[str, ...]] = ()
    # The names of further integers in the kernels' `args`, which `compute` gives.
    computed: ClassVar[tuple[str, ...]] = ()
    # The integers in `args` that the kernels divide by. Each is a Divisor of tile/types.h.
    divisors: ClassVar[tuple[str, ...]] = ()
    config: type[Any] = SimpleConfig
    launcher = "simple/launch.j2"

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "shapes") and hasattr(cls, "name"):
            cls.problem = _problem_class(cls.name, cls.__doc__, cls.shapes, cls.scalars)
        blocks = (f"{kernel}_blocks" for kernel in cls.kernels)
        cls.settings = named_numbers(
            "Settings", ("threads", "shared_bytes", *blocks, *cls.computed)
        )
        super().__init_subclass__()

    @abstractmethod
    def blocks(self, config: Any, fields: Any, /) -> Any:
        """The blocks that a `config` launches for a problem's `fields`; a tuple by kernel."""

    def limits(self, config: Any, fields: Any, /) -> Iterator[Rule]:
        """What a `config`'s kernels ask of a problem's `fields`, beside its data types."""
        return iter(())

    def compute(self, config: Any, fields: Any, /) -> tuple[Number, ...]:
        """The value of each of `computed`, for a `config` and a problem's `fields`."""
        return ()

    def workspace_bytes(self, config: Any, fields: Any, /) -> Number:
        """How much scratch memory a `config`'s kernels share for a problem's `fields`."""
        return 0

    @cached_property
    def types(self) -> dict[str, DataType]:
        """The signature's types, each under the name that it has among a manifest's `dtypes`."""
        first: dict[DataType, str] = {}
        for name, tensor in self.signature.tensors.items():
            if isinstance(tensor.dtype, DataType) and name not in self.any_type:
                first.setdefault(tensor.dtype, "x" if hasattr(self, "shapes") else name)
        return {name: dtype for dtype, name in first.items()}

    @cached_property
    def keys(self) -> dict[str, Key]:
        kinds = {name: data_type(*own.legal) for name, own in self.types.items()}
        keys = super().keys
        record = Record(kinds, spread=tuple(kinds)[:1])
        return keys | {"dtypes": keys["dtypes"]._replace(kind=record, default=self._usual_types)}

    def _usual_types(self, target: Target, params: Params) -> Params:
        """Each type that an entry leaves out has its default, or else follows the first."""
        p = SimpleNamespace(**{name: own.usual for name, own in self.signature.parameters.items()})
        found = dict[str, str]()
        for name, own in self.types.items():
            first = next(iter(found.values()), "f16")
            usual = own.complete(p, True if own.true else own.usual)
            if usual is REQUIRED:
                usual = first if first in own.legal else own.legal[0]
            found[name] = vars(p)[own.name] = params.get("dtypes", {}).get(name, usual)
        return found

    def type_of(self, config: Any, tensor: str) -> str:
        """The type that the `tensor` of that name has in a `config`, or for any, its first."""
        own = self.signature.tensors[tensor].dtype
        if isinstance(own, DataType) and tensor in self.any_type:
            return own.legal[0]
        named = (name for name, dtype in self.types.items() if dtype is own)
        return own if isinstance(own, str) else str(getattr(config.dtypes, next(named)))

    @cached_property
    def members(self) -> list[Member]:
        """What its kernels find in `args`."""
        types = {name: self.signature.tensors[name].dtype for name in self.any_type}
        type_fields = {name: own.name for name, own in types.items() if isinstance(own, DataType)}
        return members_of(self.signature, type_fields, self.computed, self.divisors)

    def faults(self, config: Any, /) -> Iterator[Fault]:
        target = config.target
        if config.threads % target.wave_size:
            yield Fault(
                "threads",
                f"a wave of {target.name} has {target.wave_size} threads; use a multiple of that",
            )
        if config.shared_bytes > target.shared_bytes:
            yield Fault(
                "threads",
                f"it needs {config.shared_bytes} bytes of shared memory, and {target.name} has "
                f"{target.shared_bytes}",
            )
        for dtype in dict.fromkeys(vars(config.dtypes).values()):
            if dtype not in (*_ON_EVERY_TARGET, *target.instructions):
                yield Fault("dtypes", f"{target.name} has no {dtype}")

    def grids(self, config: Any, fields: Any) -> tuple[Number, ...]:
        """The blocks of each of the kernels, for a `config` and a problem's `fields`."""
        blocks = self.blocks(config, fields)
        return blocks if isinstance(blocks, tuple) else (blocks,) * len(self.kernels)

    def rules(self, config: Any, fields: Any, run: Run, /) -> Iterator[Rule]:
        for name, own in self.types.items():
            code = getattr(fields, own.name)
            shown = name if name in self.tensors else self.tensors[0]
            rule = dtype_rule(shown, code, getattr(config.dtypes, name))
            yield rule._replace(holds=rule.holds | (code == dtype_code(None))) if own.true else rule
        yield from self.limits(config, fields)
        for name, most in self.largest.items():
            extent = getattr(fields, name)
            yield Rule("limit", extent <= most, f"{name} is {extent}, and {most} is the most")
        extents = (own for own in self.signature.parameters.values() if isinstance(own, Extent))
        longest = maximum(0, *(getattr(fields, own.name) for own in extents))
        yield Rule("limit", longest <= MAX_EXTENT, f"an extent of {longest} is past {MAX_EXTENT}")
        blocks = maximum(*self.grids(config, fields))
        yield Rule(
            "limit", blocks * config.threads <= _MOST_THREADS, f"{blocks} blocks are too many"
        )
        yield Rule("limit", run.k_batch == 1, f"{self.name} does not split its work")

    def estimate(self, config: Any, fields: Any, run: Run, /) -> Estimate:
        """The time of a `config` on a problem's `fields` in a `run`.

        Every tensor crosses the memory bus once, at a rate that too few threads cannot reach.
        """
        moved = sum(
            bytes_of(math.prod(own.shape.of(fields)), self.type_of(config, name))
            * (own.is_read + own.is_written)
            for name, own in self.signature.tensors.items()
        )
        moving = moved / (config.target.terabytes_a_second * 1e6)
        threads = maximum(*self.grids(config, fields), 1) * config.threads
        room = run.compute_units * _THREADS_A_UNIT
        return Estimate(
            moving * maximum(room / threads, 1) + ceil_div(threads, room) * _BLOCK_MICROSECONDS
        )

    def arrange(self, config: Any, fields: Any, run: Run, /) -> tuple[Number, Any]:
        numbers = (*self.grids(config, fields), *self.compute(config, fields))
        settings = self.settings(config.threads, config.shared_bytes, *numbers)
        return self.workspace_bytes(config, fields), settings

    def suggest(self, problem: Any, target: Target, /) -> Params:
        types = {name: getattr(problem, own.name) for name, own in self.types.items()}
        stated = {name: dtype for name, dtype in types.items() if dtype}
        return {"dtypes": stated if len(stated) > 1 else next(iter(stated.values()))}


def _problem_class(
    op_name: str, doc: str | None, shapes: Mapping[str, str], scalars: Mapping[str, float]
) -> type:
    """The signature that `shapes` and `scalars` stand for."""
    dtype, align = DataType("The type of every tensor."), Alignment("That of every address.")
    align.keyword_only = False
    tensors = {
        name: (Out if name == "out" else In)(shape, dtype, strides=Storage(align="align"))
        for name, shape in shapes.items()
    }
    extents = dict.fromkeys(name for own in tensors.values() for name in own.shape.names)

    declared = {name: Scalar("A number.", default) for name, default in scalars.items()}
    order = (*extents, "dtype", "least_alignment", *(f"{name}_bits" for name in scalars))
    members: dict[str, Any] = {"dtype": dtype, "align": align, **declared, **tensors}
    members |= {"derived": lambda p: {"least_alignment": p.align}, "field_order": order}
    return type(op_name.title().replace("_", ""), (Problem,), members | {"__doc__": doc})
