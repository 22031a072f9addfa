import json
import multiprocessing
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

import kerndex
from kerndex import FusedMoe, Gemm, GemmGemm, GroupedGemm, LayerNorm2d, RmsNorm2d
from kerndex.bench.stopwatch import GpuStopwatch
from kerndex.cli import main
from kerndex.dispatch.devices import Place, query_gpus
from kerndex.ops import op_of
from kerndex.targets import TARGETS
from kerndex.tune import read_timings, tune
from kerndex.tune.runner import Runner
from kerndex.verify.patterns import sample_of
from support.building import CACHE, folder_of, written
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import gpu_target
from support.mutants import Checkout
from support.tuning import OTHER_OPS, copied

EMULATOR = "emu-gfx942"
# Each is larger than its reference_problem.
OF_EACH_OP = [
    Gemm(40, 72, 64, "bf16", batch=4, stride_b=0, bias=True, activation="gelu"),
    Gemm(33, 41, 19, "bf16", "crr", out_dtype="f32", lda=35, align_b=2, ldc=-90, inc_c=2),
    Gemm(0, 8, 8, "f16"),
    GroupedGemm([40, 0, 3], 48, [16, 8, 0], "bf16"),
    GroupedGemm(50, 48, 16, "bf16", groups=3),
    GemmGemm(40, 24, 16, 48, "bf16", batch=4, bias=True, activation="relu"),
    LayerNorm2d(40, 264, "bf16", quant="int8"),
    RmsNorm2d(128, 72, "bf16", groups=4),
    FusedMoe(70, 48, 37, 6, 2, "f16", local_experts=5, g_scale=True, y_smooth_scale=True),
    FusedMoe(70, 48, 37, 6, 2, "f16", g_scale=True, g_scale_by_projection=True),
    FusedMoe(70, 48, 37, 6, 2, "f16", apply_router_weight_on_input=True),
    FusedMoe(70, 72, 40, 6, 2, "f16", packed="int4", group_size=32, g_order=True),
]


@pytest.fixture
def folder(tmp_path):
    return copied(folder_of(GEMM_MANIFEST, EMULATOR), tmp_path / "lib")


def workload(tmp_path, *shapes):
    rows = "".join(f"{m},{n},{k},bf16\n" for m, n, k in shapes)
    return str(written(tmp_path / "workload.csv", "M,N,K,dtype\n" + rows))


def test_every_candidate_is_timed_and_the_fastest_is_used(folder, tmp_path, capsys):
    command = ["tune", workload(tmp_path, (16, 64, 128)), f"--library={folder}", "--json"]
    assert main(command) == 0
    printed, problem = capsys.readouterr(), Gemm(16, 64, 128, "bf16")
    timings = read_timings(folder)
    latest = {(own.instance, own.k_batch): own.microseconds for own in reversed(timings)}
    lib = kerndex.load(folder)
    accepting = {choice.instance.id for choice in lib.explain(problem).ranking}
    assert {instance for instance, _ in latest} == accepting and len(accepting) == 4
    assert {k_batch for _, k_batch in latest} == {1, 2, 3, 4}
    assert {(own.problem, own.target, own.compute_units) for own in timings} == {
        (problem, EMULATOR, 304)
    }
    choice, best = lib.select(problem), json.loads(printed.out)["results"][0]["best"]
    assert choice.source == "tuned" and "[1/1]" in printed.err
    assert (
        (choice.instance.id, choice.k_batch)
        == min(latest, key=latest.get)
        == (best["instance"], best["k_batch"])
    )

    assert main(command) == 0
    assert read_timings(folder) == timings, "nothing is timed twice"
    assert main([*command, "--again", "--top=1"]) == 0
    assert read_timings(folder)[-len(timings) :] == timings != read_timings(folder)


def check_each_op(folder, target):
    problems = [own for own in OF_EACH_OP if kerndex.load(folder).instances(op_of(own).name)]
    for problem, best, cause, timings in tune(folder, problems, target, top=3):
        assert cause is None and not [own.failure for own in timings if own.failure]
        choice = kerndex.load(folder).select(problem, target)
        assert (choice.source, choice.instance.id) == ("tuned", best.instance)


