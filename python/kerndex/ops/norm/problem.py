"""The signatures of rmsnorm2d and layernorm2d."""

from dataclasses import replace
from typing import Any, NamedTuple

from kerndex.dtypes import FLOATS
from kerndex.formula import Number, where
from kerndex.pipeline.quantization import EIGHT_BIT, is_by_block, scales_output, span_option
from kerndex.signature import DataType, Extent, In, Layout, Out, Problem, Scalar, Storage, Switch
from kerndex.signature.checks import Checks, needs
from kerndex.signature.parameters import Stride
from kerndex.signature.storage import StorageMap
from kerndex.signature.symbols import given, otherwise

# The tensors, by what they have: an element for each of x's, for each column, or for each row.
MATRICES = ("x", "residual", "out", "residual_out")
ALL_MATRICES = (*MATRICES, "unquantized_out")
WEIGHTS = ("gamma", "beta", "x_bias", "smooth_scale")
PER_ROW = ("mean_out", "inv_std_out", "y_scale_out")

_STORAGE = StorageMap(
    "For any tensor by its name: the strides ld, inc and group_stride, and align in bytes.",
    ("ld", "inc", "group_stride", "align"),
)
_MATRIX = Storage(
    ("group_stride", "ld", "inc"),
    ("group_stride_{}", "ld_{}", "inc_{}"),
    ("group_stride", "row_stride", "step"),
    within=_STORAGE,
    unused=(0, 0, 1),
)
_X = replace(_MATRIX, words=("group_stride_x", "ldx", "inc_x"))
_Y = replace(_MATRIX, words=("group_stride_y", "ldy", "inc_y"), align="align_y")
_DENSE = Storage(align=None)
_WEIGHT = Storage(("inc",), ("inc_{}",), ("step",), within=_STORAGE, unused=(1,))
_LATER = replace(_MATRIX, zero_if_absent=True)
_SCALES = replace(_MATRIX, align=None, nested=False, unused=None, rotates=True)
_ROWS = "*groups *rows n"
_SPAN = span_option()
_RESIDUAL = DataType("The residual's type, if not x's.", FLOATS, like=lambda p: p.dtype)
_SAVE_STATS = Switch("Whether to give inv_std too, and for layernorm2d the mean.")
_MEAN_DTYPE = DataType("The type of mean_out.", FLOATS, "f32")


def _weight(doc: str, default: bool | None = None, true: Any = lambda p: p.dtype) -> In:
    return In("n", DataType("", FLOATS, default, true=true), doc, optional=True, strides=_WEIGHT)


def _per_row(dtype: DataType, doc: str, when: Any) -> Out:
    return Out("*groups *rows", dtype, doc, when=when, strides=_DENSE)


class NormResult(NamedTuple):
    """What was not asked for is None."""

    y: Any
    residual: Any
    mean: Any
    inv_std: Any
    y_scale: Any


def _result(y: Any, residual: Any, mean: Any, inv_std: Any, y_scale: Any, scale: Any) -> Any:
    return NormResult(y, residual, mean, inv_std, y_scale if scale is None else scale)


