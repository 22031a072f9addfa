"""A base for an op of one kernel over dense tensors of one type. It writes the rest of an Op."""

import dataclasses
import inspect
import math
import numbers
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.dtypes import FLOATS, dtype_code, dtype_name, size_of
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number, Rule, ceil_div, maximum
from kerndex.keys import Integer, Params, Record, data_type, key
from kerndex.limits import MAX_EXTENT, VECTOR_BYTES
from kerndex.ops.access import alignment, expect_shape, float_bits, required, whole
from kerndex.ops.base import Blank, Dispatch, Layout, Op, dense_strides, named_numbers
from kerndex.pipeline.access import dtype_rule
from kerndex.targets import Target

# As in templates/simple/launch.cc.
_MOST_TENSORS = 16
_MOST_THREADS = 2**32 - 1
# A rough guess at how many threads keep a compute unit's share of the bandwidth busy.
_THREADS_A_UNIT = 1024
_BLOCK_MICROSECONDS = 1.0


@dataclass(frozen=True)
class SimpleConfig(Config):
    dtypes: SimpleNamespace = key(
        Record({"x": data_type()}, spread=("x",)),
        "The type of every tensor.",
        lambda target, params: {"x": "f16"},
        always=True,
    )
    threads: int = key(Integer(1, 1024), "The threads of a block.", 256, tag="t", always=True)

    @property
    def dtype(self) -> str:
        return str(self.dtypes.x)

    @property
    def waves(self) -> int:
        return self.threads // self.target.wave_size


class _Settings(NamedTuple):
    blocks: Number
    threads: Number
    shared_bytes: Number
    tensors: Number


class SimpleOp(Op[Any, Any]):
    """A subclass gives `name`, `shapes`, `template`, `blocks`, `cases` and `reference`."""

    # Each tensor's extents by name, such as {"x": "m n", "out": "m n"}. `out` comes last.
    shapes: ClassVar[Mapping[str, str]]
    # Each number that a call may pass, with its default.
    scalars: ClassVar[Mapping[str, float]] = {}
    config: type[Any] = SimpleConfig
    settings = _Settings
    outputs = ("out",)
    launcher = "simple/launch.cc"
    extents: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "shapes") or not hasattr(cls, "name"):
            return
        cls.tensors = tuple(cls.shapes)
        *inputs, last = cls.tensors
        cls.extents = tuple(dict.fromkeys(" ".join(map(cls.shapes.__getitem__, inputs)).split()))
        if last != "out" or not 0 < len(inputs) < _MOST_TENSORS:
            raise ArgumentError(f"shapes must name 1 to {_MOST_TENSORS - 1} inputs, and then out")
        if strange := set(cls.shapes["out"].split()) - set(cls.extents):
            raise ArgumentError(f"no input has the extent {min(strange)} of out")
        names = (*cls.extents, "dtype", "least_alignment", *cls.scalars)
        cls.fields = named_numbers("Fields", names)
        cls.problem = _problem_class(cls.name, cls.extents, cls.scalars)
        cls.call = staticmethod(
            _method(inputs, {n: float(v) for n, v in cls.scalars.items()}, cls.__doc__)
        )

    @abstractmethod
    def blocks(self, config: Any, fields: Any, /) -> Number:
        """How many blocks to launch."""

    def limits(self, config: Any, fields: Any, /) -> Iterator[Rule]:
        """What the kernel asks of a problem, beside its data type."""
        return iter(())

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
        if config.dtype not in (*FLOATS, "int32", *target.instructions):
            yield Fault("dtypes", f"{target.name} has no {config.dtype}")

    def rules(self, config: Any, fields: Any, run: Run, /) -> Iterator[Rule]:
        yield dtype_rule(self.tensors[0], fields.dtype, config.dtype)
        yield from self.limits(config, fields)
        blocks = self.blocks(config, fields)
        yield Rule(
            "limit", blocks * config.threads <= _MOST_THREADS, f"{blocks} blocks are too many"
        )
        yield Rule("limit", run.k_batch == 1, f"{self.name} has no K to split")

    def estimate(self, config: Any, fields: Any, run: Run, /) -> Estimate:
        """Every tensor crosses the memory bus once, at a rate that too few threads cannot reach."""
        elements = sum(math.prod(self._shape(name, fields)) for name in self.tensors)
        moving = elements * size_of(config.dtype) / (config.target.terabytes_a_second * 1e6)
        threads = maximum(self.blocks(config, fields), 1) * config.threads
        room = run.compute_units * _THREADS_A_UNIT
        return Estimate(
            moving * maximum(room / threads, 1) + ceil_div(threads, room) * _BLOCK_MICROSECONDS
        )

    def arrange(self, config: Any, fields: Any, run: Run, /) -> tuple[Number, _Settings]:
        blocks = self.blocks(config, fields)
        return 0, _Settings(blocks, config.threads, config.shared_bytes, len(self.tensors))

    def _shape(self, tensor: str, sizes: Any) -> tuple[Any, ...]:
        return tuple(getattr(sizes, extent) for extent in self.shapes[tensor].split())

    def encode(self, problem: Any, /) -> Any:
        return self.fields(
            *(getattr(problem, extent) for extent in self.extents),
            dtype_code(problem.dtype),
            problem.align,
            *map(float_bits, self.options(problem)),
        )

    def suggest(self, problem: Any, target: Target, /) -> Params:
        return {"dtypes": problem.dtype}

    def describe(
        self, tensors: Mapping[str, Layout], /, *options: Any
    ) -> tuple[Any, dict[str, Blank]]:
        sizes = SimpleNamespace()
        dtype = required(tensors, self.tensors[0]).dtype
        for name in self.tensors if "out" in tensors else self.tensors[:-1]:
            tensor, extents = required(tensors, name), self.shapes[name].split()
            if len(tensor.shape) != len(extents):
                raise ArgumentError(
                    f"{name} must be [{','.join(extents)}], not {list(tensor.shape)}"
                )
            for extent, size in zip(extents, tensor.shape, strict=True):
                vars(sizes).setdefault(extent, size)
            expect_shape(name, tensor, self._shape(name, sizes))
            if tensor.dtype != dtype:
                raise ArgumentError(f"{self.tensors[0]} is {dtype}, but {name} is {tensor.dtype}")
            if not tensor.is_dense:
                raise ArgumentError(f"{name} must be contiguous")
        aligned = min(tensor.alignment for tensor in tensors.values())
        problem = self.problem(*vars(sizes).values(), dtype, aligned, *options)
        return problem, {"out": Blank(dtype, self._shape("out", sizes))}

    def options(self, problem: Any, /) -> tuple[Any, ...]:
        return tuple(getattr(problem, name) for name in self.scalars)

    def layouts(self, problem: Any, /) -> dict[str, Layout]:
        shapes = {name: self._shape(name, problem) for name in self.tensors}
        return {
            name: Layout(problem.dtype, shape, dense_strides(shape), problem.align)
            for name, shape in shapes.items()
        }

    def result(self, tensors: tuple[Any, ...], /) -> Any:
        return tensors[-2]


