"""The signature of gemm."""

from typing import Any

from kerndex.dtypes import FLOATS, TENSOR_TYPES, bits_of
from kerndex.formula import Number, where
from kerndex.ops.gemm.config import DS
from kerndex.ops.gemm.gating import C_SHAPE, gating_checks
from kerndex.ops.gemm.microscaling import infer_microscales, microscaling_checks
from kerndex.pipeline.activations import is_newer_activation
from kerndex.pipeline.block_gemm import LAYOUTS, are_mixable, default_output, mixing_class
from kerndex.pipeline.functors import FUNCTORS, PASS_THROUGH
from kerndex.pipeline.options import ActivationOption, FunctorOption, OperandOption
from kerndex.pipeline.packing import PackedIn, order_input, packing_options
from kerndex.pipeline.scale_shapes import matrix_scales, scale_input
from kerndex.pipeline.shuffling import GROUP_ROWS
from kerndex.scales import A_BLOCK_SCALES, B_BLOCK_SCALES, MX_SCALES, SCALE_KINDS
from kerndex.signature import BLAS, DataType, Extent, In, Layout, Layouts, Out, Problem, Storage
from kerndex.signature.checks import Checks, needs, provided
from kerndex.signature.parameters import Switch
from kerndex.signature.storage import StorageMap
from kerndex.signature.symbols import given, lookup, otherwise
from kerndex.signature.tuples import InTuple

# The tensors beside A, B and C.
SIDES = ("bias", "a_scale", "b_scale", *DS)
_STRIDES = StorageMap("Batch, row and column strides of bias, the scales and the Ds.", BLAS.axes)
_SIDE = Storage(BLAS.axes, align=None, within=_STRIDES, nested=False, unused=(0, 0, 0))
_DS = InTuple(DS, "batch? m? n?", "A tuple of up to 8 tensors for the epilogue.", strides=_SIDE)
_B_DTYPE = DataType(
    "The type of B, if it is not A's. The narrower operand is widened.",
    like=lambda p: where(given(p.packed), "int32", p.dtype),
)
_INPUT_TYPES = (*TENSOR_TYPES, "fp4")


def _scale_type(name: str) -> DataType:
    return DataType(
        f"The type of {name}, if not f32, or by mx e8m0.",
        (*FLOATS, "e8m0"),
        like=lambda p: where(getattr(p, name) == "mx", "e8m0", "f32"),
    )


_A_SCALE, _B_SCALE = _scale_type("a_scale"), _scale_type("b_scale")


def _mixing_classes(p: Any) -> list[Number]:
    return [lookup(own, _INPUT_TYPES, mixing_class) for own in (p.dtype, _B_DTYPE.of(p))]


def _usual_output(p: Any) -> Any:
    (a, b), b_dtype = _mixing_classes(p), _B_DTYPE.of(p)
    wider = where(b > a, b_dtype, p.dtype)
    is_exact = (given(p.a_scale) | given(p.b_scale) | p.gated | (b_dtype != p.dtype)) == 0
    usual = lookup(wider, _INPUT_TYPES, default_output)
    return where(wider == "int8", where(is_exact, usual, "bf16"), usual)


def _usual_bias(p: Any) -> Any:
    return lookup(p.out_dtype, TENSOR_TYPES, lambda dtype: dtype if dtype in FLOATS else "f32")


