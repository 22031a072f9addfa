"""The lines that hipBLASLt, rocBLAS and TunableOp print, each turned into hipblaslt-bench's flags.

Every function takes a line from where its problem starts, and the user's defaults.
"""

import re
import struct
from collections.abc import Iterable
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.gemm.problem import Gemm
from kerndex.ops.grouped_gemm.problem import GroupedGemm
from kerndex.workload.blas import gemm_of
from kerndex.workload.values import (
    CannotExpress,
    Defaults,
    Parsed,
    parsed,
    real_number,
    whole_number,
)

# A flag, and its value unless another flag follows.
_FLAG = re.compile(r"\s--?([a-z]\w*)(?:(?:=|\s+)(?!--?[a-z])[\"']?([^\s\"'\[(]*[^\s\"'\[(,]))?")
_END_OF_COMMAND = re.compile(r"[|;&>`]| #")
# The flags with which the libraries end a command.
_LAST_FLAGS = ("compute_type", "activation_type", "iters", "flags", "atomics_not_allowed")
_SYNONYMS = {
    "transposea": "transa",
    "transposeb": "transb",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "r": "precision",
    "f": "function",
    "rocblas_function": "function",
    "batch": "batch_count",
    "activation": "activation_type",
}
# A grouped GEMM repeats these for each group.
_PER_GROUP = ("m", "n", "k", *(name for x in "abcd" for name in (f"ld{x}", f"stride_{x}")))

_YAML_PAIR = re.compile(r"[{,]\s*[\"']?(\w+)[\"']?:\s*[\"']?(\[[^\]]{0,40}|[^,}\"']*)")

_ROCBLAS_GEMM = re.compile(r"rocblas_[hsdcz]?gemm(_strided)?(_batched)?(_ex3?)?(?:_64)?")
# Older versions print the enum's number.
_ROCBLAS_OPERATIONS = {"111": "n", "112": "t", "113": "c"}

_DESCRIPTOR = re.compile(r"\b(a|b|c|d|compute)desc=\[([^\[\]]*)\]")
_ASSIGNMENT = re.compile(r"\b(\w+)=([^\s\[\]]+)")
_TRACE_TYPES = {
    "r_64f": "f64_r",
    "r_32f": "f32_r",
    "r_16f": "f16_r",
    "r_16bf": "bf16_r",
    "r_8i": "i8_r",
    "r_32i": "i32_r",
    "r_8f_e4m3": "f8_r",
    "r_8f_e4m3_fnuz": "f8_fnuz_r",
}
# The words of an epilogue's name that are no activation, and the flag that each sets.
_EPILOGUE_FLAGS = {
    "bias": "bias_vector",
    "aux": "use_e",
    **dict.fromkeys(("dgelu", "drelu", "bgrad", "bgrada", "bgradb"), "gradient"),
}

_TUNABLE_OP = re.compile(
    r"(?P<kind>[A-Za-z]*)TunableOp_(?P<types>[^,;\s\"]+)_[NT]{2}[,;\"\s(]+"
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch_count>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<by_row>[01]))?"
    r"(?:_bias_(?P<bias>[A-Za-z0-9]+))?(?![\w.])",
    re.IGNORECASE,
)
_TORCH_TYPE = re.compile(r"float[48]_[^_]+(?:_x2)?|[^_]+", re.IGNORECASE)
# What PYTORCH_TUNABLEOP_BLAS_LOG adds to a line's signature.
_BLAS_PARAMS = ("alpha", "beta", "activation_type", "stride_a", "stride_b", "stride_c")


