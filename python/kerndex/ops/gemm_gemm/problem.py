"""A gemm_gemm problem: as users state it, as tensors pose it, and as formulas see it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kerndex.dtypes import FLOATS, dtype_code, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.formula import Number
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.access import expect_shape, output_dtype, required, whole
from kerndex.ops.base import Blank, Layout, brief_repr
from kerndex.ops.gemm_gemm.config import DIMENSIONS, LAYOUTS
from kerndex.ops.matrices import checked_storage, letter_of, matrix_layout, storage_arguments
from kerndex.pipeline.activations import activation_code, activation_name


class Fields(NamedTuple):
    """Layouts are 0 for r and 1 for c. The stride along an extent of 1 is 0."""

    m: Number
    n: Number
    k: Number
    o: Number
    batch: Number
    a_type: Number
    c_type: Number
    b0_layout: Number
    b1_layout: Number
    a_batch_stride: Number
    a_row_stride: Number
    a_column_stride: Number
    a_alignment: Number
    b0_batch_stride: Number
    b0_row_stride: Number
    b0_column_stride: Number
    b0_alignment: Number
    b1_batch_stride: Number
    b1_row_stride: Number
    b1_column_stride: Number
    b1_alignment: Number
    c_batch_stride: Number
    c_row_stride: Number
    c_column_stride: Number
    c_alignment: Number
    bias_type: Number
    bias_stride: Number
    activation: Number


# A matrix that is one row or one column has both layouts. It is then said to have attention's.
_USUAL_LAYOUT = dict(zip(DIMENSIONS, LAYOUTS[0], strict=True))


@dataclass(frozen=True, repr=False)
class GemmGemm:
    """C[m,o] = activation(A[m,k] @ B0[k,n] + bias[n]) @ B1[n,o], for each of `batch` chains.

    `bias` is its data type, or True for the inputs'. For each of A, B0, B1 and C: `ld` is the
    leading stride, `inc` the distance between neighbours along the contiguous extent, `stride` that
    between the matrices of a batch, all in elements, and `align` the address's alignment in bytes.
    The default is dense and aligned.
    """

    m: int
    n: int
    k: int
    o: int
    dtype: str
    layout: str = LAYOUTS[0]
    batch: int = 1
    out_dtype: str | None = None
    bias: str | bool | None = None
    activation: str | None = None
    lda: int | None = None
    ldb0: int | None = None
    ldb1: int | None = None
    ldc: int | None = None
    inc_a: int = 1
    inc_b0: int = 1
    inc_b1: int = 1
    inc_c: int = 1
    inc_bias: int = 1
    stride_a: int | None = None
    stride_b0: int | None = None
    stride_b1: int | None = None
    stride_c: int | None = None
    align_a: int = VECTOR_BYTES
    align_b0: int = VECTOR_BYTES
    align_b1: int = VECTOR_BYTES
    align_c: int = VECTOR_BYTES

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            name: whole(name, getattr(self, name)) for name in (*"mnko", "batch")
        }
        dtype = clean["dtype"] = dtype_name(self.dtype)
        clean["layout"] = str(self.layout).strip().lower()
        if clean["layout"] not in LAYOUTS:
            raise ArgumentError(unknown("layout", self.layout, LAYOUTS))
        clean["out_dtype"] = dtype_name(self.out_dtype or dtype, "out_dtype")
        bias = dtype if self.bias is True else self.bias
        clean["bias"] = dtype_name(bias, "bias type") if bias else None
        for name in ("dtype", "out_dtype", "bias"):
            if clean[name] not in (None, *FLOATS):
                raise ArgumentError(f"{name} must be one of {', '.join(FLOATS)}, not {clean[name]}")
        clean["activation"] = activation_name(self.activation)
        vars(self).update(clean | checked_storage(self))

    def __repr__(self) -> str:
        return brief_repr(self, layout=None, out_dtype=self.dtype)

    def letter(self, name: str) -> str:
        return self.layout[list(DIMENSIONS).index(name)]

    def matrix(self, name: str) -> Layout:
        """A, B0, B1 or C as [batch, rows, columns]."""
        dtype = str(self.out_dtype) if name == "c" else self.dtype
        return matrix_layout(self, name, tuple(DIMENSIONS[name]), self.letter(name), dtype)


def encode(problem: GemmGemm) -> Fields:
    values = [problem.m, problem.n, problem.k, problem.o, problem.batch]
    values += [dtype_code(problem.dtype), dtype_code(problem.out_dtype)]
    for name in ("b0", "b1"):
        both = min(problem.matrix(name).shape[1:]) <= 1
        values.append("rc".index(_USUAL_LAYOUT[name] if both else problem.letter(name)))
    for name in DIMENSIONS:
        _, shape, strides, aligned = problem.matrix(name)
        if 0 in shape:
            # Nothing is read or written, so whatever strides the framework made up do not count.
            strides, aligned = (0, 1, 1), VECTOR_BYTES
        values += [step * (extent > 1) for extent, step in zip(shape, strides, strict=True)]
        values.append(aligned)
    bias_stride = problem.inc_bias if problem.bias and problem.n > 1 else 0
    bias_type = dtype_code(str(problem.bias) if problem.bias else None)
    return Fields._make([*values, bias_type, bias_stride, activation_code(problem.activation)])


def layouts(problem: GemmGemm) -> dict[str, Layout]:
    tensors = {"out" if name == "c" else name: problem.matrix(name) for name in DIMENSIONS}
    if problem.bias:
        tensors["bias"] = Layout(str(problem.bias), (problem.n,), (problem.inc_bias,))
    return tensors


def _storage(name: str, tensor: Layout, batch: int) -> tuple[str, dict[str, int]]:
    """A matrix's layout letter, and those of its arguments to GemmGemm that are not the default."""
    letter = letter_of(tensor, _USUAL_LAYOUT[name]) if name in ("b0", "b1") else _USUAL_LAYOUT[name]
    return letter, storage_arguments(name, tensor, letter, batch)


