"""How checkpoints store a quantised layer of N outputs and K inputs. Each reader gives a Quantized.

Every tensor may have a leading axis of experts. A reader's keywords are the checkpoint's own names.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kerndex.errors import ArgumentError
from kerndex.scales import B_BLOCK_SCALES
from kerndex.weights.arrays import (
    bitcast,
    cast,
    constant,
    namespace,
    nibbles,
    repeated,
    type_name,
)

MX_GROUP = 32
_FLOATS = ("float16", "bfloat16", "float32")
_WORDS = ("int32", "uint32")
_E8M0 = ("uint8", "float8_e8m0fnu")
_FP8 = {"float8_e4m3fn": "fp8", "float8_e4m3fnuz": "fp8_fnuz"}


class Quantized(NamedTuple):
    """A weight in no format: W[n, k] = (value(codes[n, k]) - zeros[n, g]) * scales[n, g].

    Args:
        dtype: The type of the codes.
        codes: uint8 [..., N, K]: each element's bits. Those of int4 are unsigned.
        scales: [..., N / lines, groups]. They are e8m0's bytes for fp4, and otherwise floats.
        group: The inputs that share a scale, or 0 for all of K.
        zeros: uint8, of the scales' shape. Without them int4 has 8, and the other types 0.
        groups: int64 [..., K]: each input's group, if that is not k // group.
        lines: The rows that share a scale: 1, or 128 with block scales.
        input_scale: f32: the static scale of 8-bit activations.
    """

    dtype: str
    codes: Any
    scales: Any
    group: int
    zeros: Any = None
    groups: Any = None
    lines: int = 1
    input_scale: Any = None


def powers_of_two(exponents: Any) -> Any:
    """The f32 value of each byte of `exponents`, as an e8m0."""
    table = [2.0 ** (byte - 127) for byte in range(255)] + [math.nan]
    return constant(table, exponents)[cast(bitcast(exponents, "uint8"), "int32")]


def _check_type(name: str, tensor: Any, legal: Sequence[str]) -> None:
    if type_name(tensor) not in legal:
        raise ArgumentError(f"{name} must be {' or '.join(legal)}, not {type_name(tensor)}")


def _extents(name: str, tensor: Any, axes: str) -> tuple[tuple[int, ...], int, int]:
    """The experts, rows and columns of the tensor of weights, whose `axes` an error shows."""
    if tensor.ndim not in (2, 3):
        raise ArgumentError(
            f"{name} must be [{axes}], or [E, {axes}] for experts, not {list(tensor.shape)}"
        )
    return tuple(tensor.shape[:-2]), tensor.shape[-2], tensor.shape[-1]


def _check_shape(name: str, tensor: Any, shape: Sequence[int], why: str) -> None:
    if tuple(tensor.shape) != tuple(shape):
        raise ArgumentError(
            f"{name} must have shape {list(shape)}, not {list(tensor.shape)}: {why}"
        )


def _group(name: str, k: int, groups: int) -> int:
    """The size of each of so many groups. Only the last may be short."""
    if groups == 1:
        return 0
    for size in (MX_GROUP << shift for shift in range(k.bit_length() + 1)):
        if -(-k // size) == groups:
            return size
    raise ArgumentError(
        f"{name} has {groups} groups for K = {k}, but a group must be 32, 64, 128 or a higher "
        "power of two, or all of K"
    )


def _scales_by_group(name: str, scales: Any, shape: Sequence[int | None], why: str) -> int:
    """Checks `scales`, whose `shape` has None for the number of groups, and gives that number."""
    _check_type(name, scales, _FLOATS)
    found = tuple(scales.shape)
    if len(found) != len(shape) or any(
        own not in (None, extent) for own, extent in zip(shape, found, strict=True)
    ):
        wanted = ", ".join("groups" if own is None else str(own) for own in shape)
        raise ArgumentError(f"{name} must have shape [{wanted}], not {list(found)}: {why}")
    return int(found[shape.index(None)])


def _fields(words: Any, bits: int) -> Any:
    return nibbles(words) if bits == 4 else bitcast(words, "uint8")


def _unsorted_groups(name: str, g_idx: Any, shape: tuple[int, ...], group: int, why: str) -> Any:
    """`g_idx`, or None where it says nothing that `group` does not."""
    # Frameworks stand in for a missing one with an empty tensor, or with one of -1s.
    if g_idx is None or 0 in g_idx.shape:
        return None
    _check_type(name, g_idx, ("int32", "int64"))
    _check_shape(name, g_idx, shape, why)
    xp, k = namespace(g_idx), shape[-1]
    in_order = xp.arange(k, device=g_idx.device) // (group or k)
    if (g_idx == in_order).all() or (g_idx == -1).all():
        return None
    ordered = xp.sort(g_idx)
    if not (getattr(ordered, "values", ordered) == in_order).all():
        raise ArgumentError(
            f"{name} must give each group, from 0 to {int(in_order[-1])}, {group or k} inputs"
        )
    return cast(g_idx, "int64")


def _integers(bits: int, codes: Any, scales: Any, group: int, zeros: Any, name: str) -> Quantized:
    """From unsigned `codes` of so many `bits`, with the `zeros` of that `name` or None."""
    if zeros is not None and (zeros == 2 ** (bits - 1)).all():
        zeros = None
    if bits == 4:
        return Quantized("int4", codes, scales, group, zeros)
    if zeros is not None:
        raise ArgumentError(f"{name} is not symmetric, which 8-bit weights must be")
    return Quantized("int8", codes ^ 128, scales, group)


def _awq_columns(words: Any) -> Any:
    """A word's nibbles hold its columns 0, 2, 4, 6, 1, 3, 5, 7."""
    halves = nibbles(words).reshape(*words.shape, 2, 4).swapaxes(-1, -2)
    return halves.reshape(*words.shape[:-1], 8 * words.shape[-1])


