"""A GEMM as a BLAS describes it, in the flags of hipblaslt-bench.

A BLAS is column-major. Its C is the transpose of ours, so its n is our m and its A our B.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kerndex.errors import ArgumentError
from kerndex.ops.gemm.problem import Gemm
from kerndex.pipeline.functors import Functor
from kerndex.workload.values import CannotExpress, Defaults, data_type, real_number, whole_number

# A log spells one problem in many ways: with each solution's index, say.
_gemm = lru_cache(2**16)(Gemm)
_GEMM_FUNCTION = re.compile(
    r"matmul|(?:rocblas_)?(?P<letter>[hsdcz]?)gemm(_strided_batched|_batched)?(_ex3?)?(_64)?"
)
# hipBLASLt's GELU is the tanh form.
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh", "swish": "silu", "silu": "silu"}
_NO_BIAS_TYPE = ("", "default", "invalid", "non-supported")
_LACKING = {
    "scalec": "scale of C",
    "scaled": "scale of the output",
    "scalee": "auxiliary output",
    "use_e": "auxiliary output",
    "amaxd": "amax output",
    "gradient": "gradient epilogue",
    **dict.fromkeys(("swizzlea", "swizzleb"), "operand in hipBLASLt's swizzled order"),
    "grouped_gemm": "groups; give the command, which lists them",
}
# All that `gemm_of` reads, for a table whose columns are named like the flags.
FLAGS = (
    *("transa", "transb", "m", "n", "k", "alpha", "beta", "batch_count", "precision", "function"),
    *(name for x in "abcd" for name in (f"ld{x}", f"stride_{x}", f"{x}_type")),
    *("bias_vector", "bias_type", "activation_type", "scalea", "scaleb", "scalealpha_vector"),
    *_LACKING,
)


def gemm_of(flags: Mapping[str, str], defaults: Defaults) -> Gemm:
    """The GEMM of `flags`, and of `defaults` for what they leave out. A bare flag has ""."""
    function = flags.get("function", "gemm")
    if not (form := _GEMM_FUNCTION.fullmatch(function.lower())):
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

    def type_of(*names: str) -> str | None:
        spelled = next(filter(None, map(flags.get, (*names, "precision"))), form["letter"] or "")
        # hipBLASLt has logged both kinds of fp8 by this name, and a card multiplies only one.
        return defaults.fp8 if spelled.lower() == "f8_r" else spelled or None

    if bool(type_of("a_type")) != bool(type_of("b_type")):
        raise ArgumentError("this has only one of a_type and b_type, as if it were cut short")
    dtype, other = defaults.input_type(type_of("b_type")), defaults.input_type(type_of("a_type"))
    if dtype != other:
        raise CannotExpress(f"the operands are {dtype} and {other}, and a gemm's share one type")
    spelled_out = type_of("d_type", "c_type")
    out_dtype = data_type(spelled_out) if spelled_out else defaults.out_dtype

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
        arguments["ds"] = (defaults.input_type(type_of("c_type", "d_type") or out_dtype or dtype),)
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
        fusions["bias"] = spelled.lower() in _NO_BIAS_TYPE or data_type(spelled)
    activation = flags.get("activation_type", "none").lower()
    if activation not in _ACTIVATIONS:
        raise CannotExpress(f"kerndex has no activation {activation[:40]!a}")
    fusions["activation"] = _ACTIVATIONS[activation]
    for theirs, ours, vector in (("scaleb", "a_scale", "row"), ("scalea", "b_scale", "column")):
        kinds = {"0": None, "": "tensor", "1": "tensor", "s": "tensor", "2": vector, "v": vector}
        # PyTorch gives a scale's type in place of its mode.
        kinds["f32_r"] = "tensor"
        mode = flags.get(theirs, "0").lower()
        if mode not in kinds:
            raise CannotExpress(f"kerndex has no scales like hipBLASLt's mode {mode[:40]!a}")
        fusions[ours] = kinds[mode]
    if _is_set(flags, "scalealpha_vector"):
        fusions["b_scale"] = "column"
    return fusions
