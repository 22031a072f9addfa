"""The signature of fused_moe."""

from dataclasses import replace
from typing import Any

from kerndex.dtypes import DTYPES, FLOATS, INDICES, bits_of
from kerndex.errors import ArgumentError
from kerndex.formula import Number, where
from kerndex.pipeline.activations import SWIGLU_OAI
from kerndex.pipeline.options import ActivationOption
from kerndex.pipeline.packing import RUN, PackedIn, order_input, packing_options, row_words
from kerndex.pipeline.quantization import EIGHT_BIT
from kerndex.pipeline.scale_shapes import are_by_block, reshaped
from kerndex.pipeline.shuffling import GROUP_ROWS, shuffled_checks
from kerndex.scales import B_BLOCK_SCALES
from kerndex.signature import DataType, Extent, In, Layout, Option, Out, Problem, Storage, Switch
from kerndex.signature.checks import Checks, needs, provided
from kerndex.signature.storage import StorageMap
from kerndex.signature.symbols import given, lookup, otherwise

SCALES = ("a_scale", "g_scale", "d_scale", "y_smooth_scale")
# The tensors that are moved in vectors, by their names among a manifest's `vector`.
MATRICES = {"x": "a", "g": "g", "d": "d", "out": "o"}
AXES = ("first", "second", "third")
SPANS = ("row", "block")

_STORAGE = StorageMap("(name, strides, alignment) of each strided tensor.", (*AXES, "align"))
_MATRIX = Storage(AXES, within=_STORAGE, nested=False)
_SMALL = replace(_MATRIX, align=None)
_BLOCK_SCALES = Switch("Whether the scales are by block. It implies the first three.", option=False)


def _scale(by_row: str, by_block: str, doc: str) -> In:
    shapes = {False: by_row, True: by_block.format(B_BLOCK_SCALES.depth)}
    return In(shapes, FLOATS, doc, optional=True, by=_BLOCK_SCALES, strides=_SMALL, number=True)


def _bits(dtype: Any) -> Number:
    return lookup(dtype, DTYPES, bits_of)