def _awq(*, qweight: Any, scales: Any, qzeros: Any = None) -> Quantized:
    _check_type("qweight", qweight, _WORDS)
    experts, k, words = _extents("qweight", qweight, "K, N/8")
    why = f"qweight is {list(qweight.shape)}, so N = {8 * words} and K = {k}"
    groups = _scales_by_group("scales", scales, (*experts, None, 8 * words), why)
    group, zeros = _group("scales", k, groups), None
    if qzeros is not None:
        _check_type("qzeros", qzeros, _WORDS)
        _check_shape("qzeros", qzeros, (*experts, groups, words), f"scales is {list(scales.shape)}")
        zeros = _awq_columns(qzeros).swapaxes(-1, -2)
    codes = _awq_columns(qweight).swapaxes(-1, -2)
    return _integers(4, codes, scales.swapaxes(-1, -2), group, zeros, "qzeros")


def _gptq(
    zero_offset: int, *, qweight: Any, scales: Any, qzeros: Any = None, g_idx: Any = None
) -> Quantized:
    _check_type("qweight", qweight, _WORDS)
    experts, words, n = _extents("qweight", qweight, "K/8, N")
    why = f"qweight is {list(qweight.shape)}, so N = {n}"
    groups = _scales_by_group("scales", scales, (*experts, None, n), why)
    # Only the zeros' shape shows that a word holds four weights, and not eight.
    bits = 8 if qzeros is not None and n > 4 and qzeros.shape[-1:] == (n / 4,) else 4
    k = words * 32 // bits
    group, zeros = _group("scales", k, groups), None
    if qzeros is not None:
        _check_type("qzeros", qzeros, _WORDS)
        shape = (*experts, groups, -(-n * bits // 32))
        _check_shape("qzeros", qzeros, shape, f"scales is {list(scales.shape)}")
        zeros = (_fields(qzeros, bits)[..., :n] + zero_offset).swapaxes(-1, -2)
    codes = _fields(qweight.swapaxes(-1, -2), bits)
    return _integers(bits, codes, scales.swapaxes(-1, -2), group, zeros, "qzeros")._replace(
        groups=_unsorted_groups("g_idx", g_idx, (*experts, k), group, f"{why} and K = {k}")
    )


def _stated_depth(weight_shape: Any, n: int, words: int) -> tuple[int, int]:
    """K, and the bits of a weight. Experts may each have a copy of their shape."""
    stated = weight_shape.reshape(-1).tolist()[-2:]
    for bits in (4, 8):
        if len(stated) == 2 and stated[0] == n and -(-stated[1] * bits // 32) == words:
            return int(stated[1]), bits
    raise ArgumentError(
        f"weight_shape is {stated}, but weight_packed holds [{n}, {8 * words}] weights of 4 bits, "
        f"or [{n}, {4 * words}] of 8"
    )


def _compressed_tensors(
    *,
    weight_packed: Any,
    weight_scale: Any,
    weight_zero_point: Any = None,
    weight_g_idx: Any = None,
    weight_shape: Any = None,
) -> Quantized:
    _check_type("weight_packed", weight_packed, _WORDS)
    experts, n, words = _extents("weight_packed", weight_packed, "N, K/8")
    k, bits = (8 * words, 4) if weight_shape is None else _stated_depth(weight_shape, n, words)
    why = f"weight_packed is {list(weight_packed.shape)}, so N = {n} and K = {k}"
    groups = _scales_by_group("weight_scale", weight_scale, (*experts, n, None), why)
    group, zeros = _group("weight_scale", k, groups), None
    if weight_zero_point is not None:
        _check_type("weight_zero_point", weight_zero_point, _WORDS)
        shape, scales = (*experts, -(-n * bits // 32), groups), list(weight_scale.shape)
        _check_shape("weight_zero_point", weight_zero_point, shape, f"weight_scale is {scales}")
        zeros = _fields(weight_zero_point.swapaxes(-1, -2), bits)[..., :n].swapaxes(-1, -2)
    codes = _fields(weight_packed, bits)[..., :k]
    return _integers(bits, codes, weight_scale, group, zeros, "weight_zero_point")._replace(
        groups=_unsorted_groups("weight_g_idx", weight_g_idx, (*experts, k), group, why)
    )


def _mxfp4(*, blocks: Any, scales: Any) -> Quantized:
    _check_type("blocks", blocks, ("uint8", "float4_e2m1fn_x2"))
    _check_type("scales", scales, _E8M0)
    why, octets = f"blocks is {list(blocks.shape)}", bitcast(blocks, "uint8")
    # gpt-oss gives each block of 32 an axis, and Quark does not.
    if blocks.ndim == 4 or (blocks.ndim == 3 and scales.ndim == 2):
        _check_shape("blocks", blocks, (*blocks.shape[:-1], 16), "a block is 32 weights")
        octets = octets.reshape(*blocks.shape[:-2], 16 * blocks.shape[-2])
    experts, n, pairs = _extents("blocks", octets, "N, K/2")
    _check_shape("scales", scales, (*experts, n, -(-2 * pairs // MX_GROUP)), why)
    return Quantized("fp4", nibbles(octets), bitcast(scales, "uint8"), MX_GROUP)


def _rows_of_parts(name: str, count: int, n: int, parts: Any) -> list[int]:
    """For each row of a fused projection, which of its `count` scales it has."""
    if parts is None and count == 2 and n % 2 == 0:
        parts = (n // 2, n // 2)
    try:
        sizes = [operator.index(size) for size in parts or ()]
    except TypeError:
        raise ArgumentError(f"parts must be whole numbers of rows, not {parts!r}") from None
    if len(sizes) != count or sum(sizes) != n or min(sizes) < 0:
        raise ArgumentError(
            f"{name} has {count} values for N = {n}; for a fused projection, give the rows of each "
            f"of its {count} parts as parts=" + f", not {sizes}" * bool(sizes)
        )
    return [part for part, size in enumerate(sizes) for _ in range(size)]


def _eight_bit_scales(name: str, given: Any, weight: Any, parts: Any) -> tuple[Any, int, int]:
    """The scales as [..., N / lines, groups], their group and their lines."""
    _check_type(name, given, (*_FLOATS, *_E8M0))
    if type_name(given) in _E8M0:
        given = powers_of_two(given.reshape(-1)).reshape(given.shape)
    experts, n, k = _extents("weight", weight, "N, K")
    (_, lines, depth), blocks = B_BLOCK_SCALES, B_BLOCK_SCALES.shape(n, k)
    shape = tuple(given.shape)
    if set(shape) <= {1}:
        return namespace(given).broadcast_to(given.reshape(()), (*experts, n, 1)), 0, 1
    rows, columns = (*shape[len(experts) :], 1, 1)[:2]
    if shape[: len(experts)] == experts and len(shape) <= weight.ndim:
        scales = given.reshape(*experts, rows, columns)
        if rows == n:
            return scales, _group(name, k, columns), 1
        if (rows, columns) == blocks and parts is None and (len(shape) == weight.ndim):
            return scales, depth, lines
        if columns == 1 and rows == 1:
            return repeated(scales, -2, n, n), 0, 1
        if columns == 1 and name == "weight_scale":
            return (
                scales[..., constant(_rows_of_parts(name, rows, n, parts), given, "int64"), :],
                0,
                1,
            )
    raise ArgumentError(
        f"{name} must be one value, {[*experts, n, 1]} by row or {[*experts, *blocks]} by block, "
        f"not {list(shape)}: weight is {list(weight.shape)}"
    )


def _eight_bit(
    dtypes: dict[str, str],
    *,
    weight: Any,
    weight_scale: Any = None,
    weight_scale_inv: Any = None,
    input_scale: Any = None,
    parts: Any = None,
) -> Quantized:
    _check_type("weight", weight, list(dtypes))
    if (weight_scale is None) == (weight_scale_inv is None):
        raise ArgumentError("give weight_scale or weight_scale_inv, and not both")
    # Despite its name, weight_scale_inv multiplies too.
    name = "weight_scale" if weight_scale_inv is None else "weight_scale_inv"
    given = weight_scale if weight_scale_inv is None else weight_scale_inv
    scales, group, lines = _eight_bit_scales(name, given, weight, parts)
    if input_scale is not None:
        _check_type("input_scale", input_scale, _FLOATS)
        if 0 in input_scale.shape:
            raise ArgumentError("input_scale has no value")
        # Parts and experts share their input, and the largest of their scales clips none of it.
        input_scale = cast(input_scale, "float32").max()
    dtype, codes = dtypes[type_name(weight)], bitcast(weight, "uint8")
    return Quantized(dtype, codes, scales, group, lines=lines, input_scale=input_scale)


READERS: dict[str, Callable[..., Quantized]] = {
    "awq": _awq,
    # Version 1 stores each zero less 1.
    "gptq": partial(_gptq, 1),
    "gptq_v2": partial(_gptq, 0),
    "compressed-tensors": _compressed_tensors,
    "mxfp4": _mxfp4,
    "fp8": partial(_eight_bit, _FP8),
    "int8": partial(_eight_bit, {"int8": "int8"}),
}
