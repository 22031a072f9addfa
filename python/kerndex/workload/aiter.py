"""GEMMs as AITER names their parts, in its tables and in its server log."""

import re
from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import FLOATS
from kerndex.errors import ArgumentError
from kerndex.ops.gemm.problem import Gemm
from kerndex.problems import constructed
from kerndex.workload.values import Assumed, CannotExpress, data_type, flag, whole_number

GEMM_COLUMNS = ("m", "n", "k", "dtype", "out_dtype", "q_dtype_w", "scaleab", "bpreshuffle")
SCALES = {"none": (None, None), "row_column": ("row", "column"), "block": ("block", "block")}
_SHAPE = re.compile(r"shape is M: ?(\S+?),? N: ?(\S+?),? K: ?([^\s,]+)")
_DETAIL = re.compile(r"\b(dtype|otype|bias|scaleAB|bpreshuffle|q_dtype_w)[=:] ?['\"]?([\w.]+)")


def log_line(text: str, assumed: Assumed) -> Gemm:
    """A line of the server log, from "shape is" on."""
    shape = _SHAPE.match(text)
    if shape is None:
        raise ArgumentError(f"this lacks M, N or K: {text[:100]!a}")
    cells = dict(zip("mnk", shape.groups(), strict=True))
    cells |= {name.lower(): value for name, value in _DETAIL.findall(text)}
    cells["out_dtype"] = cells.pop("otype", "")
    # Where the line does not say so, the name of the table that it looked in does.
    if "_bpreshuffle_" in text:
        cells["bpreshuffle"] = "true"
    if "a4w4_" in text:
        raise CannotExpress("kerndex has no 4-bit type")
    scales = "block" if "_blockscale_" in text else "row_column" if "a8w8_" in text else None
    return gemm_of(cells, {"bias": flag("bias", cells.get("bias"))}, assumed, scales)


def gemm_of(
    cells: Mapping[str, str], more: Mapping[str, Any], assumed: Assumed, scales: str | None = None
) -> Gemm:
    """The GEMM of a row's GEMM_COLUMNS, with `more` of Gemm's own arguments."""
    arguments: dict[str, Any] = {
        name: whole_number(name.upper(), cells.get(name, "")) for name in "mnk"
    }
    spelled_out, scales = cells.get("out_dtype"), scales or assumed.scales
    out_dtype = assumed.out_dtype
    if cells.get("q_dtype_w"):
        # Beside a quantised type, AITER's dtype is the output's.
        dtype, scales = data_type(cells["q_dtype_w"]), scales or "row_column"
        spelled_out = spelled_out or cells.get("dtype")
        out_dtype = out_dtype or (assumed.dtype if assumed.dtype in FLOATS else None)
    else:
        dtype = assumed.input_type(cells.get("dtype"))
    out_dtype = data_type(spelled_out) if spelled_out else out_dtype
    if flag("bpreshuffle", cells.get("bpreshuffle")):
        raise CannotExpress(
            "B is pre-shuffled for AITER's kernels, and kerndex's gemm reads a plain B"
        )
    if scales and dtype not in FLOATS:
        arguments["a_scale"], arguments["b_scale"] = SCALES[scales]
    elif flag("scaleAB", cells.get("scaleab")):
        arguments["a_scale"] = arguments["b_scale"] = "tensor"
    arguments |= {"dtype": dtype, "out_dtype": out_dtype, **more}
    problem: Gemm = constructed(Gemm, arguments, "a gemm")
    if out_dtype is None and dtype not in FLOATS:
        assumed.note(
            f"{dtype} is taken to give {problem.out_dtype}; --out-dtype names another output type"
        )
    return problem
