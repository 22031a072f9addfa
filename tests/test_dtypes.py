import ml_dtypes
import pytest

import kerndex
from kerndex.dtypes import DTYPES
from support.building import run_python


def test_the_table_agrees_with_numpy():
    for dtype in DTYPES.values():
        assert dtype.numpy.name == dtype.numpy_name
        if dtype.name != "bool":
            is_integer = dtype.name.startswith("int")
            facts = (ml_dtypes.iinfo if is_integer else ml_dtypes.finfo)(dtype.numpy)
            assert facts.bits == dtype.bits
            assert dtype.qmax in (None, facts.max)


def test_no_tensor_has_a_4_bit_type():
    with pytest.raises(kerndex.ArgumentError, match=r"dtype must be one of .*, not int4"):
        kerndex.Gemm(8, 8, 32, "int4")


def test_the_command_line_does_not_wait_for_ml_dtypes():
    done = run_python("-c", "import sys, kerndex.cli; assert 'ml_dtypes' not in sys.modules")
    assert done.returncode == 0, done.stderr
