"""A wheel that holds built libraries and their tuning records. Installing it runs no code."""

import base64
import hashlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

import kerndex
from kerndex.build.library import FOR_C
from kerndex.catalog import read_catalog
from kerndex.dispatch.loading import ENTRY_POINTS, by_target, library_files, package_name
from kerndex.errors import ArgumentError
from kerndex.outputs import Kind, check_output
from kerndex.select.store import STORE_NAME, merge
from kerndex.targets import target_named

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}
_OLDEST_GLIBC = 17


def write_wheel(
    library: Path,
    out: Path,
    name: str,
    version: str,
    targets: Sequence[str] = (),
    extras: Sequence[Path] = (),
) -> Path:
    """Writes a wheel of that `name` and `version` into the folder `out`, and returns its path.

    It holds the libraries in the folder `library`: those for `targets`, or all. The files `extras`
    go beside them.
    """
    try:
        package, release = package_name(canonicalize_name(name, validate=True)), Version(version)
    except (InvalidName, InvalidVersion) as error:
        raise ArgumentError(
            f"a wheel needs a name like my-kernels and a version like 1.0: {error}"
        ) from None
    if package == "kerndex":
        raise ArgumentError("a wheel named kerndex would replace kerndex; choose another --name")
    files = _chosen(library, targets)
    # Inside a folder of kerndex's, since the name may be that of another package's folder.
    folder = f"kerndex_libraries/{package}"
    home = next(iter(files.values())).parent
    contents = {f"{folder}/{file.name}": file.read_bytes() for file in (*files.values(), *extras)}
    contents |= {
        f"{folder}/{each}": (home / each).read_bytes() for each in FOR_C if (home / each).exists()
    }

    tag, about = f"py3-none-{_platform(list(files.values()))}", f"{package}-{release}.dist-info"
    wheel = out / f"{package}-{release}-{tag}.whl"
    check_output(wheel, Kind.WHEEL)
    with tempfile.TemporaryDirectory() as scratch:
        if (home / STORE_NAME).exists():
            merge([home / STORE_NAME], Path(scratch, STORE_NAME), list(files))
            contents[f"{folder}/{STORE_NAME}"] = Path(scratch, STORE_NAME).read_bytes()
        texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n"
            f"Summary: kerndex libraries for {', '.join(files)}\n"
            f"Requires-Dist: kerndex>={kerndex.__version__}\n",
            "WHEEL": "Wheel-Version: 1.0\nGenerator: kerndex\nRoot-Is-Purelib: false\n"
            f"Tag: {tag}\n",
            "entry_points.txt": f"[{ENTRY_POINTS}]\n{package} = {folder.replace('/', '.')}\n",
        }
        contents |= {f"{about}/{file}": text.encode() for file, text in texts.items()}
        record = [_record_line(path, data) for path, data in contents.items()]
        contents[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
        with zipfile.ZipFile(Path(scratch, wheel.name), "w") as archive:
            for path, data in contents.items():
                member = zipfile.ZipInfo(path)
                member.external_attr = 0o100644 << 16
                archive.writestr(member, data, zipfile.ZIP_DEFLATED)
        out.mkdir(parents=True, exist_ok=True)
        arriving = wheel.with_name(f".{wheel.name}.partial")
        shutil.move(Path(scratch, wheel.name), arriving)
    return arriving.replace(wheel)


def _chosen(library: Path, targets: Sequence[str]) -> dict[str, Path]:
    """Each is read, so that no damaged one is shipped."""
    files = by_target((read_catalog(file).target, file) for file in library_files(library))
    wanted = [target_named(target).name for target in targets] or list(files)
    if missing := [target for target in wanted if target not in files]:
        raise ArgumentError(
            f"{library} has no library for {missing[0]}, only for {', '.join(files)}"
        )
    return {target: files[target] for target in sorted(wanted)}


def _platform(files: list[Path]) -> str:
    """The libraries link only against glibc, so its newest symbol among them decides."""
    minor, machine = _OLDEST_GLIBC, ""
    for file in files:
        with file.open("rb") as stream:
            elf = ELFFile(stream)
            machine = _MACHINES[elf["e_machine"]]
            needs = elf.get_section_by_name(".gnu.version_r")
            if not isinstance(needs, GNUVerNeedSection):
                return f"linux_{machine}"
            names = " ".join(
                each.name for _, versions in needs.iter_versions() for each in versions
            )
            minor = max([minor, *map(int, re.findall(r"GLIBC_2\.([0-9]+)", names))])
    return f"manylinux_2_{minor}_{machine}"


def _record_line(path: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(data)}\n"
