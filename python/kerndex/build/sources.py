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
from kerndex.build.template_lines import MarkLines
from kerndex.errors import BuildError
from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.resources import source_folders
from kerndex.targets import Target

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@cache
def _environment(folders: tuple[Path, ...], marked: bool) -> jinja2.Environment:
    # No escaping is needed: every value has passed a Kind, which lets through only its own words.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders, "utf-8-sig"),
        extensions=[MarkLines] if marked else [],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
    )
    environment.filters["constant"] = lambda name: "k" + name.title().replace("_", "")
    return environment


def render(template: str, **values: Any) -> str:
    """The text of `template`, with those `values`. Raises BuildError with the template's line."""
    return _render(template, values, marked=False)


def _render(template: str, values: dict[str, Any], marked: bool) -> str:
    folders = source_folders()
    try:
        return _environment(folders, marked).get_template(template).render(values)
    except Exception as error:
        if isinstance(error, jinja2.TemplateNotFound):
            cause = f"no folder of templates has {error.name}"
        elif isinstance(error, UnicodeDecodeError):
            cause = f"{template}, or a template that it uses, is not saved as UTF-8"
        elif isinstance(error, jinja2.TemplateError):
            cause = str(error.message)
        else:
            cause = f"{type(error).__name__}: {error}"
        # Jinja puts the template's own lines into the traceback.
        places = [
            f"{frame.filename}:{frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if any(map(Path(frame.filename).is_relative_to, folders))
        ]
        raise BuildError("".join(places[-1:]) + cause) from None


def kernel_source(instance: Instance, target: Target, marked: bool = False) -> str:
    """The source of `instance`, which is the same for `target` and for its emulator.

    With `marked` it is not for compiling, but for `with_template_lines`.
    """
    op, config = op_named(instance.op), instance.config
    values = {"op": op, "instance": instance, "c": config, "target": target.real}
    return _render(op.template, values | {"kernels": instance.kernels}, marked)


def digest(*parts: str | bytes) -> str:
    """A hash of the `parts`, as 32 hex digits."""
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
    """The names in the #include lines of `source`."""
    return tuple(_INCLUDE.findall(source))


@cache
def headers_digest(names: tuple[str, ...]) -> str:
    """A digest of the headers `names` and all that they include, under any #if."""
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
