import ctypes
import json
import shutil

import pytest

import kerndex
from kerndex.build import build, toolchain
from support.building import CACHE, ROOT, folder_of, run_python, written
from support.gemm_manifest import GEMM_MANIFEST

NAME = "libkerndex-emu-gfx942.so"

SERVING = """
import os, sys
def forbid(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    starts = event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
    if writes or starts or event in ("os.mkdir", "os.rename", "os.remove"):
        os.write(2, f"{event} {arguments}".encode())
        os._exit(3)
sys.addaudithook(forbid)
import numpy, kerndex
ones = numpy.ones((4, 4), numpy.float16)
assert (kerndex.load(sys.argv[1]).gemm(ones, ones, target="emu-gfx942") == 4).all()
assert not {"torch", "SCons", "jinja2"} & set(sys.modules)
"""


@pytest.fixture
def copied(tmp_path):
    shutil.copy(folder_of(GEMM_MANIFEST, "emu-gfx942") / NAME, tmp_path)
    return tmp_path / NAME


def test_serving_starts_no_process_and_writes_no_file(copied):
    shutil.copy(folder_of(GEMM_MANIFEST, "gfx942") / "libkerndex-gfx942.so", copied.parent)
    copied.parent.chmod(0o555)
    done = run_python("-B", "-c", SERVING, copied.parent, environment={"PATH": ""})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_library_is_named_as_damaged(copied, share):
    content = copied.read_bytes()
    copied.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(kerndex.LibraryError, match=f"{NAME} is damaged"):
        kerndex.load(copied.parent)


def test_a_newer_format_is_refused_by_name(copied):
    copied.write_bytes(copied.read_bytes().replace(b'{"format":1,', b'{"format":7,'))
    with pytest.raises(kerndex.LibraryError, match="has format 7"):
        kerndex.load(copied.parent)


def test_an_empty_folder_says_how_to_build(tmp_path):
    with pytest.raises(kerndex.LibraryError, match="kerndex build"):
        kerndex.load(tmp_path)


def test_a_rebuilt_library_loads_beside_the_old_one(tmp_path):
    libraries = []
    for dtype in ("f16", "bf16"):
        manifest = written(tmp_path / "m.yaml", GEMM_MANIFEST)
        build(manifest, targets=["emu-gfx942"], dtypes=[dtype], out=tmp_path, cache=CACHE)
        libraries.append((dtype, kerndex.load(tmp_path)))
        libraries[-1][1].select(kerndex.Gemm(8, 8, 8, dtype))
    for dtype, library in libraries:
        assert library.select(kerndex.Gemm(9, 9, 9, dtype)).instance.dtype == dtype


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
