"""AMD cards, as far as libamdhip64 shows them.

It checks each launch against the code object's metadata, then runs the kernel of that name on the
emulator. Create it before anything touches HIP, so in a process of its own.
"""

import ctypes
import io
import os
import struct
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile
from hip import hip

from kerndex.build import toolchain
from kerndex.build.resources import amd_metadata
from kerndex.targets import target_named

from .building import ROOT

SUCCESS, INVALID_VALUE, NO_DEVICE, NO_BINARY_FOR_GPU = 0, 1, 100, 209
FILE_NOT_FOUND, NOT_FOUND = 301, 500
# EF_AMDGPU_MACH, from LLVM's AMDGPU usage guide.
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1201": 0x4E}
HANDLER = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t))


class Launch(NamedTuple):
    kernel: str
    blocks: int
    device: int
    stream: int


def low(word):
    """A 32-bit argument, without what else its register holds."""
    return word & 0xFFFFFFFF


def store(kind, address, value):
    kind.from_address(address).value = value


def property_offsets():
    """Where hip-python itself expects the fields, found by letting it read a numbered buffer."""
    numbered = np.arange(2048, dtype=np.int32)
    units = hip.hipDeviceProp_t.fromObj(numbered.ctypes.data).multiProcessorCount * 4
    labelled = np.array([b"%03d" % index for index in range(999)], "S4")
    return units, int(hip.hipDeviceProp_t.fromObj(labelled.ctypes.data).gcnArchName) * 4


