"""GEMMs as BLAS libraries log them: hipBLASLt, rocBLAS and PyTorch's TunableOp.

These are column-major. Their C is the transpose of ours, so their n is our m and their A our B.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.functors import Functor
from kerndex.workload.values import Assumed, CannotExpress, data_type, real_number, whole_number

# A flag, and its value unless another flag follows.
_FLAG = re.compile(r"\s--?([a-z]\w*)(?:(?:=|\s+)(?!--?[a-z])[\"']?([^\s\"']*[^\s\"',]))?")
# A log states one problem in many ways: with each solution's index, say.
_gemm = lru_cache(2**16)(Gemm)
_SYNONYMS = {
    "transposea": "transa",
    "transposeb": "transb",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "r": "precision",
    "f": "function",
    "batch": "batch_count",
}
_GEMM_FUNCTION = re.compile(r"matmul|(rocblas_)?gemm(_strided_batched|_batched)?(_ex3?)?(_64)?")
# hipBLASLt's GELU is the tanh form.
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh", "swish": "silu", "silu": "silu"}
_LACKING = {
    "scalec": "scale of C",
    "scaled": "scale of the output",
    "scalee": "auxiliary output",
    "use_e": "auxiliary output",
    "amaxd": "amax output",
    "gradient": "gradient epilogue",
    "swizzlea": "pre-shuffled operand",
    "swizzleb": "pre-shuffled operand",
    "grouped_gemm": "groups; a grouped_gemm can be recorded",
}
# All that `gemm_of` reads, for a table whose columns are named like the flags.
FLAGS = (
    *("transa", "transb", "m", "n", "k", "alpha", "beta", "batch_count", "precision", "function"),
    *(name for x in "abcd" for name in (f"ld{x}", f"stride_{x}", f"{x}_type")),
    *("bias_vector", "bias_type", "activation_type", "scalea", "scaleb", "scalealpha_vector"),
    *_LACKING,
)

_TUNABLE_OP = re.compile(
    r"(?P<kind>[A-Za-z]*)TunableOp_(?P<types>[^,;\s\"]+)_[NT]{2}[,;\"\s]+"
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch_count>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<by_row>[01]))?"
    r"(?:_bias_(?P<bias>[A-Za-z0-9]+))?(?![\w.])",
    re.IGNORECASE,
)
_TORCH_TYPE = re.compile(r"float[48]_[^_]+(?:_x2)?|[^_]+", re.IGNORECASE)


def bench_command(text: str, assumed: Assumed) -> Gemm:
    """A hipblaslt-bench or rocblas-bench command, from its name on."""
    pairs = _FLAG.findall(text.lower())
    flags = {_SYNONYMS.get(name, name): value for name, value in pairs}
    if len(flags) < len(pairs) and (text.count("-bench") > 1 or text.count(" -m ") > 1):
        raise ArgumentError("flags are repeated, as if two lines had run together")
    return gemm_of(flags, assumed)


def tunable_op(text: str, assumed: Assumed) -> Gemm:
    """A line of TunableOp's results, or of its list of untuned GEMMs."""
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
    return gemm_of(flags, assumed)


