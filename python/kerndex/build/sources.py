"""Generates sources, and finds the headers that they include."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.resources import REGISTRY, TEMPLATES
from kerndex.targets import Target

_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@cache
def _environment() -> jinja2.Environment:
    # No escaping is needed: every value has passed a Kind, which lets through only its own words.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
    )
    environment.filters["constant"] = lambda name: "k" + name.title().replace("_", "")
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def kernel_source(instance: Instance, target: Target) -> str:
    """The same text for a target and for its emulator."""
    template = op_named(instance.op).template
    return render(
        template, instance=instance, c=instance.config, target=target.real, kernels=instance.kernels
    )


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()[:32]


def includes(source: str) -> tuple[str, ...]:
    return tuple(_INCLUDE.findall(source))


@cache
def headers_digest(names: tuple[str, ...]) -> str:
    """A digest of these headers and of all that they include, whatever the preprocessor takes."""
    texts: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in texts:
            files: list[Path] = [folder / name for folder in (TEMPLATES, REGISTRY)]
            texts[name] = "".join(file.read_text("utf-8") for file in files if file.is_file())
            waiting += includes(texts[name])
    return digest(*(part for name in sorted(texts) for part in (name, texts[name])))