def file_mapped_at(address):
    """As ROCm 6 finds it, which takes the path to end at its first space."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, _, _, _, inode, *path = line.split()
        low, high = (int(bound, 16) for bound in span.split(b"-"))
        if low <= address < high and int(inode):
            return path[0]
    return None


def compile_runtime(library, soname="libamdhip64.so", *flags):
    library.parent.mkdir(parents=True, exist_ok=True)
    source = ROOT / "tests/support/hip_stand_in.c"
    toolchain.host_compiler().run(
        "-x", "c", "-shared", "-fPIC", f"-Wl,-soname,{soname}", source, "-o", library, *flags
    )
    return library


class StandIn:
    def __init__(self, folder, emulator, architectures, compute_units=304, runtime=None):
        """Answers the calls of `runtime`, or of one that it compiles into the folder."""
        library = runtime or compile_runtime(folder / "libamdhip64.so")
        self._handler = HANDLER(self._handle)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "stand_in_handler")
        slot.value = ctypes.cast(self._handler, ctypes.c_void_p).value
        self._emulator = ctypes.CDLL(str(emulator))
        self._emulator.kdx_emulate.restype = ctypes.c_char_p
        self._message = ctypes.create_string_buffer(b"the stand-in refused")
        self.architectures, self.compute_units = architectures, compute_units
        self.device, self.fail_launches = 0, False
        self.memory, self.modules, self.functions, self.launches = {}, [], [], []
        self.last_error, self.waits, self.capturing = SUCCESS, 0, set()
        self._images = {}

    def _handle(self, name, arguments):
        method = getattr(self, name.decode())
        try:
            result = method(*arguments[: method.__code__.co_argcount - 1]) or SUCCESS
        except Exception:
            traceback.print_exc()
            result = INVALID_VALUE
        # As in HIP 7, a failure stays until it is asked for, whatever succeeds after it.
        if result and name not in (b"hipGetLastError", b"hipGetErrorString"):
            self.last_error = result
        return result

    def hipGetLastError(self):
        error, self.last_error = self.last_error, SUCCESS
        return error

    def hipGetErrorString(self):
        return ctypes.addressof(self._message)

    def hipGetDeviceCount(self, count):
        store(ctypes.c_int, count, len(self.architectures))
        return SUCCESS if self.architectures else NO_DEVICE

    def hipGetDevicePropertiesR0600(self, properties, device):
        units, architecture = property_offsets()
        store(ctypes.c_char * 256, properties, b"Stand-in")
        store(ctypes.c_int, properties + units, self.compute_units)
        store(
            ctypes.c_char * 256, properties + architecture, self.architectures[low(device)].encode()
        )

    def hipGetDevice(self, device):
        store(ctypes.c_int, device, self.device)

    def hipSetDevice(self, device):
        assert low(device) < len(self.architectures)
        self.device = low(device)

    def hipDeviceSynchronize(self):
        self.waits += 1

    def hipStreamIsCapturing(self, stream, status):
        store(ctypes.c_int, status, stream in self.capturing)

    def hipThreadExchangeStreamCaptureMode(self, mode):
        assert ctypes.c_int.from_address(mode).value in (0, 1, 2)

    def hipMalloc(self, pointer, size):
        block = np.full(size + 256, 0xFF, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        self.memory[block.ctypes.data] = block
        store(ctypes.c_size_t, pointer, block.ctypes.data)

    def hipFree(self, address):
        del self.memory[address]

    def hipMemcpyHtoD(self, device, host, size):
        assert size <= self.memory[device].size
        ctypes.memmove(device, host, size)

    def hipMemcpyDtoH(self, host, device, size):
        assert size <= self.memory[device].size
        ctypes.memmove(host, device, size)

    def hipModuleLoadData(self, module, image):
        if (file := file_mapped_at(image)) and not os.path.exists(file):
            return FILE_NOT_FOUND
        # Like HIP, it is told no size: the section headers end the file.
        table, entry_size, entries = struct.unpack("<40xQ10xHH", ctypes.string_at(image, 62))
        code = io.BytesIO(ctypes.string_at(image, table + entry_size * entries))
        elf = ELFFile(code)
        assert (elf["e_machine"], elf["e_type"]) == ("EM_AMDGPU", "ET_DYN")
        if elf["e_flags"] & 0xFF != MACHINES[target_named(self.architectures[self.device]).name]:
            return NO_BINARY_FOR_GPU
        self.modules.append((self.device, amd_metadata(code)))
        self._images[len(self.modules)] = image, code.getvalue()
        return store(ctypes.c_size_t, module, len(self.modules))

    def hipModuleUnload(self, module):
        self.modules[module - 1] = None
        del self._images[module]

    def hipModuleGetFunction(self, function, module, name):
        device, kernels = self.modules[module - 1]
        if (metadata := kernels.get(ctypes.string_at(name).decode())) is None:
            return NOT_FOUND
        self.functions.append((device, metadata))
        return store(ctypes.c_size_t, function, len(self.functions))

    def hipModuleLaunchKernel(
        self, function, x, y, z, width, height, depth, shared, stream, parameters, extra
    ):
        if self.fail_launches:
            return INVALID_VALUE
        for image, content in self._images.values():
            assert ctypes.string_at(image, len(content)) == content, "HIP keeps no copy of it"
        device, kernel = self.functions[function - 1]
        target = target_named(self.architectures[device])
        blocks, threads = low(x), low(width)
        assert device == self.device, "the module belongs to another device"
        assert [low(extent) for extent in (y, z, height, depth)] == [1] * 4
        assert 0 < blocks * threads < 2**32
        assert threads == kernel[".max_flat_workgroup_size"]
        assert kernel[".wavefront_size"] == target.wave_size
        assert kernel[".group_segment_fixed_size"] + low(shared) <= target.shared_bytes
        (argument,) = (a for a in kernel[".args"] if not a[".value_kind"].startswith("hidden"))
        assert (argument[".value_kind"], argument[".offset"], extra) == ("by_value", 0, 0)

        # Only the bytes that the metadata declares reach the kernel.
        given = ctypes.string_at(ctypes.c_size_t.from_address(parameters).value, argument[".size"])
        copy = ctypes.create_string_buffer(given + b"\xff" * 256)
        self.launches.append(Launch(kernel[".name"], blocks, device, stream))
        fault = self._emulator.kdx_emulate(
            self._emulator[kernel[".name"]], copy, blocks, threads, target.wave_size
        )
        assert fault is None, fault
        return SUCCESS
