"""kerndex coverage, and the choice for many problems at once on which it rests."""

import json
import random
from functools import cache

import pytest

from kerndex import Gemm, ManifestRegistry, NoInstanceError
from kerndex.cli import main
from kerndex.formula import Evaluation
from kerndex.manifest import read_text
from kerndex.ops import all_ops
from kerndex.select import card_of
from kerndex.select.fallbacks import is_fallback
from kerndex.workload import read_workload
from kerndex.workload.coverage import NONE, SERVED, services
from support.building import SHARED_DATA, folder_of, run_kerndex, written
from support.gemm_manifest import GEMM_MANIFEST

WORKLOAD = """\
M,N,K,dtype,count
16,1280,8192,bf16,90
16,1280,8191,bf16,4
16,1280,8192,int8,3
16,1280,8192,fp8,2
16,1280,8192,float64,1
"""


@cache
def shipped_manifests():
    return ManifestRegistry()


def shipped_card(target):
    return card_of(shipped_manifests(), target)


@pytest.fixture
def coverage(capsys, tmp_path):
    def run(workload, *options, manifest=GEMM_MANIFEST):
        source = ("--manifests", written(tmp_path / "m.yaml", manifest)) if manifest else ()
        arguments = ("coverage", written(tmp_path / "w.csv", workload), *source, *options)
        status, (out, error) = main(list(map(str, arguments))), capsys.readouterr()
        return status, json.loads(out) if "--json" in options else out, error

    return run


def test_each_problem_is_accounted_for(coverage):
    status, found, _ = coverage(WORKLOAD, "--target", "gfx942:xnack-", "--json")
    counts = ("problems", "covered", "only_fallback", "weight", "covered_weight")
    assert (status, [found[name] for name in counts]) == (1, [5, 2, 1, 100, 94])
    rows = found["results"]
    assert [(row["line"], row["status"]) for row in rows] == list(
        enumerate(("served", "fallback", "none", "none", "inexpressible"), 2)
    )
    assert ("t16x64x64" in rows[0]["instance"], "v1x1x1" in rows[1]["instance"]) == (True, True)
    assert "K = 8191 is not a multiple of the vector width" in rows[1]["reason"]
    assert (rows[2]["instance"], "the input is int8" in rows[2]["reason"]) == (None, True)

    _, text, _ = coverage(WORKLOAD, "--target", "gfx942")
    assert "No manifest entry can fit line 5: gfx942 does not multiply fp8" in text
    assert (
        "gfx942: 2 of 5 problems are covered, 94% by weight; 1 of them only by a fallback" in text
    )


def test_the_entries_on_offer_serve_what_was_missing(coverage):
    workload = (
        "op,m,n,k,dtype,layout\ngemm,8,8,64,f16,crr\ngemm,16,16,16,int8,\nrmsnorm2d,4,99,,f16,\n"
    )
    before = coverage(workload, "--target", "gfx942,gfx950", "--json")[1]
    assert (before["covered"], before["only_fallback"]) == (1, 1)
    grown = f"{GEMM_MANIFEST}---\n{before['manifest']}"
    assert coverage(workload, "--target", "gfx942,gfx950", "--strict", manifest=grown)[0] == 0


def test_the_status_tells_fine_from_no_from_bad_input(coverage):
    table = "M,N,K\n16,1280,8191\n"
    options = ("--target", "gfx942", "--dtype", "bf16")
    assert [coverage(table, *options, *more)[0] for more in ((), ("--strict",))] == [0, 1]
    status, found, error = coverage(table + "16,wide,8\n", *options, "--json")
    assert (status, found["covered"], found["unreadable"][0]["line"]) == (2, 1, 3)
    assert "w.csv:3: N must be a whole number" in error
    assert coverage(table, "--target", "gfx942")[:2] == (2, "")


