"""Builds for tests. They share one cache, which is kept between runs."""

import importlib
import os
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

import kerndex
from kerndex.build import build, toolchain
from kerndex.build.sources import digest
from kerndex.manifest import manifest_text

ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
WORK = ROOT / "build" / "tests"
CACHE = Path(os.environ.get("KERNDEX_CACHE", WORK / "cache"))


def benchmark(name):
    """A script of benchmarks/, as a module. They import one another by their bare names."""
    if (folder := str(ROOT / "benchmarks")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def need_nvcc():
    try:
        toolchain.nvcc()
    except kerndex.BuildError as error:
        pytest.skip(str(error))


@cache
def folder_of(manifest, *targets):
    """Builds a manifest's text, or with None the shipped ones."""
    if "sm_90a" in targets:
        need_nvcc()
    folder = WORK / digest(manifest or "", *targets)[:12]
    folder.mkdir(parents=True, exist_ok=True)
    # Another worker may want the same build.
    with FileLock(folder.with_suffix(".lock")):
        path = manifest and folder / "manifest.yaml"
        if path and not (path.exists() and path.read_text() == manifest):
            written(path, manifest)
        build(path, targets=targets, out=folder, cache=CACHE)
    return folder


def library_of(manifest, *targets):
    return kerndex.load(folder_of(manifest, *targets))


def written(path, text):
    path.write_text(text)
    return path


def offered_manifest(error):
    """The text that a NoInstanceError prints below "This manifest would fit:"."""
    return textwrap.dedent(str(error).split("This manifest would fit:\n\n")[1].split("\n\n")[0])


def manifest_of(instances):
    entries = {}
    for instance in instances:
        entries.setdefault(instance.op, []).append({"targets": instance.target} | instance.params)
    return "---\n".join(manifest_text(op, mine) for op, mine in entries.items())


def covering(instances, sets):
    """Few instances that between them have all that `sets` gives for any."""
    uncovered = {instance: sets(instance) for instance in instances}
    chosen = []
    while uncovered:
        best = max(uncovered, key=lambda instance: len(uncovered[instance]))
        chosen.append(best)
        covered = uncovered[best]
        uncovered = {other: rest - covered for other, rest in uncovered.items() if rest - covered}
    return chosen


def run_python(*arguments, environment=(), **options):
    variables = os.environ | dict(environment)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=variables, capture_output=True, text=True, check=False, **options
    )


def run_kerndex(*arguments, **options):
    return run_python("-m", "kerndex", *arguments, **options)