def _flags(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {_SYNONYMS.get(name, name): value.strip() for name, value in pairs}


def is_whole_command(text: str) -> bool:
    """Whether a bench command that another follows on its line was not cut short by it."""
    flags = _flags(_FLAG.findall(text.lower()))
    last = next(reversed(flags), None)
    # rocBLAS prints no flag after these for a function that has one type.
    if "precision" in flags and last == ("batch_count" if "batched" in text else "ldc"):
        return True
    return last in _LAST_FLAGS or bool(_END_OF_COMMAND.search(text))


def bench_command(text: str, defaults: Defaults) -> Any:
    """A hipblaslt-bench or rocblas-bench command: HIPBLASLT_LOG_MASK=32, or ROCBLAS_LAYER=2."""
    text = _END_OF_COMMAND.split(text.lower(), maxsplit=1)[0]
    pairs = _FLAG.findall(text)
    flags = _flags(pairs)
    is_grouped = "grouped_gemm" in flags
    if len(flags) < len(pairs) and (
        text.count("-bench") > 1 or (text.count(" -m ") > 1 and not is_grouped)
    ):
        raise ArgumentError("flags are repeated, as if two lines had run together")
    if not is_grouped:
        return gemm_of(flags, defaults)
    del flags["grouped_gemm"]
    lists = {name: [v for each, v in pairs if each == name] for name in _PER_GROUP if name in flags}
    count = max(map(len, lists.values()), default=1)
    if any(len(values) not in (1, count) for values in lists.values()):
        raise ArgumentError(f"some of the {count} groups lack an extent or a stride")
    groups = (
        {name: values[at % len(values)] for name, values in lists.items()} for at in range(count)
    )
    return GroupedGemm.of([gemm_of(flags | group, defaults) for group in groups])


def profile_line(text: str, defaults: Defaults) -> Parsed:
    """A YAML map, weighted by its call_count: HIPBLASLT_LOG_MASK=64, or ROCBLAS_LAYER=4."""
    body, brace, _ = text.partition("}")
    if not brace:
        raise ArgumentError("this profile entry is cut short; each must be on one line")
    flags = _flags(_YAML_PAIR.findall(body.lower()))
    calls = whole_number("call_count", flags.get("call_count", "1"))
    return parsed(body + brace, calls, gemm_of, flags, defaults)


def rocblas_trace(text: str, defaults: Defaults) -> Gemm:
    """A function's name and its arguments, with commas between: ROCBLAS_LAYER=1."""
    # A complex scalar has a comma inside its parentheses.
    function, *values = re.sub(r"\([^()]*\)", "0", text.lower()).strip().split(",")
    flags = {"function": function}
    if form := _ROCBLAS_GEMM.fullmatch(function):
        is_strided, is_batched, has_types = map(bool, form.groups())

        def matrix(x: str) -> list[str]:
            return [x, *[f"{x}_type"] * has_types, f"ld{x}", *[f"stride_{x}"] * is_strided]

        names = ["transa", "transb", "m", "n", "k", "alpha", *matrix("a"), *matrix("b"), "beta"]
        names += matrix("c") + matrix("d") * has_types + ["batch_count"] * is_batched
        if len(values) < len(names):
            raise ArgumentError(f"{function} has {len(names)} arguments, and this {len(values)}")
        flags |= dict(zip(names, values, strict=False))
        flags |= {name: _ROCBLAS_OPERATIONS.get(flags[name], flags[name]) for name in names[:2]}
    return gemm_of(flags, defaults)


def hipblaslt_trace(text: str, defaults: Defaults) -> Gemm:
    """The descriptors of one rocblaslt_matmul: HIPBLASLT_LOG_MASK=2."""
    text = text.lower()
    found = {name: dict(_ASSIGNMENT.findall(body)) for name, body in _DESCRIPTOR.findall(text)}
    try:
        flags = _traced_flags(found, dict(_ASSIGNMENT.findall(_DESCRIPTOR.sub("", text))))
    except KeyError as error:
        name = error.args[0] + "desc" * (error.args[0] in (*"abcd", "compute"))
        raise ArgumentError(f"this trace of rocblaslt_matmul lacks {name}") from None
    if flags["a_type"].startswith("f8"):
        defaults.note("hipBLASLt's trace shows no scales; HIPBLASLT_LOG_MASK=32 logs them")
    return gemm_of(flags, defaults)


def _traced_flags(found: dict[str, dict[str, str]], scalars: dict[str, str]) -> dict[str, str]:
    compute, out = found["compute"], found["d"]
    flags = {name: compute[name].removeprefix("op_") for name in ("transa", "transb")}
    flags |= {"m": out["rows"], "n": out["cols"], "batch_count": out.get("batch_count", "1")}
    flags["k"] = found["a"]["cols" if flags["transa"] == "n" else "rows"]
    flags["beta"] = scalars["beta"]
    flags |= {"scalealpha_vector": ""} if "alphavector" in scalars else {"alpha": scalars["alpha"]}
    types = dict(_TRACE_TYPES)
    if compute["computetype"] == "compute_32i":
        # The trace has no name for int32, and prints an integer scalar's bits as a float.
        types["invalid"] = "i32_r"
        for name in flags.keys() & {"alpha", "beta"}:
            if abs(value := real_number(name, flags[name])) < 1e-38:
                flags[name] = str(struct.unpack("i", struct.pack("f", value))[0])
    for x in "abcd":
        matrix = found[x]
        if matrix["type"] not in types:
            raise CannotExpress(f"kerndex has no type {matrix['type'].upper()[:40]!a}")
        if matrix.get("order", "col") != "col":
            raise ArgumentError("only a trace of column-major matrices can be read")
        flags |= {f"{x}_type": types[matrix["type"]], f"ld{x}": matrix["ld"]}
        flags[f"stride_{x}"] = matrix.get("batch_stride", "0")
    flags["bias_type"] = _TRACE_TYPES.get(compute.get("biastype", ""), "")
    for word in compute["epilogue"].split("_"):
        if word in _EPILOGUE_FLAGS:
            flags[_EPILOGUE_FLAGS[word]] = ""
        elif word not in ("rocblaslt", "epilogue", "default", "ext"):
            flags["activation_type"] = word
    return flags


def tunable_op(text: str, defaults: Defaults) -> Gemm:
    """A line of TunableOp's results, of its list of untuned GEMMs, or of its verbose output."""
    match = _TUNABLE_OP.match(text)
    if match is None:
        raise ArgumentError(
            "a TunableOp line is like GemmTunableOp_BFloat16_TN,tn_1280_16_8192, and this is "
            f"{text[:100]!a}"
        )
    flags = {name: value for name, value in match.groupdict().items() if value}
    kind, types = match["kind"].lower(), _TORCH_TYPE.findall(match["types"])
    if kind == "scaledgemm" and len(types) == 3:
        flags |= dict(zip(("a_type", "b_type", "d_type"), types, strict=True))
        flags |= dict.fromkeys(("scalea", "scaleb"), "2" if match["by_row"] == "1" else "1")
        if flags.get("bias", "none").lower() != "none":
            flags |= {"bias_vector": "", "bias_type": match["bias"]}
    elif kind in ("gemm", "gemmandbias", "gemmstridedbatched"):
        flags["precision"] = match["types"]
        if kind == "gemmandbias":
            flags["bias_vector"] = ""
    else:
        raise ArgumentError(f"{text[: match.end('types')][:100]!a} is no TunableOp that is known")
    more = _flags(_YAML_PAIR.findall(text.partition("BLAS_PARAMS:")[2].lower()))
    return gemm_of(flags | {name: more[name] for name in _BLAS_PARAMS if name in more}, defaults)