def test_a_library_says_what_its_manifest_says(coverage):
    library = ("--library", folder_of(GEMM_MANIFEST, "emu-gfx942"))
    options = ("--target", "emu-gfx942", "--json")
    assert coverage(WORKLOAD, *options, *library, manifest=None) == coverage(WORKLOAD, *options)


def test_a_pipe_and_no_build_are_enough(tmp_path):
    done = run_kerndex(
        "coverage",
        "-",
        "--target",
        "gfx942",
        "--json",
        input="m n k dtype\n8 8 8 f16\n",
        cwd=tmp_path,
    )
    assert (done.returncode, json.loads(done.stdout)["covered"]) == (0, 1)
    assert "the shipped manifests" in done.stderr


def test_a_log_cannot_steer_the_terminal(coverage):
    _, out, error = coverage(
        "M,N,K,dtype,\x1b]0;x\x07\n1,1,1,f64,\x1b[2J\n1,\x1b[2J,1,f16,\n", "--target", "gfx942"
    )
    assert ("\\x1b[2J" in out, "\\x1b[2J" in error, "\x1b" in out + error) == (True, True, False)


def test_a_fallback_takes_any_stride_and_address():
    awkward = {"inc_a": 3, "ldb": 1001, "inc_c": 2, "align_a": 2, "align_b": 2, "align_c": 4}
    instances = [i for i in read_text(GEMM_MANIFEST) if i.target == "gfx942" and i.dtype == "bf16"]
    for instance in instances:
        problem = Gemm(
            128,
            128,
            128,
            "bf16",
            instance.params["layouts"],
            out_dtype=instance.params["dtypes"]["c"],
            **awkward,
        )
        assert is_fallback(instance) == (instance.params["vector"]["a"] == 1)
        assert is_fallback(instance) == _takes(instance, problem)


def _takes(instance, problem):
    return Evaluation(instance.program, (1, 304, *all_ops()["gemm"].encode(problem))).accepted


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_many_problems_at_once_get_what_select_gives_each(target):
    registry, draw = shipped_manifests(), random.Random(6)
    problems = [
        Gemm(
            *(round(2 ** draw.uniform(0, 11)) * step for step in (1, 8, draw.choice((1, 64)))),
            "bf16",
        )
        for _ in range(20)
    ]
    for op in all_ops().values():
        for instance in draw.sample(registry.instances(op.name, target), 2):
            problems += [case.problem for case in draw.sample(list(op.cases(instance.config)), 3)]
    problems.append(Gemm(8, 8, 8, "f16", "ccc"))
    got = services(shipped_card(target), problems)
    assert max(service.k_batch or 0 for service in got) > 1
    for problem, service in zip(problems, got, strict=True):
        if service.status == NONE:
            with pytest.raises(NoInstanceError):
                registry.select(problem, target)
        else:
            choice = registry.select(problem, target)
            assert (choice.instance, choice.k_batch, choice.microseconds) == (
                service.instance,
                service.k_batch,
                service.microseconds,
            )


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs AITER's workloads")
@pytest.mark.parametrize(
    ("name", "count", "target"),
    [
        *(
            (name, count, target)
            for name, count in (("llama70B_untuned_gemm_bf16", 156), ("bf16_untuned_gemm", 442))
            for target in ("gfx942", "gfx950", "sm_90a")
        ),
        ("a8w8_untuned_gemm", 66, "gfx950"),
        ("untuned_fmoe", 13, "gfx942"),
    ],
)
def test_what_ships_serves_real_workloads_without_a_fallback(name, count, target):
    workload = read_workload(SHARED_DATA / "workloads" / f"{name}.csv", out_dtype="bf16")
    assert (len(workload.entries), workload.unreadable) == (count, [])
    assert workload.inexpressible == []
    got = services(shipped_card(target), [entry.problem for entry in workload.entries])
    assert [
        (entry.problem, service.reason)
        for entry, service in zip(workload.entries, got, strict=True)
        if service.status != SERVED
    ] == []
