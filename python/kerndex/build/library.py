"""One target's library: the objects that it needs, and how they are linked."""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

from tqdm import tqdm

import kerndex
from kerndex.build import toolchain
from kerndex.build.amd_listing import Kernel
from kerndex.build.objects import CachedObject, Record
from kerndex.build.resources import amd_usage, nvidia_usage
from kerndex.build.sources import digest, kernel_source, render
from kerndex.build.table import PATTERN_KERNEL, compile_table
from kerndex.catalog import library_name
from kerndex.checksum import write_checksum
from kerndex.errors import BuildError
from kerndex.instance import Instance
from kerndex.manifest.skipping import without_spills
from kerndex.ops import op_named
from kerndex.ops.base import AnyOp
from kerndex.resources import REGISTRY, TEMPLATES
from kerndex.select.records import field_roles
from kerndex.signature.words import Words
from kerndex.targets import Target

# What a C program builds against: each file's place beside the libraries, and its source.
FOR_C = {
    name: REGISTRY / name
    for name in ("include/kerndex.h", "include/kerndex_inline.h", "kerndex-config.cmake")
}


@cache
def _project_digest() -> str:
    """Of all that turns an id into a library: the package, the templates and the runtime."""
    sources = (file for folder in (TEMPLATES, REGISTRY) for file in sorted(folder.rglob("*")))
    files = [*sorted(Path(kerndex.__file__).parent.rglob("*.py")), *filter(Path.is_file, sources)]
    return digest(*(file.read_bytes() for file in files))


