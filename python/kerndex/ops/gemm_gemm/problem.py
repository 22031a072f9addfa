"""The signature of gemm_gemm."""

from kerndex.dtypes import FLOATS
from kerndex.ops.gemm_gemm.config import DIMENSIONS, LAYOUTS
from kerndex.pipeline.options import ActivationOption
from kerndex.signature import BLAS, DataType, Extent, In, Layouts, Out, Problem, Storage

_BIAS = Storage(("row", "column"), (None, "inc_{}"), ("row_stride", "stride"), align=None)


class GemmGemm(Problem):
    """C = activation(A @ B0 + bias) @ B1, with the first product kept on chip."""

    m = Extent("The rows of A and C.")
    n = Extent("The columns of B0, and the rows of B1.")
    k = Extent("The columns of A, and the rows of B0.")
    o = Extent("The columns of B1 and C.")
    dtype = DataType("The type of A, B0 and B1.", FLOATS)
    layout = Layouts("A letter each for A, B0, B1 and C: r or c.", LAYOUTS, LAYOUTS[0])
    batch = Extent("How many such chains there are.", 1)
    out_dtype = DataType("The type of C. By default A's.", FLOATS, lambda p: p.dtype, option=True)
    a = In("batch? m k", dtype, "The left matrix.", strides=BLAS)
    b0 = In("batch? k n", dtype, "The first weights.", strides=layout.letter(1))
    b1 = In("batch? n o", dtype, "The second weights.", strides=layout.letter(2))
    bias = In(
        "1? n",
        DataType(legal=FLOATS, true=lambda p: p.dtype),
        "Added to each row of the first product.",
        optional=True,
        strides=_BIAS,
    )
    activation = ActivationOption("the first product")
    out = Out("batch? m o", out_dtype, "C.", strides=BLAS, label="c")

    field_order = (
        *("m", "n", "k", "o", "batch", "a_type", "c_type", "b0_layout", "b1_layout"),
        *(f"{name}_{own}" for name in DIMENSIONS for own in (*BLAS.suffixes, "alignment")),
        *("bias_type", "bias_stride", "activation", "newer_activation"),
    )

    def letter(self, name: str) -> str:
        return str(self.layout[list(DIMENSIONS).index(name)])
