import json
from itertools import combinations

import numpy as np
import pytest

import kerndex
from kerndex import Gemm, ManifestRegistry
from kerndex.cli import main
from kerndex.select.store import STORE_NAME, Store
from kerndex.tune import tune
from kerndex.tune.subset import Limits, smallest_subset
from kerndex.workload import read_workload
from support.building import SHARED_DATA, folder_of, written
from support.gemm_manifest import GEMM_MANIFEST
from support.tuning import copied, made_up

CARD, EMULATOR = "gfx942", "emu-gfx942"
LLAMA = SHARED_DATA / "workloads" / "llama70B_untuned_gemm_bf16.csv"


@pytest.mark.parametrize("seed", range(30))
def test_no_smaller_subset_suffices(seed):
    random = np.random.default_rng(seed)
    times = random.uniform(1, 1.4, (9, 14)) * random.uniform(1, 50, 14)
    times[1:][random.random((8, 14)) < 0.2] = np.inf
    weights, best, kept = random.integers(1, 9, 14), times.min(axis=0), [0] * (seed % 2)
    limits = Limits(
        best * random.choice([1.0, 1.1, 2]), best @ weights * random.choice([1.001, 1.03, 1.2])
    )

    def suffices(members):
        reached = times[[*members, *kept]].min(axis=0, initial=np.inf)
        return (reached <= limits.each).all() and reached @ weights <= limits.total

    members, is_smallest = smallest_subset(times, weights, kept, limits)
    assert is_smallest and suffices(members)
    assert not members or not any(map(suffices, combinations(range(9), len(members) - 1)))


@pytest.mark.skipif(not LLAMA.exists(), reason="needs the shared workloads")
def test_llama_needs_at_most_twelve_tuned_instances(tmp_path, capsys):
    out, targets = tmp_path / "pruned.yaml", ("gfx942", "sm_90a")
    source = kerndex.resources.INSTANCES / "gemm.yaml"
    assert (
        main(
            [
                "prune",
                str(LLAMA),
                f"--manifests={source}",
                f"--target={','.join(targets)}",
                f"--out={out}",
                "--json",
            ]
        )
        == 0
    )
    results, pruned = json.loads(capsys.readouterr().out)["targets"], ManifestRegistry(out)
    for target in targets:
        result = results[target]
        assert (
            0 < len(result["tuned"]) <= 12
            and result["total_loss"] <= 3
            and result["worst_loss"] <= 10
        )
        assert {own.id for own in pruned.instances(target=target)} == {
            *result["tuned"],
            *result["fallbacks"],
        }
        assert (
            pruned.select(Gemm(3, 5, 7, "bf16", align_a=2), target).instance.id
            in result["fallbacks"]
        )
        assert not pruned.instances(target=target, dtype="f16")
    whole, problems = (
        ManifestRegistry(source),
        [entry.problem for entry in read_workload(LLAMA).entries],
    )
    for problem in problems[::12]:
        assert (
            pruned.select(problem, "sm_90a").microseconds
            <= 1.1 * whole.select(problem, "sm_90a").microseconds
        )


@pytest.fixture
def timed(tmp_path, request):
    """By these timings the largest tile is twice as fast on one problem, and 5% on the other."""
    target = getattr(request, "param", CARD)
    folder = copied(folder_of(GEMM_MANIFEST, target), tmp_path / "lib")
    lib, rows = kerndex.load(folder), []
    for problem, others in ((Gemm(8, 64, 64, "bf16"), 20), (Gemm(8, 64, 64, "f16"), 10.5)):
        for choice in lib.native(target).candidates(kerndex.select.Query(problem, 304)):
            time = 10 if choice.instance.config.tile.m == 128 else others
            rows.append(made_up(problem, choice.instance, choice.k_batch, time))
    with Store(folder / STORE_NAME, writable=True) as store:
        store.add(rows)
    return folder


def tiles_kept(folder, capsys, rows, *options, status=0):
    workload = written(folder / "w.csv", "M,N,K,dtype\n" + rows)
    assert main(["prune", str(workload), f"--library={folder}", *options]) == status
    printed = capsys.readouterr()
    kept = ManifestRegistry(written(folder / "pruned.yaml", printed.out)).instances()
    return sorted((own.dtype, own.config.tile.m) for own in kept), printed.err


def test_timings_weights_and_percentages_decide(timed, capsys):
    both = "8,64,64,bf16\n8,64,64,f16\n"
    fewer = [("bf16", 32), ("bf16", 128), ("f16", 32)]
    kept, said = tiles_kept(timed, capsys, both)
    assert kept == fewer and "2.5% slower" in said and "timings of 2 problems" in said
    assert tiles_kept(timed, capsys, both + "8,64,64,f16\n" * 9)[0] == [*fewer, ("f16", 128)]
    assert tiles_kept(timed, capsys, both, "--worst=4%")[0] == [*fewer, ("f16", 128)]
    assert tiles_kept(timed, capsys, both, "--within=100")[0] == [("bf16", 32), ("f16", 32)]
    kept, said = tiles_kept(timed, capsys, both, "--compute-units=80")
    assert ("bf16", 128) not in kept and "cost model for 2" in said


@pytest.mark.parametrize("timed", [EMULATOR], indirect=True)
def test_an_emulator_s_timings_do_not_shape_a_card_s_manifest(timed, capsys):
    kept, said = tiles_kept(timed, capsys, "8,64,64,bf16\n")
    assert "the cost model for 1. An emulator's timings are not used" in said
    (timed / STORE_NAME).unlink()
    assert kept == tiles_kept(timed, capsys, "8,64,64,bf16\n")[0]


def test_a_problem_that_nothing_serves_is_named(timed, capsys):
    kept, said = tiles_kept(timed, capsys, "8,64,64,bf16\n8,8,8,int8\n", status=1)
    assert kept == [("bf16", 32), ("bf16", 128)] and "w.csv:3: left out" in said


def test_the_pruned_library_reuses_the_timings(timed, capsys):
    tiles_kept(timed, capsys, "8,64,64,bf16\n")
    copied(folder_of((timed / "pruned.yaml").read_text(), CARD), timed)
    problem = Gemm(8, 64, 64, "bf16")
    assert tune(timed, [problem])[0].best.device == "made up"
    choice = kerndex.load(timed).select(problem)
    assert (choice.source, choice.instance.config.tile.m) == ("tuned", 128)
