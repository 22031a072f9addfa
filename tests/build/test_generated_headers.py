"""The enums that C++ gets from Python, and the codes that stored files rely on."""

import pytest

from kerndex.build import sources, toolchain
from kerndex.pipeline.activations import ACTIVATIONS

# As libraries and tuning files of version 1 hold them.
VERSION_1 = {
    "DataType": "None F32 F16 Bf16 Fp8 Fp8Fnuz Int8 Int32 Int64 Bool",
    "Activation": "None Relu Silu Gelu GeluTanh",
    "FunctorCode": "PassThrough Scale Add Multiply Bilinear",
    "pipeline::Scales": "None RowColumn Block",
    "Opcode": "Input Constant Require Output Add Subtract Multiply Divide FloorDivide Modulo "
    "Minimum Maximum Equal AtMost Where Root",
    "ProgramInput": "KBatch ComputeUnits FirstField",
    "ProgramOutput": "Worthwhile Microseconds WorkspaceBytes FirstSetting",
}
HEADERS = ("tile/types.h", "formula.h")


def assert_in_cxx(folder, *claims):
    source = folder / "claims.cc"
    lines = [f'#include "{name}"' for name in HEADERS] + ["using namespace kdx;"]
    source.write_text("\n".join(lines + [f"static_assert({claim});" for claim in claims]))
    toolchain.host_recipe().compile(source, folder / "claims.o")


@pytest.fixture
def regenerate():
    def forget():
        sources.generated_headers.cache_clear()
        sources.headers_digest.cache_clear()

    yield forget
    forget()


def test_the_codes_of_version_1_stand(tmp_path):
    claims = [
        f"int({enum}::k{member}) == {code}"
        for enum, members in VERSION_1.items()
        for code, member in enumerate(members.split())
    ]
    assert_in_cxx(tmp_path, *claims, "kTypeBits[int(DataType::kBf16)] == 16")
    operand_ops = "pass_through|relu|silu|gelu|gelu_tanh|scale|scale_relu|scale_silu|scale_gelu|"
    assert f'"{operand_ops}scale_gelu_tanh' in sources.generated_headers()["generated/codes.h"]


def test_the_later_activations_keep_their_codes(tmp_path):
    later = {"Relu2": 5, "QuickGelu": 6, "SwigluOai": 7}
    assert_in_cxx(tmp_path, *(f"int(Activation::k{name}) == {at}" for name, at in later.items()))


def test_what_python_adds_reaches_cxx_and_the_cache_key(regenerate, monkeypatch, tmp_path):
    before = sources.headers_digest(HEADERS)
    monkeypatch.setitem(ACTIVATIONS, "hard_tanh", None)
    regenerate()
    assert sources.headers_digest(HEADERS) != before
    assert_in_cxx(tmp_path, f"int(Activation::kHardTanh) == {len(ACTIVATIONS) - 1}")


def test_a_damaged_header_in_the_cache_is_written_again(tmp_path):
    header = tmp_path / sources.write_generated_headers(tmp_path) / "generated/codes.h"
    header.write_bytes(b"\xff#error damaged")
    assert_in_cxx(tmp_path, "int(DataType::kF32) == 1")
