from elftools.elf.elffile import ELFFile

from kerndex.build.objects import CachedObject
from kerndex.build.sources import kernel_source
from kerndex.build.toolchain import kernel_recipe
from kerndex.targets import TARGETS

from .building import CACHE, benchmark

# The tests hold the kernels to what this benchmark measures.
amd_banks = benchmark("amd_banks")


def instruction_bytes(instance):
    """The main kernel of an instance that a test has built, without its name or any metadata."""
    target = TARGETS[instance.target]
    compiled = CachedObject(CACHE, kernel_source(instance, target), kernel_recipe(target), ".hip")
    with compiled.path.open("rb") as stream:
        elf = ELFFile(stream)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name(instance.id)
        section = elf.get_section(symbol["st_shndx"])
        return section.data()[symbol["st_value"] - section["sh_addr"] :][: symbol["st_size"]]
