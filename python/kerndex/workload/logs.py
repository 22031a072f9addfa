"""Which lines of a log state a problem, and in which format."""

import re
from collections.abc import Callable
from typing import Any

from kerndex.workload import aiter, blas, recording
from kerndex.workload.values import Assumed, Reading, Stated, stated

_COMMAND = re.compile(r"(?:hipblaslt|rocblas)-bench\s+-")
_TUNABLE_OP = re.compile(r"(?<![A-Za-z])[A-Za-z]{0,20}?Gemm[A-Za-z]{0,20}?TunableOp_")


def _once_a_line(make: Callable[[str, Assumed], Any]) -> Reading:
    return lambda text, assumed: stated(text, 1, make, text, assumed)


def _record(text: str, assumed: Assumed) -> Stated:
    return recording.read_record(text)


_BENCH_COMMAND, _AITER_LINE, _TUNABLE_LINE = map(
    _once_a_line, (blas.bench_command, aiter.log_line, blas.tunable_op)
)


def statement_in(line: str) -> tuple[int, Reading] | None:
    """Where the line starts to state a problem, and what reads it from there.

    Plain searches come first, since they are many times quicker than patterns.
    """
    if "-bench" in line and (match := _COMMAND.search(line)):
        return match.start(), _BENCH_COMMAND
    if "shape is M:" in line:
        return line.index("shape is M:"), _AITER_LINE
    if "TunableOp_" in line and (match := _TUNABLE_OP.search(line)):
        return match.start(), _TUNABLE_LINE
    if recording.MARK in line and "{" in line:
        return line.index("{"), _record
    return None
