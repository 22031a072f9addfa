"""A weight that has been packed for a target."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kerndex.dtypes import DTYPES, bits_of
from kerndex.errors import ArgumentError, unknown
from kerndex.pipeline.packing import GROUP_SIZES, PACKINGS
from kerndex.scales import B_BLOCK_SCALES
from kerndex.targets import REAL_TARGETS, Target
from kerndex.weights.arrays import checked_together, is_torch, type_name, viewed_as
from kerndex.weights.formats import READERS
from kerndex.weights.layout import (
    LAYOUTS,
    PLAIN,
    as_fnuz,
    dequantized,
    laid_out,
    rows_layout,
    tensor_shapes,
)

VERSION = 1
_REPACK = "pack it again from its checkpoint"


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """A layer's quantised weight W, from `pack_weight`. Give it to an op in the place of a tensor.

    Args:
        shape: (N, K), or (E, N, K) for experts.
        dtype: int4, fp4, int8, fp8 or fp8_fnuz.
        group: The inputs that share a scale, or 0 for all of K.
        target: The GPU that it is for, such as gfx942.
        layout: The name of the order in which its tensors hold it.
        tensors: Those tensors, by name. Move them or store them, but do not cast them.
    """

    shape: tuple[int, ...]
    dtype: str
    group: int
    target: str
    layout: str
    tensors: Mapping[str, Any] = field(repr=False)

    @property
    def version(self) -> int:
        """The version of the packed format."""
        return VERSION

    @property
    def metadata(self) -> dict[str, str]:
        """All but its tensors, as text. `from_tensors` takes it."""
        own = {name: str(getattr(self, name)) for name in ("version", "dtype", "group", "target")}
        return own | {"layout": self.layout, "shape": "x".join(map(str, self.shape))}

    @classmethod
    def from_tensors(
        cls, tensors: Mapping[str, Any], metadata: Mapping[str, str]
    ) -> "PackedWeight":
        """The weight that had these `tensors` and this `metadata`, which are checked."""
        weight = cls(*_parsed(metadata), dict(tensors))
        expected = tensor_shapes(weight.layout, weight.dtype, weight.shape, weight.group)
        for name in expected.keys() - {"order", "input_scale"} - tensors.keys():
            raise ArgumentError(f"the packed weight lacks its tensor {name}")
        for name, tensor in checked_together(dict(tensors)).items():
            if name not in expected:
                raise ArgumentError(unknown("tensor of this packed weight", name, expected))
            dtype, shape = expected[name]
            if (type_name(tensor), tuple(tensor.shape)) != (dtype, shape):
                raise ArgumentError(
                    f"{name} of {weight} must be {dtype} {list(shape)}, not {type_name(tensor)} "
                    f"{list(tensor.shape)}"
                )
        return weight

    def with_tensors(self, tensors: Mapping[str, Any]) -> "PackedWeight":
        """The same weight in other copies of its `tensors`, which are not checked."""
        return PackedWeight(self.shape, self.dtype, self.group, self.target, self.layout, tensors)

    def to(self, device: Any) -> "PackedWeight":
        """The same weight in PyTorch tensors on that `device`, such as "cuda"."""
        import torch

        return self.with_tensors(
            {
                name: own.to(device) if is_torch(own) else torch.tensor(own, device=device)
                for name, own in self.tensors.items()
            }
        )

    def dequantize(self) -> Any:
        """W in f32, as the kind of tensor that it was packed from, on the same device."""
        with np.errstate(over="ignore", invalid="ignore"):
            return dequantized(
                self.layout, self.dtype, self.shape, self.group, self.target, self.tensors
            )

    @property
    def values(self) -> Any:
        """What an op takes as its weights: 8-bit values, or packed rows. It is not public."""
        own = self.tensors["values"]
        return viewed_as(own, DTYPES[self.dtype].numpy_name) if self.layout == PLAIN else own


def _parsed(metadata: Mapping[str, str]) -> tuple[tuple[int, ...], str, int, str, str]:
    for name in ("version", "shape", "dtype", "group", "target", "layout"):
        if name not in metadata:
            raise ArgumentError(f"the metadata of a packed weight lacks {name}")
        if name == "version" and str(metadata[name]) != str(VERSION):
            raise ArgumentError(
                f"the weight is packed in version {str(metadata[name])[:20]!a} of the format, and "
                f"this kerndex reads {VERSION}; upgrade kerndex, or {_REPACK}"
            )
    text, dtype, group, target, layout = (
        str(metadata[name]) for name in ("shape", "dtype", "group", "target", "layout")
    )
    if not re.fullmatch(r"[0-9]{1,10}(x[0-9]{1,10}){1,2}", text):
        raise ArgumentError(f"a packed weight's shape must be NxK or ExNxK, not {text[:40]!a}")
    shape = tuple(map(int, text.split("x")))
    groups = (0, B_BLOCK_SCALES.depth) if layout == PLAIN else (0, *GROUP_SIZES)
    for name, value, legal in (
        ("dtype", dtype, PACKINGS[1:]),
        ("target", target, REAL_TARGETS),
        ("layout", layout, LAYOUTS),
        ("group", group, [*map(str, groups)]),
    ):
        if value not in legal:
            raise ArgumentError(unknown(f"{name} of a packed weight", value, legal))
    if layout not in (rows_layout(shape[-2]), PLAIN if bits_of(dtype) == 8 else None):
        raise ArgumentError(f"{text} weights of {dtype} cannot have the layout {layout}; {_REPACK}")
    return shape, dtype, int(group), target, layout


def checked_arguments(format: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of pack_weight's `arguments` that are given, if they are what that `format` has."""
    if not isinstance(format, str) or format not in READERS:
        raise ArgumentError(unknown("format", format, READERS))
    legal = inspect.signature(READERS[format]).parameters
    for name in arguments:
        if name not in legal:
            raise ArgumentError(unknown(f"tensor of {format}", name, legal))
    given = {name: arguments[name] for name in legal if arguments.get(name) is not None}
    for name, own in legal.items():
        if own.default is own.empty and name not in given:
            raise ArgumentError(f"{format} needs {name}")
    return given | checked_together({name: own for name, own in given.items() if name != "parts"})


def packed(format: str, target: Target, arguments: Mapping[str, Any]) -> PackedWeight:
    """The weight that the checked `arguments` hold in that `format`, for `target`."""
    q = READERS[format](**arguments)
    if q.dtype == "fp8" and "fp8_fnuz" in target.instructions:
        q = as_fnuz(q)
    layout, group, tensors = laid_out(q, target.real.name)
    return PackedWeight(tuple(q.codes.shape), q.dtype, group, target.real.name, layout, tensors)
