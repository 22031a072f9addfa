"""Ops that take their methods from their package's modules."""

import importlib
import inspect
import sys

import pytest

from kerndex.ops import known_ops
from kerndex.ops.base import Op
from kerndex.ops.package import METHODS, PackageOp
from support.building import written

OP = """\
from kerndex.ops.gemm_gemm import GemmGemm, GemmGemmConfig
from kerndex.ops.package import PackageOp

class Twice(PackageOp[GemmGemmConfig, GemmGemm]):
    pass
"""


def test_each_function_takes_what_the_method_that_it_stands_for_does():
    ops = [op for op in known_ops().values() if isinstance(op, PackageOp)]
    assert ops
    for name in METHODS:
        _, *arguments = inspect.signature(getattr(Op, name)).parameters
        for op in ops:
            inspect.signature(getattr(op, name)).bind(*arguments)


def test_a_function_that_two_modules_define_is_refused(tmp_path, monkeypatch):
    (package := tmp_path / "twice").mkdir()
    written(package / "__init__.py", OP)
    for module in ("one", "other"):
        written(package / f"{module}.py", "def faults(c): ...")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TypeError, match="two modules of twice define faults"):
        importlib.import_module("twice")
    del sys.modules["twice.one"], sys.modules["twice.other"]
