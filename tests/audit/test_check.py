"""What kerndex check proves, finds and leaves out."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerndex import ManifestRegistry, NoInstanceError
from kerndex.audit import findings
from kerndex.audit.intervals import holds
from kerndex.audit.signatures import by_signature, extents_of, templates_of
from kerndex.cli import main
from kerndex.formula import OPCODES, OUTPUT, Evaluation, Program
from kerndex.manifest import read_manifests
from kerndex.ops import all_ops
from kerndex.select.bulk import Batch
from kerndex.workload import problem_from_json
from support.building import written

TUNED = "{tile: 64x64x32, waves: 2x2, wave_tile: 16x16x16"
FALLBACK = TUNED + ", vector: 1"


def manifest(*entries, op="gemm"):
    lines = (f"  - {entry}, targets: gfx942, dtypes: f16}}\n" for entry in entries)
    return f"version: 1\nop: {op}\ninstances:\n{''.join(lines)}"


@pytest.fixture
def check(capsys, tmp_path):
    def run(text, *options):
        status = main(["check", str(written(tmp_path / "m.yaml", text)), "--json", *options])
        found = json.loads(capsys.readouterr().out)
        for remark in found["remarks"]:
            remark["where"] = remark["where"].rpartition("/")[2]
        return status, found

    return run


@pytest.mark.parametrize(
    ("op", "entries", "cause"),
    [
        ("gemm", [TUNED], "not a multiple of the vector width"),
        ("gemm", [FALLBACK + ", specialization: [MNPadding, KPadding]"], "does not pad"),
        ("gemm", [FALLBACK + ", layouts: rrr", TUNED], "vector width"),
        ("gemm", [FALLBACK + ", epilogue: none", TUNED], "vector width"),
        (
            "gemm",
            ["{tile: 16x16x16, waves: 1x1, wave_tile: 16x16x16, vector: 1, wave_groups: 2"],
            "it would launch",
        ),
        ("grouped_gemm", [TUNED], "vector width"),
        ("rmsnorm2d", ["{tile: 1x8192, waves: 1x8, unaligned: true"], "columns that it holds"),
    ],
)
def test_a_hole_is_a_problem_that_select_refuses(check, tmp_path, op, entries, cause):
    status, found = check(manifest(*entries, op=op), "--strict")
    holes = [remark for remark in found["remarks"] if remark["kind"] == "hole"]
    assert (status, len(holes)) == (1, 1)
    for hole in holes:
        assert (hole["where"], cause in hole["text"]) == (f"m.yaml:{3 + len(entries)}", True)
        with pytest.raises(NoInstanceError):
            ManifestRegistry(tmp_path / "m.yaml").select(problem_from_json(hole["problem"]))


def test_a_hole_fails_the_check_only_on_request(check):
    assert check(manifest(TUNED))[0] == 0


def test_the_instances_of_another_signature_may_fill_a_hole(check):
    status, found = check(manifest(TUNED + ", epilogue: none", FALLBACK), "--strict")
    assert (status, found["signatures"], found["proved"]) == (0, 2, 2)


def test_duplicates_and_idle_instances_are_listed(check):
    twins = "{tile: 1x1024, waves: 1x4, two_pass: true, vector: 1, fast_division: [false, true]"
    again = twins.replace("[false, true]", "false")
    _, found = check(manifest(twins, again, op="rmsnorm2d"))
    assert [(remark["kind"], remark["where"]) for remark in found["remarks"]] == [
        ("duplicate", "m.yaml:5"),
        ("never chosen", "m.yaml:4"),
    ]
    assert found["remarks"][0]["text"].endswith("m.yaml:4")

    assert check(manifest(TUNED, FALLBACK, TUNED + ", vector: 2"))[1]["remarks"] == []
    # With a bias or without, one of the others does just what is asked.
    biases = [f"{again}, x_bias: {use}" for use in ("false", "true", "optional")]
    _, found = check(manifest(*biases, op="rmsnorm2d"))
    assert [(remark["kind"], remark["where"]) for remark in found["remarks"]] == [
        ("not chosen", "m.yaml:6")
    ]


def test_what_is_left_out_is_said_and_can_be_asked_for(check, monkeypatch):
    monkeypatch.setattr(findings, "MOST_SIGNATURES", 1)
    text = manifest(FALLBACK + ", layouts: [rcr, rrr]")
    status, found = check(text, "--strict")
    assert (status, found["has_proofs"], found["has_search"]) == (1, False, False)
    status, found = check(text, "--strict", "--thorough")
    assert (status, found["proved"], found["has_search"]) == (0, 2, True)


def test_what_ships_has_an_instance_for_every_shape(monkeypatch):
    monkeypatch.setattr(findings, "MOST_SEARCHED", 0)
    examined = findings.audit(read_manifests()).signatures
    assert {instance.op for instance, _ in examined} == set(all_ops())
    assert [(instance.id, found) for instance, found in examined if found.verdict != "proved"] == []


@pytest.mark.parametrize("op", all_ops().values(), ids=all_ops())
def test_each_field_lies_between_its_values_at_the_corners(op):
    """The proofs rest on this."""
    draw = random.Random(9)
    instances = [i for i in read_manifests() if (i.op, i.target) == (op.name, "gfx942")]
    groups, compared = by_signature(op, instances)["gfx942"], 0
    for signature, members in list(groups.items())[::3]:
        for template in templates_of(op, signature, members[0].instance):
            for _ in range(8):
                ranges = (
                    sorted(round(most ** draw.random() ** 2) for _ in range(3))
                    for most in extents_of(op).values()
                )
                points = list(map(template.at, zip(*ranges, strict=True)))
                if all(points):
                    for low, inside, high in zip(
                        *(point.rows[-1] for point in points), strict=True
                    ):
                        assert min(low, high) <= inside <= max(low, high)
                    compared += 1
    assert compared >= 8


SPANS = st.lists(st.integers(-20, 20), min_size=3, max_size=3).map(sorted)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(SPANS, SPANS, SPANS)
def test_each_operation_agrees_on_numbers_intervals_and_arrays(a, b, c):
    inputs = [(0, 0, index + 2, 0, 0.0) for index in range(3)]
    for opcode in range(OUTPUT + 1, len(OPCODES)):
        steps = [*inputs, (opcode, 0, 1, 2, 0.0), (OUTPUT, 3, 0, 0, 0.0), (OUTPUT, 3, 1, 0, 0.0)]
        program = Program(steps, [])
        inside, least = [a[1], b[1], c[1]], [a[0], b[0], c[0]]
        exact = Evaluation(program, [1, 1, *inside]).outputs[0]
        spans, points = [], []
        holds(steps, [(1, 1)] * 2 + [(span[0], span[2]) for span in (a, b, c)], spans)
        holds(steps, [(1, 1)] * 2 + [(value, value) for value in inside], points)
        assert (spans[3][0] <= exact <= spans[3][1], points[3]) == (True, (exact, exact))
        instance = type("Bare", (), {"program": program})
        assert Batch([[inside], [least]]).judge(instance, [1], 1).microseconds[0] == exact
