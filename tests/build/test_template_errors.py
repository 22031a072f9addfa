"""An error in a template is reported at the template's own line."""

import re
import shutil

import pytest

from kerndex.build.sources import kernel_source
from kerndex.manifest import read_manifests
from kerndex.targets import TARGETS
from support.building import CACHE, ROOT, need_nvcc, run_kerndex, written

HELPERS = """\
{# Lines 1 and 2 give no text,
   and the macro gives three. #}
{% macro twice(name) %}
constexpr int {{ name }}_once = 1;
constexpr int {{ name }}_twice = wrong_in_macro;
{% endmacro %}
"""
TEMPLATE = """\
{% extends "simple/kernel.j2" %}
{% from "helpers.j2" import twice %}

{% block declarations %}
{{ twice("a") }}
#define SUM(a, b) \\
  ((a) + (b))
{% endblock %}

{% block body %}
  {# A comment
     of two lines. #}
{% for name in ["b", "c", "d"] %}
  float {{ name }} = SUM(1, 2);
{% endfor %}
  b = wrong_after_loop;
{% if false %}
  never;
{% else %}
{{ "c = 1;\\nc = wrong_in_value;" }}
{% endif %}
  d = {{ c.threads -}}
      + 1;
  d = wrong_at_end;
{% endblock %}
"""
PLACES = {
    "wrong_in_macro": "helpers.j2:5",
    "wrong_after_loop": "softmax.hip.j2:16",
    "wrong_in_value": "softmax.hip.j2:20",
    "wrong_at_end": "softmax.hip.j2:24",
}


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(ROOT / "examples/softmax", tmp_path / "a project, é")
    written(folder / "templates/helpers.j2", HELPERS)
    return folder


def failure(project, template, target="gfx942"):
    (project / "templates/softmax.hip.j2").write_bytes(template)
    options = "--target", target, "--dtype=f32", "--cache", CACHE, "-j1"
    done = run_kerndex("build", "--project=.", *options, cwd=project)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("target", ["gfx942", "emu-gfx942", "sm_90a"])
def test_a_compile_error(project, target):
    if target == "sm_90a":
        need_nvcc()
    # As a Windows editor saves it.
    log = failure(project, TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"), target)
    errors = re.findall(
        rf"^{re.escape(str(project))}/templates/(\S+): error: .*?(wrong_\w+)", log, re.M
    )
    assert {name: place for place, name in errors} == PLACES, log


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{{ c.threads // 0 }}", "softmax.hip.j2:3: ZeroDivisionError"),
        (b"{% if %}", "softmax.hip.j2:3: Expected an expression"),
        (b'{% include "other.j2" %}', "softmax.hip.j2:3: no folder of templates has other.j2"),
        (b"// caf\xe9", "softmax.hip.j2, or a template that it uses, is not saved as UTF-8"),
    ],
)
def test_an_error_while_rendering(project, line, cause):
    template = b'{% extends "simple/kernel.j2" %}\n{% block body %}\n' + line + b"\n{% endblock %}"
    assert cause in failure(project, template)


def test_the_marks_change_nothing_else_in_the_shipped_templates():
    kinds = {(own.op, own.target, own.params.get("pipeline")): own for own in read_manifests()}
    for instance in (own for own in kinds.values() if own.target in ("gfx942", "sm_90a")):
        plain, marked = (kernel_source(instance, TARGETS[instance.target], on) for on in (0, 1))
        assert re.sub("\0[0-9]+\0", "", marked) == plain != marked
