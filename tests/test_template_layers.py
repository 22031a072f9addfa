"""Kernel code has three layers, tile, pipeline and the ops, and includes only point down."""

import re

import pytest

from kerndex.ops import known_ops
from kerndex.resources import TEMPLATES

# C++'s includes, and Jinja's includes, imports and bases. The group is the path's first folder.
REFERENCE = re.compile(
    r"""(?:\#\s*include|\{%-?\s*(?:include|import|from|extends))\s*["'<](?:\.\./)*(\w+)/"""
)
OP_FOLDERS = sorted({op.template.partition("/")[0] for op in known_ops().values()})
FORBIDDEN = {
    "tile": {"pipeline", *OP_FOLDERS},
    "pipeline": set(OP_FOLDERS),
    **{folder: set(OP_FOLDERS) - {folder} for folder in OP_FOLDERS},
}
# Grouped GEMM is GEMM's kernel over a table of problems.
FORBIDDEN["grouped_gemm"].remove("gemm")


def offences(root, folder):
    return [
        f"{file.relative_to(root)} includes {other}/"
        for file in sorted((root / folder).rglob("*.*"))
        for other in REFERENCE.findall(file.read_text())
        if other in FORBIDDEN[folder]
    ]


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_no_template_includes_a_sibling_or_a_higher_layer(folder):
    assert (TEMPLATES / folder).is_dir()
    assert offences(TEMPLATES, folder) == []


@pytest.mark.parametrize(
    "line",
    [
        '#include "gemm/hopper.h"',
        '#include "../gemm/hopper.h"',
        '#include "gemm/{{ c.pipeline }}.h"',
        '{% include "gemm/parameters.j2" %}',
        "{%- from 'gemm/parameters.j2' import members %}",
    ],
)
def test_each_way_to_include_a_sibling_is_found(tmp_path, line):
    (tmp_path / "fused_moe").mkdir()
    (tmp_path / "fused_moe/kernel.j2").write_text(f'#include "fused_moe/sort.h"\n{line}\n')
    assert offences(tmp_path, "fused_moe") == ["fused_moe/kernel.j2 includes gemm/"]
