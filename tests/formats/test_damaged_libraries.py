"""A damaged library is refused before any of it runs: by Python, by C and by `package`."""

import io
import random
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import kerndex
from kerndex.build import toolchain
from kerndex.cli import main
from support import c_interface as c
from support.building import ROOT, folder_of
from support.gemm_manifest import GEMM_MANIFEST
from support.samples import unpack_version_1

EMULATOR, PAGE = "emu-gfx942", 4096
SMALL = """\
version: 1
op: rmsnorm2d
instances: {targets: gfx942, tile: 1x512, waves: 1x1}
"""


@pytest.fixture(params=["gfx942", EMULATOR])
def library(request, tmp_path):
    name = f"libkerndex-{request.param}.so"
    shutil.copy(folder_of(SMALL, "gfx942", EMULATOR) / name, tmp_path)
    return tmp_path / name


def assert_refused(library, content):
    library.unlink()
    library.write_bytes(content)
    with pytest.raises(kerndex.LibraryError, match=f"{library.name} is damaged"):
        kerndex.load(library.parent)
    with pytest.raises(c.Failure, match=f"{library.name}: it is damaged") as raised:
        c.opened(library.parent, library.stem.removeprefix("libkerndex-"))
    assert raised.value.status == c.LIBRARY_ERROR


def zeroed(content, start):
    return content[:start] + bytes(len(content[start : start + PAGE])) + content[start + PAGE :]


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def test_a_whole_library_opens(library):
    (target,) = kerndex.load(library.parent).targets
    assert c.call("target", c.opened(library.parent, target)) == target


def test_any_page_zeroed(library):
    whole = library.read_bytes()
    for start in (*range(0, len(whole), PAGE), len(whole) - PAGE):
        if (content := zeroed(whole, start)) != whole:
            assert_refused(library, content)


def test_a_bit_flipped_anywhere(library):
    whole = library.read_bytes()
    for bit in (*random.Random(0).sample(range(len(whole) * 8), 200), len(whole) * 8 - 1):
        assert_refused(library, flipped(whole, bit))


def test_damage_to_what_finds_the_checksum_does_not_skip_the_check(library):
    """Each bit of the file's header, of the catalog's section header and of the catalog's start."""
    whole = library.read_bytes()
    elf = ELFFile(io.BytesIO(whole))
    index = elf.get_section_index(".kerndex")
    catalog, header = elf.get_section(index)["sh_offset"], elf["e_shoff"] + 64 * index
    for start, size in [(0, 64), (header + 24, 16), (catalog, 24)]:
        for bit in range(start * 8, (start + size) * 8):
            assert_refused(library, flipped(whole, bit))
    assert_refused(library, zeroed(whole, catalog))


def test_bytes_lost_or_added(library):
    whole = library.read_bytes()
    for content in (b"", whole[:63], whole[:PAGE], whole[:-1], whole + b"\0", whole[1:]):
        assert_refused(library, content)


def test_package_refuses_it(library, capsys):
    whole, out = library.read_bytes(), library.with_name("dist")
    code = ELFFile(io.BytesIO(whole)).get_section_by_name(".text")["sh_offset"]
    library.write_bytes(flipped(whole, code * 8))
    assert main(["package", f"--library={library.parent}", f"--out={out}"]) == 2
    assert f"{library.name} is damaged" in capsys.readouterr().err
    assert not out.exists()


def test_a_library_of_version_1_that_is_cut_short(tmp_path):
    library = unpack_version_1(tmp_path) / f"libkerndex-{EMULATOR}.so"
    assert_refused(library, library.read_bytes()[:-1])


def test_a_program_compiled_with_the_header_of_version_1_runs_a_new_library(tmp_path):
    headers, program = unpack_version_1(tmp_path / "old") / "include", tmp_path / "linear"
    folder = folder_of(GEMM_MANIFEST, EMULATOR)
    source = ROOT / "examples/c/linear.c"
    flags = "-x", "c", f"-I{headers}", '-DLIBRARY_FOLDER="."'
    toolchain.host_compiler().run(*flags, source, "-o", program, "-ldl")
    printed = subprocess.check_output(program, cwd=folder, text=True)
    assert printed.endswith("with k_batch=4 gives 500\n")
