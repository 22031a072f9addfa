"""Generates sources, and finds the headers that they include."""

import hashlib
import posixpath
import re
import tempfile
import traceback
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from kerndex.build.headers import header_values
from kerndex.errors import BuildError
from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.resources import source_folders
from kerndex.targets import Target

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@cache
def _environment(folders: tuple[Path, ...]) -> jinja2.Environment:
    # No escaping is needed: every value has passed a Kind, which lets through only its own words.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
    )
    environment.filters["constant"] = lambda name: "k" + name.title().replace("_", "")
    return environment


def render(template: str, **values: Any) -> str:
    try:
        return _environment(source_folders()).get_template(template).render(values)
    except jinja2.TemplateNotFound as error:
        raise BuildError(f"no folder of templates has {error.name}") from None
    except jinja2.TemplateError as error:
        # Jinja puts the template's own lines into the traceback.
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(f for f in reversed(frames) if not f.filename.endswith(".py"))
        raise BuildError(f"{frame.filename}:{frame.lineno}: {error.message}") from None


def kernel_source(instance: Instance, target: Target) -> str:
    """The same text for a target and for its emulator."""
    op, config = op_named(instance.op), instance.config
    values = {"op": op, "instance": instance, "c": config, "target": target.real}
    return render(op.template, **values, kernels=instance.kernels)


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()[:32]


@cache
def generated_headers() -> dict[str, str]:
    """The text of each header under generated/."""
    return {name: render(f"{name}.j2", **values) for name, values in header_values().items()}


def write_generated_headers(beside: Path) -> str:
    """Writes them to a folder in the folder `beside`, and returns its name, for the include path.

    The name is a digest of the text, so that different versions of kerndex can share a cache.
    """
    folder = f"include-{digest(*generated_headers().values())}"
    for name, text in generated_headers().items():
        file = beside / folder / name
        if not file.is_file() or file.read_bytes() != text.encode():
            file.parent.mkdir(parents=True, exist_ok=True)
            # By a rename, since another build may be reading it.
            with tempfile.TemporaryDirectory(dir=beside, prefix="partial-") as scratch:
                written = Path(scratch, file.name)
                written.write_bytes(text.encode())
                written.replace(file)
    return folder


def includes(source: str) -> tuple[str, ...]:
    return tuple(_INCLUDE.findall(source))


@cache
def headers_digest(names: tuple[str, ...]) -> str:
    """A digest of these headers and of all that they include, whatever the preprocessor takes."""
    texts: dict[str, str] = {}
    waiting, seen = list(names), set()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if name in generated_headers():
            texts[name] = generated_headers()[name]
        elif files := [file for folder in source_folders() if (file := folder / name).is_file()]:
            texts[name] = "".join(file.read_text("utf-8", "replace") for file in files)
            for other in includes(texts[name]):
                beside = posixpath.join(posixpath.dirname(name), other)
                waiting += other, posixpath.normpath(beside)
    return digest(*(part for name in sorted(texts) for part in (name, texts[name])))
