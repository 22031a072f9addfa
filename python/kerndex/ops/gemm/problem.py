"""A GEMM problem: as users state it, as tensors pose it, and as formulas see it."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple

from kerndex.dtypes import FLOATS, dtype_code, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number
from kerndex.ops.access import alignment, expect_shape, required, stride, whole
from kerndex.ops.activations import activation_code, activation_name
from kerndex.ops.base import VECTOR_BYTES, Blank, Layout
from kerndex.ops.gemm.config import LAYOUTS, default_output


class Fields(NamedTuple):
    """Layouts are 0 for r and 1 for c. The stride along an extent of 1 is 0."""

    m: Number
    n: Number
    k: Number
    batch: Number
    a_type: Number
    a_layout: Number
    a_batch_stride: Number
    a_row_stride: Number
    a_column_stride: Number
    a_alignment: Number
    b_type: Number
    b_layout: Number
    b_batch_stride: Number
    b_row_stride: Number
    b_column_stride: Number
    b_alignment: Number
    c_type: Number
    c_layout: Number
    c_batch_stride: Number
    c_row_stride: Number
    c_column_stride: Number
    c_alignment: Number
    bias_type: Number
    bias_stride: Number
    activation: Number


# The dimensions of each matrix's rows and columns.
DIMENSIONS = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}
# A matrix that is one row or one column has both layouts. It is then said to have nn.Linear's.
_USUAL_LAYOUT = dict(zip("abc", "rcr", strict=True))


@dataclass(frozen=True, repr=False)
class Gemm:
    """C[m,n] = activation(A[m,k] @ B[k,n] + bias[n]), for each of `batch` products.

    `bias` is its data type, or True for the output's. For each of A, B and C: `ld` is the leading
    stride, `inc` the distance between neighbours along the contiguous extent, `stride` that
    between the matrices of a batch, all in elements, and `align` the address's alignment in bytes.
    The default is dense and aligned.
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
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    inc_a: int = 1
    inc_b: int = 1
    inc_c: int = 1
    inc_bias: int = 1
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    align_a: int = VECTOR_BYTES
    align_b: int = VECTOR_BYTES
    align_c: int = VECTOR_BYTES

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            name: whole(name, getattr(self, name)) for name in ("m", "n", "k", "batch")
        }
        clean["dtype"] = dtype_name(self.dtype)
        clean["layout"] = str(self.layout).strip().lower()
        if clean["layout"] not in LAYOUTS:
            raise ArgumentError(unknown("layout", self.layout, LAYOUTS))
        out = clean["out_dtype"] = dtype_name(
            self.out_dtype or default_output(clean["dtype"]), "out_dtype"
        )
        bias = (out if out in FLOATS else "f32") if self.bias is True else self.bias
        clean["bias"] = dtype_name(bias, "bias type") if bias else None
        if clean["bias"] not in (None, *FLOATS):
            raise ArgumentError(f"bias must be one of {', '.join(FLOATS)}, not {clean['bias']}")
        clean["activation"] = activation_name(self.activation)
        for name, value in vars(self).items():
            if name.startswith("align"):
                clean[name] = alignment(name, value)
            elif name.startswith(("ld", "inc", "stride")) and value is not None:
                clean[name] = stride(name, value)
        vars(self).update(clean)

    def __repr__(self) -> str:
        usual = {field.name: field.default for field in fields(self)}
        usual |= {"layout": MISSING, "out_dtype": default_output(self.dtype)}
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if value != usual[name])
        return f"Gemm({', '.join(shown)})"

    def matrix(self, name: str) -> Layout:
        """A, B or C as [batch, rows, columns]."""
        rows, columns = (getattr(self, dimension) for dimension in DIMENSIONS[name])
        row_major = self.layout["abc".index(name)] == "r"
        inner, outer = (columns, rows) if row_major else (rows, columns)
        step, leading, apart = (
            getattr(self, prefix + name) for prefix in ("inc_", "ld", "stride_")
        )
        leading = inner * abs(step) if leading is None else leading
        apart = outer * abs(leading) if apart is None else apart
        strides = (apart, leading, step) if row_major else (apart, step, leading)
        dtype = str(self.out_dtype) if name == "c" else self.dtype
        return Layout(dtype, (self.batch, rows, columns), strides, getattr(self, f"align_{name}"))


