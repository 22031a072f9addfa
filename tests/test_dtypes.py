from kerndex.dtypes import DTYPES
from support.building import run_python


def test_the_table_agrees_with_numpy():
    for dtype in DTYPES.values():
        assert (dtype.numpy.name, 8 * dtype.numpy.itemsize) == (dtype.numpy_name, dtype.bits)


def test_the_command_line_does_not_wait_for_ml_dtypes():
    done = run_python("-c", "import sys, kerndex.cli; assert 'ml_dtypes' not in sys.modules")
    assert done.returncode == 0, done.stderr
