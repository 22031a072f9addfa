"""One row of CK's template arguments as a manifest entry."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kerndex.dtypes import elements_in
from kerndex.errors import ArgumentError
from kerndex.keys import Params
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.access import full_vector
from kerndex.pipeline.block_gemm import operand_type
from kerndex.targets import Target

_XDL_WAVE_SIZE = 64


def _transfer(name: str) -> str:
    """Of the seven arguments for an operand's copy, only the vector width carries over."""
    return f"_ _ _ _ {name}_vector _ _"


class _DeviceOp(NamedTuple):
    op: str
    # Our names for its template parameters, in order. Optional ones follow those.
    parameters: str


_WAVES = "m_xdl n_xdl m_repeats n_repeats"
_TRANSFERS = f"{_transfer('a')} {_transfer('b')}"
_SHUFFLE = "_ _ _ c_vector"
_GROUPED = _DeviceOp(
    "grouped_gemm",
    "a_layout b_layout ds_layout c_layout a b acc _ ds c a_op b_op c_op specialization _ "
    f"threads m n k _ _ {_WAVES} {_TRANSFERS} {_SHUFFLE}",
)
_DEVICE_OPS = {
    "DeviceGemm_Xdl_CShuffleV3": _DeviceOp(
        "gemm",
        "a_layout b_layout c_layout a b c acc _ a_op b_op c_op specialization "
        f"threads m n k _ _ {_WAVES} {_TRANSFERS} {_SHUFFLE}",
    ),
    "DeviceGroupedGemm_Xdl": _GROUPED,
    "DeviceGroupedGemmXdlSplitKCShuffle": _GROUPED,
    "DeviceGroupedGemmMultipleDSplitKXdlCShuffleTwoStage": _GROUPED,
    "DeviceBatchedGemmGemm_Xdl_CShuffle": _DeviceOp(
        "gemm_gemm",
        "a_layout b0_layout b1_layout c_layout a b0 b1 c acc _ a_op b0_op acc_op b1_op c_op "
        f"specialization _ threads m n k o _ _ _ _ {_WAVES} _ "
        f"{_transfer('a')} {_transfer('b0')} {_transfer('b1')} {_SHUFFLE}",
    ),
}
# Each has CK's own names, and the aliases that its lists take from a header.
_LAYOUTS = {"RowMajor": "r", "Row": "r", "ColumnMajor": "c", "Col": "c"}
_TYPES = {
    **dict.fromkeys(("half_t", "F16"), "f16"),
    **dict.fromkeys(("bhalf_t", "BF16"), "bf16"),
    **dict.fromkeys(("float", "F32"), "f32"),
    **dict.fromkeys(("int8_t", "I8"), "int8"),
    **dict.fromkeys(("int32_t", "I32"), "int32"),
    "f8_ocp_t": "fp8",
    "f8_fnuz_t": "fp8_fnuz",
}
_OWN_FP8 = ("f8_t", "F8")
_OTHER_TYPE = re.compile(r"\w+_t|TF32|BF8")
_OPERAND_OPS = {"PassThrough": "pass_through", "Scale": "scale", "Relu": "relu"}
# An instance takes its activation at run time.
_ACTIVATION = re.compile(r"(?:FastGelu|Gelu|Relu|Silu)$")
_EPILOGUES = {
    **dict.fromkeys(("", "PassThrough"), "bias_activation"),
    **dict.fromkeys(("Add", "AddAdd"), "add"),
    **dict.fromkeys(("Multiply", "MultiplyMultiply"), "multiply"),
    "Scale": "scale",
    "Bilinear": "bilinear",
}


class Entry(NamedTuple):
    """An entry of `op` for one target, in two parts: what it computes, and its block."""

    op: str
    signature: Params
    block: Params
    specialization: str


def entry_of(device_op: str, arguments: Sequence[str], target: Target) -> Entry:
    """The entry for `target` of a row of `device_op` with these `arguments`.

    Raises ArgumentError for what has no equivalent. The manifest's own checks find the rest.
    """
    if device_op not in _DEVICE_OPS:
        raise ArgumentError(f"{device_op[:80]} is not one of {', '.join(_DEVICE_OPS)}")
    op, names = _DEVICE_OPS[device_op].op, _DEVICE_OPS[device_op].parameters.split()
    if not all(arguments):
        raise ArgumentError("this row lacks its closing >")
    if len(arguments) < len(names):
        raise ArgumentError(f"{device_op} has {len(names)} arguments, and this {len(arguments)}")
    row = dict(zip(names, arguments, strict=False))
    matrices = [name for name in ("a", "b", "b0", "b1", "c") if name in row]
    dtypes = {name: _type(row[name], target) for name in (*matrices, "acc")}
    multiplied = operand_type(dtypes["a"], dtypes[matrices[1]])
    _refuse_options(arguments[len(names) :], multiplied, target)
    layouts = "".join(_one_of("layout", row[f"{name}_layout"], _LAYOUTS) for name in matrices)
    signature = {"targets": target.name, "dtypes": dtypes, "layouts": layouts}
    # A vector is 16 bytes at most, once it is widened. A narrower one takes every problem that the
    # wider one does.
    most = dict.fromkeys(matrices, full_vector(multiplied)) | {"c": full_vector(dtypes["c"])}
    vector = {name: min(_number(row[f"{name}_vector"]), most[name]) for name in matrices}
    if layouts[-1] == "c":
        vector["c"] = 1
    block = _block(row, multiplied, target) | {"vector": vector}
    specialization = row["specialization"].removeprefix("Gemm")
    return Entry(op, signature | _fusions(op, row, target), block, specialization)


