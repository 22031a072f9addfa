"""Packed weights: a row of int32 words for each output, with its weights and then their scales.

A row holds K weights, padded with zeros to a multiple of 32, and then a scale for each group of
them, padded to 16 bytes. So a lane loads whole runs of 32 weights that share one scale.

    int4   In each run, k = 8p + 2w + h is nibble p + 4h of word w. One mask then gives a pair of
           16-bit values, and word w is lane w's share of wgmma's register operand. A scale is an
           f32 whose low 5 bits are the zero point.
    fp4    In order, the even k in the low nibble. For NVIDIA, k = 8p + 2w + h is in half h of word
           w, at the bits that `_FP4_BITS` gives for p. A scale is an e8m0 byte.
    8-bit  In order. A scale is an f32.

templates/pipeline/packed_loader.h and hopper/packed_stages.h read this.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, TENSOR_TYPES, Array, bits_of, rounded
from kerndex.formula import Number, ceil_div, maximum, round_up, where
from kerndex.limits import VECTOR_BYTES
from kerndex.pipeline.shuffling import shuffled_checks
from kerndex.pipeline.subnormals import checked_target, slack_with_flushing
from kerndex.signature import Checks, Extent, In, Layout, Option, given
from kerndex.signature.symbols import lookup, otherwise
from kerndex.targets import TARGETS

# A type's place here is its code in problems, so new ones go last.
PACKINGS = ("none", "int4", "fp4", "int8", "fp8", "fp8_fnuz")
GROUP_SIZES = (32, 64, 128)
RUN = 32
ZERO_BITS = 5
_ZERO_MASK = 2**ZERO_BITS - 1
# From the lowest bit of an fp4 to its sign. A shift or a product makes each weight a bf16, where
# nibbles would need look-ups. AMD's instructions take nibbles as they are.
_FP4_BITS = ((6, 7, 8, 15), (3, 4, 5, 12), (0, 1, 2, 9), (13, 14, 10, 11))


def _scale_bytes(dtype: str) -> int:
    return 1 if dtype == "fp4" else 4


def _weight_words(k: Number, dtype: Any) -> Number:
    return ceil_div(k, RUN) * lookup(dtype, PACKINGS[1:], bits_of)


def _groups(k: Number, group_size: Number) -> Number:
    return ceil_div(k, where(group_size > 0, group_size, maximum(k, 1)))


def row_words(k: Number, dtype: Any, group_size: Number) -> Number:
    """The words of a row of `k` weights of `dtype`, in groups of `group_size` or with 0 in one."""
    scale_bytes = _groups(k, group_size) * lookup(dtype, PACKINGS[1:], _scale_bytes)
    return _weight_words(k, dtype) + round_up(scale_bytes, VECTOR_BYTES) // 4


def packing_options() -> tuple[Option, Extent]:
    """An op's `packed` and `group_size`."""
    packed = f"The weights' type, if they are packed: {', '.join(PACKINGS[1:])}."
    group = "If packed: the weights that share a scale, 32, 64 or 128. With 0, a whole row does."
    return Option(packed, PACKINGS), Extent(group, 0, option=True)


def order_input(shape: str, weights: str, **more: Any) -> In:
    """The order of the packed `weights` of that name, of that `shape`. `more` is as for In."""
    doc = f"If packed: the input that each weight in a row of {weights} multiplies, as g_idx sorts."
    return In(shape, "int32", doc, optional=True, **more)


def row_checks(name: str, rows: Layout, is_packed: Number) -> Iterator[tuple[Number, str]]:
    """A Problem's checks that lanes can load the `rows` of that `name`, if it `is_packed`."""
    dtype, (count, n, words), (apart, leading, step), aligned = rows
    bits = lookup(dtype, TENSOR_TYPES, bits_of)
    fits = (step == 1) & (aligned >= VECTOR_BYTES)
    for extent, stride in ((count, apart), (n, leading)):
        fits = fits & ((extent <= 1) | (stride >= 0) & (stride * bits % (8 * VECTOR_BYTES) == 0))
    yield (
        (fits | (count * n * words == 0)) >= is_packed,
        f"each row of {name} must be contiguous, and start at a multiple of 16 bytes",
    )


class PackedIn(In):
    """Weights, in a problem that has `packed`, `group_size` and `shuffled`.

    If they are packed, their `axis` along K counts the words of a row. A problem may give them a
    group of their own, as `<name>_group_size`.
    """

    def __init__(self, shape: Any, dtype: Any, doc: str, *, axis: int = -1, **more: Any) -> None:
        super().__init__(shape, dtype, f"{doc} Or weights from kerndex.pack_weight.", **more)
        self._is_transposed = axis != -1

        def extents(plain: Any, p: Any) -> tuple[Number, ...]:
            found = list(plain(p))
            if p.packed is not None:
                packing = otherwise(p.packed, PACKINGS[1])
                words = row_words(found[axis], packing, self._group_size(p))
                found[axis] = where(given(p.packed), words, found[axis])
            return tuple(found)

        for own in self.shapes.values():
            own.of = partial(extents, own.of)

    def _group_size(self, p: Any) -> Number:
        return otherwise(vars(p).get(f"{self.name}_group_size"), p.group_size)

    def checks(self, p: Any) -> Checks:
        """What must hold for these weights to be packed or shuffled as the problem `p` says."""
        is_packed, size = given(p.packed), self._group_size(p)
        yield (size > 0) <= is_packed, "group_size needs packed"
        if p.packed is None and p.shuffled is False:
            return
        is_legal = sum(size == own for own in (0, *GROUP_SIZES)) > 0
        yield is_legal, f"group_size must be 32, 64, 128 or 0, not {size}"
        name, rows = self.name, p.tensor(self.name)
        is_words = rows.dtype == "int32"
        yield is_words >= is_packed, f"with packed weights, {name} must be int32, not {rows.dtype}"
        if self._is_transposed:
            name, rows = f"{name}.T", rows.transposed()
        yield from row_checks(name, rows, is_packed)
        yield from shuffled_checks(name, rows, p.shuffled)


