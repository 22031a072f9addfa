"""The data types, and the names that users and frameworks have for them."""

from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from kerndex.errors import ArgumentError, unknown

Array: TypeAlias = NDArray[Any]
CountT = TypeVar("CountT")


class DType(NamedTuple):
    """A data type. `qmax` is the largest value that quantising to it may give."""

    name: str
    numpy_name: str
    bits: int
    dlpack_code: int
    aliases: tuple[str, ...] = ()
    qmax: int | None = None

    @property
    def numpy(self) -> np.dtype[Any]:
        """The type as NumPy has it."""
        # It takes over a second to import, and building and selecting never need it.
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))


# The order gives each type its number in problems, so new ones go last.
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f32", "float32", 32, 2, ("fp32", "float")),
        DType("f16", "float16", 16, 2, ("fp16", "half")),
        DType("bf16", "bfloat16", 16, 4),
        DType("fp8", "float8_e4m3fn", 8, 10, ("f8", "e4m3"), 448),
        DType("fp8_fnuz", "float8_e4m3fnuz", 8, 11, ("f8_fnuz", "e4m3fnuz"), 240),
        DType("int8", "int8", 8, 0, ("i8",), 127),
        DType("int32", "int32", 32, 0, ("i32",)),
        DType("int64", "int64", 64, 0, ("i64",)),
        DType("bool", "bool", 8, 6),
        DType("int4", "int4", 4, 0, ("i4",)),
        DType("fp4", "float4_e2m1fn", 4, 17, ("f4", "e2m1"), 6),
        DType("e8m0", "float8_e8m0fnu", 8, 14),
        DType("bf8", "float8_e5m2", 8, 12, ("e5m2",), 57344),
        DType("bf8_fnuz", "float8_e5m2fnuz", 8, 13, ("e5m2fnuz",), 57344),
    )
}
FLOATS = ("f32", "f16", "bf16")
INDICES = ("int32", "int64")
# The types that a tensor may have. Strides cannot count half bytes, so 4-bit values come packed.
TENSOR_TYPES = tuple(name for name, dtype in DTYPES.items() if dtype.bits % 8 == 0)
NUMBERED = ("none", *DTYPES)
SPELLINGS = {
    spelling: dtype.name
    for dtype in DTYPES.values()
    for spelling in (dtype.name, dtype.numpy_name, *dtype.aliases)
}


def dtype_name(value: Any, what: str = "data type") -> str:
    """The kerndex name of a `value` that is text or a NumPy or PyTorch dtype.

    An error calls it `what`.
    """
    text = value.__name__ if isinstance(value, type) else str(value)
    name = SPELLINGS.get(text.strip().lower().removeprefix("torch."))
    if name is None:
        raise ArgumentError(unknown(what, text, DTYPES))
    return name


def dtype_code(name: str | None) -> int:
    """The code in problems of the type of that `name`; 0 for None."""
    return NUMBERED.index(name or "none")


def bits_of(dtype: str) -> int:
    """The width of one element of `dtype`."""
    return DTYPES[dtype].bits


def bytes_of(count: CountT, dtype: str) -> CountT:
    """The bytes that `count` packed elements of `dtype` take, rounded up. It may be traced."""
    bits = bits_of(dtype)
    elements: Any = count
    size: CountT = elements * (bits // 8) if bits % 8 == 0 else (elements * bits + 7) // 8
    return size


def elements_in(size: int, dtype: str) -> int:
    """How many whole elements of `dtype` fit in `size` bytes."""
    return size * 8 // bits_of(dtype)


def rounded(values: Array, dtype: str) -> Array:
    """`values` as ops must narrow them to `dtype`.

    That is to nearest even, and integers and 8-bit floats saturate.
    """
    target = DTYPES[dtype]
    if target.numpy.kind == "i":
        limits = np.iinfo(target.numpy)
        return np.asarray(np.clip(np.rint(values), limits.min, limits.max))
    if target.qmax:
        values = np.clip(values, -target.qmax, target.qmax)
    with np.errstate(over="ignore"):
        return values.astype(target.numpy).astype(np.float64)
