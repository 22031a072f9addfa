import ctypes.util
import json
import locale
import multiprocessing
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
import torch

import kerndex
from kerndex import Gemm
from kerndex.build import toolchain
from kerndex.build.wheel import write_wheel
from support import c_interface as c
from support.building import ROOT, folder_of, written
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import Machine, gpu_target, product
from support.tuning import OTHER_OPS, copied, made_up, record

CARD, EMULATOR = "gfx942", "emu-gfx942"
SMALL = "gemm m=4 n=64 k=256 dtype=f16"
OLD_INTERFACE = r"""
const int kdx_interface = 0;
__attribute__((section(".kerndex"))) const char catalog[] = "{\"format\":1,\"target\":\"\"}";
"""


@pytest.fixture
def folder(tmp_path):
    return copied(folder_of(GEMM_MANIFEST, CARD, EMULATOR), tmp_path / "a folder é")


def refusal(status, action, *arguments):
    with pytest.raises(c.Failure) as raised:
        action(*arguments)
    assert raised.value.status == status
    return str(raised.value)


def test_the_example_builds_with_cmake_and_runs(tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    package = f"-Dkerndex_DIR={folder_of(GEMM_MANIFEST, EMULATOR)}"
    subprocess.run(["cmake", "-S", ROOT / "examples/c", "-B", tmp_path, package], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    printed = subprocess.check_output(tmp_path / "linear", env={}, text=True)
    assert "data type: the input is f32, not bf16" in printed
    assert printed.endswith("with k_batch=4 gives 500\n")


def test_the_header_is_also_cpp(tmp_path):
    source = written(
        tmp_path / "a.cc",
        '#include <kerndex.h>\nint f(kdx_library** l) { return kdx_open("a", "b", 0, l, 0); }',
    )
    toolchain.host_compiler().run("-std=c++11", *c.STRICT, "-c", source, "-o", tmp_path / "a.o")


def test_several_targets_list_their_own_instances(folder):
    libraries = {target: c.opened(folder, f"{target}:xnack-") for target in (CARD, EMULATOR)}
    for target, library in libraries.items():
        count = c.call("instance_count", library)
        listed = [
            (c.call("instance_id", library, i), c.call("instance_op", library, i))
            for i in range(-1, count + 1)
        ]
        expected = [(own.id, own.op) for own in kerndex.load(folder).instances(target=target)]
        assert listed == [(None, None), *expected, (None, None)]
        assert (
            c.call("target", library)
            == json.loads(c.call("catalog_json", library))["target"]
            == target
        )


def test_each_refusal_is_python_s(folder):
    lib, library = kerndex.load(folder), c.opened(folder, CARD)
    for problem in (Gemm(65, 64, 8191, "bf16"), Gemm(128, 128, 64, "f16", "rrr", align_b=8)):
        names = ("m", "n", "k", "dtype", "layout", "align_b")
        text = " ".join(["gemm", *(f"{name}={getattr(problem, name)}" for name in names)])
        explanation = lib.explain(problem, CARD)
        for instance, ((rule, cause), *_) in explanation.refusals:
            assert refusal(c.REFUSED, c.checked, "supports", library, text, instance.id).endswith(
                f": {rule}: {cause}"
            )
        for choice in explanation.ranking:
            c.checked("supports", library, text, choice.instance.id)
    assert "the input is fp8, not" in refusal(
        c.REFUSED, c.Plan, library, "gemm m=1 n=1 k=1 dtype=fp8"
    )
    assert "limit: " in refusal(c.REFUSED, c.Plan, library, f"{SMALL} k_batch=2000")
    assert "no instance of an op 'conv'" in refusal(c.REFUSED, c.Plan, library, "conv m=1")


@pytest.mark.filterwarnings("ignore:.*a record names")
def test_c_and_python_choose_alike_with_records(folder):
    draw, rows = random.Random(0), []
    instances = kerndex.load(folder).instances(dtype="bf16", layouts="rcr")

    def arguments():
        m = draw.choice([1, 2, 32, 48, 64, 96, 128, 256, 384, 1034, 1419])
        return {"m": m, "n": 128, "k": draw.choice([512, 520]), "lda": draw.choice([520, 521, 528])}

    for _ in range(150):
        row = made_up(
            Gemm(**arguments(), dtype="bf16"), draw.choice(instances), draw.choice([1, 2, 3])
        )
        spoiled = [{}, {}, {}, {"compute_units": 80}, {"code": "old"}, {"instance": "gone"}]
        rows.append(row._replace(**draw.choice(spoiled), at=float(draw.randrange(9))))
    lib, sources = record(folder, *rows), set()
    for target in (CARD, EMULATOR):
        library = c.opened(folder, target)
        assert "gone or has changed" in c.call("warning", library)
        for _ in range(200):
            stated = arguments()
            steering = {"compute_units": draw.choice([304, 304, 80])} | draw.choice(
                [{}, {}, {"k_batch": 2}]
            )
            text = " ".join(
                [
                    "gemm dtype=bf16",
                    *(f"{name}={value}" for name, value in (stated | steering).items()),
                ]
            )
            choice = lib.select(Gemm(**stated, dtype="bf16"), target, **steering)
            assert c.Plan(library, text).chosen == c.Chosen.of(choice), text
            sources.add(choice.source)
    assert sources == {"tuned", "nearest", "model"}


def test_a_wheel_s_records_steer_c_too(folder, tmp_path):
    problem = Gemm(4, 64, 256, "f16")
    slowest = kerndex.load(folder).explain(problem, CARD).ranking[-1].instance
    record(folder, made_up(problem, slowest, 3))
    shutil.unpack_archive(write_wheel(folder, tmp_path, "kernels", "1"), tmp_path / "site", "zip")
    installed = next((tmp_path / "site").rglob("tuning.sqlite")).parent
    choice = kerndex.load(installed).select(problem, CARD)
    assert (choice.source, choice.instance) == ("tuned", slowest)
    assert c.Plan(c.opened(installed, CARD), SMALL).chosen == c.Chosen.of(choice)


def test_what_cannot_be_opened_is_named(folder):
    def cause():
        return refusal(c.LIBRARY_ERROR, c.opened, folder, EMULATOR)

    assert "libkerndex-gfx950.so: it is missing" in refusal(
        c.LIBRARY_ERROR, c.opened, folder, "gfx950"
    )
    os.truncate(folder / f"libkerndex-{CARD}.so", 50000)
    assert "it is damaged" in refusal(c.LIBRARY_ERROR, c.opened, folder, CARD)

    (folder / f"libkerndex-{CARD}.so").unlink()
    file, instance = folder / "tuning.sqlite", kerndex.load(folder).instances()[0]
    record(folder, made_up(Gemm(8, 8, 8, "f16"), instance))
    assert c.call("warning", c.opened(folder, EMULATOR)) is None
    whole = file.read_bytes()
    for length in (0, 100, 8192, len(whole) - 9):
        file.write_bytes(whole[:length])
        assert "tuning.sqlite is damaged" in cause() and file.read_bytes() == whole[:length]
    file.write_bytes(whole)
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA user_version = 2")
    assert "tuning.sqlite has tuning format 2" in cause()


def test_a_library_older_than_the_header_is_refused_by_version(tmp_path):
    source = written(tmp_path / "old.c", OLD_INTERFACE)
    library = tmp_path / f"libkerndex-{CARD}.so"
    toolchain.host_compiler().run("-x", "c", "-shared", "-fPIC", source, "-o", library)
    assert "it has interface 0, and this program needs 1" in refusal(
        c.LIBRARY_ERROR, c.opened, tmp_path, CARD
    )


def test_a_program_s_decimal_comma_does_not_change_its_problems(tmp_path, monkeypatch):
    source = written(
        tmp_path / "source", 'LC_NUMERIC\ndecimal_point ","\ngrouping -1\nEND LC_NUMERIC\n'
    )
    if shutil.which("localedef"):
        subprocess.run(["localedef", "-c", "-i", source, tmp_path / "comma"], check=False)
    if not (tmp_path / "comma/LC_NUMERIC").exists():
        pytest.skip("needs localedef")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    library = c.opened(folder_of(OTHER_OPS, EMULATOR), EMULATOR)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    try:
        c.checked("supports", library, "rmsnorm2d m=4 n=64 dtype=bf16 eps=0.5", None)
        assert locale.localeconv()["decimal_point"] == ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")


def test_a_plan_launches(machine):
    target = machine.lib.runnable_targets()[0]
    folder = machine.lib.native(target).path.parent
    library = c.opened(folder, None if machine.device == "cuda" else target)
    plan = c.Plan(library, "gemm m=4 n=64 k=2048 dtype=bf16")
    c.call("close", library)
    assert plan.chosen == c.Chosen.of(machine.lib.select(Gemm(4, 64, 2048, "bf16")))
    a, w = machine.integers(4, 2048), machine.integers(64, 2048)
    for k_batch in (1, 16):
        c.checked("plan_set_k_batch", plan.handle, k_batch)
        out, size = machine.full((4, 64), torch.nan), plan.chosen.workspace_bytes
        workspace = machine.full((size,), 255, torch.uint8)
        assert (plan.chosen.k_batch, size > 0) == (k_batch, k_batch > 1)
        plan.launch(
            {"a": a.data_ptr(), "b": w.data_ptr(), "out": out.data_ptr()},
            workspace.data_ptr(),
            size,
        )
        assert torch.equal(out, product(a, w.T))
    before = plan.chosen
    assert "k_batch 2000 is past" in refusal(
        c.REFUSED, c.checked, "plan_set_k_batch", plan.handle, 2000
    )
    assert "at least 1" in refusal(c.BAD_ARGUMENT, c.checked, "plan_set_k_batch", plan.handle, -1)
    assert plan.chosen == before


def test_lists_of_tensors_launch():
    library = c.opened(folder_of(OTHER_OPS, EMULATOR), EMULATOR)
    plan, machine = (
        c.Plan(library, "grouped_gemm m=3,5 n=8 k=8,40 dtype=bf16"),
        Machine(None, "cpu"),
    )
    tensors = {
        name: [machine.integers(*shape) for shape in shapes]
        for name, shapes in {
            "a": [(3, 8), (5, 40)],
            "b": [(8, 8), (8, 40)],
            "out": [(3, 8), (5, 8)],
        }.items()
    }
    workspace = np.empty(plan.chosen.workspace_bytes, np.uint8)
    addresses = {name: [own.data_ptr() for own in listed] for name, listed in tensors.items()}
    plan.launch(addresses, workspace.ctypes.data, workspace.size)
    for a, w, out in zip(*tensors.values(), strict=True):
        assert torch.equal(out, product(a, w.T))


def test_a_launch_is_checked_before_anything_is_written(folder):
    plan = c.Plan(c.opened(folder, EMULATOR), f"{SMALL} k_batch=2")
    memory = np.ones((4, 2**16), np.float16)
    a, b, out, workspace = (row.ctypes.data for row in memory)
    right, size = {"a": a, "b": b, "out": out}, plan.chosen.workspace_bytes
    for arguments, cause in [
        (({"a": a, "b": b}, workspace, size), "the plan needs the tensor out"),
        ((right | {"c": out}, workspace, size), "unknown tensor 'c'"),
        ((right | {"bias": b}, workspace, size), "the plan's problem has no bias"),
        ((right | {"a": a + 2}, workspace, size), "a is not aligned to 16 bytes"),
        ((right, workspace, size - 1), f"the workspace must have {size} bytes"),
        ((right, None, size), "this plan needs a workspace"),
    ]:
        assert cause in refusal(c.BAD_ARGUMENT, plan.launch, *arguments)
    assert (memory == 1).all()


def test_hip_is_looked_for_under_rocm_path(folder, tmp_path, monkeypatch):
    if torch.version.hip or ctypes.util.find_library("amdhip64"):
        pytest.skip("a real one comes first")
    (tmp_path / "lib").mkdir()
    written(tmp_path / "lib/libamdhip64.so.7", "")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert f"does not load: {tmp_path}/lib/libamdhip64.so.7" in refusal(
        c.DRIVER_ERROR, c.opened, folder, None
    )


def test_the_card_is_found_or_its_absence_named(folder, tmp_path):
    pytest.importorskip("hip")
    if gpu_target():
        pytest.skip("a real driver is loaded")
    assert "gfx942 cannot run" in refusal(
        c.DRIVER_ERROR, c.Plan(c.opened(folder, CARD), SMALL).launch, {}
    )
    lib = kerndex.load(folder)
    expected = lib.select(Gemm(4, 64, 256, "f16"), CARD, compute_units=80, k_batch=1)
    record(folder, made_up(Gemm(4, 64, 256, "f16"), expected.instance, compute_units=80))

    def child():
        from support.hip_stand_in import StandIn

        cards = ["gfx950", "gfx942:sramecc+:xnack-"]
        driver = StandIn(tmp_path, folder / f"libkerndex-{EMULATOR}.so", cards, compute_units=80)
        assert "GPU 0 is gfx950, but the library is for gfx942" in refusal(
            c.DRIVER_ERROR, c.opened, folder, None
        )
        plan = c.Plan(c.opened(folder, None, 1), SMALL)
        assert plan.chosen == c.Chosen.of(expected)._replace(source="tuned")
        ones, out = np.ones((64, 256), np.float16), np.zeros((4, 64), np.float16)
        plan.launch(
            {"a": ones.ctypes.data, "b": ones.ctypes.data, "out": out.ctypes.data}, stream=77
        )
        assert (out == 256).all() and [launch[2:] for launch in driver.launches] == [(1, 77)]

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