def nibbles(pairs: Array) -> Array:
    """The low and then the high half of each byte of the uint8 `pairs`, along their last axis."""
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def _is_nvidia(target: str) -> bool:
    return target in TARGETS and TARGETS[target].vendor != "amd"


def scatters_bits(dtype: str, target: str) -> bool:
    """Whether weights of `dtype` have their bits scattered for the `target` of that name."""
    return dtype == "fp4" and _is_nvidia(target)


def scattered_fp4(codes: Any, xp: Any) -> Any:
    """The bytes of whole runs of fp4 `codes`, which are uint8 in a tensor of the module `xp`."""
    *leading, k = codes.shape
    runs = codes.reshape(*leading, k // RUN, 4, 8)
    octets: list[Any] = [0, 0]
    for p, places in enumerate(_FP4_BITS):
        for bit, place in enumerate(places):
            octets[place // 8] |= (runs[..., p, :] >> bit & 1) << place % 8
    return xp.stack(octets, -1).reshape(*leading, k // 2)


def gathered_fp4(octets: Any, xp: Any) -> Any:
    """The inverse of `scattered_fp4`: the codes in those `octets`, a tensor of the module `xp`."""
    *leading, count = octets.shape
    halves = octets.reshape(*leading, count // 16, 8, 2)
    pairs = [
        sum((halves[..., place // 8] >> place % 8 & 1) << bit for bit, place in enumerate(places))
        for places in _FP4_BITS
    ]
    return xp.stack(pairs, -2).reshape(*leading, 2 * count)


def unpacked(rows: Array, k: int, dtype: str, group_size: int) -> Array:
    """The weights [..., N, `k`] in float64, from `rows` of `dtype` in groups of `group_size`.

    Within `checking_for`, the rows are those of its target.
    """
    words, leading = _weight_words(k, dtype), rows.shape[:-1]
    whole = rows.astype(np.int32, order="C")
    codes, tail = (own.copy().view(np.uint8) for own in np.split(whole, [words], axis=-1))
    if scatters_bits(dtype, checked_target()):
        codes = gathered_fp4(codes, np)
    elif bits_of(dtype) == 4:
        codes = nibbles(codes)
    groups = np.arange(k) // (group_size or max(k, 1))
    if dtype == "int4":
        runs = codes.reshape(*leading, words // 4, 4, 2, 4)
        values = np.moveaxis(runs, -1, -3).reshape(codes.shape)[..., :k].astype(np.float64)
        bits = tail.view(np.int32)[..., groups]
        return np.asarray((values - (bits & _ZERO_MASK)) * (bits & ~_ZERO_MASK).view(np.float32))
    scales = tail.view(DTYPES["e8m0" if dtype == "fp4" else "f32"].numpy)[..., groups]
    values = codes.view(DTYPES[dtype].numpy)[..., :k].astype(np.float64)
    return np.asarray(values * scales.astype(np.float64))


def rounded_weights(weights: Array, dtype: str) -> tuple[Array, Array]:
    """Unpacked `weights` as a kernel multiplies them in `dtype`, and how far off each may be.

    A kernel may first round the scale: to an f16, or to the sum of two bf16. wgmma may leave the
    weights unrounded, and scale their sums.
    """
    relative, least = (2.0**-11, 2.0**-20) if dtype == "f16" else (2.0**-15, 0)
    error = np.abs(weights) * relative + least * (weights != 0)
    value, low, high = (rounded(own, dtype) for own in (weights, weights - error, weights + error))
    slack = high - low
    if _is_nvidia(checked_target()):
        slack = np.maximum(slack, np.abs(weights - value))
    return value, slack_with_flushing(value, slack, dtype)


def random_rows(
    shape: tuple[int, ...], k: int, dtype: str, group_size: int, random: np.random.Generator
) -> Array:
    """Rows of that `shape` from `random`, which hold finite weights of about 1.

    `k`, `dtype` and `group_size` are as for `row_words`.
    """
    *leading, words = shape
    count, scales = math.prod(leading), _groups(k, group_size)
    rows = np.zeros((count, words), np.int32)
    weights, tail = (own.view(np.uint8) for own in np.split(rows, [_weight_words(k, dtype)], -1))
    weights[...] = random.integers(0, 256, weights.shape, np.uint8)
    if dtype.startswith("fp8"):
        weights[(weights % 128 == 127) | (weights == 128)] = 1
    if dtype == "fp4":
        tail[:, :scales] = random.integers(123, 129, (count, scales))
    else:
        size = random.uniform(0.5, 2, (count, scales)) / (DTYPES[dtype].qmax or 8)
        signed = size * random.choice([-1, 1], size.shape)
        bits = signed.astype(np.float32).view(np.int32)
        if dtype == "int4":
            bits = bits & ~_ZERO_MASK | random.integers(0, 17, bits.shape, np.int32)
        tail.view(np.int32)[:, :scales] = bits
    return rows.reshape(shape)