def _problem_class(op_name: str, extents: tuple[str, ...], scalars: Mapping[str, float]) -> type:
    def clean(problem: Any) -> None:
        values = vars(problem)
        values |= {name: whole(name, values[name], 0, MAX_EXTENT) for name in extents}
        values |= {"dtype": dtype_name(problem.dtype), "align": alignment("align", problem.align)}
        for name in scalars:
            if not (isinstance(values[name], numbers.Real) and abs(values[name]) < 3.4e38):
                raise ArgumentError(f"{name} must be a finite number, not {values[name]!r}")
            values[name] = float(values[name])

    fields: list[Any] = [
        *((name, int) for name in extents),
        ("dtype", str),
        ("align", int, VECTOR_BYTES),
    ]
    fields += [(name, float, float(default)) for name, default in scalars.items()]
    kind = dataclasses.make_dataclass(
        op_name.title().replace("_", ""), fields, namespace={"__post_init__": clean}, frozen=True
    )
    # Where it is published, and so where pickle finds it.
    kind.__module__ = "kerndex"
    return kind


def _method(inputs: list[str], scalars: dict[str, float], doc: str | None) -> Any:
    keywords = scalars | dict.fromkeys(("out", "stream", "workspace", "instance", "target"))

    def call(dispatch: Dispatch, *tensors: Any, **named: Any) -> Any:
        for name in named:
            if name not in inputs[len(tensors) :] and name not in keywords:
                raise ArgumentError(unknown("argument", name, [*inputs[len(tensors) :], *keywords]))
        if len(tensors) > len(inputs):
            raise ArgumentError(f"the inputs are {', '.join(inputs)}; pass the rest by name")
        given = {**keywords, **named}
        return dispatch(
            (
                *tensors,
                *[given.get(name) for name in inputs[len(tensors) :]],
                given["out"],
                given["workspace"],
            ),
            (
                given["instance"],
                given["target"],
                None,
                given["stream"],
                *[given[name] for name in scalars],
            ),
        )

    kind = inspect.Parameter
    parameters = [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in ("dispatch", *inputs)]
    parameters += [kind(name, kind.KEYWORD_ONLY, default=value) for name, value in keywords.items()]
    vars(call)["__signature__"], call.__doc__ = inspect.Signature(parameters), doc
    return call
