"""What MXFP4 and MXFP8 inputs ask of a problem: an e8m0 scale for each 32 of K, on both sides."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, Array
from kerndex.formula import Number
from kerndex.pipeline.packing import RUN, nibbles, row_checks
from kerndex.signature import Layout, given, provided


def infer_microscales(values: dict[str, Any], tensors: Mapping[str, Layout]) -> None:
    """Sets the `values` that e8m0 scales among a call's `tensors` show."""
    for name in ("a_scale", "b_scale"):
        if name in tensors and tensors[name].dtype == "e8m0":
            values[name] = "mx"
    if values.get("a_scale") == "mx" and values["dtype"] == "int8":
        values |= {"dtype": "fp4", "k": 2 * values["k"]}


def microscaling_checks(p: Any) -> Iterator[tuple[Number, str]]:
    """What must hold for the fp4 input and the e8m0 scales of the problem `p` to make sense."""
    is_mx = p.a_scale == "mx"
    yield (p.dtype == "fp4") <= is_mx, "an fp4 a is int8 pairs, with an a_scale of e8m0, by mx"
    yield (p.b_scale == "mx") <= is_mx, "a b_scale by mx needs an a_scale by mx, in e8m0"
    if is_mx is False:
        return
    b = p.tensor("b")
    is_mxfp4 = (p.packed == "fp4") & (p.group_size == RUN) & (given(p.b_scale) == 0)
    conditions = {
        "they must be e8m0": given(p.a_scale_dtype) + given(p.b_scale_dtype) == 0,
        f"a must be fp4 or fp8, not {p.dtype}": (p.dtype == "fp4") | (p.dtype == "fp8"),
        f"b must be packed fp4 in groups of {RUN}, or fp8 with such scales": is_mxfp4
        | (b.dtype == "fp8") & (p.b_scale == "mx"),
        f"K must be a multiple of {RUN}, not {p.k}": p.k % RUN == 0,
        "there can be no k_order, a_op or b_op": p.has_operand_ops + p.k_order == 0,
    }
    yield from provided(is_mx, "with scales by mx", conditions)
    yield from row_checks("a", p.tensor("a"), is_mx)
    yield from row_checks("b.T", b.transposed(), is_mx)


def unpaired(pairs: Array) -> Array:
    """The fp4 values of int8 `pairs`, in float64."""
    return (
        nibbles(pairs.astype(np.int8).view(np.uint8)).view(DTYPES["fp4"].numpy).astype(np.float64)
    )