class Gemm(Problem):
    """C = activation(epilogue(a_scale * b_scale * (a_op(A) @ b_op(B)), Ds) + bias)."""

    m = Extent("The rows of A and C.")
    n = Extent("The columns of B, and of C unless it is gated.")
    k = Extent("The length of each sum.")
    dtype = DataType("The type of A, and by default of B.", _INPUT_TYPES)
    layout = Layouts("A letter each for A, B and C: r for row-major, or c.", LAYOUTS, "rcr")
    batch = Extent("How many such products there are.", 1)
    out_dtype = DataType(
        "The type of C. By default the wider input's; bf16 for 8 bits, but int32 for plain int8.",
        default=_usual_output,
        option=True,
    )
    a = In("batch? m? k", dtype, "Or [..., k]. fp4 is int8 [..., k/2].", strides=layout.letter(0))
    b = PackedIn("batch? k n", _B_DTYPE, "Or [..., k, n].", axis=-2, strides=layout.letter(1))
    bias = In(
        "batch? 1? n",
        DataType(legal=FLOATS, true=_usual_bias),
        "Added to each row. It may be [n] or [batch, n].",
        optional=True,
        strides=_SIDE,
        shared=lambda p: True,
    )
    activation = ActivationOption("C, last of all, or if gated to the gate", gated=True)
    a_scale, b_scale = scale_input("a", _A_SCALE, _SIDE), scale_input("b", _B_SCALE, _SIDE)
    ds = _DS
    a_op, b_op = OperandOption("a"), OperandOption("b")
    epilogue = FunctorOption(
        "A functor of the sum and the Ds, such as bilinear(0.5, 2). With Ds, add by default.",
        FUNCTORS.fused_names,
        lambda p: where(_DS.has(p), "add", PASS_THROUGH),
    )
    out = Out(C_SHAPE, out_dtype, "C.", strides=layout.letter(2), label="c")
    strides = _STRIDES
    shuffled = Switch("Whether b is the transpose of weights from kerndex.shuffle_weights.")
    b_dtype, a_scale_dtype, b_scale_dtype = _B_DTYPE, _A_SCALE, _B_SCALE
    gated = Switch("Whether C is activation(gate) * up, of the two halves of the n columns.")
    interleaved = Switch("If gated: whether the gate's columns are the even ones instead.")
    packed, group_size = packing_options()
    k_order = order_input("batch? 1? k", "b.T", indexes="k", shared=lambda p: True)
    out_scale = In(
        "batch? 1? 1?",
        "f32",
        "One value, or a number: an 8-bit C holds the result divided by it.",
        optional=True,
        shared=lambda p: True,
        number=True,
    )

    batch_into = "m"
    split = "Split-K: how many slices of K to sum apart. By default the registry chooses."
    field_order = (
        *("m", "n", "k", "batch"),
        *(f"{x}_{own}" for x in "abc" for own in ("type", "layout", *BLAS.suffixes, "alignment")),
        *("activation", "scales", "a_op", "b_op", "functor"),
        *("a_alpha_bits", "b_alpha_bits", "alpha_bits", "beta_bits"),
        *(f"{name}_{own}" for name in SIDES for own in ("type", *BLAS.suffixes)),
        *("newer_activation", "shuffled", "b_dtype", "a_scale_dtype", "b_scale_dtype"),
        *("gated", "interleaved", "packed", "group_size", "k_order"),
        *("out_scale", "microscaled"),
    )

    @property
    def scales(self) -> Any:
        by_block = (self.a_scale == "block") | (self.b_scale == "block")
        scaled = given(self.a_scale) | given(self.b_scale)
        plain = where(by_block, "block", where(scaled, "row_column", "none"))
        return where(self.a_scale == "mx", "mx", plain)

    @property
    def has_operand_ops(self) -> Number:
        return (self.a_op.name != PASS_THROUGH) | (self.b_op.name != PASS_THROUGH)

    @property
    def _is_one_block_deep(self) -> Number:
        return (self.k > 0) & (self.k <= A_BLOCK_SCALES.depth)

    def checks(self) -> Checks:
        kind, fused = self.epilogue.kind, self.epilogue.activation
        yield (
            (self.a_scale != "block") | (self.b_scale != "column") | self._is_one_block_deep,
            "with a_scale by block, b_scale must be by block or one value",
        )
        yield from microscaling_checks(self)
        for name in ("a_scale", "b_scale"):
            yield getattr(self, f"{name}_dtype") != "e8m0", f"an e8m0 {name} must be by mx"
        yield from needs(self, "packed", "k_order")
        is_16_bit = (self.dtype == "f16") | (self.dtype == "bf16")
        conditions = {
            f"a must be f16 or bf16, not {self.dtype}": is_16_bit | (self.a_scale == "mx"),
            "there can be no a_op or b_op": self.has_operand_ops == 0,
            "there can be no scales by block": self.scales != "block",
        }
        yield from provided(given(self.packed), "with packed weights", conditions)
        if self.out_scale is not False:
            is_narrow = lookup(self.out_dtype, TENSOR_TYPES, bits_of) == 8
            yield self.out_scale <= is_narrow, "out_scale needs an out_dtype of 8 bits"
            yield self.out_scale + self.has_operand_ops < 2, "out_scale takes no a_op or b_op"
        if self.b_dtype is not None:
            mixes = are_mixable(*_mixing_classes(self))
            yield given(self.b_dtype) <= mixes, f"a is {self.dtype}, but b is {self.b_dtype}"
        takes_ds = lookup(kind, FUNCTORS, lambda name: FUNCTORS[name].takes_ds)
        yield takes_ds <= _DS.has(self), f"the epilogue {kind} needs ds"
        yield takes_ds >= _DS.has(self), f"the epilogue {kind} takes no ds"
        yield (
            otherwise(fused, self.activation) == otherwise(self.activation, fused),
            f"the epilogue ends in {fused}, but activation is {self.activation}",
        )
        yield from gating_checks(self)

    def normalize(self) -> dict[str, Any]:
        """Scales of one block are no different from scales by row, or by tensor."""
        a_is_one = (self.a_scale == "block") & self._is_one_block_deep
        b_is_one = (self.b_scale == "block") & self._is_one_block_deep
        return {
            "a_scale": where(a_is_one, "row", self.a_scale),
            "b_scale": where(b_is_one & (self.n <= B_BLOCK_SCALES.lines), "tensor", self.b_scale),
            "activation": otherwise(self.activation, self.epilogue.activation),
            "epilogue": self.epilogue.without_activation(),
        }

    def derived(self) -> dict[str, Number]:
        activations = (self.activation, self.a_op.activation, self.b_op.activation)
        return {
            "newer_activation": sum(map(is_newer_activation, activations)),
            "scales": lookup(self.scales, SCALE_KINDS, SCALE_KINDS.index),
            "microscaled": (self.a_scale == "mx") + 0,
        }

    @classmethod
    def infer(cls, values: dict[str, Any], tensors: dict[str, Layout]) -> None:
        if (bias := tensors.get("bias")) and len(bias.shape) == 2:
            tensors["bias"] = bias.unsqueezed(1)
        infer_microscales(values, tensors)
        tensors |= matrix_scales(values, tensors)

    def sides(self) -> dict[str, Layout]:
        """The bias, scales and Ds that it has, each as [batch, rows, columns]."""
        return {name: own for name, own in self.layouts().items() if name in SIDES}


def multiples(p: Gemm) -> dict[str, int]:
    """What n and k must be multiples of, for a problem such as `p` to exist."""
    k = GROUP_ROWS if p.shuffled and not p.packed else 1
    return {
        "n": GROUP_ROWS if p.shuffled else 1 + p.gated,
        "k": MX_SCALES.depth if p.a_scale == "mx" else k,
    }