@pytest.mark.parametrize("manifest", [GEMM_MANIFEST, OTHER_OPS], ids=["gemm", "others"])
def test_each_op_is_tuned(tmp_path, manifest):
    check_each_op(copied(folder_of(manifest, EMULATOR), tmp_path), EMULATOR)


def test_shuffled_weights_with_block_scales_are_tuned(tmp_path):
    problem = FusedMoe(3, 400, 256, 4, 2, "fp8_fnuz", block_scales=True, shuffled=True)
    (outcome,) = tune(copied(folder_of(OTHER_OPS, EMULATOR), tmp_path), [problem])
    assert outcome.best


@pytest.mark.parametrize(
    "problem",
    [
        FusedMoe(4096, 4096, 14336, 8, 2, "f16"),
        FusedMoe(64, 2048, 768, 128, 8, "fp8", a_scale=True, g_scale=True, d_scale=True),
    ],
    ids=repr,
)
def test_zeros_are_wrong_in_every_row_of_a_large_problem(problem):
    low, high = (own.astype(float) for own in sample_of(problem, TARGETS[EMULATOR]).outputs["out"])
    assert ((low > 0) | (high < 0)).any(axis=-1).all()


@pytest.mark.gpu
def test_each_op_is_tuned_on_the_gpu(shipped, tmp_path):
    folder = copied(shipped.native(gpu_target()).path.parent, tmp_path)
    check_each_op(folder, gpu_target())
    deep = [Gemm(512, 512, 28672, "bf16"), FusedMoe(128, 4096, 14336, 8, 2, "bf16")]
    for outcome in tune(folder, deep):
        assert outcome.best and not [own.failure for own in outcome.timings if own.failure]
    large = Gemm(4096, 4096, 4096, "bf16")
    ((_, best, _, timings),) = tune(folder, [large, replace(large)])
    assert len(timings) > 3 and all(own.failure is None for own in timings)
    assert best.microseconds > 2 * 4096**3 / 5e9, "no card does 5 PFLOP/s"


PLANTED = """\
  {% if c.stages == 1 and c.tile.m == 64 %}
  gemm::Arguments shorter = args;
  shorter.k -= 128;
  gemm::portable<Instance>(shorter, shared);
  {% elif c.tile.m == 128 %}
  gemm::portable<Instance>(args, shared);
  if (thread_index() < args.n) *gemm::output_at<Instance>(args.c, 0, 700, thread_index()) = {};
  {% elif c.tile.m == 96 %}
  *static_cast<volatile int*>(nullptr) = 0;
  {% elif c.tile.m == 160 %}
  for (;;) asm volatile("");
  {% else %}
  gemm::portable<Instance>(args, shared);
  {% endif %}
"""
FAULTY = """\
version: 1
op: gemm
instances:
  {targets: gfx942, waves: 1x1, wave_tile: 16x16x16, stages: 1,
   tile: [16x16x32, 64x16x32, 96x16x32, 128x16x32, 160x16x32]}
"""


