"""Finds the compilers, and knows their command lines."""

import atexit
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from kerndex.build.resources import nvidia_usage
from kerndex.build.sources import write_generated_headers
from kerndex.errors import BuildError
from kerndex.resources import source_folders
from kerndex.targets import Target

_LANGUAGE = ("-std=c++17", "-fno-strict-aliasing")
# Host code needs nothing but libc. Contraction is off so that Python and C round costs alike.
_HOST = (
    *_LANGUAGE,
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-g0",
    "-fno-threadsafe-statics",
    "-fno-math-errno",
    "-ffp-contract=off",
)
# Pinned, since a newer compiler's default would not load on ROCm 6.
_CODE_OBJECT = "-mcode-object-version=5"
# nvcc puts a hash of the source's full path into the names of private variables, whatever
# --frandom-seed says. Left there, it would part a kernel from its tuning records at each rebuild.
_PATH_HASH = re.compile(rb"(?:(?<=_INTERNAL_)|(?<=_GLOBAL__N__))[0-9a-f]{8}(?=_[0-9]+_)")


@dataclass(frozen=True)
class Tool:
    """A compiler or a linker: its program, and the arguments that always come first."""

    command: tuple[str, ...]
    # Variables that it needs, none of which changes its output.
    environment: tuple[tuple[str, str], ...] = ()

    @cached_property
    def identity(self) -> str:
        """Tells this compiler from any other, without saying where it is installed."""
        program = Path(shutil.which(self.command[0]) or self.command[0])
        lines = self.run("--version").splitlines()
        version = [line for line in lines if not line.startswith("InstalledDir")]
        return "\n".join([*self.command[1:], str(program.stat().st_size), *version])

    def run(self, *arguments: str | Path, folder: Path | None = None) -> str:
        """Runs it with `arguments` in `folder`, and returns what it printed.

        Raises BuildError with that text if it fails.
        """
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                cwd=folder,
                env=dict(self.environment) | os.environ,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise BuildError(f"cannot run {self.command[0]}: {error.strerror}") from None
        if done.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
        if done.returncode != 0:
            raise BuildError(
                done.stdout.strip() or f"{self.command[0]} ended with status {done.returncode}"
            )
        return done.stdout


def _zig(*arguments: str) -> Tool | None:
    package = importlib.util.find_spec("ziglang")
    if not (package and package.origin):
        return None
    return Tool((str(Path(package.origin).with_name("zig")), *arguments), _zig_cache())