def _one_of(what: str, name: str, known: Mapping[str, str]) -> str:
    if name not in known:
        raise ArgumentError(f"kerndex has no {what} like {name[:40]!a}")
    return known[name]


def own_fp8(target: Target) -> str:
    """CK's plain fp8 is the kind that the `target` multiplies."""
    return "fp8_fnuz" if "fp8_fnuz" in target.instructions else "fp8"


def _type(name: str, target: Target) -> str:
    return own_fp8(target) if name in _OWN_FP8 else _one_of("data type", name, _TYPES)


def _number(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ArgumentError(f"{text[:40]!a} stands where a positive number should")
    return int(text)


def _refuse_options(options: Sequence[str], dtype: str, target: Target) -> None:
    """Schedulers and pipeline versions change only the speed. These would change the result."""
    for option in options:
        if option == "true":
            raise ArgumentError("kerndex has none of the options that this row turns on")
        is_type = option in (*_TYPES, *_OWN_FP8) or _OTHER_TYPE.fullmatch(option)
        if is_type and _type(option, target) != dtype:
            raise ArgumentError(f"it converts {dtype} to {option} before it multiplies")


def _block(row: Mapping[str, str], dtype: str, target: Target) -> Params:
    m, n, k, m_xdl, n_xdl, threads = (
        _number(row[name]) for name in ("m", "n", "k", "m_xdl", "n_xdl", "threads")
    )
    waves_m, rest_m = divmod(m, m_xdl * _number(row["m_repeats"]))
    waves_n, rest_n = divmod(n, n_xdl * _number(row["n_repeats"]))
    if rest_m or rest_n or waves_m * waves_n * _XDL_WAVE_SIZE != threads:
        raise ArgumentError(f"the waves of {threads} threads do not cover its {m}x{n} tile")
    depth = _depth(target, dtype, m_xdl, n_xdl, k)
    block: Params = {"tile": f"{m}x{n}x{k}"} | ({"tile_o": _number(row["o"])} if "o" in row else {})
    return block | {"waves": f"{waves_m}x{waves_n}", "wave_tile": f"{m_xdl}x{n_xdl}x{depth}"}


def _depth(target: Target, dtype: str, m: int, n: int, tile_k: int) -> int:
    """CK leaves the instruction's K to the compiler. Ours lets a lane read 16 bytes, if it can."""
    best = elements_in(VECTOR_BYTES, dtype) * max(target.wave_size // m, 1)
    depths = [
        instruction.k * repeats
        for instruction in target.instructions.get(dtype, ())
        if (instruction.m, instruction.n) == (m, n)
        for repeats in (1, 2, 4, 8)
    ]
    fitting = [depth for depth in depths if depth <= best and tile_k % depth == 0]
    return max(fitting, default=min(depths, default=best))


def _fusions(op: str, row: Mapping[str, str], target: Target) -> Params:
    functors = {name: row[name] for name in row if name.endswith("_op")}
    if op == "gemm_gemm":
        for functor in functors.values():
            _one_of("GEMM+GEMM functor", functor, {"PassThrough": ""})
        return {}
    fusions: Params = {
        name: _one_of("operand functor", functors[name], _OPERAND_OPS) for name in ("a_op", "b_op")
    }
    if (epilogue := _ACTIVATION.sub("", functors["c_op"])) not in _EPILOGUES:
        raise ArgumentError(f"kerndex has no epilogue like {functors['c_op'][:40]!a}")
    types, layouts = (_members(row.get(name, "Tuple<>")) for name in ("ds", "ds_layout"))
    if len(types) != len(layouts):
        raise ArgumentError("the D tensors' types and layouts differ in number")
    fusions["epilogue"] = _EPILOGUES[epilogue]
    fusions["ds"] = {
        f"d{index}": {"dtype": _type(name, target), "layout": _one_of("layout", layout, _LAYOUTS)}
        for index, (name, layout) in enumerate(zip(types, layouts, strict=True))
    }
    usual = ("pass_through", "bias_activation")
    return {name: value for name, value in fusions.items() if value and value not in usual}


def _members(text: str) -> list[str]:
    """Of Tuple<F16, F16>, or of the aliases F16_F16_Tuple and Empty_Tuple."""
    if text.endswith("_Tuple"):
        return [name for name in text.split("_")[:-1] if name != "Empty"]
    if not text.startswith("Tuple<"):
        raise ArgumentError(f"{text[:40]!a} stands where a Tuple should")
    return re.findall(r"\w+", text.removeprefix("Tuple<"))