def test_wrong_crashing_and_hanging_candidates_are_disqualified(tmp_path, capsys):
    checkout = Checkout(tmp_path)
    checkout.edit(
        "templates/gemm/instance.hip.j2", "  gemm::portable<Instance>(args, shared);\n", PLANTED
    )
    built = checkout.kerndex(
        "build", written(tmp_path / "m.yaml", FAULTY), "--target", EMULATOR, "--cache", CACHE
    )
    assert built.returncode == 0, built.stderr
    folder, problem = tmp_path / "build", Gemm(1024, 16, 384, "bf16")
    # With one compute unit, no split of K is worth trying.
    command = [
        "tune",
        workload(tmp_path, (1024, 16, 384)),
        f"--library={folder}",
        "--compute-units=1",
    ]
    assert main([*command, "--timeout=2"]) == 1
    assert capsys.readouterr().out.count("DISQUALIFIED") == 4
    lib, timings = kerndex.load(folder), read_timings(folder)
    rows = {own.id: own.config.tile.m for own in lib.instances()}
    failures = {rows[own.instance]: own.failure for own in timings}
    assert failures[16] is None and failures[64].startswith("wrong result")
    assert failures[128].startswith("wrong result: out[0, 700, ")
    assert failures[96].startswith("it crashed") and failures[160].startswith("it hung")
    choice = lib.select(problem, compute_units=1)
    assert (choice.source, rows[choice.instance.id]) == ("tuned", 16)
    assert main(command) == 1 and read_timings(folder) == timings, "nor are they tried again"

    # The wrong and the crashing ones are out for every problem. A timeout proves nothing.
    far = Gemm(10**5, 16, 384, "bf16")
    assert {rows[own.instance.id] for own in lib.explain(far).ranking} == {16, 160}
    wrong = next(name for name, tile in rows.items() if tile == 64)
    with pytest.warns(UserWarning, match="is disqualified"):
        assert main(["verify", f"--library={folder}", f"--instance={wrong}", "-j1"]) == 1
    assert f"FAILED {wrong}" in capsys.readouterr().out


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda own: own.name)
def test_tuning_resumes(folder, tmp_path, ending):
    shapes = [(m, 64, 64) for m in range(1, 13)]
    command = ["tune", workload(tmp_path, *shapes), f"--library={folder}", "--top=2"]
    with subprocess.Popen(
        [sys.executable, "-m", "kerndex", *command],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with this signal ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        next(line for line in first.stderr if line.startswith("[2/"))
        first.send_signal(ending)
        # Standard error stays open for as long as the worker lives.
        assert "Traceback" not in first.stderr.read()
    kept = read_timings(folder)
    assert 1 <= len({own.problem for own in kept}) < len(shapes)
    assert main(command) == 0
    now = read_timings(folder)
    assert now[-len(kept) :] == kept and not any(own.failure for own in now)
    assert kept[-1].problem not in {own.problem for own in now[: -len(kept)]}
    lib = kerndex.load(folder)
    assert {lib.select(Gemm(*shape, "bf16")).source for shape in shapes} == {"tuned"}


def test_a_problem_that_cannot_run_does_not_stop_the_rest(folder):
    problems = [Gemm(8, 8, 8, "int8"), Gemm(8, 8, 8, "f16", lda=2), Gemm(8, 8, 8, "f16")]
    refused, overlapping, fine = tune(folder, problems, top=1)
    assert "no instance accepts it" in refused.cause and "overlap" in overlapping.cause
    assert [own.problem for own in read_timings(folder)] == [fine.best.problem]


def test_a_card_that_is_absent_is_an_error(tmp_path):
    if gpu_target() == "gfx942":
        pytest.skip("it is present")
    folder = copied(folder_of(GEMM_MANIFEST, "gfx942", EMULATOR), tmp_path)
    with pytest.raises(kerndex.DeviceError, match="there is no gfx942 GPU"):
        tune(folder, [Gemm(8, 8, 8, "f16")])
    assert read_timings(folder) == []


def test_a_card_is_timed_by_graphs_and_events(tmp_path):
    pytest.importorskip("hip")
    if gpu_target():
        pytest.skip("a real driver is loaded")
    folder = folder_of(GEMM_MANIFEST, "gfx942", EMULATOR)

    def child():
        from support.hip_graphs import KERNEL_MICROSECONDS, StandInWithGraphs

        query_gpus.cache_clear()
        driver = StandInWithGraphs(
            tmp_path, folder / f"libkerndex-{EMULATOR}.so", ["gfx942"], compute_units=80
        )
        runner, problem = Runner(folder / "libkerndex-gfx942.so"), Gemm(40, 64, 128, "bf16")
        assert runner.device() == ("Stand-in", 80)
        instance = kerndex.load(folder).select(problem).instance.id
        runner.prepare(problem, 80, 2**16)
        assert runner.trial(instance, 1) == pytest.approx(KERNEL_MICROSECONDS)
        assert runner.trial(instance, 2) == pytest.approx(2 * KERNEL_MICROSECONDS)
        assert not driver.graphs
        with pytest.raises(ZeroDivisionError):
            GpuStopwatch(Place("amd")).microseconds([lambda: 1 / 0])
        assert driver.captured is None and not driver.graphs, "a failed launch ends the capture"
        assert driver.streams_and_events == 5, "only the runner's are left"
        max(driver.memory.values(), key=len)[:1024] = 0
        assert runner.trial(instance, 1).startswith("wrong result: out[0, ")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