class LibraryBuild:
    """Builds `instances` for `target` into the folder `out`, with their objects in `cache`."""

    def __init__(self, target: Target, instances: list[Instance], out: Path, cache: Path) -> None:
        self.target, self._cache = target, cache
        self.path = out / library_name(target)
        self._stamp = out / f".{self.path.name}.json"
        self._ops = sorted({instance.op for instance in instances})
        self.instances = instances
        self._host_objects = self._runtime_objects()
        self._pattern = self._pattern_object()
        self.runtime = [*self._host_objects, self._pattern]
        # No source is generated to tell that a library is current, which keeps that quick.
        self._key = digest(
            _project_digest(),
            toolchain.kernel_recipe(target).identity,
            *(compiled.key for compiled in self.runtime),
            *(f"{i.id} {i.allow_spills} {bool(i.skipping_entries)}" for i in instances),
        )

    @cached_property
    def kernels(self) -> dict[Instance, CachedObject]:
        """Each instance's object, which may not be compiled yet."""
        return {instance: self._kernel_object(instance) for instance in self.instances}

    def _kernel_object(self, instance: Instance) -> CachedObject:
        source, recipe = kernel_source(instance, self.target), toolchain.kernel_recipe(self.target)
        if self.target.emulated:
            return CachedObject(self._cache, source, recipe, ".hip")
        if self.target.vendor == "amd":
            return CachedObject(self._cache, source, recipe, ".hip", _amd_resources)
        return CachedObject(
            self._cache, source, recipe, ".hip", lambda path, log: nvidia_usage(log)
        )

    def compile_one(self, instance: Instance, may_compile: bool = True) -> Instance | None:
        """The `instance` as it is built. Unless it `may_compile`, None if it is not cached."""
        compiled = self._kernel_object(instance)
        if not compiled.reuse():
            if not may_compile:
                return None
            compiled.compile()
        return self._as_built(instance, self._record(compiled))

    def _pattern_object(self) -> CachedObject:
        """The kernel that tune checks with. In the cache it is named apart from the instances'."""
        target, recipe = self.target, toolchain.kernel_recipe(self.target)
        source = render(
            "pattern.hip.j2", target=target.real, instance=SimpleNamespace(id=PATTERN_KERNEL)
        )
        named = recipe if target.emulated else replace(recipe, suffix=".code")
        return CachedObject(self._cache, source, named, ".cc")

    def _runtime_objects(self) -> list[CachedObject]:
        target, plain = self.target, toolchain.host_recipe()
        recipes: dict[tuple[str, ...], toolchain.Recipe] = {
            # Branches follow a program's steps better than one indirect jump does.
            ("registry.cc",): toolchain.host_recipe("-O3", "-fno-jump-tables"),
            ("call_memo.cc",): plain,
            ("c/interface.cc", "c/parser.cc", "c/records.cc", "c/words.cc"): toolchain.host_recipe(
                "-O1"
            ),
        }
        if target.emulated:
            recipes["drivers/emulated.cc", "probes/emulated.cc"] = toolchain.host_recipe(
                f"-DKDX_WAVE_SIZE={target.wave_size}"
            )
            recipes["emulator/machine.cc",] = plain
            recipes["emulator/matrix.cc",] = toolchain.host_recipe(
                "-O3", f"-DKDX_{target.family.upper()}={target.generation}"
            )
        else:
            driver = "hip.cc" if target.vendor == "amd" else "cuda.cc"
            recipes[f"drivers/{driver}", f"probes/{driver}"] = plain
        sources = [
            ("".join(f'#include "{name}"\n' for name in names), recipe)
            for names, recipe in recipes.items()
        ]
        sources += [(_op_source(op_named(name)), plain) for name in self._ops]
        return [CachedObject(self._cache, source, recipe, ".cc") for source, recipe in sources]

    def _stamp_text(self) -> str:
        return json.dumps({"inputs": self._key, "library": digest(self.path.read_bytes())})

    def is_current(self) -> bool:
        """Whether the library on disk is undamaged, and was built from the same inputs."""
        try:
            has_headers = all((self.path.parent / name).exists() for name in FOR_C)
            return has_headers and self._stamp.read_bytes() == self._stamp_text().encode()
        except OSError:
            return False

    def link(self) -> None:
        """The library is replaced by a rename, so a process that has the old one keeps running."""
        built = {
            self._as_built(instance, self._record(compiled)): compiled.path
            for instance, compiled in self.kernels.items()
        }
        kept, skipped = without_spills(built)
        for entry in skipped:
            tqdm.write(str(entry), sys.stderr)
        _refuse_spills(kept)
        built = {instance: built[instance] for instance in kept}
        with tempfile.TemporaryDirectory(dir=self._cache, prefix="partial-") as scratch:
            table = compile_table(self.target, built, self._pattern.path, Path(scratch))
            linked = Path(scratch, "library.so")
            objects = (
                [*self.runtime, *self.kernels.values()]
                if self.target.emulated
                else self._host_objects
            )
            toolchain.link([table, *(compiled.path for compiled in objects)], linked)
            write_checksum(linked)
            # The cache may be on another file system, where a move is a copy.
            arriving = self.path.with_name(f".{self.path.name}.partial")
            shutil.move(linked, arriving)
            arriving.replace(self.path)
        (self.path.parent / "include").mkdir(exist_ok=True)
        for name, source in FOR_C.items():
            shutil.copyfile(source, arriving).replace(self.path.parent / name)
        self._stamp.write_text(self._stamp_text())

    @staticmethod
    def _record(compiled: CachedObject) -> Record:
        record = compiled.record()
        if record is None:
            raise BuildError(f"{compiled.path} was changed during the build; build again")
        return record

    def _as_built(self, instance: Instance, record: Record) -> Instance:
        usage = record["usage"] or {}
        resources = {name: usage[symbol] for name, symbol in instance.kernels.items() if usage}
        resources.setdefault("main", {}).setdefault("shared_bytes", instance.config.shared_bytes)
        return replace(
            instance, resources=resources, code=record["digest"], built_program=instance.program
        )


def _amd_resources(code_object: Path, listing: str) -> dict[str, dict[str, float]]:
    return {
        symbol: usage | Kernel(listing, symbol).figures()
        for symbol, usage in amd_usage(code_object).items()
    }


def _op_source(op: AnyOp) -> str:
    """Its launcher, and its signature as the table and the program that C reads words by."""
    words = Words()
    words.conclude(op.signature.parse(words))
    tables = list({str(word.spellings): word.spellings for word in words.table}.values())
    roles = field_roles(op.name, op.fields._fields)
    return render("op.cc.j2", op=op) + render(
        "signature.cc.j2", op=op, words=words, program=words.finish(), tables=tables, roles=roles
    )


def _refuse_spills(instances: list[Instance]) -> None:
    spills = [
        f"{instance.origin}: {instance.id} spills {usage['spill_bytes']} bytes a thread in its "
        f"{kernel} kernel; "
        "use a smaller tile or more waves, or add allow_spills: true"
        for instance in instances
        for kernel, usage in instance.resources.items()
        if usage.get("spill_bytes") and not instance.allow_spills
    ]
    if spills:
        raise BuildError("\n".join(spills))
