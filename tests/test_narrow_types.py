"""Sizes come from a type's bits, and from each operand's own type."""

from types import SimpleNamespace

import kerndex
from kerndex.config import Run
from kerndex.dtypes import bytes_of, elements_in
from kerndex.formula import Evaluation, Tracer
from kerndex.instance import complete
from kerndex.ops import op_named
from kerndex.pipeline.access import legal_vectors
from kerndex.targets import TARGETS

GEMM = op_named("gemm")


def config(b):
    target = TARGETS["gfx942"]
    given = {"dtypes": {"a": "f16", "b": b}, "tile": "32x128x64", "waves": "1x4", "stages": 2}
    return GEMM.configure(target, complete(GEMM, target, given | {"wave_tile": "16x16x16"}))


def test_sizes_and_vectors_of_a_4_bit_type():
    assert [bytes_of(count, "int4") for count in (0, 1, 2, 33)] == [0, 1, 1, 17]
    assert elements_in(16, "int4") == 32
    assert legal_vectors("int4") == [2, 4, 8, 16, 32]
    tracer = Tracer()
    tracer.output(bytes_of(tracer.input(0), "int4"))
    assert Evaluation(tracer.finish(), [33]).outputs == [17]


def test_each_operand_is_sized_by_its_own_type():
    narrow, wide = config("int4"), config("f16")
    assert narrow.vector == SimpleNamespace(a=8, b=32, c=8)
    # The stages hold what is multiplied.
    assert narrow.shared_bytes == wide.shared_bytes
    fields, run = GEMM.encode(kerndex.Gemm(16, 65536, 65536, "f16")), Run(1, 304)
    # Decode is bound by reading B.
    assert GEMM.estimate(narrow, fields, run)[0] < GEMM.estimate(wide, fields, run)[0]
