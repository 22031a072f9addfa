"""An instance that kerndex tune found wrong is chosen on no path while its code is the same."""

import json

import ml_dtypes
import numpy as np
import pytest

import kerndex
from kerndex import Gemm, ManifestRegistry
from kerndex.cli import main
from kerndex.select.store import STORE_NAME, Store
from kerndex.tune import read_timings, tune
from kerndex.tune.trials import Result
from support import c_interface as c
from support.building import folder_of, written
from support.gemm_manifest import GEMM_MANIFEST
from support.samples import unpack_version_1
from support.tuning import copied, made_up, record

CARD, EMULATOR = "gfx942", "emu-gfx942"
PROBLEM, WORDS = Gemm(16, 64, 128, "bf16"), "gemm m=16 n=64 k=128 dtype=bf16"
ELSEWHERE = Gemm(4000, 64, 64, "bf16")
WRONG = "wrong result: out[0, 700, 0] is 0"


@pytest.fixture
def folder(tmp_path):
    return copied(folder_of(GEMM_MANIFEST, CARD, EMULATOR), tmp_path / "lib")


def fail(folder, instance, failure=WRONG, **changes):
    """Stores a failure on another problem, with another k_batch and other compute units."""
    row = made_up(ELSEWHERE, instance, 2, None, failure=failure, compute_units=7)
    with Store(folder / STORE_NAME, writable=True) as store:
        store.add([row._replace(**changes)])
    return kerndex.load(folder)


def ranking(folder, target=CARD):
    return [choice.instance for choice in kerndex.load(folder).explain(PROBLEM, target).ranking]


def chosen(folder, target=CARD):
    """What every way of asking gives."""
    lib = kerndex.load(folder)
    choice = lib.select(PROBLEM, target)
    assert lib.explain(PROBLEM, target).choice == lib.plan(PROBLEM, target).choice == choice
    assert c.Plan(c.opened(folder, target), WORDS).chosen == c.Chosen.of(choice)
    return choice.instance


@pytest.mark.parametrize("tuned_at", [None, 16, 20], ids=["model", "tuned", "nearest"])
def test_the_next_best_is_chosen_and_explain_says_why(folder, tuned_at):
    first, second, *_ = ranking(folder)
    if tuned_at:
        record(folder, made_up(Gemm(tuned_at, 64, 128, "bf16"), first))
    assert chosen(folder) == first
    lib = fail(folder, first)
    assert chosen(folder) == second
    assert lib.select(PROBLEM, CARD, k_batch=1).instance != first
    report = str(lib.explain(PROBLEM, CARD))
    assert f"and found: {WRONG}\n      {first.id}\n" in report
    assert ("not used: that instance is disqualified" in report) == bool(tuned_at)
    assert f"{first.id} is disqualified" in c.call("warning", c.opened(folder, CARD))


@pytest.mark.parametrize(
    ("change", "is_out"),
    [
        ({"failure": "it crashed: Segmentation fault"}, True),
        ({"failure": "it crashed: Aborted"}, True),
        ({"failure": "the NVIDIA driver answers cuMemcpy with CUDA_ERROR_ILLEGAL_ADDRESS"}, True),
        ({"failure": "cuLaunchKernel failed: an illegal memory access was encountered"}, True),
        ({"failure": "it crashed: Killed"}, False),
        ({"failure": "it hung: there was no answer in 2 s"}, False),
        ({"failure": "the emulated kernel failed: out of host memory"}, False),
        ({"code": "since mended"}, False),
        ({"target": "gfx950"}, False),
    ],
    ids=str,
)
def test_only_a_fault_of_this_code_on_this_target_counts(folder, change, is_out):
    first = ranking(folder)[0]
    fail(folder, first, **change)
    assert (chosen(folder) != first) == is_out


