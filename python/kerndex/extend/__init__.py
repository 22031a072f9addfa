"""What a project's kernels.py builds its ops and epilogues from."""

from kerndex.config import Config, Estimate, Fault, Run
from kerndex.extend.epilogue import Epilogue
from kerndex.extend.simple import SimpleConfig, SimpleOp
from kerndex.formula import Rule, ceil_div, maximum, minimum, round_up, where
from kerndex.keys import Choice, Extents, Flag, Integer, Shape, key
from kerndex.ops.base import Blank, Case, Expected, Layout, Op
from kerndex.pipeline.instruction import MatrixInstruction

__all__ = [
    "Blank",
    "Case",
    "Choice",
    "Config",
    "Epilogue",
    "Estimate",
    "Expected",
    "Extents",
    "Fault",
    "Flag",
    "Integer",
    "Layout",
    "MatrixInstruction",
    "Op",
    "Rule",
    "Run",
    "Shape",
    "SimpleConfig",
    "SimpleOp",
    "ceil_div",
    "key",
    "maximum",
    "minimum",
    "round_up",
    "where",
]
