"""A mixture of experts in AITER's tables and in its server log."""

import re
from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import FLOATS
from kerndex.errors import ArgumentError, unknown
from kerndex.ops.fused_moe.problem import FusedMoe
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.workload.values import CannotExpress, Defaults, data_type, flag, whole_number

# In the order of FusedMoe's arguments.
EXTENTS = ("token", "model_dim", "inter_dim", "expert", "topk")
COLUMNS = (
    *EXTENTS,
    "act_type",
    "dtype",
    "q_dtype_a",
    "q_dtype_w",
    "q_type",
    "use_g1u1",
    "doweight_stage1",
)
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "no": "none", "swiglu": SWIGLU_OAI}
_SCALES = {
    "no": "none",
    "per_tensor": "tensor",
    "per_token": "row",
    "per_1x128": "block",
    "per_128x128": "block",
    "per_1x32": "group",
}
# A member of an enum, as str or repr prints it: QuantType.No, or <QuantType.No: 0>.
_MEMBER = re.compile(
    r"<?(?:\w+\.)*?(?:ActivationType|QuantType)\.(\w+)(?:: -?[0-9]+>)?", re.IGNORECASE
)
_KEY = re.compile(r" for \(([^()]*)\)")


def _member(name: str, text: str, meanings: Mapping[str, str]) -> str:
    member = _MEMBER.fullmatch(text)
    word = (member[1] if member else text).lower()
    # A name with its enum is AITER's own, perhaps a new one. A bare name may be a typing mistake.
    if word not in meanings and not member:
        raise ArgumentError(unknown(name, text, meanings))
    if (meaning := meanings.get(word)) is None:
        raise CannotExpress(f"fused_moe has nothing like the {name} {ascii(word[:40])[1:-1]}")
    return meaning


def log_line(text: str, defaults: Defaults) -> FusedMoe:
    """The problem in the `text` of a "[fused_moe] using ... for (...)" line."""
    key = _KEY.search(text)
    values = [value.strip(" '\"") for value in key[1].split(",")] if key else []
    # Later versions put the compute units first, and then the card before those.
    extra = len(values) - len(COLUMNS)
    if not 0 <= extra <= 2 or (extra == 2 and not values[0].startswith("gfx")):
        raise ArgumentError(f"a [fused_moe] line should end with ({', '.join(COLUMNS)})")
    defaults.note("AITER logs a fused_moe's tokens rounded, mostly up to a power of two")
    return moe_of(dict(zip(COLUMNS, values[extra:], strict=True)), defaults)


def moe_of(cells: Mapping[str, str], defaults: Defaults) -> FusedMoe:
    """The problem of the COLUMNS in `cells`, with the type of `defaults` if they have none."""
    if cells.get("topk") == "-1":
        raise CannotExpress("a topk of -1, AITER's mark of expert parallelism, stands for any topk")
    tokens, hidden, intermediate, experts, topk = (
        whole_number(name, cells.get(name, "")) for name in EXTENTS
    )
    activation = _member("act_type", cells.get("act_type", "silu"), _ACTIVATIONS)
    scales = _member("q_type", cells.get("q_type", "no"), _SCALES)
    # AITER's dtype is that of the model, and so of the output. Its kernels get x quantised.
    out_dtype = defaults.input_type(cells.get("dtype"))
    dtype, weights = (
        data_type(cells.get(name, out_dtype), scales == "group")
        for name in ("q_dtype_a", "q_dtype_w")
    )
    arguments: dict[str, Any] = {
        "gate_only": not flag("use_g1u1", cells.get("use_g1u1", "1")),
        "apply_router_weight_on_input": flag("doweight_stage1", cells.get("doweight_stage1")),
    }
    if scales == "group":
        if dtype not in FLOATS:
            defaults.note(
                "per_1x32 is read with the same weights, but with tokens and an intermediate that "
                "stay in the model's type, where AITER quantises them"
            )
        arguments |= {"packed": weights, "group_size": 32}
        dtype, weights = out_dtype, "int32"
    elif scales != "none":
        arguments |= {"a_scale": dtype not in FLOATS, "g_scale": True, "d_scale": True}
    if scales == "tensor":
        defaults.note(
            "per_Tensor is read as per_Token: a tensor's scale is repeated for each row, and "
            "each row of the intermediate gets its own"
        )
    try:
        return FusedMoe(
            tokens,
            hidden,
            intermediate,
            experts,
            topk,
            dtype,
            weights,
            weights,
            out_dtype,
            activation,
            block_scales=scales == "block",
            **arguments,
        )
    except ArgumentError as error:
        raise CannotExpress(str(error)) from None
