"""A fused_moe problem: as users state it, and as formulas see it."""

from dataclasses import dataclass
from typing import Any

from kerndex.dtypes import FLOATS, dtype_code, dtype_name, size_of
from kerndex.errors import ArgumentError, unknown
from kerndex.limits import VECTOR_BYTES
from kerndex.ops.access import alignment, stride, whole
from kerndex.ops.base import Layout, brief_repr, dense_strides, named_numbers
from kerndex.ops.fused_moe.shuffling import check_shuffled
from kerndex.pipeline.activations import activation_code, activation_name
from kerndex.scales import B_BLOCK_SCALES

SCALES = ("a_scale", "g_scale", "d_scale", "y_smooth_scale")
TENSORS = ("x", "g", "d", "topk_ids", "topk_weights", *SCALES, "expert_mask", "out")
# The tensors that are moved in vectors, by their names among a manifest's `vector`.
MATRICES = {"x": "a", "g": "g", "d": "d", "out": "o"}
AXES = ("first", "second", "third")
EIGHT_BIT = ("fp8", "fp8_fnuz", "int8")
INDICES = ("int32", "int64")
MASKS = ("bool", "int8", *INDICES)
SPANS = ("row", "block")
_EXTENTS = ("tokens", "hidden", "intermediate", "experts", "topk")
_FLAGS = ("gate_only", "block_scales", "shuffled", "atomic")

# An absent tensor has type 0. A stride is 0 along an extent of 1, and past the tensor's last axis.
Fields = named_numbers(
    "Fields",
    [
        *_EXTENTS,
        "local_experts",
        *_FLAGS,
        "y_span",
        "activation",
        *(
            f"{name}_{field}"
            for name in TENSORS
            for field in ("type", *(f"{axis}_stride" for axis in AXES))
        ),
        *(f"{name}_alignment" for name in MATRICES),
    ],
)


