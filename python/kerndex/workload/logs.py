"""Which lines of a log hold a problem, where each starts, and which function parses it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kerndex.workload import aiter, aiter_moe, blas_lines, recording
from kerndex.workload.values import Defaults, Parsed, Parser, parsed


class _Form(NamedTuple):
    # Plain text that each such line has. Searching for it is many times quicker than a pattern.
    hint: str
    start: re.Pattern[str]
    parse: Parser


def _one_call(make: Callable[[str, Defaults], Any]) -> Parser:
    return lambda text, defaults: parsed(text, 1, make, text, defaults)


def _record(text: str, defaults: Defaults) -> Parsed:
    return recording.read_record(text, defaults.note)


ROCBLAS_TRACE = _one_call(blas_lines.rocblas_trace)
_BENCH, _AITER_GEMM = _one_call(blas_lines.bench_command), _one_call(aiter.log_line)
_HOUSEKEEPING = r"(?:[gs]et|create|destroy|query|start|stop|is|status|initialize)(?:_|\b)"
_FORMS = [
    _Form(hint, re.compile(start), parse)
    for hint, start, parse in (
        ("-bench", r"(?:hip|roc)blas(?:lt)?-bench\s+-", _BENCH),
        ("shape ", r"shape (?:is [BM]:|M: ?[0-9]+, N:[^\n]{0,200}? is tuned)", _AITER_GEMM),
        (" solution:", r"(?<=[0-9] )for [Mm]=", _AITER_GEMM),
        (" solidx=", r"(?<=[0-9] )for m=", _AITER_GEMM),
        ("[fused_moe] using ", r"\[fused_moe\] using ", _one_call(aiter_moe.log_line)),
        (
            "TunableOp_",
            r"(?:[A-Z][a-z]{1,12})?Gemm[A-Za-z]{0,20}?TunableOp_",
            _one_call(blas_lines.tunable_op),
        ),
        (
            "function",
            r"(?<!BLAS_PARAMS: - )\{(?=[^{}]*?(?:rocblas_function|function\W+matmul\b))",
            blas_lines.profile_line,
        ),
        ("rocblas_", rf"(?<!,)rocblas_(?!{_HOUSEKEEPING}|internal)\w+,\w", ROCBLAS_TRACE),
        ("[Trace]", r"\[Trace\]\[rocblaslt_matmul\]", _one_call(blas_lines.hipblaslt_trace)),
        (
            recording.MARK,
            rf'(\{{)"{recording.MARK}|^(?!.*\{{"{recording.MARK})[^{{]*(\{{)',
            _record,
        ),
    )
]
# Each form's text has one of these, nearly always as its start. One search for them costs far less
# than trying each form, as long as every branch begins with plain text.
FIRST_WORDS = re.compile(
    r"hipblas(?:lt)?-bench|rocblas[-_]|shape [iM]|for [Mm]=|\[fused_moe|\[Trace|ScaledGemm|Gemm|\{"
)
# Whose line it is, where it is in none of those forms.
_SOURCE = re.compile(
    r"\[(?P<AITER>aiter|AITER|AITER_TRITON|fused_moe)\]"
    r"|(?P<AITER_>(?:GEMM|MOE)\w{0,60}[^=]{0,60}: +\w{1,9}(?:\.shape)?=\()"
    r"|\[(?P<hipBLASLt>HIPBLASLT)\]\[[0-9]+\]\[(?!Api|Info|Hints|Error)"
    r"|\[(?P<cuBLASLt>cublasLt)\]\[[0-9]+\]\[Trace"
    r"|(?P<rocBLAS>rocblas_function|rocblas_internal,)"
    r"|(?P<hipBLASLt_>function\W{1,4}matmul\b)"
    r"|(?P<TunableOp>TunableOp_)"
    r"|^ *(?P<a_bench_command>--(?:ld[a-d]|trans\w+|[a-d]_type|stride_[a-d]|alpha|beta) )"
)
_HINT = re.compile(r"\[[aAfHc]|=\(|function|rocblas_|TunableOp_|--")
# What AITER prints about its builds and tables, and its remarks on a lookup that has its own line.
_AITER_REMARK = re.compile(
    r"import \[|(?:start|finish) build|hipModule|LoadKernel|compile_template_op|merge tuned file"
    r"|type hints mismatch|waiting for baton|NUMA balancing|hipcc|Both CKTile and CK configs"
    r"|\[fused_moe\] (?:duplicate tuned|discarding|no tuned FlyDSL|tuned config found)"
)
_LIKE_A_PROBLEM = re.compile(r"(?i:shape|gemm|moe)|\b[0-9]+\b\D+\b[0-9]+\b|[0-9]x[0-9]")


class Unknown(NamedTuple):
    """A line of AITER or of a BLAS that is in no known form."""

    source: str
    text: str
    may_hold_a_problem: bool


def unknown_form(line: str) -> Unknown | None:
    """Whose `line` it is, if `problems_in` finds none there and it is no known remark."""
    match = _HINT.search(line) and _SOURCE.search(line)
    if not match:
        return None
    source, text = str(match.lastgroup).replace("_", " ").strip(), line[match.start() :].strip()
    if not match["AITER"]:
        return Unknown(source, text, True)
    if _AITER_REMARK.search(text):
        return None
    return Unknown(source, text, bool(_LIKE_A_PROBLEM.search(text)))


def problems_in(line: str) -> list[tuple[int, str, Parser]]:
    """For each problem on the `line`: where it starts, its text, and what parses that.

    Processes that share a log may leave several on one line.
    """
    starts = [
        (match.start(match.lastindex or 0), parse)
        for hint, pattern, parse in _FORMS
        if hint in line
        for match in pattern.finditer(line)
    ]
    if len(starts) <= 1:
        return [(start, line[start:], parse) for start, parse in starts]
    starts.sort(key=lambda found: found[0])
    problems: list[tuple[int, str, Parser]] = []
    for (start, parse), (end, _) in zip(starts, [*starts[1:], (len(line), None)], strict=True):
        text = line[start:end].removesuffix("./").removesuffix("- ")
        if parse is _BENCH and end < len(line) and not blas_lines.is_whole_command(text):
            return [*problems, (start, line[start:], parse)]
        problems.append((start, text, parse))
    return problems
