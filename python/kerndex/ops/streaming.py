"""A base for a SimpleOp that only streams tensors, with the runs of templates/pipeline/runs.h."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from kerndex.config import Estimate, Fault, Run
from kerndex.dtypes import bytes_of
from kerndex.formula import Number, Rule, ceil_div, maximum, where
from kerndex.keys import Integer, Params, key
from kerndex.ops.simple import SimpleConfig, SimpleOp
from kerndex.pipeline.access import vector_rules
from kerndex.signature import replace
from kerndex.targets import Target

_VECTORS = (1, 8, 16)
# From an H100: a launch; what a block costs a compute unit beside its bytes; one thread's time for
# each eight elements; and the bandwidth that is lost for each further run.
_LAUNCH_MICROSECONDS, _BLOCK_MICROSECONDS, _SERIAL_MICROSECONDS = 0.7, 0.003, 0.12
_RUN_LOSS = 0.005
ELEMENTWISE_SLOWDOWN = 16


@dataclass(frozen=True)
class StreamingConfig(SimpleConfig):
    """The manifest keys of a StreamingOp."""

    vector: int = key(
        Integer(1, 16),
        "Elements moved at once: 8, 16, or 1 for any stride.",
        8,
        tag="v",
        always=True,
    )
    runs: int = key(Integer(1, 8), "The runs that a thread loads at once.", 2, tag="r", always=True)

    @property
    def run_length(self) -> int:
        """The elements, or the pairs, in a run."""
        return max(self.vector, 8)


class StreamingOp(SimpleOp):
    """A subclass gives `lines` and `run_bytes`, beside what any SimpleOp gives."""

    config: type[Any] = StreamingConfig
    # A thread's instructions take at least as long as moving so many bytes.
    least_thread_bytes: ClassVar[int] = 30

    @abstractmethod
    def lines(self, fields: Any, /) -> Mapping[str, tuple[str, Number]]:
        """For each tensor that is moved in runs, the name and size of what vectors must divide."""

    @abstractmethod
    def run_bytes(self, config: Any, fields: Any, /) -> Number:
        """The bytes that a thread of that `config` moves for each of its runs, given `fields`."""

    def faults(self, config: Any, /) -> Iterator[Fault]:
        yield from super().faults(config)
        if config.vector not in _VECTORS:
            yield Fault("vector", f"vector is {config.vector}; use 1, 8 or 16")

    def limits(self, config: Any, fields: Any, /) -> Iterator[Rule]:
        types = {name: self.type_of(config, name) for name in self.lines(fields)}
        return self._vector_rules(config.vector, types, fields)

    def _vector_rules(self, width: int, types: Mapping[str, str], p: Any) -> Iterator[Rule]:
        for name, extent in self.lines(p).items():
            tensor = self.signature.tensors[name]
            *outer, step = (getattr(p, own) for own in tensor.storage.field_names(name))
            strides = dict(zip(tensor.storage.axes, outer, strict=False))
            alignment = getattr(p, f"{name}_alignment")
            is_unused = math.prod(tensor.shape.of(p)) == 0
            if tensor.when is not None:
                is_unused = is_unused | (getattr(p, f"{name}_type") == 0)
            for rule in vector_rules(name, types[name], width, extent, step, strides, alignment):
                yield rule._replace(holds=rule.holds | is_unused) if rule.name == "stride" else rule

    def estimate(self, config: Any, fields: Any, run: Run, /) -> Estimate:
        """Each compute unit moves its blocks' bytes at its share of the bandwidth.

        Idle lanes count too, so a `config` whose threads do not fit the `fields` costs more. Small
        blocks win in a `run` where large ones would leave compute units empty.
        """
        grids = self.grids(config, fields)
        launches = sum(blocks > 0 for blocks in grids)
        least = launches * self.least_thread_bytes
        moved = maximum(config.runs * self.run_bytes(config, fields), least)
        rate = config.target.terabytes_a_second * 1e6 / run.compute_units
        block = config.threads * moved / rate + _BLOCK_MICROSECONDS
        block *= ELEMENTWISE_SLOWDOWN if config.vector == 1 else 1 + _RUN_LOSS * (config.runs - 1)
        launch = _LAUNCH_MICROSECONDS + _SERIAL_MICROSECONDS * config.runs * config.run_length / 8
        # The last round's blocks share the whole bandwidth, and so add only a little.
        rounds = maximum(grids[self.kernels.index("main")] / run.compute_units + 0.1, 1)
        return Estimate(launches * launch + rounds * block)

    def suggest(self, problem: Any, target: Target, /) -> Params:
        fields = self.encode(problem)
        rules = self._vector_rules(8, dict.fromkeys(self.lines(fields), "f32"), fields)
        vector = 8 if all(rule.holds for rule in rules) else 1
        return super().suggest(problem, target) | {"vector": vector}

    def strided(self, config: Any, problem: Any) -> Any:
        """The `problem` with gaps in the tensors of `lines`, as awkward as the `config` allows."""
        changes, width = dict[Any, int](), config.vector
        for number, (name, (dtype, shape, *_)) in enumerate(problem.layouts().items()):
            if name in self.lines(self.encode(problem)):
                tensor, stride = self.signature.tensors[name], 2 if width == 1 else 1
                for word, extent in zip(tensor.words[::-1], shape[::-1], strict=True):
                    changes[word] = stride
                    stride = ceil_div(stride * extent, width) * width + (number + 1) * width
                changes[tensor.align_word] = min(bytes_of(width, dtype), 16)
        return replace(problem, **changes)


def power_of_two_from(count: Number, least: int, most: int) -> Number:
    """The first power of two from `least` that reaches `count`, which may be traced; or `most`."""
    found: Number = least
    while least < most:
        found, least = where(count > least, 2 * least, found), 2 * least
    return found
