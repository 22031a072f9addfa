"""From a Quantized to the tensors that kernels read, and back to f32.

plain          8-bit values as [N, K], beside f32 scales by row or by block of 128 x 128. An
               8-bit input can then use the same tensors.
rows           Each row's values and then its scales, as pipeline/packing.py describes.
shuffled_rows  Those rows after shuffle_weights, where N allows it.
"""

from collections.abc import Mapping
from typing import Any

from kerndex.dtypes import DTYPES, bits_of
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.packing import (
    GROUP_SIZES,
    RUN,
    ZERO_BITS,
    gathered_fp4,
    row_words,
    scattered_fp4,
    scatters_bits,
)
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffle_weights, unshuffled
from kerndex.scales import B_BLOCK_SCALES
from kerndex.weights.arrays import (
    bitcast,
    cast,
    constant,
    copied,
    gathered,
    namespace,
    nibbles,
    padded,
    repeated,
)
from kerndex.weights.formats import Quantized, powers_of_two

PLAIN, ROWS, SHUFFLED_ROWS = LAYOUTS = ("plain", "rows", "shuffled_rows")
_ZERO_MASK = 2**ZERO_BITS - 1
_FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def as_fnuz(q: Quantized) -> Quantized:
    """The same fp8 weights `q` in fnuz, whose bytes are worth half as much."""
    # Fnuz has no negative zero. Its NaN has those bits.
    where = namespace(q.codes).where
    codes = where(q.codes & 127 == 127, 128, where(q.codes == 128, 0, q.codes))
    input_scale = None if q.input_scale is None else q.input_scale * 2
    scales = cast(q.scales, "float32") * 2
    return q._replace(dtype="fp8_fnuz", codes=codes, scales=scales, input_scale=input_scale)


def _group_count(k: int, group: int) -> int:
    return -(-k // (group or max(k, 1)))


def rows_layout(n: int) -> str:
    """The layout of `n` packed rows."""
    return ROWS if n % GROUP_ROWS else SHUFFLED_ROWS


def _value_bytes(codes: Any, dtype: str, target: str) -> Any:
    codes = padded(codes, RUN)
    *leading, k = codes.shape
    if scatters_bits(dtype, target):
        return scattered_fp4(codes, namespace(codes))
    if dtype == "int4":
        runs = codes.reshape(*leading, k // RUN, 4, 4, 2)
        pairs = runs[..., 0::2, :, :] | runs[..., 1::2, :, :] << 4
        return namespace(codes).moveaxis(pairs, -3, -1).reshape(*leading, k // 2)
    return codes[..., 0::2] | codes[..., 1::2] << 4 if dtype == "fp4" else codes


def _scale_words(q: Quantized) -> Any:
    """Bytes for fp4."""
    if q.dtype == "fp4":
        return q.scales
    scales = cast(q.scales, "float32")
    bits = bitcast(scales, "int32")
    if q.dtype != "int4":
        return bits
    nearest = namespace(bits).where(scales == scales, bits + 2 ** (ZERO_BITS - 1), bits)
    return nearest & ~_ZERO_MASK | (8 if q.zeros is None else cast(q.zeros, "int32"))


def laid_out(q: Quantized, target: str) -> tuple[str, int, dict[str, Any]]:
    """The layout, group and tensors of `q` for that `target`. They share no memory with `q`."""
    xp, (n, k), codes = namespace(q.codes), q.codes.shape[-2:], q.codes
    tensors = {} if q.input_scale is None else {"input_scale": constant(q.input_scale, codes)}
    if bits_of(q.dtype) == 8 and (q.lines > 1 or not q.group):
        values, scales = bitcast(codes, "int8"), cast(q.scales, "float32")
        return PLAIN, q.group, {"values": copied(values), "scales": copied(scales)} | tensors
    if q.groups is not None:
        order = xp.argsort(q.groups, stable=True)
        codes, tensors["order"] = gathered(codes, order), cast(order, "int32")
    group = min(q.group, GROUP_SIZES[-1])
    count = _group_count(k, group)
    scales = repeated(_scale_words(q), -1, q.group // group if group else 1, count)[..., :count]
    parts = [_value_bytes(codes, q.dtype, target), padded(bitcast(scales, "uint8"), VECTOR_BYTES)]
    rows, layout = bitcast(xp.concatenate(parts, -1), "int32"), rows_layout(n)
    values = shuffle_weights(rows) if layout == SHUFFLED_ROWS else rows
    return layout, group, {"values": copied(values)} | tensors


def tensor_shapes(
    layout: str, dtype: str, shape: tuple[int, ...], group: int
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type and shape of each tensor that a weight may have.

    `layout`, `dtype`, `shape` and `group` are those of a PackedWeight.
    """
    *experts, n, k = shape
    if layout == PLAIN:
        scales = B_BLOCK_SCALES.shape(n, k) if group else (n, 1)
        own = {"values": ("int8", shape), "scales": ("float32", (*experts, *scales))}
    else:
        words = int(row_words(k, dtype, group))
        own = {"values": ("int32", (*experts, n, words)), "order": ("int32", (*experts, k))}
    return own | {"input_scale": ("float32", ())}


def _eight_bit_values(octets: Any, dtype: str) -> Any:
    return cast(bitcast(octets, DTYPES[dtype].numpy_name), "float32")


def dequantized(
    layout: str,
    dtype: str,
    shape: tuple[int, ...],
    group: int,
    target: str,
    tensors: Mapping[str, Any],
) -> Any:
    """The weight of these `tensors` in f32.

    `layout`, `dtype`, `shape`, `group` and `target` are those of a PackedWeight.
    """
    (*leading, k), values = shape, tensors["values"]
    xp = namespace(values)

    def by_input(groups: Any) -> Any:
        return repeated(groups, -1, group or max(k, 1), k)[..., :k]

    if layout == PLAIN:
        scales = repeated(tensors["scales"], -2, B_BLOCK_SCALES.lines if group else 1, shape[-2])
        return _eight_bit_values(values, dtype) * by_input(scales)
    rows = unshuffled(values, "int32") if layout == SHUFFLED_ROWS else values
    runs = -(-k // RUN)
    words, tail = rows[..., : runs * bits_of(dtype)], rows[..., runs * bits_of(dtype) :]
    if dtype == "int4":
        codes = xp.moveaxis(nibbles(words).reshape(*leading, runs, 4, 2, 4), -1, -3)
        steps = cast(codes.reshape(*leading, runs * RUN)[..., :k], "float32")
        steps = steps - by_input(cast(tail & _ZERO_MASK, "float32"))
        weights = steps * by_input(bitcast(tail & ~_ZERO_MASK, "float32"))
    elif dtype == "fp4":
        table = constant([sign * own for sign in (1.0, -1.0) for own in _FP4_MAGNITUDES], words)
        is_scattered = scatters_bits(dtype, target)
        codes = gathered_fp4(bitcast(words, "uint8"), xp) if is_scattered else nibbles(words)
        steps = table[cast(codes[..., :k], "int32")]
        weights = steps * by_input(powers_of_two(tail))
    else:
        weights = _eight_bit_values(words, dtype)[..., :k] * by_input(bitcast(tail, "float32"))
    return gathered(weights, xp.argsort(tensors["order"])) if "order" in tensors else weights
