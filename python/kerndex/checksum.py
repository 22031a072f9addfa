"""The checksum that shows a library to be whole before any of it is loaded.

The catalog is an ELF section of JSON, and begins `{"checksum":"0123abcd",`. The digits are the
CRC-32 of every other byte of the file. C programs check the same in kerndex_inline.h, and they
open libraries of later versions too, so neither the place nor the algorithm may ever change.

Libraries of format 1 have no checksum. They are known by how their own catalog begins, and never by
what they lack, so no damage can make a newer library pass for one of them.
"""

import struct
import zlib
from pathlib import Path

# What the build puts first in a catalog, for `write_checksum` to fill in.
BLANK = {"checksum": "0" * 8}
_START = b'{"checksum":"'
_START_WITHOUT_CHECKSUM = b'{"format":1,"target":"'
_DIGITS = len(BLANK["checksum"])
# Of ELF64: the section table's offset and length, and a section's offset.
_FILE_HEADER, _SECTION_HEADER = struct.Struct("=40xQ12xH2x"), struct.Struct("=24xQ32x")


def write_checksum(library: Path) -> None:
    """Writes the checksum into the file `library`, after the last change to its other bytes."""
    content = bytearray(library.read_bytes())
    place = _find_catalog(content) + len(_START)
    content[place : place + _DIGITS] = _checksum(content, place)
    library.write_bytes(content)


def checked_catalog(content: bytes) -> bytes:
    """The catalog's JSON, from a library's whole `content`. Raises ValueError if it is damaged."""
    catalog = _find_catalog(content)
    if content.startswith(_START, catalog):
        place = catalog + len(_START)
        if content[place : place + _DIGITS] != _checksum(content, place):
            raise ValueError("its checksum does not match")
    return content[catalog : content.index(b"\0", catalog)]


def _checksum(content: bytes | bytearray, place: int) -> bytes:
    view = memoryview(content)
    return b"%08x" % zlib.crc32(view[place + _DIGITS :], zlib.crc32(view[:place]))


def _find_catalog(content: bytes | bytearray) -> int:
    """Its offset. It is known by its first bytes, so that little of an unchecked file is parsed."""
    try:
        table, count = _FILE_HEADER.unpack_from(content)
        sections = [
            _SECTION_HEADER.unpack_from(content, table + index * _SECTION_HEADER.size)
            for index in range(count)
        ]
    except (struct.error, OverflowError):
        raise ValueError("it ends before its section table does") from None
    for (offset,) in sections:
        if content.startswith((_START, _START_WITHOUT_CHECKSUM), offset):
            return int(offset)
    raise ValueError("it has no catalog")
