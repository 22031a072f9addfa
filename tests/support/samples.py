"""The files that releases stored. Users keep such files, so never edit the samples."""

import platform
import tarfile

import pytest

from .building import ROOT

VERSION_1 = ROOT / "tests/formats/version_1"
# Of kerndex 0.2.0, whose libraries have format 2.
VERSION_2 = ROOT / "tests/formats/version_2"


def unpack_version_1(folder):
    """Puts version 1's library for emu-gfx942 and its include/ into the folder, and returns it."""
    return unpack(VERSION_1, folder)


def unpack(version, folder):
    if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
        pytest.skip("the stored libraries are for x86-64 Linux with glibc")
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(version / "library.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder
