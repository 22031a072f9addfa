"""Sizes come from a type's bits, and from each operand's own type.

No kernel takes a 4-bit type yet, so these tests declare one of their own.
"""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import kerndex
from kerndex.build import toolchain
from kerndex.config import Run
from kerndex.dtypes import DTYPES, DType, bytes_of, elements_in
from kerndex.formula import Evaluation, Tracer
from kerndex.instance import complete
from kerndex.ops import op_named
from kerndex.pipeline.access import legal_vectors
from kerndex.targets import TARGETS

GEMM = op_named("gemm")


@pytest.fixture(autouse=True)
def nibble(monkeypatch):
    monkeypatch.setitem(DTYPES, "nibble", DType("nibble", "int4", 4, 0))


def config(b):
    target = TARGETS["gfx942"]
    given = {"dtypes": {"a": "f16", "b": b}, "tile": "32x128x64", "waves": "1x4", "stages": 2}
    return GEMM.configure(target, complete(GEMM, target, given | {"wave_tile": "16x16x16"}))


def test_sizes_and_vectors_of_a_4_bit_type():
    assert [bytes_of(count, "nibble") for count in (0, 1, 2, 33)] == [0, 1, 1, 17]
    assert elements_in(16, "nibble") == 32
    assert legal_vectors("nibble") == [2, 4, 8, 16, 32]
    tracer = Tracer()
    tracer.output(bytes_of(tracer.input(0), "nibble"))
    assert Evaluation(tracer.finish(), [33]).outputs == [17]


def test_each_operand_is_sized_by_its_own_type():
    c = config("nibble")
    assert c.vector == SimpleNamespace(a=8, b=32, c=8)
    assert c.shared_bytes == 2 * (32 * 64 * 2 + 128 * 64 // 2)
    fields, run = GEMM.encode(kerndex.Gemm(16, 65536, 65536, "f16")), Run(1, 304)
    _, settings = GEMM.arrange(c, fields, run)
    assert (settings.a_bits, settings.b_bits) == (16, 4)
    # Decode is bound by reading B.
    wide = replace(c, dtypes=config("f16").dtypes, vector=config("f16").vector)
    assert GEMM.estimate(c, fields, run)[0] < GEMM.estimate(wide, fields, run)[0] / 1.5


def test_only_the_instruction_asks_for_one_type():
    assert list(GEMM.faults(config("nibble"))) == [
        ("dtypes", "a is f16 but b is nibble; use b: f16")
    ]


def test_a_pack_and_a_shared_tile_of_a_4_bit_type(tmp_path):
    source = tmp_path / "nibble.cc"
    source.write_text("""
        #define KDX_CDNA 3
        #define KDX_WAVE_SIZE 64
        #include "tile/amdgcn.h"
        #include "tile/operand_tile.h"
        using namespace kdx;
        struct nibble { u8 bits; };
        template <> constexpr int kdx::kBitsOf<nibble> = 4;
        struct B {
          using Type = nibble;
          static constexpr int kLines = 128, kDepth = 256;
          static constexpr bool kKMajor = true;
        };
        static_assert(bytes_of<nibble>(33) == 17 && elements_in<nibble>(16) == 32);
        static_assert(sizeof(Pack<nibble, 32>) == 16 && Pack<nibble, 32>::kPerWord == 8);
        static_assert(SharedTile<B>::kBytes == 128 * 256 / 2);
    """)
    toolchain.kernel_recipe(TARGETS["emu-gfx942"]).compile(source, tmp_path / "nibble.o")
