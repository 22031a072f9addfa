"""What a project's kernels.py builds its ops and epilogues from."""

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.dtypes import FLOATS
from kerndex.extend.epilogue import Epilogue
from kerndex.formula import Rule, ceil_div, maximum, minimum, round_up, where
from kerndex.keys import Choice, Extents, Flag, Integer, Shape, key
from kerndex.ops.base import Case, Expected, Op, Order
from kerndex.ops.simple import SimpleConfig, SimpleOp
from kerndex.pipeline.instruction import MatrixInstruction
from kerndex.signature import (
    DataType,
    Extent,
    In,
    InOut,
    Layout,
    Option,
    Out,
    Problem,
    Scalar,
    Switch,
    given,
)

__all__ = [
    "FLOATS",
    "Case",
    "Choice",
    "Config",
    "DataType",
    "Epilogue",
    "Estimate",
    "Expected",
    "Extent",
    "Extents",
    "Fault",
    "Flag",
    "In",
    "InOut",
    "Integer",
    "Layout",
    "MatrixInstruction",
    "Op",
    "Option",
    "Order",
    "Out",
    "Problem",
    "Rule",
    "Run",
    "Scalar",
    "Shape",
    "SimpleConfig",
    "SimpleOp",
    "Switch",
    "ceil_div",
    "given",
    "key",
    "maximum",
    "minimum",
    "round_up",
    "where",
]
