"""Reads what each kernel takes of the hardware: registers, shared memory and spills."""

import re
from pathlib import Path
from typing import Any, TypeAlias

import msgpack
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection

Usage: TypeAlias = dict[str, int]

_PTXAS_REPORT = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


def amd_metadata(code_object: Any) -> dict[str, dict[str, Any]]:
    """Each kernel's record in the metadata note of `code_object`, a binary stream."""
    sections = ELFFile(code_object).iter_sections()
    notes = (
        note
        for section in sections
        if isinstance(section, NoteSection)
        for note in section.iter_notes()
    )
    note = next(note for note in notes if note["n_name"] == "AMDGPU")
    return {
        kernel[".name"]: kernel for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
    }


def amd_usage(code_object: Path) -> dict[str, Usage]:
    """What each kernel of the file `code_object` uses, by the kernel's name."""
    with code_object.open("rb") as stream:
        return {
            name: {
                "registers": kernel[".vgpr_count"],
                "scalar_registers": kernel[".sgpr_count"],
                "shared_bytes": kernel[".group_segment_fixed_size"],
                # Scratch memory: spilled registers, and any array that could not be registers.
                "spill_bytes": kernel[".private_segment_fixed_size"],
            }
            for name, kernel in amd_metadata(stream).items()
        }


def nvidia_usage(compiler_log: str) -> dict[str, Usage]:
    """What each kernel uses, from ptxas's `compiler_log`. Shared memory is dynamic, so absent."""
    return {
        name: {"registers": int(registers), "spill_bytes": max(int(frame), int(spilled))}
        for name, frame, spilled, registers in _PTXAS_REPORT.findall(compiler_log)
    }
