"""An op's tensors, extents, types and options, declared once.

    class Axpy(Problem):
        dtype = DataType("The type of x and y.", FLOATS)
        alpha = Scalar("The factor.", 1.0)
        x = In("n", dtype, "What is scaled.")
        y = InOut("n", dtype, "What it is added to.")

From such a class come the op's problem (`problem.py`), its integer fields (`signature.py`), the
checks and outputs of a call (`inference.py`), the library's method (`method.py`), and the program
by which C reads a problem's words (`words.py`).
"""

from kerndex.signature.checks import Checks, needs, provided
from kerndex.signature.layout import Blank, Layout, dense_strides
from kerndex.signature.parameters import DataType, Extent, Layouts, Option, Scalar, Switch
from kerndex.signature.problem import Problem, replace
from kerndex.signature.signature import Signature
from kerndex.signature.storage import BLAS, Storage
from kerndex.signature.symbols import given
from kerndex.signature.tensors import In, InOut, Out

__all__ = [
    "BLAS",
    "Blank",
    "Checks",
    "DataType",
    "Extent",
    "In",
    "InOut",
    "Layout",
    "Layouts",
    "Option",
    "Out",
    "Problem",
    "Scalar",
    "Signature",
    "Storage",
    "Switch",
    "dense_strides",
    "given",
    "needs",
    "provided",
    "replace",
]
