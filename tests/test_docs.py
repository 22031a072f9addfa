"""The guides run as they are written. In the other pages, what can be checked alone is."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from kerndex.cli import command_parser
from kerndex.manifest import read_text
from support.building import CACHE, ROOT, run_python

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
GUIDES = ["getting_started.md", "pytorch.md", "shipping.md", "adding_an_op.md", "tutorial.md"]
GUIDES += ["quantized_weights.md"]
BLOCK = re.compile(r"^(<!-- not run.*?-->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A block that begins with a comment like this is that file.
FILE = re.compile(r"\{?# ([\w/]+\.[\w.]+)(?: #\})?\n")


def blocks(page):
    return BLOCK.findall(PAGES[page].read_text())


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNDEX_CACHE", str(CACHE))
    prologue, names = f'kerndex() {{ {shlex.quote(sys.executable)} -m kerndex "$@"; }}\n', {}
    runnable = [(language, text) for skipped, language, text in blocks(page) if not skipped]
    assert runnable
    for language, text in runnable:
        if file := FILE.match(text):
            Path(file[1]).write_text(text)
        elif language == "sh":
            subprocess.run(["bash", "-ec", prologue + text], check=True)
        elif "use_project" in text:
            # It would change this process for the other tests.
            done = run_python("-c", text)
            assert done.returncode == 0, done.stderr
        else:
            exec(compile(text, page, "exec"), names)


@pytest.mark.parametrize("page", sorted(PAGES.keys() - GUIDES))
def test_examples_parse(page):
    for _, language, text in blocks(page):
        if language == "python":
            ast.parse(text)
        elif language == "yaml" and text.startswith("version:"):
            assert read_text(text)
        elif language == "sh":
            for line in re.findall(r"^kerndex ([^>|&\n]*)", text.replace("\\\n", ""), re.MULTILINE):
                _, rest = command_parser().parse_known_args(shlex.split(line, comments=True))
                assert not any(word.startswith("-") for word in rest), line


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES.values():
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())
        ):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if f"(docs/{name})" not in readme] == ["README.md"]


def test_every_command_is_listed():
    listed = set(re.findall(r"^\| `kerndex (\w+)", PAGES["commands.md"].read_text(), re.MULTILINE))
    assert listed == set(re.findall(r"^    (\w+)", command_parser().format_help(), re.MULTILINE))
