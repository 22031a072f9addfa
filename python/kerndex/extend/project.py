"""A project: a folder with instances/, and perhaps kernels.py and templates/.

Its code runs only when the user names the folder. No manifest and no library can cause that.
"""

import os
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from kerndex.dispatch.library import Library
from kerndex.dispatch.loading import library_path
from kerndex.errors import ArgumentError, KerndexError
from kerndex.ops import known_ops
from kerndex.ops.base import AnyOp, Op
from kerndex.pipeline.functors import FUNCTORS
from kerndex.resources import PROJECT_VARIABLE, PROJECTS

CODE = "kernels.py"


class ProjectError(KerndexError):
    """A project's kernels.py is missing, fails, or defines something that cannot be used."""


def use_project(
    folder: str | os.PathLike[str] | None = None, *, package: str | None = None
) -> None:
    """Runs the kernels.py of that `folder` or installed `package`, once.

    Call it before `load`. Processes started from this one inherit it, through KERNDEX_PROJECT.
    """
    if folder is None and package is None:
        raise ArgumentError("name the project's folder, or its package")
    root = library_path(folder, package).resolve()
    if root in PROJECTS:
        return
    file = root / CODE
    if not file.is_file():
        raise ProjectError(f"{root} has no {CODE}; kerndex init makes a project")
    if os.pathsep in str(root):
        raise ProjectError(f"{root}: a project's path cannot have {os.pathsep!r} in it")
    PROJECTS.append(root)
    earlier, earlier_functors = set(known_ops()), set(FUNCTORS)
    try:
        _run(file)
    except Exception as error:
        # So that the file can be mended and used, in the same process.
        PROJECTS.remove(root)
        for name in known_ops().keys() - earlier:
            del known_ops()[name]
        for name in FUNCTORS.keys() - earlier_functors:
            FUNCTORS.remove(name)
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)
        ]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else 1
        kind = "" if isinstance(error, KerndexError) else f"{type(error).__name__}: "
        raise ProjectError(f"{file}:{line}: {kind}{error}") from error
    named = filter(None, os.environ.get(PROJECT_VARIABLE, "").split(os.pathsep))
    folders = dict.fromkeys([*map(os.path.realpath, named), str(root)])
    os.environ[PROJECT_VARIABLE] = os.pathsep.join(folders)


def _run(file: Path) -> None:
    # Not through import, which would write bytecode beside it.
    module = ModuleType(f"kerndex_project_{len(PROJECTS)}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    for op in _listed(module, "OPS"):
        _add(op)
    for epilogue in _listed(module, "EPILOGUES"):
        FUNCTORS.add(epilogue.kind)


def _listed(module: ModuleType, name: str) -> Iterable[Any]:
    listed = getattr(module, name, ())
    if not isinstance(listed, Iterable):
        raise ArgumentError(f"{name} must be a tuple or a list; a tuple of one needs its comma")
    return listed


def _add(op: AnyOp) -> None:
    if not isinstance(op, Op):
        raise ArgumentError(f"OPS holds objects, such as Softmax(), not {op!r}")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", op.name):
        raise ArgumentError(f"an op's name is like row_softmax, not {op.name!r}")
    problems = [other.problem.__name__ for other in known_ops().values()]
    if op.name in (*known_ops(), *dir(Library)) or op.problem.__name__ in problems:
        raise ArgumentError(f"the name {op.name} is taken")
    known_ops()[op.name] = op
    # That is where it is published, and so where pickle must look for it.
    op.problem.__module__, op.problem.__qualname__ = "kerndex", op.problem.__name__
