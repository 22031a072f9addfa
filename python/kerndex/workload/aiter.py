"""GEMMs as AITER names their parts, in its tables and in its server log."""

import re
from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import FLOATS
from kerndex.errors import ArgumentError
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.problems import constructed
from kerndex.scales import MX_SCALES
from kerndex.workload.values import CannotExpress, Defaults, data_type, flag, whole_number

GEMM_COLUMNS = (
    *("m", "n", "k", "dtype", "out_dtype"),
    *("q_dtype_w", "scaleab", "bpreshuffle", "kernelname"),
)
SCALES = {"none": (None, None), "row_column": ("row", "column"), "block": ("block", "block")}
_SHAPE = re.compile(
    r"(?:shape(?: is)?|for) (?:B: ?(?P<batch>[^\s,]+),? )?"
    r"M[:=] ?(?P<m>[^\s,]+),? N[:=] ?(?P<n>[^\s,]+),? K[:=] ?(?P<k>[^\s,]+)",
    re.IGNORECASE,
)
_DETAIL = re.compile(
    r"\b(dtype|otype|bias|scaleAB|bpreshuffle|q_dtype_w)(?:[=:] ?| is )['\"]?([\w.]+)"
)
# A table's name without its folders, or a kernel's.
_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.csv\b|(?<=kernel name is )\w+")
_EIGHT_BIT_NAME = re.compile(r"a8w8|i8gemm|fp8gemm")
_EIGHT_BIT = ("int8", "fp8", "fp8_fnuz")


def log_line(text: str, defaults: Defaults) -> Gemm:
    """The GEMM of a line of the server log, from "shape" or "for" on."""
    shape = _SHAPE.match(text)
    if shape is None:
        raise ArgumentError(f"this line of AITER lacks M, N or K: {text[:100]!a}")
    cells = shape.groupdict() | {name.lower(): value for name, value in _DETAIL.findall(text)}
    cells["out_dtype"] = cells.pop("otype", "")
    more: dict[str, Any] = {"bias": flag("bias", cells.get("bias"))}
    names = _NAME.findall(text)
    # These words stand where other lines name a table.
    if "in CKGEMM or asmGEMM" in text:
        names.append("a4w4")
    elif "in ASMGEMM" in text:
        names.append("asm_a8w8")
    elif "in CKGEMM" in text:
        names.append("a8w8_batched" if shape["batch"] else "a8w8")
    if shape["batch"]:
        more["batch"] = whole_number("B", shape["batch"])
    return gemm_of(cells, more, defaults, " ".join(names))


def _implied(names: str, defaults: Defaults) -> tuple[str | None, str | None]:
    """The input type and the scales that the names of a table and of a kernel imply."""
    if "mxscale" in names:
        defaults.note("mxscale's e8m0 scales, one for each block of 128, are read as f32")
    if not _EIGHT_BIT_NAME.search(names):
        return "bf16" if re.search("bf16_((un)?tuned_)?batched", names) else None, None
    if "blockscale" in names:
        return defaults.fp8, "block"
    # AITER has these kernels only for int8. Its others take int8 or fp8.
    is_int8 = any(word in names for word in ("batched", "asm_a8w8", "i8gemm"))
    return "int8" if is_int8 else None, "row_column"


def _types(
    cells: Mapping[str, str], defaults: Defaults, names: str
) -> tuple[str, str | None, str | None]:
    """The input type, the output type and the scales: by the cells, the names, then `defaults`."""
    given, quantized, out_dtype = (
        data_type(cells[name]) if cells.get(name) else None
        for name in ("dtype", "q_dtype_w", "out_dtype")
    )
    implied, scales = _implied(names, defaults)
    dtype = quantized or given or implied
    if not quantized and not scales:
        return dtype or defaults.input_type(None), out_dtype or defaults.out_dtype, defaults.scales
    if dtype is None and defaults.dtype not in _EIGHT_BIT:
        raise ArgumentError(
            f"an a8w8 GEMM may be int8 or fp8; give --dtype int8 or --dtype {defaults.fp8}"
        )
    # Beside a quantised type, a wider one is the model's, and so the output's.
    out_dtype = out_dtype or _if_float(given) or defaults.out_dtype or _if_float(defaults.dtype)
    return dtype or defaults.input_type(None), out_dtype, scales or defaults.scales or "row_column"


def _plain(cells: Mapping[str, str], defaults: Defaults, names: str) -> dict[str, Any]:
    """Gemm's arguments for operands of 8 bits or more."""
    dtype, out_dtype, scales = _types(cells, defaults, names)
    arguments: dict[str, Any] = {"dtype": dtype, "out_dtype": out_dtype}
    if flag("bpreshuffle", cells.get("bpreshuffle") or str("bpreshuf" in names)):
        arguments["shuffled"] = True
    if scales and dtype not in FLOATS:
        arguments["a_scale"], arguments["b_scale"] = SCALES[scales]
    elif flag("scaleAB", cells.get("scaleab")):
        arguments["a_scale"] = arguments["b_scale"] = "tensor"
    return arguments


def _mxfp4(
    extents: Mapping[str, int], cells: Mapping[str, str], defaults: Defaults
) -> dict[str, Any]:
    """Gemm's arguments for fp4 on both sides, with the weights as pack_weight leaves them."""
    if extents["k"] % MX_SCALES.depth:
        raise CannotExpress(f"an MXFP4 GEMM's K must be a multiple of {MX_SCALES.depth}")
    out_dtype = data_type(cells["out_dtype"]) if cells.get("out_dtype") else defaults.out_dtype
    return {
        **dict.fromkeys(("dtype", "packed"), "fp4"),
        "out_dtype": out_dtype or _if_float(defaults.dtype),
        "a_scale": "mx",
        "group_size": MX_SCALES.depth,
        "shuffled": extents["n"] % GROUP_ROWS == 0,
    }


def _if_float(dtype: str | None) -> str | None:
    return dtype if dtype in FLOATS else None


def gemm_of(
    cells: Mapping[str, str], more: Mapping[str, Any], defaults: Defaults, names: str
) -> Gemm:
    """The GEMM of the GEMM_COLUMNS in `cells`, with `more` of Gemm's own arguments.

    `names` has the names of the table and of the kernel, which tell what the cells leave out.
    `defaults` holds for the rest.
    """
    arguments: dict[str, Any] = {
        name: whole_number(name.upper(), cells.get(name, "")) for name in "mnk"
    }
    names = f"{names} {cells.get('kernelname', '')}".lower()
    # A row that gives a wide input type is no quantised GEMM, whatever its file is called.
    if cells.get("dtype") and not cells.get("q_dtype_w") and _if_float(data_type(cells["dtype"])):
        names = ""
    if "a4w4" in names or "f4gemm" in names:
        arguments |= _mxfp4(arguments, cells, defaults)
    else:
        arguments |= _plain(cells, defaults, names)
    problem: Gemm = constructed(Gemm, {**arguments, **more}, "a gemm")
    if arguments["out_dtype"] is None and problem.dtype not in FLOATS:
        defaults.note(
            f"{problem.dtype} is taken to give {problem.out_dtype}; --out-dtype names another "
            "output type"
        )
    return problem