def blocks(extent: int) -> int:
    return -(-extent // B_BLOCK_SCALES.depth)


def _one_of(name: str, value: Any, legal: tuple[str, ...]) -> str:
    dtype = dtype_name(value, f"type of {name}")
    if dtype not in legal:
        raise ArgumentError(f"{name} must be one of {', '.join(legal)}, not {dtype}")
    return dtype


@dataclass(frozen=True, repr=False)
class FusedMoe:
    """`tokens` rows of `hidden`, each through `topk` of `experts` MLPs of width `intermediate`.

    `dtype` is that of x, and by default that of g and d. Each scale is its data type, or True for
    f32; `block_scales` alone implies the first three. `y_span` says whether an 8-bit intermediate
    has a scale for each "row" or each "block" of 128. With `local_experts` there is an expert mask,
    and g and d hold that many. `atomic` allows a sum in no fixed order. `storage` lists (name,
    strides, alignment in bytes) for each tensor that is not dense and aligned.
    """

    tokens: int
    hidden: int
    intermediate: int
    experts: int
    topk: int
    dtype: str
    g_dtype: str | None = None
    d_dtype: str | None = None
    out_dtype: str | None = None
    activation: str | None = "silu"
    gate_only: bool = False
    a_scale: str | bool | None = None
    g_scale: str | bool | None = None
    d_scale: str | bool | None = None
    y_smooth_scale: str | bool | None = None
    block_scales: bool = False
    y_span: str | None = None
    local_experts: int | None = None
    shuffled: bool = False
    atomic: bool = False
    index_dtype: str = "int32"
    topk_weight_dtype: str = "f32"
    mask_dtype: str = "int32"
    storage: tuple[tuple[str, tuple[int, ...], int], ...] = ()

    def __post_init__(self) -> None:
        own = vars(self)
        own |= {name: whole(name, own[name]) for name in _EXTENTS}
        own |= {name: bool(own[name]) for name in _FLAGS}
        own["activation"] = activation_name(self.activation)
        if self.local_experts is not None:
            own["local_experts"] = whole("local_experts", self.local_experts)
        own |= self._checked_types()
        own["y_span"] = self._checked_span()
        own["storage"] = self._checked_storage()
        for name in ("g", "d") * self.shuffled:
            check_shuffled(name, self.layouts()[name])

    def _checked_types(self) -> dict[str, Any]:
        dtype = _one_of("x", self.dtype, (*FLOATS, *EIGHT_BIT))
        weights = (dtype, *EIGHT_BIT) if size_of(dtype) == 2 else (dtype,)
        g_dtype = _one_of(f"with {dtype} x, g", self.g_dtype or dtype, weights)
        scales = {name: vars(self)[name] for name in SCALES}
        if self.block_scales and not any(scales[name] for name in SCALES[:3]):
            scales |= {"a_scale": dtype in EIGHT_BIT, "g_scale": True, "d_scale": True}
        masked = self.local_experts is not None
        return {
            "dtype": dtype,
            "g_dtype": g_dtype,
            "d_dtype": _one_of(f"with {dtype} x, d", self.d_dtype or g_dtype, weights),
            "out_dtype": _one_of("out", self.out_dtype or default_output(dtype), FLOATS),
            "index_dtype": _one_of("topk_ids", self.index_dtype, INDICES),
            "topk_weight_dtype": _one_of("topk_weights", self.topk_weight_dtype, FLOATS),
            "mask_dtype": _one_of("expert_mask", self.mask_dtype if masked else "int32", MASKS),
        } | {
            name: _one_of(name, "f32" if given is True else given, FLOATS) if given else None
            for name, given in scales.items()
        }

    def _checked_span(self) -> str | None:
        span = str(self.y_span or SPANS[self.block_scales]).strip().lower().replace("128", "block")
        if span not in SPANS:
            raise ArgumentError(unknown("y_span", self.y_span, SPANS))
        if self.block_scales and span == "row":
            raise ArgumentError("with block scales y has a scale for each block, not for each row")
        return span if self.dtype in EIGHT_BIT else None

    def _checked_storage(self) -> tuple[tuple[str, tuple[int, ...], int], ...]:
        shapes, kept = self._dense(), {}
        for entry in self.storage:
            try:
                name, (*strides,), aligned = entry
            except (TypeError, ValueError):
                raise ArgumentError(
                    f"storage lists (name, strides, alignment), not {entry!r}"
                ) from None
            if name not in list(shapes):
                raise ArgumentError(unknown("tensor of this problem", name, shapes))
            _, shape, dense, _ = shapes[name]
            if len(strides) != len(shape):
                raise ArgumentError(f"{name} has {len(shape)} strides, not {len(strides)}")
            axes = zip(shape, strides, dense, strict=True)
            steps = tuple(
                stride(name, step) if extent > 1 else usual for extent, step, usual in axes
            )
            aligned = alignment(name, aligned) if name in MATRICES else VECTOR_BYTES
            if 0 not in shape and (steps, aligned) != (dense, VECTOR_BYTES):
                kept[name] = (name, steps, aligned)
        return tuple(kept[name] for name in TENSORS if name in kept)

    def __repr__(self) -> str:
        return brief_repr(
            self,
            g_dtype=self.dtype,
            d_dtype=self.g_dtype,
            out_dtype=default_output(self.dtype),
            y_span=self.y_span and SPANS[self.block_scales],
        )

    @property
    def held_experts(self) -> int:
        return self.experts if self.local_experts is None else self.local_experts

    def _dense(self) -> dict[str, Layout]:
        t, h, i, e = self.tokens, self.hidden, self.intermediate, self.held_experts
        n, by_block = i if self.gate_only else 2 * i, self.block_scales
        tensors: dict[str, tuple[Any, tuple[int, ...]]] = {
            "x": (self.dtype, (t, h)),
            "g": (self.g_dtype, (e, n, h)),
            "d": (self.d_dtype, (e, h, i)),
            "topk_ids": (self.index_dtype, (t, self.topk)),
            "topk_weights": (self.topk_weight_dtype, (t, self.topk)),
            "a_scale": (self.a_scale, (t, blocks(h)) if by_block else (t,)),
            "g_scale": (self.g_scale, (e, blocks(n), blocks(h)) if by_block else (e, n)),
            "d_scale": (self.d_scale, (e, blocks(h), blocks(i)) if by_block else (e, h)),
            "y_smooth_scale": (self.y_smooth_scale, (e, i)),
            "expert_mask": (self.local_experts is not None and self.mask_dtype, (self.experts,)),
            "out": (self.out_dtype, (t, h)),
        }
        return {
            name: Layout(dtype, shape, dense_strides(shape))
            for name, (dtype, shape) in tensors.items()
            if dtype
        }

    def layouts(self) -> dict[str, Layout]:
        tensors = self._dense()
        for name, strides, aligned in self.storage:
            tensors[name] = tensors[name]._replace(strides=strides, alignment=aligned)
        return tensors


def default_output(dtype: str) -> str:
    return "bf16" if dtype in EIGHT_BIT else dtype


def encode(problem: FusedMoe) -> Any:
    own, tensors = vars(problem), problem.layouts()
    values = [*(own[name] for name in _EXTENTS), problem.held_experts]
    values += [int(own[name]) for name in _FLAGS]
    values += [int(problem.y_span == "block"), activation_code(problem.activation)]
    for name in TENSORS:
        dtype, shape, strides, _ = tensors.get(name, (None, (), (), 0))
        steps = [step * (extent > 1) for extent, step in zip(shape, strides, strict=True)]
        values += [dtype_code(dtype), *steps, *[0] * (len(AXES) - len(steps))]
    return Fields._make([*values, *(tensors[name].alignment for name in MATRICES)])
