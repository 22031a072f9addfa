"""Manifests as people mistype them, and text that would be code if it got through."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndex import ManifestError
from kerndex.build.sources import kernel_source
from kerndex.keys import Record
from kerndex.manifest import manifest_text, read_manifests, read_text
from kerndex.manifest.document import MAX_NODES
from kerndex.manifest.entries import kinds_of
from kerndex.ops import all_ops
from kerndex.targets import TARGETS
from support.building import written

PLAIN = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    layouts: [rcr, rrr]
    block: {tile: 64x64x32, waves: 2x2, wave_tile: 16x16x16}
"""
CODE = (
    '*/ asm("trap"); /*',
    "$(touch x)",
    "{{ 7*7 }}",
    "'; DROP TABLE records; --",
    "<script>",
    "\n#error",
)


@pytest.fixture(scope="module")
def one_of_each_op():
    return list({instance.op: instance for instance in read_manifests()}.values())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version", "# Ours\n\nKernels for serving\nversion", "m.yaml:3: .* start a title with #"),
        ("[rcr, rrr]", "[rcr; rrr]", r"m.yaml:5: layouts: .* semicolon.* \[a, b\]"),
        ("[rcr, rrr]", "rcr, rrr", r"m.yaml:5: layouts: .* write a list as \[a, b\]"),
        ("32, waves", "32; waves", "m.yaml:6: .* commas, not semicolons"),
        ("    layouts", "\tlayouts", r"m.yaml:5: .*'\\tlayouts"),
        pytest.param("64x64x32", f"64{' ' * 10**6}64", "m.yaml:6: .* not a shape", id="spaces"),
        ("version: 1", "version: 2", "m.yaml:1: .* version 1, not 2"),
        ("gfx942", "!!python/object/apply:os.system [x]", "m.yaml:4: targets: unknown target 'x'"),
    ],
)
def test_the_message_names_the_cause(old, new, message):
    with pytest.raises(ManifestError, match=message):
        read_text(PLAIN.replace(old, new), "m.yaml")


def test_blank_rows_and_utf_16_change_nothing(tmp_path):
    (tmp_path / "m.YML").write_bytes(PLAIN.replace("\n", "\r\n\r\n").encode("utf-16"))
    assert read_manifests(tmp_path) == read_text(PLAIN)


def test_too_many_values_or_instances_are_refused_before_any_is_checked():
    with pytest.raises(ManifestError, match=f"<text>:1: more than {MAX_NODES} values$"):
        read_text("[" + "x," * (MAX_NODES + 1) + "]")
    widths = list(range(1, 17))
    document = f"{PLAIN}    vector: {{a: {widths}, b: {widths}, c: {widths}}}\n---\n"
    with pytest.raises(ManifestError, match=r"^<text>:\d+: .* more than 100000 instances$"):
        read_text(document * 13)


def test_no_key_of_any_op_takes_code(one_of_each_op):
    for instance in one_of_each_op:
        entry = {"targets": instance.target, "allow_spills": False} | instance.params
        for name, kind in kinds_of(all_ops()[instance.op]).items():
            for code in CODE:
                values = [f"{entry.get(name, 0)}{code}"]
                values += [{field: code} for field in getattr(kind, "fields", ())][:2]
                values += [{code: 1}] * isinstance(kind, Record)
                with pytest.raises(ManifestError) as raised:
                    read_text(manifest_text(instance.op, [entry | {name: values}]))
                assert len(raised.value.complaints) >= min(len(values), 2)


def test_a_files_name_and_comments_reach_no_source(tmp_path):
    path = written(
        tmp_path / '"); $(trap) {{7}}.yaml',
        PLAIN.replace("\n", " # trap */\n").replace("gfx942", "'gfx942:trap'"),
    )
    assert [kernel_source(instance, TARGETS["gfx942"]) for instance in read_manifests(path)] == [
        kernel_source(instance, TARGETS["gfx942"]) for instance in read_text(PLAIN)
    ]


WORDS = (
    "0",
    "1",
    "2",
    "3",
    "16",
    "999999",
    "true",
    "f32",
    "int64",
    "fp8",
    "none",
    "block",
    "1x1",
    "3x5",
    "1x9999999",
    "1x1x1",
    "64x64x64",
    "64x8x16",
    "7x9999999x3",
    "sm_90a",
    "gfx1100",
    "wgmma",
    [],
    {},
)


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_values_of_any_op_are_taken_or_refused_with_a_cause(one_of_each_op, data):
    instance = data.draw(st.sampled_from(one_of_each_op))
    keys = st.sampled_from(list(kinds_of(all_ops()[instance.op])))
    changes = data.draw(st.dictionaries(keys, st.sampled_from(WORDS), max_size=2))
    text = manifest_text(instance.op, [{"targets": instance.target} | instance.params | changes])
    try:
        (changed,) = read_text(text)
    except ManifestError as error:
        assert all(complaint.cause for complaint in error.complaints)
    else:
        assert re.fullmatch(r"[a-z][A-Za-z0-9_]+", changed.id)
        assert changed.program.steps
