"""Finds built libraries, in a folder or in an installed wheel, and opens them."""

import copyreg
import itertools
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from kerndex.dispatch.library import Library
from kerndex.dispatch.native import NativeLibrary
from kerndex.errors import ArgumentError, LibraryError, unknown
from kerndex.targets import Target

USUAL_FOLDER = "build"
# A wheel's entry point in this group names the folder of its libraries. Nothing is imported.
ENTRY_POINTS = "kerndex.libraries"

# Compiled graphs and pickles refer to a library by a name: its path, and a number if that is taken.
_INVARIANT = "batch_invariant"
_by_name: WeakValueDictionary[str, Library] = WeakValueDictionary()
_names: WeakKeyDictionary[Library, str] = WeakKeyDictionary()


def load(
    folder: str | os.PathLike[str] | None = None,
    *,
    package: str | None = None,
    batch_invariant: bool = False,
) -> Library:
    """Opens built libraries. It starts no process, writes no file and needs no GPU.

    With no argument it takes ./build, else the one wheel of libraries that is installed.

    Args:
        folder: A folder that `kerndex build` wrote. Every target's library there is opened.
        package: Or the name of an installed wheel of `kerndex package`.
        batch_invariant: Gives a token's result the same bits whatever else is in the batch. A call
            for which that cannot be promised is refused.
    """
    path = library_path(folder, package)
    try:
        natives = [NativeLibrary(file) for file in library_files(path)]
    except ArgumentError as error:
        raise LibraryError(f"{path} holds an {error}") from None
    library = Library(natives, batch_invariant)
    by_target((native.target, native.path) for native in natives)
    names = (
        f"{path.resolve()}#{_INVARIANT * batch_invariant}{number}" for number in itertools.count()
    )
    name = _names[library] = next(n for n in names if _by_name.setdefault(n, library) is library)
    library._add_methods(name)
    return library


def library_path(folder: str | os.PathLike[str] | None, package: str | None = None) -> Path:
    """Where `load` looks for libraries, given the same `folder` and `package`."""
    if folder is not None and package is not None:
        raise ArgumentError("give a folder or a package, not both")
    if folder is not None:
        return Path(folder)
    if package is None and _files_in(Path(USUAL_FOLDER)):
        return Path(USUAL_FOLDER)
    installed = installed_packages()
    if package is not None:
        if not installed:
            raise LibraryError(f"no wheel of kerndex package is installed, so {package} is not")
        if package_name(package) not in installed:
            raise LibraryError(unknown("package", package, installed))
        return installed[package_name(package)]
    if len(installed) > 1:
        raise LibraryError(
            f"several packages of libraries are installed: {', '.join(sorted(installed))}; "
            "choose with kerndex.load(package=...)"
        )
    return next(iter(installed.values()), Path(USUAL_FOLDER))


def library_files(path: Path) -> list[Path]:
    """The libraries in the folder `path`, or that file itself. It is an error if there is none."""
    files = [path] if path.is_file() else _files_in(path)
    if not files:
        raise LibraryError(
            f"there is no kerndex library in {path}; make one with: kerndex build --out {path}"
        )
    return files


def by_target(files: Iterable[tuple[Target, Path]]) -> dict[str, Path]:
    """The `files` by their targets' names. Two for one target are an error."""
    found: dict[str, Path] = {}
    for target, file in files:
        if (first := found.setdefault(target.name, file)) != file:
            raise LibraryError(f"{first} and {file.name} are both for {target.name}; move one away")
    return found


def _files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("libkerndex-*.so"))


def package_name(text: str) -> str:
    """The package's name `text` as pip compares it, in a spelling that a folder can have."""
    return re.sub(r"[-_.]+", "_", text).lower()


def installed_packages() -> dict[str, Path]:
    """The folder of each installed wheel of libraries, by the package's name."""
    from importlib.metadata import entry_points

    return {
        entry.name: Path(str(entry.dist.locate_file(entry.value.replace(".", "/"))))
        for entry in entry_points(group=ENTRY_POINTS)
        if entry.dist
    }


def library_named(name: str | None) -> Library:
    """The library that has that `name` in this process, else the one at that path."""
    if found := _by_name.get(name or ""):
        return found
    parts = re.fullmatch(rf"(.*)#({_INVARIANT})?[0-9]+", name or "", re.DOTALL)
    return _kept(parts[1], bool(parts[2])) if parts else _kept(name, False)


@cache
def _kept(path: str | None, batch_invariant: bool) -> Library:
    return load(path, batch_invariant=batch_invariant)


copyreg.pickle(Library, lambda library: (library_named, (_names[library],)))
