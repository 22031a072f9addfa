"""What act_and_mul and quantize share. templates/rowwise/rows.h says how their threads work."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from kerndex.config import Estimate, Fault, Run
from kerndex.dtypes import FLOATS, Array, bytes_of
from kerndex.formula import Number, ceil_div, maximum, minimum, where
from kerndex.ops.base import NO_SUMS, Case, Expected, Order
from kerndex.ops.rowwise import cost
from kerndex.ops.streaming import StreamingConfig, StreamingOp, power_of_two_from
from kerndex.pipeline.accuracy import ROWS
from kerndex.pipeline.quantization import (
    EIGHT_BIT,
    SPANS,
    divided,
    is_by_block,
    quantized,
    scales_output,
)
from kerndex.signature import In, Option, Out, Problem, given, replace

# As in rows.h.
_LEAST_TEAM, _MOST_MAXIMA = 16, 512
_ROW, _TENSOR = SPANS.index("row"), SPANS.index("tensor")


class Quantized(NamedTuple):
    """y * y_scale is near the exact result. A static scale is given back as y_scale."""

    y: Any
    y_scale: Any


def _result(y: Any, y_scale: Any, scale: Any) -> Any:
    scales = y_scale if scale is None else scale
    return y if scales is None else Quantized(y, scales)


def static_scale() -> In:
    return In(
        "1? 1?",
        FLOATS,
        "One value: a static scale, which is then not computed.",
        optional=True,
        number=True,
    )


def dynamic_scales(span: Option, dtype: Any = "f32") -> Out:
    """No GEMM reads f32 scales by 32, and column-major they would cost 8% more time to store."""
    return scales_output(
        span,
        lambda p: given(p.quant) > given(p.scale),
        dtype=dtype,
        column_major=lambda p: p.span == "128",
    )


class RowwiseProblem:
    """The methods of a signature that has `quant`, `span` and `scale`."""

    returns: ClassVar[Any] = staticmethod(_result)
    returned: ClassVar[str | None] = "out y_scale_out scale"

    def checks(self: Any) -> Iterator[tuple[Number, str]]:
        yield given(self.scale) <= given(self.quant), "scale needs quant"
        yield (self.span == "row") | given(self.quant), f"a span of {self.span} needs quant"
        yield (
            given(self.scale) + is_by_block(self) < 2,
            f"a static scale has no span of {self.span}",
        )

    def normalize(self: Any) -> dict[str, Any]:
        return {"span": where(given(self.scale), "tensor", self.span)}


@dataclass(frozen=True)
class RowwiseConfig(StreamingConfig):
    @property
    def quantized(self) -> bool:
        return self.dtypes.out in EIGHT_BIT

    @property
    def shared_bytes(self) -> int:
        return 4 * self.waves if self.quantized and self.waves > 1 else 0

    @property
    def resident_blocks(self) -> int:
        """Two of the largest blocks, where a thread's values fit in half of 64 registers."""
        is_light = self.vector > 1 and bytes_of(self.runs * self.run_length, self.dtype) <= 64
        return min(1024 // self.threads, 16) if is_light else 1


class RowwiseOp(StreamingOp):
    config = RowwiseConfig
    kernels = ("maxima", "main")
    computed = ("team", "pieces", "by_row", "blocks", "maxima")
    divisors = ("team", "pieces")
    any_type = ("scale",)
    token_extents = ("m",)
    exports = (Quantized,)
    # The elements of x that make one of the result.
    inputs_per_result: ClassVar[int]
    rates: ClassVar[cost.Rates]

    @abstractmethod
    def values(self, problem: Any, x: Array, /) -> tuple[Array, Array]:
        """The result before it is quantised, and how far a kernel's may be from it."""

    @abstractmethod
    def variants(self, c: RowwiseConfig, /) -> Iterator[Any]:
        """Makers of problems from m, n, span and scale, which the cases take in turn."""

    def kernels_of(self, c: RowwiseConfig, /) -> tuple[str, ...]:
        return self.kernels if c.quantized else ("main",)

    def faults(self, c: RowwiseConfig, /) -> Iterator[Fault]:
        yield from super().faults(c)
        if c.threads.bit_count() > 1:
            yield Fault("threads", f"threads is {c.threads}; use a power of two")

    def lines(self, p: Any, /) -> Mapping[str, tuple[str, Number]]:
        return dict.fromkeys(("x", "out"), ("n", p.n))

    def compute(self, c: RowwiseConfig, p: Any, /) -> tuple[Number, ...]:
        by_row, by_tensor = (c.quantized * (p.span == code) for code in (_ROW, _TENSOR))
        finds_scale = by_tensor * (p.scale == 0)
        is_short_row = (p.m == 1) & (p.n > 0) & (p.n <= c.threads * c.runs * c.run_length)
        by_row, finds_maxima = by_row + finds_scale * is_short_row, finds_scale * (1 - is_short_row)
        team = power_of_two_from(ceil_div(p.n, c.runs * c.run_length), _LEAST_TEAM, c.threads)
        team = where(by_row, team, minimum(team, c.target.wave_size))
        pieces = ceil_div(p.n, team * c.runs * c.run_length)
        blocks = ceil_div(p.m * where(by_row, 1, pieces) * team, c.threads)
        # The scale of an empty tensor is still written.
        maxima = finds_maxima * minimum(blocks, _MOST_MAXIMA)
        return team, pieces, by_row, maximum(blocks, finds_maxima), maxima

    def blocks(self, c: RowwiseConfig, p: Any, /) -> tuple[Number, Number]:
        *_, blocks, maxima = self.compute(c, p)
        return maxima, blocks

    def workspace_bytes(self, c: RowwiseConfig, p: Any, /) -> Number:
        return 4 * self.compute(c, p)[-1]

    def _pieces_and_trips(self, c: RowwiseConfig, p: Any) -> tuple[Number, Number]:
        """The pieces that a thread stores, and how often it loads one."""
        _, pieces, by_row, _, maxima = self.compute(c, p)
        pieces = where(by_row, maximum(pieces, 1), 1)
        return pieces, 2 * pieces - 1 + (maxima > 0)

    def run_bytes(self, c: RowwiseConfig, p: Any, /) -> Number:
        pieces, trips = self._pieces_and_trips(c, p)
        read = bytes_of(self.inputs_per_result * c.run_length, c.dtype)
        return trips * read + pieces * bytes_of(c.run_length, c.dtypes.out)

    def estimate(
        self, c: RowwiseConfig, p: Any, run: Run, rates: cost.Rates | None = None, /
    ) -> Estimate:
        team, _, by_row, blocks, maxima = self.compute(c, p)
        work = cost.Work(
            blocks,
            maxima,
            by_row,
            where(by_row, minimum(p.m * team, c.threads), c.threads),
            *self._pieces_and_trips(c, p),
            c.runs * self.run_bytes(c, p),
            bytes_of(p.m * p.n * self.inputs_per_result, c.dtype),
            bytes_of(p.m * p.n, c.dtypes.out),
        )
        return Estimate(cost.microseconds(c, run, work, rates or self.rates))

    def summation_order(self, c: RowwiseConfig, p: Any, k_batch: int, /) -> Order:
        if p.span == "tensor" and not p.scale:
            return Order(
                "all rows set a scale by tensor; use another span, or a static scale", False
            )
        return NO_SUMS

    def reference_problem(self, problem: Problem, /) -> Problem:
        return replace(problem, m=min(problem.m, ROWS))

    def reference(self, p: Any, inputs: Mapping[str, Array], /) -> dict[str, Expected]:
        y, error = self.values(p, inputs["x"])
        if p.scale:
            return {"out": Expected(*divided(y, error, inputs["scale"]))}
        if not p.quant:
            return {"out": Expected(y, error)}
        result, scales = quantized(y, error, p.quant, p.span)
        return {"out": Expected(*result), "y_scale_out": Expected(*scales)}

    def cases(self, c: RowwiseConfig, /) -> Iterator[Case[Any]]:
        makers, held = self.variants(c), c.threads * c.runs * c.run_length
        spans: list[dict[str, Any]] = [{"span": span} for span in SPANS] + [{"scale": True}]
        for span in spans if c.quantized else [{}] * 2:
            make = partial(next(makers), **span)
            tails = make(m=5, n=ceil_div(held // 4 + 139, c.vector) * c.vector)
            yield Case("tails and strides", self.strided(c, tails), adjust=_a_row_of_zeros)
            yield Case("short rows", next(makers)(m=c.threads // 8 + 1, n=5 * c.vector, **span))
            yield from (Case("an empty problem", make(m=m, n=n)) for m, n in ((2, 0), (0, 16)))
        yield Case("a row of several pieces", next(makers)(m=2, n=2 * held + 3 * c.vector))
        if c.quantized:
            yield Case("a tensor of one row", next(makers)(m=1, n=held - c.vector, span="tensor"))
        if c.quantized and c.threads <= 128:
            many = _MOST_MAXIMA * c.threads // _LEAST_TEAM + 3
            yield Case("more blocks than maxima", next(makers)(m=many, n=c.vector, span="tensor"))


def _a_row_of_zeros(name: str, tensor: Array) -> None:
    if name == "x":
        tensor[1] = 0