def describe(
    tensors: Mapping[str, Layout], activation: Any, out_dtype: Any
) -> tuple[GemmGemm, dict[str, Blank]]:
    matrices = {name: required(tensors, name) for name in ("a", "b0", "b1")}
    a = matrices["a"]
    if len(a.shape) not in (2, 3):
        raise ArgumentError(f"a must be [M,K] or [batch,M,K], not {list(a.shape)}")
    *batch, m, k = a.shape
    for name, before, (rows, columns) in (("b0", "a", "KN"), ("b1", "b0", "NO")):
        b, depth = matrices[name], matrices[before].shape[-1]
        if b.shape[:-1] not in ((depth,), (*batch, depth)):
            raise ArgumentError(
                f"{name} must be [{rows},{columns}] with {rows} = {depth}, and may lead with the "
                f"batch of a, which is {list(a.shape)}; it is {list(b.shape)}"
            )
        if b.dtype != a.dtype:
            raise ArgumentError(f"a is {a.dtype}, but {name} is {b.dtype}")
    n, o = matrices["b0"].shape[-1], matrices["b1"].shape[-1]

    arguments: dict[str, Any] = {"out_dtype": output_dtype(tensors, out_dtype)}
    arguments["activation"] = activation
    if out := tensors.get("out"):
        expect_shape("out", out, (*batch, m, o))
        matrices["c"] = out
    if bias := tensors.get("bias"):
        expect_shape("bias", bias, (1, n) if len(bias.shape) == 2 else (n,))
        arguments |= {"bias": bias.dtype, "inc_bias": bias.strides[-1]}
    letters, count = dict(_USUAL_LAYOUT), math.prod(batch)
    for name, tensor in matrices.items():
        letters[name], storage = _storage(name, tensor, count)
        arguments |= storage
    problem = GemmGemm(m, n, k, o, a.dtype, "".join(letters.values()), count, **arguments)
    return problem, {"out": Blank(str(problem.out_dtype), (*batch, m, o))}
