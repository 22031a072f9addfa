"""A GEMM problem: as users state it, and as formulas see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kerndex.dtypes import FLOATS, dtype_code, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.access import float_bits, stride, whole
from kerndex.ops.base import Layout, brief_repr, named_numbers
from kerndex.ops.gemm.config import DS
from kerndex.ops.matrices import checked_storage, matrix_layout
from kerndex.pipeline.activations import activation_code, activation_name
from kerndex.pipeline.block_gemm import LAYOUTS, default_output
from kerndex.pipeline.functors import FUNCTORS, OPERAND_OPS, Functor
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, SCALE_KINDS

# The tensors beside A, B and C.
SIDES = ("bias", "a_scale", "b_scale", *DS)
_STRIDES = ("batch_stride", "row_stride", "column_stride")
# Layouts are 0 for r and 1 for c. The type of an absent tensor is 0, and so is the stride along an
# extent of 1.
FIELD_NAMES = (
    *("m", "n", "k", "batch"),
    *(f"{name}_{field}" for name in "abc" for field in ("type", "layout", *_STRIDES, "alignment")),
    *("activation", "scales", "a_op", "b_op", "functor"),
    *("a_alpha_bits", "b_alpha_bits", "alpha_bits", "beta_bits"),
    *(f"{name}_{field}" for name in SIDES for field in ("type", *_STRIDES)),
)
Fields = named_numbers("Fields", FIELD_NAMES)

# The dimensions of each matrix's rows and columns.
DIMENSIONS = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}
# A matrix that is one row or one column has both layouts. It is then said to have nn.Linear's.
USUAL_LAYOUT = dict(zip("abc", "rcr", strict=True))
_KINDS = {"a_scale": ("tensor", "row", "block"), "b_scale": ("tensor", "column", "block")}


def _clean_ds(given: Any) -> tuple[tuple[str, str], ...]:
    listed = given.split(",") if isinstance(given, str) else given or ()
    if not isinstance(listed, Sequence) or len(listed) > len(DS):
        raise ArgumentError(f"ds must be a sequence of at most {len(DS)}, not {given!r}")
    cleaned = []
    for d in listed:
        dtype, layout = d if isinstance(d, tuple | list) else [*str(d).split(":"), "r"][:2]
        if layout not in ("r", "c"):
            raise ArgumentError(unknown("layout of a D", layout, "rc"))
        cleaned.append((dtype_name(dtype, "type of a D"), layout))
    return tuple(cleaned)


def _clean_strides(given: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if not isinstance(given, Mapping | tuple):
        raise ArgumentError(f"strides must map names to three strides each, not be {given!r}")
    cleaned = {}
    for name, steps in dict(given).items():
        if name not in SIDES or len(steps) != 3:
            raise ArgumentError(
                f"strides takes the batch, row and column strides of {', '.join(SIDES)}"
            )
        cleaned[name] = tuple(stride(f"a stride of {name}", step) for step in steps)
    return tuple(sorted(cleaned.items()))


@dataclass(frozen=True, repr=False)
class Gemm:
    """C = activation(epilogue(a_scale b_scale (a_op(A) @ b_op(B)), Ds) + bias), `batch` times.

    `bias` is its data type, or True for the output's. `a_scale` is tensor, row or block, and
    `b_scale` tensor, column or block. Each of `ds` is a type, or a type and a layout.

    For each of A, B and C: `ld` is the leading stride, `inc` the distance between neighbours along
    the contiguous extent, `stride` that between the matrices of a batch, all in elements, and
    `align` the address's alignment in bytes. `strides` maps bias, a_scale, b_scale, d0 and so on to
    their batch, row and column strides. The default is dense and aligned.
    """

    m: int
    n: int
    k: int
    dtype: str
    layout: str = "rcr"
    batch: int = 1
    out_dtype: str | None = None
    bias: str | bool | None = None
    activation: str | None = None
    a_scale: str | None = None
    b_scale: str | None = None
    ds: Any = ()
    a_op: Any = None
    b_op: Any = None
    epilogue: Any = None
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    inc_a: int = 1
    inc_b: int = 1
    inc_c: int = 1
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    align_a: int = VECTOR_BYTES
    align_b: int = VECTOR_BYTES
    align_c: int = VECTOR_BYTES
    strides: Any = ()

    def __post_init__(self) -> None:
        clean = vars(self)
        clean |= {name: whole(name, clean[name]) for name in ("m", "n", "k", "batch")}
        clean["dtype"] = dtype_name(self.dtype)
        clean["layout"] = str(self.layout).strip().lower()
        if self.layout not in LAYOUTS:
            raise ArgumentError(unknown("layout", self.layout, LAYOUTS))
        clean |= checked_storage(self)
        clean |= {"ds": _clean_ds(self.ds), "strides": _clean_strides(self.strides)}
        self._clean_scales()
        self._clean_functors()
        out = clean["out_dtype"] = dtype_name(self.out_dtype or self._usual_output, "out_dtype")
        bias = (out if out in FLOATS else "f32") if self.bias is True else self.bias
        clean["bias"] = dtype_name(bias, "bias type") if bias else None
        if self.bias not in (None, *FLOATS):
            raise ArgumentError(f"bias must be one of {', '.join(FLOATS)}, not {self.bias}")

    def _clean_scales(self) -> None:
        for name, kinds in _KINDS.items():
            if getattr(self, name) not in (None, *kinds):
                raise ArgumentError(unknown(name, getattr(self, name), kinds))
        # One block is no different from none.
        if 0 < self.k <= A_BLOCK_SCALES.depth and self.a_scale == "block":
            vars(self)["a_scale"] = "row"
        one_block = 0 < self.k <= B_BLOCK_SCALES.depth and self.n <= B_BLOCK_SCALES.lines
        if one_block and self.b_scale == "block":
            vars(self)["b_scale"] = "tensor"
        if (self.a_scale, self.b_scale) == ("block", "column"):
            raise ArgumentError("with a_scale by block, b_scale must be by block or one value")

    def _clean_functors(self) -> None:
        clean = vars(self)
        for name in ("a_op", "b_op"):
            clean[name] = Functor.of(clean[name])
            if clean[name].name not in OPERAND_OPS:
                raise ArgumentError(unknown(name, clean[name].name, OPERAND_OPS))
        epilogue = Functor.of("add" if self.ds and self.epilogue is None else self.epilogue)
        if bool(self.ds) != FUNCTORS[epilogue.kind].takes_ds:
            raise ArgumentError(
                f"the epilogue {epilogue.name} {'takes no' if self.ds else 'needs'} ds"
            )
        activations = {activation_name(self.activation), epilogue.activation} - {None}
        if len(activations) > 1:
            raise ArgumentError(
                f"the epilogue is {epilogue.name}, but activation is {self.activation}"
            )
        clean |= {
            "epilogue": epilogue.without_activation(),
            "activation": next(iter(activations), None),
        }

    @property
    def _usual_output(self) -> str:
        scaled = self.dtype == "int8" and (self.a_scale or self.b_scale)
        return "bf16" if scaled else default_output(self.dtype)

    @property
    def scales(self) -> str:
        kinds = {self.a_scale, self.b_scale} - {None}
        return "block" if "block" in kinds else "row_column" if kinds else "none"

    def __repr__(self) -> str:
        functors = dict.fromkeys(("a_op", "b_op", "epilogue"), Functor())
        return brief_repr(self, layout=None, out_dtype=self._usual_output, **functors)

    def matrix(self, name: str) -> Layout:
        """A, B or C as [batch, rows, columns]."""
        dtype = str(self.out_dtype) if name == "c" else self.dtype
        return matrix_layout(self, name, DIMENSIONS[name], self.layout["abc".index(name)], dtype)

    def sides(self) -> dict[str, Layout]:
        """The bias, scales and Ds that it has, each as [batch, rows, columns]."""
        if not (self.bias or self.a_scale or self.b_scale or self.ds):
            return {}
        m, n = self.m, self.n
        a_shapes = {"tensor": (1, 1), "row": (m, 1), "block": A_BLOCK_SCALES.shape(m, self.k)}
        b_shapes = {
            "tensor": (1, 1),
            "column": (1, n),
            "block": B_BLOCK_SCALES.shape(n, self.k)[::-1],
        }
        found = {
            name: (dtype, layout, (m, n))
            for name, (dtype, layout) in zip(DS, self.ds, strict=False)
        }
        if self.bias:
            found["bias"] = (self.bias, "r", (1, n))
        for name, shapes in (("a_scale", a_shapes), ("b_scale", b_shapes)):
            if kind := getattr(self, name):
                found[name] = ("f32", "r", shapes[kind])
        sides = {}
        for name, (dtype, layout, (rows, columns)) in found.items():
            shared = name == "bias" or getattr(self, name, None) == "tensor"
            dense = (
                0 if shared else rows * columns,
                *((columns, 1) if layout == "r" else (1, rows)),
            )
            sides[name] = Layout(
                dtype, (self.batch, rows, columns), dict(self.strides).get(name, dense)
            )
        return sides


def steps_of(tensor: Layout) -> list[int]:
    """Its strides, but 0 where one is never used: frameworks make those up as they like."""
    _, (batch, rows, columns), (apart, down, across), _ = tensor
    if not (batch and rows and columns):
        return [0, 0, 0]
    return [apart * (batch > 1), down * (rows > 1), across * (columns > 1)]


def encode(problem: Gemm) -> Any:
    values = [problem.m, problem.n, problem.k, problem.batch]
    for name, letter in zip("abc", problem.layout, strict=True):
        matrix = problem.matrix(name)
        layout = "rc".index(USUAL_LAYOUT[name] if min(matrix.shape[1:]) <= 1 else letter)
        aligned = VECTOR_BYTES if 0 in matrix.shape else matrix.alignment
        values += [dtype_code(matrix.dtype), layout, *steps_of(matrix), aligned]
    values += [activation_code(problem.activation), SCALE_KINDS.index(problem.scales)]
    values += [OPERAND_OPS.index(op.name) for op in (problem.a_op, problem.b_op)]
    values.append(FUNCTORS.code(problem.epilogue.name))
    scalars = (
        problem.a_op.alpha,
        problem.b_op.alpha,
        problem.epilogue.alpha,
        problem.epilogue.beta,
    )
    values += map(float_bits, scalars)
    sides = problem.sides()
    first = len(values)
    values += [0] * (4 * len(SIDES))
    for name, side in sides.items():
        at = first + 4 * SIDES.index(name)
        values[at : at + 4] = dtype_code(side.dtype), *steps_of(side)
    return Fields._make(values)


def layouts(problem: Gemm) -> dict[str, Layout]:
    return {
        "a": problem.matrix("a"),
        "b": problem.matrix("b"),
        "out": problem.matrix("c"),
    } | problem.sides()