def test_a_call_avoids_it_unless_it_is_named(folder):
    # Of those that accept, only the fallback can take these strides.
    odd, ones = Gemm(16, 64, 127, "bf16"), np.ones((64, 127), ml_dtypes.bfloat16)
    only = kerndex.load(folder).select(odd, EMULATOR).instance
    lib, library = fail(folder, only), c.opened(folder, EMULATOR)
    with pytest.raises(kerndex.NoInstanceError, match="disqualified: kerndex tune ran it on"):
        lib.gemm(ones[:16], ones.T, target=EMULATOR)
    words = "gemm m=16 n=64 k=127 dtype=bf16"
    for ask in (
        lambda: c.Plan(library, words),
        lambda: c.checked("supports", library, words, None),
        lambda: c.checked("supports", library, words, only.id),
    ):
        with pytest.raises(c.Failure, match=f"{only.id} is disqualified.*wrong result") as raised:
            ask()
        assert raised.value.status == c.REFUSED

    with pytest.warns(UserWarning, match=f"{only.id} is disqualified"):
        assert (lib.gemm(ones[:16], ones.T, target=EMULATOR, instance=only.id) == 127).all()
    assert "runs only because instance= names it" in lib.explain(odd, EMULATOR, instance=only.id)
    assert c.Plan(library, f"{words} instance={only.id}").chosen.instance == only.id


def test_coverage_prune_and_an_export_leave_it_out(folder, tmp_path, capsys):
    first, second, *_ = ranking(folder)
    fallback = kerndex.load(folder).select(Gemm(16, 64, 127, "bf16"), CARD).instance
    record(folder, made_up(PROBLEM, first, 1, 1.0), made_up(PROBLEM, second, 1, 9.0))
    fail(folder, first), fail(folder, fallback)
    workload = written(tmp_path / "w.csv", "M,N,K,dtype\n16,64,128,bf16\n16,64,127,bf16\n")
    options = [str(workload), f"--library={folder}", "--json"]

    assert main(["coverage", *options]) == 1
    served, unserved = json.loads(capsys.readouterr().out)["results"]
    assert served["instance"] == second.id
    assert (unserved["status"], "is disqualified" in unserved["reason"]) == ("none", True)

    assert main(["prune", *options]) == 1
    pruned = written(tmp_path / "pruned.yaml", json.loads(capsys.readouterr().out)["manifest"])
    assert ManifestRegistry(pruned).instances() == [second]

    other = copied(folder, tmp_path / "other")
    assert main(["records", f"--library={folder}", f"--export={other}"]) == 0
    assert chosen(other) == second


def test_tune_runs_it_only_again_and_only_forgetting_clears_it(folder):
    first = ranking(folder, EMULATOR)[0]
    fail(folder, first)

    def runs():
        return sum(row.instance == first.id and not row.failure for row in read_timings(folder))

    (outcome,) = tune(folder, [PROBLEM], EMULATOR, top=1)
    assert (runs(), outcome.best.instance != first.id) == (0, True)
    (outcome,) = tune(folder, [PROBLEM], EMULATOR, top=1, again=True)
    assert runs() and outcome.best.instance != first.id
    assert first not in ranking(folder, EMULATOR)

    forget = ["records", f"--library={folder}", f"--forget={first.id}"]
    assert main([*forget, "--target", CARD]) == 2
    assert main(forget) == 0 and first in ranking(folder, EMULATOR)


def test_a_winner_that_is_wrong_on_a_later_problem_loses_its_record(folder, monkeypatch):
    first = ranking(folder, EMULATOR)[0]

    def made_up_trials(trials, worker):
        for candidate in trials.untimed:
            own = 1.0 if trials.problem == PROBLEM else WRONG
            yield Result(candidate, own if candidate[0] == first.id else 2.0, "made up")

    monkeypatch.setattr("kerndex.tune.tuner.run_trials", made_up_trials)
    outcome, _ = tune(folder, [PROBLEM, Gemm(4096, 64, 128, "bf16")], EMULATOR)
    choice = kerndex.load(folder).select(PROBLEM, EMULATOR)
    assert (choice.source, choice.instance.id) == ("tuned", outcome.best.instance)
    assert choice.instance != first


def test_a_library_of_version_1_is_covered_from_python(tmp_path):
    only = kerndex.load(unpack_version_1(tmp_path)).select(PROBLEM).instance
    with pytest.raises(kerndex.NoInstanceError, match="disqualified"):
        fail(tmp_path, only).select(PROBLEM)