def gemm_of(flags: Mapping[str, str], assumed: Assumed) -> Gemm:
    """The GEMM that hipblaslt-bench's flags state. A flag without a value has ""."""
    function = flags.get("function", "gemm")
    if not _GEMM_FUNCTION.fullmatch(function.lower()):
        if not re.fullmatch(r"\w+", function):
            raise ArgumentError("-f names no function")
        raise CannotExpress(f"{function[:40]!a} is not a GEMM")
    if missing := [name for name in "mnk" if name not in flags]:
        raise ArgumentError(f"this GEMM lacks {', '.join(missing)}")
    n, m, k = (whole_number(name, flags[name]) for name in "mnk")
    batch = _number(flags, "batch_count", 1)
    layout = _letter(flags, "transb") + _letter(flags, "transa") + "r"
    for name in sorted(flags.keys() & _LACKING.keys()):
        if _is_set(flags, name):
            raise CannotExpress(f"kerndex's gemm has no {_LACKING[name]}")

    def type_of(name: str, otherwise: str = "precision") -> str | None:
        return flags.get(name) or flags.get(otherwise) or flags.get("precision")

    dtype, other = assumed.input_type(type_of("b_type")), assumed.input_type(type_of("a_type"))
    if dtype != other:
        raise CannotExpress(f"the operands are {dtype} and {other}, and a gemm's share one type")
    spelled_out = type_of("d_type", "c_type")
    out_dtype = data_type(spelled_out) if spelled_out else assumed.out_dtype

    arguments: dict[str, Any] = {"out_dtype": out_dtype}
    matrices = (
        ("a", "b", (m, k) if layout[0] == "r" else (k, m)),
        ("b", "a", (k, n) if layout[1] == "r" else (n, k)),
        ("c", "d" if "ldd" in flags else "c", (m, n)),
    )
    for ours, theirs, (outer, inner) in matrices:
        leading, apart = _storage(flags, theirs, outer, inner, batch)
        arguments[f"ld{ours}"] = None if leading == inner else leading
        arguments[f"stride_{ours}"] = None if apart == outer * leading else apart

    alpha, beta = (
        real_number("alpha", flags.get("alpha", "1")),
        real_number("beta", flags.get("beta", "0")),
    )
    if beta:
        arguments["ds"] = (assumed.input_type(type_of("c_type", "d_type") or out_dtype or dtype),)
        arguments["epilogue"] = "add" if alpha == beta == 1 else Functor("bilinear", alpha, beta)
        leading, apart = _storage(flags, "c", m, n, batch)
        if (leading, apart) != (n, m * n):
            arguments["strides"] = (("d0", (apart * (batch > 1), leading, 1)),)
    elif alpha != 1:
        arguments["epilogue"] = Functor("scale", alpha)
    return _gemm(m, n, k, dtype, layout, batch, **arguments, **_fusions(flags))


def _number(flags: Mapping[str, str], name: str, otherwise: int) -> int:
    return whole_number(name, flags[name]) if name in flags else otherwise


def _is_set(flags: Mapping[str, str], name: str) -> bool:
    return flags.get(name, "0").lower() not in ("0", "false", "none")


def _letter(flags: Mapping[str, str], name: str) -> str:
    spelled = flags.get(name, "N")
    if spelled.upper() not in ("N", "T", "C"):
        raise ArgumentError(f"trans{name[-1].upper()} must be N or T, not {spelled[:40]!a}")
    return "r" if spelled.upper() == "N" else "c"


def _storage(
    flags: Mapping[str, str], name: str, outer: int, inner: int, batch: int
) -> tuple[int, int]:
    """The leading and the batch stride. One that is never used is the dense one."""
    leading = _number(flags, "ld" + name, inner)
    if outer <= 1:
        leading = inner
    elif leading < inner:
        raise ArgumentError(f"ld{name} = {leading} is less than the {inner} elements that it spans")
    apart = _number(flags, "stride_" + name, outer * leading)
    # A batch may share an operand, but not its output.
    is_unused = batch <= 1 or (apart == 0 and name in "cd")
    return leading, outer * leading if is_unused else apart


def _fusions(flags: Mapping[str, str]) -> dict[str, Any]:
    fusions: dict[str, Any] = {}
    if _is_set(flags, "bias_vector"):
        spelled = flags.get("bias_type", "")
        fusions["bias"] = spelled.lower() in ("", "default", "non-supported") or data_type(spelled)
    activation = flags.get("activation_type", "none").lower()
    if activation not in _ACTIVATIONS:
        raise CannotExpress(f"kerndex has no activation {activation[:40]!a}")
    fusions["activation"] = _ACTIVATIONS[activation]
    for theirs, ours, vector in (("scaleb", "a_scale", "row"), ("scalea", "b_scale", "column")):
        kinds = {"0": None, "": "tensor", "1": "tensor", "s": "tensor", "2": vector, "v": vector}
        mode = flags.get(theirs, "0").lower()
        if mode not in kinds:
            raise CannotExpress(f"kerndex has no scales like hipBLASLt's mode {mode[:40]!a}")
        fusions[ours] = kinds[mode]
    if _is_set(flags, "scalealpha_vector"):
        fusions["b_scale"] = "column"
    return fusions
