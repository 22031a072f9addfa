"""A norm problem: as users state it, and as formulas see it."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kerndex.dtypes import FLOATS, dtype_code, dtype_name
from kerndex.errors import ArgumentError, unknown
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.access import alignment, float_bits, stride, whole
from kerndex.ops.base import Layout, brief_repr, named_numbers
from kerndex.ops.norm.config import QUANTIZED

# The tensors, by what they have: an element for each of x's, for each column, or for each row.
MATRICES = ("x", "residual", "out", "residual_out")
WEIGHTS = ("gamma", "beta", "x_bias", "smooth_scale")
PER_ROW = ("mean_out", "inv_std_out", "y_scale_out")

# The type of an absent tensor is 0, and so is the stride along an extent of 1.
Fields = named_numbers(
    "Fields",
    [
        *("m", "n", "groups", "eps_bits"),
        *(
            f"{name}_{field}"
            for name in MATRICES
            for field in ("type", "group_stride", "row_stride", "step", "alignment")
        ),
        *(f"{name}_{field}" for name in WEIGHTS for field in ("type", "step", "alignment")),
        *(f"{name}_type" for name in PER_ROW),
    ],
)


class Storage(NamedTuple):
    """A tensor that is not dense and aligned. Strides are in elements, and `align` in bytes."""

    ld: int | None = None
    inc: int = 1
    group_stride: int | None = None
    align: int = VECTOR_BYTES


def _float_type(name: str, value: Any, usual: str) -> str | None:
    dtype = usual if value is True else dtype_name(value, f"type of {name}") if value else None
    if dtype not in (None, *FLOATS):
        raise ArgumentError(f"{name} must be one of {', '.join(FLOATS)}, not {dtype}")
    return dtype


def _clean_storage(given: Any) -> tuple[tuple[str, Storage], ...]:
    if not isinstance(given, Mapping | tuple):
        raise ArgumentError(
            f"storage must map tensors' names to ld, inc, group_stride and align, not be {given!r}"
        )
    cleaned = {}
    for name, value in dict(given).items():
        if name not in (*MATRICES, *WEIGHTS):
            raise ArgumentError(unknown("tensor", name, (*MATRICES, *WEIGHTS)))
        *strides, align = Storage(**value) if isinstance(value, Mapping) else value
        checked: list[Any] = [
            None if step is None else stride(f"a stride of {name}", step) for step in strides
        ]
        cleaned[name] = Storage._make([*checked, alignment(f"the alignment of {name}", align)])
    return tuple(sorted(item for item in cleaned.items() if item[1] != Storage()))


@dataclass(frozen=True, repr=False)
class RmsNorm2d:
    """`m` rows of `n` columns.

    `gamma`, `beta`, `x_bias` and `smooth_scale` are each a data type, True for the usual one, or
    False for none. `ldx` and `ldy` are the row strides of x and y. `storage` maps any tensor's name
    to its ld, inc, group_stride and align; with `groups`, the rows come in that many equal groups.
    """

    centered: ClassVar[bool] = False

    m: int
    n: int
    dtype: str
    eps: float = 1e-5
    gamma: str | bool | None = True
    beta: str | bool | None = None
    x_bias: str | bool | None = None
    residual: bool = False
    store_residual: bool = False
    quant: str | None = None
    smooth_scale: str | bool | None = None
    save_stats: bool = False
    out_dtype: str | None = None
    mean_dtype: str = "f32"
    inv_std_dtype: str = "f32"
    y_scale_dtype: str = "f32"
    ldx: int | None = None
    ldy: int | None = None
    groups: int = 1
    storage: Any = ()

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {"m": whole("m", self.m), "n": whole("n", self.n)}
        clean["groups"] = whole("groups", self.groups, 1)
        dtype = clean["dtype"] = _float_type("x", dtype_name(self.dtype), "") or ""
        clean |= {
            name: _float_type(name, getattr(self, name), "f32" if name == "smooth_scale" else dtype)
            for name in WEIGHTS
        }
        for name in ("mean_dtype", "inv_std_dtype", "y_scale_dtype"):
            clean[name] = _float_type(name, getattr(self, name) or True, "f32")
        clean |= {
            name: bool(getattr(self, name)) for name in ("residual", "store_residual", "save_stats")
        }
        clean["quant"] = None if self.quant is None else dtype_name(self.quant, "quant type")
        clean["out_dtype"] = dtype_name(self.out_dtype or clean["quant"] or dtype, "out_dtype")
        if not (isinstance(self.eps, numbers.Real | np.floating) and 0 <= float(self.eps) < 1e38):
            raise ArgumentError(f"eps must be a number, 0 or more, not {self.eps!r}")
        clean["eps"] = float(self.eps)
        storage = dict(_clean_storage(self.storage))
        for name, leading in (("x", self.ldx), ("out", self.ldy)):
            if leading is not None:
                storage[name] = storage.get(name, Storage())._replace(ld=leading)
        vars(self).update(clean, storage=_clean_storage(storage), ldx=None, ldy=None)
        self._check_consistency()

    def _check_consistency(self) -> None:
        if self.m % self.groups:
            raise ArgumentError(f"{self.groups} groups do not divide m = {self.m}")
        if self.beta and not self.centered:
            raise ArgumentError("rmsnorm2d has no beta")
        if self.store_residual and not self.residual:
            raise ArgumentError("store_residual and residual_out need a residual")
        if self.smooth_scale and not self.quant:
            raise ArgumentError("smooth_scale needs quant")
        if self.quant not in (None, *QUANTIZED):
            raise ArgumentError(f"quant must be one of {', '.join(QUANTIZED)}, not {self.quant}")
        if self.quant and self.quant != self.out_dtype:
            raise ArgumentError(f"quant is {self.quant}, but out is {self.out_dtype}")

    def __repr__(self) -> str:
        beta = self.dtype if self.centered else None
        return brief_repr(self, gamma=self.dtype, beta=beta, out_dtype=self.quant or self.dtype)

    def types(self) -> dict[str, str]:
        """The type of each tensor that the problem has."""
        types = {
            "x": self.dtype,
            "residual": self.residual and self.dtype,
            "out": self.out_dtype,
            "residual_out": self.store_residual and self.dtype,
            "mean_out": self.save_stats and self.centered and self.mean_dtype,
            "inv_std_out": self.save_stats and self.inv_std_dtype,
            "y_scale_out": self.quant and self.y_scale_dtype,
        } | {name: getattr(self, name) for name in WEIGHTS}
        return {name: str(dtype) for name, dtype in types.items() if dtype}


@dataclass(frozen=True, repr=False)
class LayerNorm2d(RmsNorm2d):
    __doc__ = RmsNorm2d.__doc__
    centered: ClassVar[bool] = True

    beta: str | bool | None = True


def layouts(problem: RmsNorm2d) -> dict[str, Layout]:
    """Matrices are [groups, rows, n]."""
    groups, rows, n = problem.groups, problem.m // problem.groups, problem.n
    tensors = {}
    for name, dtype in problem.types().items():
        leading, step, apart, aligned = dict(problem.storage).get(name, Storage())
        leading = n * abs(step) if leading is None else leading
        apart = rows * abs(leading) if apart is None else apart
        if name in MATRICES:
            tensors[name] = Layout(dtype, (groups, rows, n), (apart, leading, step), aligned)
        elif name in WEIGHTS:
            tensors[name] = Layout(dtype, (n,), (step,), aligned)
        else:
            tensors[name] = Layout(dtype, (groups, rows), (rows, 1))
    return tensors


def encode(problem: RmsNorm2d) -> Any:
    tensors = layouts(problem)
    values = [problem.m, problem.n, problem.groups, float_bits(problem.eps)]
    for name in (*MATRICES, *WEIGHTS):
        rank = 3 if name in MATRICES else 1
        dtype, shape, strides, aligned = tensors.get(name) or ("", (0,) * rank, (), 0)
        if 0 in shape or problem.m == 0:
            # Nothing is read or written, so whatever strides the framework made up do not count.
            values += [dtype_code(dtype), *(0, 0, 1)[-rank:], VECTOR_BYTES]
        else:
            steps = (step * (extent > 1) for extent, step in zip(shape, strides, strict=True))
            values += [dtype_code(dtype), *steps, aligned]
    return Fields._make(values + [dtype_code(problem.types().get(name)) for name in PER_ROW])