def _packed_width(values: dict[str, Any], g_shape: tuple[int, ...], d_words: int) -> int:
    """I is g's rows if only that gives the words of a row of d, and otherwise half of them."""
    rows, group = (0, 0, *g_shape)[-2], otherwise(values["d_group_size"], values["group_size"])
    fits = [row_words(own, values["packed"], group) == d_words for own in (rows // 2, rows)]
    return rows if rows % 2 or fits == [False, True] else rows // 2


class FusedMoe(Problem):
    """Each token through the experts that topk_ids names, weighted by topk_weights and summed."""

    tokens = Extent("The rows of x.")
    hidden = Extent("The length of a token.")
    intermediate = Extent("The width inside an expert.")
    experts = Extent("How many experts the ids count.")
    topk = Extent("How many experts each token has.")
    dtype = DataType("The type of x.", (*FLOATS, *EIGHT_BIT))
    g_dtype = DataType(
        "The type of g: x's, or 8 bits beside 16. Packed rows are int32.",
        (*dtype.legal, "int32"),
        lambda p: where(given(p.packed), "int32", p.dtype),
    )
    d_dtype = DataType("The type of d. By default g's.", g_dtype.legal, lambda p: p.g_dtype)
    out_dtype = DataType(
        "The type of the result. By default x's, or bf16 for 8 bits.",
        FLOATS,
        lambda p: where(p.is_quantized, "bf16", p.dtype),
        option=True,
    )
    activation = ActivationOption("the gate", "silu", gated=True)
    gate_only = Switch("Whether g has no up projection.", option=False)
    index_dtype = DataType("The type of topk_ids.", INDICES, "int32")
    topk_weight_dtype = DataType("The type of topk_weights.", FLOATS, "f32")
    mask_dtype = DataType("The type of expert_mask.", ("bool", "int8", *INDICES), "int32")
    x = In("*tokens hidden", dtype, "The tokens.", strides=_MATRIX)
    g = PackedIn(
        {False: "held 2*intermediate hidden", True: "held intermediate hidden"},
        g_dtype,
        "[held, 2*intermediate, hidden]: the gate's rows, then the up projection's if any. Or g, d "
        "and block scales are all transposed, g being [held, hidden, 2*intermediate].",
        by=gate_only,
        strides=_MATRIX,
    )
    d = PackedIn(
        "held hidden intermediate", d_dtype, "Each expert's down projection.", strides=_MATRIX
    )
    topk_ids = In("*tokens topk", index_dtype, "An id out of range adds nothing.", strides=_SMALL)
    topk_weights = In("*tokens topk", topk_weight_dtype, "They are used as given.", strides=_SMALL)
    a_scale = _scale("tokens?", "tokens hidden/{0}", "x's: by token, or by block of 128.")
    g_scale = _scale(
        "held? g_scale_rows?", "held g_rows/{0} hidden/{0}", "g's: by row, [held, 2], or by block."
    )
    d_scale = _scale("held? hidden?", "held hidden/{0} intermediate/{0}", "d's: by row, or block.")
    y_smooth_scale = In(
        "held? intermediate?", FLOATS, "Multiplies the activations.", optional=True, strides=_SMALL
    )
    block_scales = _BLOCK_SCALES
    y_span = Option(
        "What a scale of 8-bit activations spans: a row, or a block of 128, as block scales do.",
        ("none", *SPANS),
        lambda p: where(p.block_scales, "block", "row"),
        aliases={"128": "block"},
    )
    local_experts = Extent("How many experts g and d hold, with an expert mask or map.", None)
    shuffled = Switch("Whether g and d are from kerndex.shuffle_weights.")
    atomic = Switch("Whether a token's terms may be added by atomics, in no fixed order.")
    expert_mask = In(
        "experts",
        mask_dtype,
        "1 for each expert that g and d hold, in order, else 0. Other values give NaN.",
        when=lambda p: given(p.local_experts) > given(p.expert_map),
        strides=_SMALL,
    )
    out = Out("*tokens hidden", out_dtype, "It may be x.", strides=_MATRIX, may_be=["x"])
    expert_map = In(
        "experts", INDICES, "Each expert's place in g and d, or -1.", optional=True, strides=_SMALL
    )
    g_bias = In("held g_rows", FLOATS, "Added to g's product.", optional=True, strides=_SMALL)
    d_bias = In("held hidden", FLOATS, "Added to d's product.", optional=True, strides=_SMALL)
    interleaved = Switch("Whether the rows of g, its scale and its bias alternate: gate, up, ...")
    g_scale_by_projection = Switch("Whether g_scale is [held, 2], for gate and up.", option=False)
    apply_router_weight_on_input = Switch(
        "Whether topk_weights multiply each expert's input, as in Llama 4, and not its output."
    )
    packed, group_size = packing_options()
    d_group_size = Extent("The group_size of d, if that is not g's.", None, option=True)
    g_order = order_input("held hidden", "g", strides=_SMALL)
    d_order = order_input("held intermediate", "d", strides=_SMALL)
    storage = _STORAGE

    field_order = (
        *("tokens", "hidden", "intermediate", "experts", "topk", "local_experts"),
        *("gate_only", "block_scales", "shuffled", "atomic", "y_span", "activation"),
        *(
            f"{name}_{own}"
            for name in ("x", "g", "d", "topk_ids", "topk_weights", *SCALES, "expert_mask", "out")
            for own in ("type", *_MATRIX.suffixes)
        ),
        *(f"{name}_alignment" for name in MATRICES),
        *("expert_map_type", "expert_map_first_stride", "newer_activation"),
        *(f"{x}_bias_{own}" for x in "gd" for own in ("type", *_MATRIX.suffixes[:2])),
        *("interleaved", "g_scale_by_projection", "apply_router_weight_on_input"),
        *("packed", "group_size", "d_group_size"),
        *(f"{x}_order_{own}" for x in "gd" for own in ("type", *_MATRIX.suffixes[:2])),
    )

    @property
    def held(self) -> Number:
        """How many experts g and d hold."""
        return otherwise(self.local_experts, self.experts)

    @property
    def g_rows(self) -> Number:
        return (2 - self.gate_only) * self.intermediate

    @property
    def g_scale_rows(self) -> Number:
        return where(self.g_scale_by_projection, 2, self.g_rows)

    @property
    def down_group_size(self) -> Number:
        return otherwise(self.d_group_size, self.group_size)

    @property
    def is_quantized(self) -> Number:
        return _bits(self.dtype) == 8

    def checks(self) -> Checks:
        yield (
            (self.y_span != "row") | (self.block_scales == 0),
            "with block scales y has a scale for each block, not for each row",
        )
        yield (
            (self.held <= self.experts) >= given(self.expert_map),
            f"g holds {self.held} experts, but expert_map has only {self.experts}",
        )
        paired = self.interleaved | self.g_scale_by_projection | (self.activation == SWIGLU_OAI)
        yield paired + self.gate_only < 2, "interleaved and swiglu_oai need an up projection in g"
        mixed = self.g_scale_by_projection & self.block_scales
        yield mixed == 0, "a g_scale of [experts, 2] is for gate and up; one by block has 3 axes"
        yield from needs(self, "packed", "g_order", "d_order")
        is_one_run = (self.intermediate > 0) & (self.intermediate <= RUN)
        conditions = {
            f"x must be f16 or bf16, not {self.dtype}": _bits(self.dtype) == 16,
            "there can be no scales by block": self.block_scales == 0,
            # Its tensors would look like those of half that I, with an up projection.
            f"a gate alone needs an I over {RUN}": self.gate_only + is_one_run < 2,
            "leave out shuffled: rows are, wherever their number allows": self.shuffled == 0,
        }
        yield from provided(given(self.packed), "with packed weights", conditions)
        for name, dtype in (("g", self.g_dtype), ("d", self.d_dtype)):
            widened = (_bits(self.dtype) == 16) & (_bits(dtype) == 8) | given(self.packed)
            legal = f"with {self.dtype} x, {name} must be that, or 8 bits beside 16; not {dtype}"
            yield (dtype == self.dtype) | widened, legal
            if self.packed is not None:
                rows = self.tensor(name)
                is_shuffled = given(self.packed) & (rows.shape[1] % GROUP_ROWS == 0)
                yield from shuffled_checks(name, rows, is_shuffled)

    def normalize(self) -> dict[str, Any]:
        scaled = given(self.a_scale) | given(self.g_scale) | given(self.d_scale)
        implied = self.block_scales > scaled
        return {
            "a_scale": where(implied & self.is_quantized, "f32", self.a_scale),
            "g_scale": where(implied, "f32", self.g_scale),
            "d_scale": where(implied, "f32", self.d_scale),
            "y_span": where(self.is_quantized, self.y_span, None),
            "g_scale_by_projection": self.g_scale_by_projection & given(self.g_scale),
            "d_group_size": where(self.down_group_size == self.group_size, None, self.d_group_size),
            "mask_dtype": where(given(self.local_experts), self.mask_dtype, "int32"),
        }

    def derived(self) -> dict[str, Number]:
        return {
            "local_experts": self.held,
            "d_group_size": self.down_group_size,
            "y_span": (self.y_span == "block") + 0,
        }

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        held = values["held"]
        values["local_experts"] = held if "experts" in values else None
        if held > values.setdefault("experts", held):
            raise ArgumentError(f"g holds {held} experts, but there are only {values['experts']}")
        (*_, width, columns), hidden = tensors["d"].shape, values["hidden"]
        if values["packed"]:
            values["intermediate"] = _packed_width(values, tensors["g"].shape, columns)
        elif hidden and columns == hidden and tensors["g"].shape[1:] == (hidden, 2 * width):
            flipped = [x for x in ("g", "d", *SCALES[1:3]) if x in tensors and tensors[x].shape[2:]]
            tensors |= {name: tensors[name].transposed() for name in flipped}
            values["intermediate"] = width
        values["gate_only"] = tensors["g"].shape[1:2] != (2 * values["intermediate"],)
        is_pair = "g_scale" in tensors and tensors["g_scale"].shape == (held, 2)
        has_two_parts = not values["gate_only"] and values["intermediate"] != 1
        values["g_scale_by_projection"] = is_pair and has_two_parts
        p = cls.signature.draft(values)
        declared = {name: cls.signature.tensors[name] for name in SCALES if name in tensors}
        by_block = {name: own.shapes[True].of(p) for name, own in declared.items() if own.varies}
        values["block_scales"] = are_by_block(by_block, tensors, p.y_span)
        p = cls.signature.draft(values)
        tensors |= {
            name: reshaped(tensors[name], own.shape_of(p)) for name, own in declared.items()
        }