@cache
def _zig_cache() -> tuple[tuple[str, str], ...]:
    """zig keeps its own in the home folder, which a container's user may lack."""
    if os.access(os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", ""), os.W_OK):
        return ()
    folder = tempfile.mkdtemp(prefix="kerndex-zig-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return (("ZIG_GLOBAL_CACHE_DIR", folder),)


def _first(*candidates: str | Path | None) -> Tool | None:
    found = (shutil.which(candidate) for candidate in candidates if candidate)
    return next((Tool((os.path.abspath(path),)) for path in found if path), None)


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} cannot be read: {str(error).lower()}") from None


def _named(variable: str) -> Tool | None:
    if not (command := _words_of(variable)):
        return None
    if not (program := shutil.which(command[0])):
        raise BuildError(f"{variable} names {command[0]}, and there is no such program")
    return Tool((os.path.abspath(program), *command[1:]))


def _or_fail(tool: Tool | None, advice: str) -> Tool:
    if tool is None:
        raise BuildError(advice)
    return tool


def _in_rocm(program: str) -> Tool | None:
    root = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    return _first(root / "llvm/bin" / program, root / "lib/llvm/bin" / program)


@cache
def clang() -> Tool:
    """The compiler of AMD kernels and their emulation."""
    # ziglang's is the one that the shipped instances are tested with. ROCm 6's lacks gfx950, and
    # allocates registers otherwise, so that instances spill.
    tool = _named("KERNDEX_CLANG") or _zig("clang") or _in_rocm("clang")
    return _or_fail(tool, "AMD kernels need a clang: run pip install ziglang")


@cache
def lld() -> Tool:
    """The linker of AMD code objects, preferably the one beside `clang()`."""
    beside_clang = _first(Path(clang().command[0]).with_name("ld.lld"))
    return _or_fail(
        beside_clang or _zig("ld.lld"), "AMD kernels need ld.lld: run pip install ziglang"
    )


@cache
def nvcc() -> Tool:
    """The compiler of NVIDIA kernels."""
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    tool = _named("KERNDEX_NVCC") or _first("nvcc", home / "bin/nvcc")
    return _or_fail(
        tool, "sm_90a needs nvcc, of CUDA 12.3 or later: put it on PATH, or set CUDA_HOME"
    )


@cache
def host_compiler() -> Tool:
    """The compiler of the runtime and the launchers, which also links the library."""
    # The system's comes first because zig builds its own support libraries before its first link.
    tool = _named("KERNDEX_CXX") or _first("g++", "clang++") or _zig("cc", "-fno-sanitize=all")
    return _or_fail(
        tool, "the library needs a C++ compiler: install g++, or run pip install ziglang"
    )


@dataclass(frozen=True)
class Recipe:
    """How one kind of source becomes an object. All of it goes into the object's key."""

    tool: Tool
    flags: tuple[str, ...]
    suffix: str
    # Headers that a flag includes.
    preamble: tuple[str, ...] = ()
    # What the compiler's output passes through next: each tool, with its flags.
    finishing: tuple[tuple[Tool, tuple[str, ...]], ...] = ()

    @cached_property
    def identity(self) -> str:
        """Its tools' versions and its flags, without any path."""
        stages = ((self.tool, self.flags), *self.finishing)
        return "\n".join(part for tool, flags in stages for part in (tool.identity, *flags))

    def compile(self, source: Path, output: Path) -> str:
        """Compiles the file `source` to the file `output`.

        Returns the compiler's log, or the listing where one is assembled. It runs beside the
        source, so that no path is recorded.
        """
        folders = (write_generated_headers(source.parent), *source_folders())
        includes = (f"-I{folder}" for folder in folders)
        arguments = (*self.flags, *includes, source.name, "-o", str(output))
        log = self.tool.run(*arguments, folder=source.parent)
        if any(usage["spill_bytes"] for usage in nvidia_usage(log).values()):
            # tile/occupancy.h then gives up some blocks a compute unit for more registers.
            log = self.tool.run("-DKDX_AFTER_SPILL", *arguments, folder=source.parent)
        if self.finishing:
            log = output.read_text("utf-8", "replace")
        for tool, flags in self.finishing:
            tool.run(*flags, output.replace(output.with_suffix(".unfinished")), "-o", output)
        if self.suffix == ".cubin":
            output.write_bytes(_PATH_HASH.sub(b"00000000", output.read_bytes()))
        return log


@cache
def kernel_recipe(target: Target) -> Recipe:
    """How kernels are compiled for `target`."""
    extra = _words_of("KERNDEX_KERNEL_FLAGS")
    if target.emulated:
        intrinsics = "emulator/intrinsics.h"
        flags: tuple[str, ...] = (
            "-x",
            "c++",
            "-c",
            "-O1",
            "-nostdinc",
            "-include",
            intrinsics,
            "-Wno-psabi",
            "-Wno-pass-failed",
        )
        return Recipe(clang(), (*flags, *_HOST, *extra), ".o", (intrinsics,))
    if target.vendor == "amd":
        device_only = (
            "--cuda-device-only",
            "--no-gpu-bundle-output",
            "-nogpuinc",
            "-nogpulib",
            "-nostdinc",
        )
        # The id of a compilation unit is a hash of its path by default, and lands in the object.
        hip = ("-x", "hip", "-S", "-O3", f"--offload-arch={target.name}", "-fuse-cuid=none")
        # Assembled and linked apart, because zig's clang cannot find a linker of its own.
        assemble = ("-x", "assembler", "-c", "--target=amdgcn-amd-amdhsa", f"-mcpu={target.name}")
        finishing = ((clang(), (*assemble, _CODE_OBJECT)), (lld(), ("-shared", "--no-undefined")))
        # amd_listing.py finds the loops and the occupancy in the listing's comments.
        flags = (*hip, "-fverbose-asm", *device_only, _CODE_OBJECT, *_LANGUAGE, *extra)
        return Recipe(clang(), flags, ".hsaco", finishing=finishing)
    cuda = (
        "-x",
        "cu",
        "-cubin",
        "-O3",
        "-std=c++17",
        "-gencode=arch=compute_90a,code=sm_90a",
        "-Xptxas=-v",
    )
    return Recipe(nvcc(), (*cuda, *extra), ".cubin")


@cache
def host_recipe(*defines: str) -> Recipe:
    """How host code is compiled, with the extra flags `defines`."""
    return Recipe(host_compiler(), ("-x", "c++", "-c", "-O2", *_HOST, *defines), ".o")


_LINK_FLAGS = (
    "-shared",
    "-Wl,--as-needed",
    "-Wl,-z,defs",
    "-Wl,-z,noexecstack",
    "-Wl,-Bsymbolic",
    "-s",
)


def link(objects: Sequence[Path], output: Path) -> None:
    """Links the `objects` into the shared library `output`."""
    # A response file, since thousands of objects would overflow a command line.
    listing = output.with_suffix(".objects")
    listing.write_text("\n".join(f'"{os.path.relpath(path, output.parent)}"' for path in objects))
    host_compiler().run(
        *_LINK_FLAGS,
        f"@{listing.name}",
        "-o",
        output.name,
        "-ldl",
        "-lpthread",
        "-lm",
        folder=output.parent,
    )
