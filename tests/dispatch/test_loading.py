import ctypes
import json
import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import kerndex
from kerndex.build import build, toolchain
from kerndex.checksum import write_checksum
from support.building import CACHE, ROOT, folder_of, written
from support.gemm_manifest import GEMM_MANIFEST

NAME = "libkerndex-emu-gfx942.so"


@pytest.fixture
def copied(tmp_path):
    shutil.copy(folder_of(GEMM_MANIFEST, "emu-gfx942") / NAME, tmp_path)
    return tmp_path / NAME


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_library_is_named_as_damaged(copied, share):
    content = copied.read_bytes()
    copied.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(kerndex.LibraryError, match=f"{NAME} is damaged"):
        kerndex.load(copied.parent)


def test_a_newer_format_is_refused_by_name(copied):
    copied.write_bytes(re.sub(rb'(?<=",)"format":\d,', b'"format":7,', copied.read_bytes()))
    write_checksum(copied)
    with pytest.raises(kerndex.LibraryError, match="has format 7"):
        kerndex.load(copied.parent)


def test_an_older_library_serves_all_that_it_has_fields_for(copied):
    """As if a GEMM's Ds had come later."""
    content = copied.read_bytes()
    (later,) = re.findall(rb',"d0_type",[^]]*', content)
    copied.write_bytes(content.replace(later, b" " * len(later)))
    write_checksum(copied)
    lib, ones = kerndex.load(copied), np.ones((9, 9), np.float16)
    assert (lib.gemm(ones, ones, bias=ones[0]) == 10).all()
    with pytest.raises(kerndex.LibraryError, match="is older than a feature of"):
        lib.gemm(ones, ones, ds=(ones,), epilogue="add")


def test_an_old_library_under_another_name_is_not_taken_in_silence(copied):
    shutil.copy(copied, copied.with_stem(f"{copied.stem}_old"))
    with pytest.raises(kerndex.LibraryError, match=r"_old\.so are both for emu-gfx942"):
        kerndex.load(copied.parent)


def test_an_empty_folder_says_how_to_build(tmp_path):
    with pytest.raises(kerndex.LibraryError, match="kerndex build"):
        kerndex.load(tmp_path)


def test_a_process_keeps_running_the_old_library_beside_a_rebuilt_one(tmp_path):
    manifest, libraries = written(tmp_path / "m.yaml", GEMM_MANIFEST), []
    for dtype in (np.float16, ml_dtypes.bfloat16):
        build(manifest, targets=["emu-gfx942"], dtypes=[dtype.__name__], out=tmp_path, cache=CACHE)
        ones, used = np.ones((9, 9), dtype), kerndex.load(tmp_path)
        used.gemm(ones, ones)
        # The second has not yet opened its file when that is replaced.
        libraries += [(ones, used), (ones, kerndex.load(tmp_path))]
    for ones, library in libraries:
        assert (library.gemm(ones[:5], ones) == 9).all()


def test_the_library_gives_c_its_catalog(copied):
    api = ctypes.CDLL(str(copied))
    api.kdx_catalog.restype = ctypes.c_char_p
    catalog = json.loads(api.kdx_catalog())
    assert [row["id"] for row in catalog["instances"]] == [
        i.id for i in kerndex.load(copied).instances()
    ]
    assert catalog["ops"]["gemm"]["fields"][:3] == ["m", "n", "k"]


def test_the_header_is_c_and_numbers_specializations_as_python_does(tmp_path):
    assert len(kerndex.GemmSpecialization) == 16
    assert (kerndex.GemmSpecialization.MNKPadding, kerndex.GemmSpecialization.NKOPadding) == (7, 14)
    checks = [
        f'_Static_assert(KDX_GEMM_{s.name} == {s.value}, "");' for s in kerndex.GemmSpecialization
    ]
    source = written(tmp_path / "check.c", "\n".join(["#include <kerndex.h>", *checks]))
    toolchain.host_compiler().run(
        "-x", "c", "-c", f"-I{ROOT}/registry/include", source, "-o", tmp_path / "check.o"
    )