class RmsNorm2d(Problem):
    """Divides each row of x + x_bias + residual by its root mean square, and scales it by gamma.

    A call returns a NormResult.
    """

    m = Extent("The number of rows.")
    n = Extent("The length of a row.")
    dtype = DataType("The type of x.", FLOATS)
    eps = Scalar("Added to the mean square, or the variance, before its root.", 1e-5, least=0)
    x = In(_ROWS, dtype, "The rows.", strides=_X)
    gamma = _weight("Multiplies each normalised row.", True)
    beta = _weight("For layernorm2d only.")
    x_bias = _weight("Added to each row of x.")
    residual = In(_ROWS, _RESIDUAL, "Added to x.", optional=True, strides=_MATRIX)
    store_residual = Switch("Whether to give x + x_bias + residual too.")
    quant = DataType("Quantises each row to this.", EIGHT_BIT, None, true="int8", option=True)
    smooth_scale = _weight("Multiplies each row before it is quantised.", true="f32")
    save_stats = _SAVE_STATS
    out_dtype = DataType(
        "The type of y. By default quant, or x's.",
        default=lambda p: otherwise(p.quant, p.dtype),
        option=True,
    )
    mean_dtype = _MEAN_DTYPE
    inv_std_dtype = DataType("The type of inv_std_out.", FLOATS, "f32")
    y_scale_dtype = DataType("The type of y_scale_out.", FLOATS, "f32")
    out = Out(_ROWS, out_dtype, "y. It may be x or residual.", strides=_Y, may_be=MATRICES[:2])
    residual_out = Out(
        _ROWS,
        _RESIDUAL,
        "Takes x + x_bias + residual. It may be x or residual.",
        strides=_MATRIX,
        when=store_residual,
        may_be=MATRICES[:2],
    )
    mean_out = _per_row(mean_dtype, "For layernorm2d only.", lambda p: False)
    inv_std_out = _per_row(inv_std_dtype, "Takes each row's inverse root.", save_stats)
    y_scale_out = scales_output(
        _SPAN, lambda p: given(p.quant) > given(p.scale), "*groups *rows", y_scale_dtype, _SCALES
    )
    ldx = Stride("The row stride of x.", None)
    ldy = Stride("The row stride of y.", None)
    groups = Extent("The rows come in this many equal groups, with a stride between.", 1, least=1)
    residual_dtype, span = _RESIDUAL, _SPAN
    gamma_offset = Scalar("Added to gamma, in f32. Gemma's is 1.", 0)
    scale = In(
        "1? 1?", FLOATS, "A static scale for quant.", optional=True, strides=_DENSE, number=True
    )
    unquantized_out = Out(
        _ROWS, dtype, "Takes y unquantised.", optional=True, strides=_LATER, may_be=["x"]
    )
    storage = _STORAGE

    centered = False
    positional = "x gamma eps"
    returns = staticmethod(_result)
    returned = "out residual_out mean_out inv_std_out y_scale_out scale"
    field_order = (
        *("m", "n", "groups", "eps_bits"),
        *(f"{name}_{own}" for name in MATRICES for own in ("type", *_MATRIX.suffixes, "alignment")),
        *(f"{name}_{own}" for name in WEIGHTS for own in ("type", "step", "alignment")),
        *(f"{name}_type" for name in PER_ROW),
        *("residual_dtype", "gamma_offset_bits", "span", "scale_type"),
        *_SCALES.field_names("y_scale_out"),
        *(f"unquantized_out_{own}" for own in ("type", *_MATRIX.suffixes, "alignment")),
    )

    @property
    def rows(self) -> Number:
        return self.m // self.groups

    @property
    def is_empty(self) -> Number:
        return self.m == 0

    def checks(self) -> Checks:
        yield self.m % self.groups == 0, f"{self.groups} groups do not divide m = {self.m}"
        yield given(self.beta) <= self.centered, "rmsnorm2d has no beta"
        yield self.store_residual <= self.residual, "a residual_out needs a residual"
        yield from needs(self, "gamma", "gamma_offset")
        yield from needs(self, "quant", "smooth_scale", "scale", "span", "unquantized_out")
        yield (
            where(given(self.scale), is_by_block(self) == 0, self.span != "tensor"),
            "a static scale spans the tensor, and any other a row, or 128 or 32 columns",
        )
        yield (
            otherwise(self.quant, self.out_dtype) == self.out_dtype,
            f"quant is {self.quant}, but out is {self.out_dtype}",
        )

    def normalize(self) -> dict[str, Any]:
        return {"span": where(given(self.scale), "row", self.span)}

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        values["m"] = values["groups"] * values["rows"]


class LayerNorm2d(RmsNorm2d):
    """Brings each row of x + x_bias + residual to mean 0 and variance 1. gamma and beta follow.

    A call returns a NormResult.
    """

    beta = _weight("Added to each row after gamma.", True)
    mean_out = _per_row(_MEAN_DTYPE, "Takes each row's mean.", _SAVE_STATS)

    centered = True
    positional = "x gamma beta eps"