def encode(problem: Gemm) -> Fields:
    values = [problem.m, problem.n, problem.k, problem.batch]
    for name, letter in zip("abc", problem.layout, strict=True):
        dtype, shape, strides, aligned = problem.matrix(name)
        if 0 in shape:
            # Nothing is read or written, so whatever strides the framework made up do not count.
            strides, aligned = (0, 1, 1), VECTOR_BYTES
        if min(shape[1:]) <= 1:
            letter = _USUAL_LAYOUT[name]
        values += [dtype_code(dtype), "rc".index(letter)]
        values += [step * (extent > 1) for extent, step in zip(shape, strides, strict=True)]
        values.append(aligned)
    bias_stride = problem.inc_bias if problem.bias and problem.n > 1 else 0
    bias_type = dtype_code(str(problem.bias) if problem.bias else None)
    return Fields._make([*values, bias_type, bias_stride, activation_code(problem.activation)])


def layouts(problem: Gemm) -> dict[str, Layout]:
    tensors = {"a": problem.matrix("a"), "b": problem.matrix("b"), "out": problem.matrix("c")}
    if problem.bias:
        tensors["bias"] = Layout(str(problem.bias), (problem.n,), (problem.inc_bias,))
    return tensors


def _storage(name: str, tensor: Layout) -> tuple[str, dict[str, int]]:
    """A matrix's layout letter, and those of its arguments to Gemm that are not the default."""
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.strides[-2:]
    if rows <= 1 or columns <= 1:
        letter = _USUAL_LAYOUT[name]
    else:
        # A stride of 0 broadcasts, and is never the contiguous direction.
        letter = "r" if (across == 0, abs(across)) <= (down == 0, abs(down)) else "c"
    inner, outer, step, leading = (
        (columns, rows, across, down) if letter == "r" else (rows, columns, down, across)
    )
    step = step if inner > 1 else 1
    leading = leading if outer > 1 else inner * abs(step)
    arguments = {f"inc_{name}": step, f"align_{name}": tensor.alignment}
    if leading != inner * abs(step):
        arguments[f"ld{name}"] = leading
    if len(tensor.shape) == 3 and tensor.shape[0] > 1 and tensor.strides[0] != outer * abs(leading):
        arguments[f"stride_{name}"] = tensor.strides[0]
    return letter, arguments


def describe(
    tensors: Mapping[str, Layout], activation: Any, out_dtype: Any
) -> tuple[Gemm, dict[str, Blank]]:
    a, b = required(tensors, "a"), required(tensors, "b")
    if len(a.shape) not in (2, 3) or a.shape[:-2] != b.shape[:-2] or len(b.shape) != len(a.shape):
        raise ArgumentError(
            "a and b must be [M,K] and [K,N], or both have the same leading batch; "
            f"they are {list(a.shape)} and {list(b.shape)}"
        )
    *batch, m, k = a.shape
    n = b.shape[-1]
    if b.shape[-2] != k:
        raise ArgumentError(
            f"a is {list(a.shape)}, so b must have K = {k} rows; it is {list(b.shape)}"
        )
    if b.dtype != a.dtype:
        raise ArgumentError(f"a is {a.dtype}, but b is {b.dtype}")

    matrices = {"a": a, "b": b}
    arguments: dict[str, Any] = {"out_dtype": out_dtype, "activation": activation}
    if out := tensors.get("out"):
        expect_shape("out", out, (*batch, m, n))
        if out_dtype is not None and dtype_name(out_dtype, "out_dtype") != out.dtype:
            raise ArgumentError(f"out is {out.dtype}, but out_dtype is {out_dtype}")
        matrices["c"], arguments["out_dtype"] = out, out.dtype
    if bias := tensors.get("bias"):
        expect_shape("bias", bias, (1, n) if len(bias.shape) == 2 else (n,))
        arguments |= {"bias": bias.dtype, "inc_bias": bias.strides[-1]}
    letters = dict(_USUAL_LAYOUT)
    for name, tensor in matrices.items():
        letters[name], storage = _storage(name, tensor)
        arguments |= storage
    problem = Gemm(m, n, k, a.dtype, "".join(letters.values()), math.prod(batch), **arguments)
    return problem, {"out": Blank(str(problem.out_dtype), (*batch, m, n))}
