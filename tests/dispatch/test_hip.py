"""The AMD path, through hip-python and the HIP module API, against a stand-in for the driver."""

import multiprocessing
import shutil
from types import MethodType

import numpy as np
import pytest

import kerndex
from kerndex.cli import main
from kerndex.dispatch.devices import Place, driver_of, query_gpus
from kerndex.dispatch.dlpack import Export
from support.building import folder_of
from support.gemm_manifest import GEMM_MANIFEST
from support.machine import gpu_target

pytest.importorskip("hip")
CPU, CUDA, ROCM, NOT_FOUND = 1, 2, 10, 500
MI300X = "gfx942:sramecc+:xnack-"
A = np.arange(4 * 2048).reshape(4, 2048) % 5 - 2
W = np.arange(4096 * 2048).reshape(4096, 2048) % 7 - 3


@pytest.fixture
def on_cards(tmp_path):
    """Runs check(lib, driver) in a process whose HIP driver has those cards."""
    if gpu_target():
        pytest.skip("a real driver is loaded")
    folder = folder_of(GEMM_MANIFEST, "gfx942", "emu-gfx942")

    def run(check, *cards, **options):
        def child():
            from support.hip_stand_in import StandIn

            query_gpus.cache_clear()
            driver = StandIn(tmp_path, folder / "libkerndex-emu-gfx942.so", cards, **options)
            check(kerndex.load(folder), driver)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0

    run.folder = folder
    return run


def operands(place=0, n=64, k=256):
    a, w = A[:, :k].astype(np.float16), W[:n, :k].astype(np.float16)
    return kerndex.to_device(a, place), kerndex.to_device(w.T, place), A[:, :k] @ W[:n, :k].T


def test_a_gemm_runs_through_the_module_api(on_cards):
    def check(lib, driver):
        a, b, expected = operands()
        for _ in range(3):
            assert np.array_equal(lib.gemm(a, b, k_batch=1).to_host(), expected)
        chosen = lib.select(kerndex.Gemm(4, 64, 256, "f16"), k_batch=1).instance
        assert chosen.target == "gfx942"
        assert [launch.kernel for launch in driver.launches] == [chosen.id] * 3
        assert len(driver.modules) == 1
        assert len(driver.memory) == 2, "results are freed"

    on_cards(check, MI300X)


@pytest.mark.parametrize(("name", "removed"), [("my build", False), ("build", True)])
def test_kernels_load_whatever_became_of_the_librarys_path(on_cards, tmp_path, name, removed):
    folder = shutil.copytree(on_cards.folder, tmp_path / name)

    def check(_, driver):
        lib, (a, b, expected) = kerndex.load(folder), operands()
        if removed:
            shutil.rmtree(folder)
        assert np.array_equal(lib.gemm(a, b).to_host(), expected)

    on_cards(check, MI300X)


def test_arrays_go_to_the_card_of_that_number_and_back(on_cards):
    def check(lib, driver):
        whole = W[:6, :9].astype(np.float16)
        for array in (whole, whole.T, whole[::-2, 1::3], whole[:0], whole[0, :1].reshape(())):
            copy = kerndex.to_device(array, 1)
            assert copy.memory.place == Place("amd", 1)
            assert np.array_equal(copy.to_host(), array)
        with pytest.raises(kerndex.DeviceError, match="there is no AMD GPU 2"):
            kerndex.to_device(whole, 2)
        with pytest.raises(kerndex.ArgumentError, match="GPU's number must be a whole number"):
            kerndex.to_device(whole, "cuda:0")

    on_cards(check, MI300X, MI300X)


def test_verify_passes_on_the_card(on_cards):
    def check(lib, driver):
        assert (
            main(
                [
                    "verify",
                    "--library",
                    str(on_cards.folder),
                    "--target",
                    MI300X,
                    "--dtype",
                    "f16",
                    "-j1",
                ]
            )
            == 0
        )
        assert len(driver.modules) == len(lib.instances(target="gfx942", dtype="f16"))

    on_cards(check, MI300X)


def test_k_batch_4_launches_four_slices(on_cards):
    def check(lib, driver):
        a, b, expected = operands(n=4096, k=2048)
        tile = lib.select(kerndex.Gemm(4, 4096, 2048, "f16"), k_batch=4).instance.config.tile
        assert np.array_equal(lib.gemm(a, b, k_batch=4).to_host(), expected)
        main_launch, reduction = driver.launches
        assert main_launch.blocks == 4 * 4096 // tile.n
        assert reduction.kernel == main_launch.kernel + "__reduce"

    on_cards(check, MI300X)


def test_tensors_run_on_their_own_card_and_stream(on_cards):
    def check(lib, driver):
        for ordinal in (1, 0):
            a, b, expected = operands(Place("amd", ordinal))
            assert np.array_equal(
                lib.gemm(a, b, stream=0x1234 + ordinal, k_batch=1).to_host(), expected
            )
            assert driver.device == 0
        assert [launch[2:] for launch in driver.launches] == [(1, 0x1235), (0, 0x1234)]
        with pytest.raises(kerndex.ArgumentError, match="a is on AMD GPU 0, but b is on AMD GPU 1"):
            lib.gemm(a, operands(Place("amd", 1))[1])

    on_cards(check, MI300X, MI300X)


def test_a_card_of_another_target_is_named_before_any_launch(on_cards):
    def check(lib, driver):
        a, b, _ = operands()
        with pytest.raises(kerndex.DeviceError, match=r"is gfx950, but .* built for .*gfx942"):
            lib.gemm(a, b)
        with pytest.raises(kerndex.DeviceError, match=r"gfx942.*gfx950"):
            lib.plan(kerndex.Gemm(4, 64, 256, "f16"), "gfx942")(a, b)
        assert not driver.modules

    on_cards(check, "gfx950:sramecc+:xnack-")


def test_host_tensors_need_a_target_when_a_card_is_present(on_cards):
    def check(lib, driver):
        a = np.ones((8, 8), np.float16)
        with pytest.raises(kerndex.ArgumentError, match=r"on the host.*target='emu-gfx942'"):
            lib.gemm(a, a)
        assert (lib.gemm(a, a, target="emu-gfx942") == 8).all()
        with pytest.raises(kerndex.DeviceError, match="the target is emu-gfx942"):
            lib.gemm(*operands()[:2], target="emu-gfx942")
        assert not driver.launches

    on_cards(check, MI300X)


def test_selection_uses_the_cards_own_compute_units(on_cards):
    def check(lib, driver):
        assert "(80 compute units)" in lib.explain(kerndex.Gemm(4, 64, 256, "f16"))

    on_cards(check, MI300X, compute_units=80)


def test_a_failed_launch_is_reported_in_the_drivers_words(on_cards):
    def check(lib, driver):
        driver.fail_launches = True
        with pytest.raises(kerndex.DeviceError, match="hipModuleLaunchKernel failed: the stand-in"):
            lib.gemm(*operands()[:2])
        assert not driver.last_error, "PyTorch would report it as its own"
        driver.architectures = []
        with pytest.raises(kerndex.DeviceError, match="hipErrorNoDevice"):
            driver_of("amd").gpus()
        assert not driver.last_error

    on_cards(check, MI300X)


def test_a_module_whose_kernel_is_not_found_is_unloaded(on_cards):
    def check(lib, driver):
        a, b, expected = operands()
        driver.hipModuleGetFunction = MethodType(lambda _: NOT_FOUND, driver)
        with pytest.raises(kerndex.DeviceError, match="hipModuleGetFunction failed"):
            lib.gemm(a, b)
        assert driver.modules == [None]
        del driver.hipModuleGetFunction
        assert np.array_equal(lib.gemm(a, b).to_host(), expected)

    on_cards(check, MI300X)


def test_a_captured_call_neither_allocates_nor_waits(on_cards):
    def check(lib, driver):
        a, b, expected = operands()
        out, workspace = (kerndex.to_device(np.ones((4, n), np.float16)) for n in (64, 4096))
        driver.capturing, driver.waits = {0x1234}, 0
        with pytest.raises(kerndex.ArgumentError, match="DeviceArray during a capture; pass"):
            lib.gemm(a, b, out=out, k_batch=2, stream=0x1234)
        lib.gemm(a, b, out=out, k_batch=2, stream=0x1234, workspace=workspace)
        assert (driver.waits, len(driver.memory)) == (0, 4)
        assert np.array_equal(out.to_host(), expected)

    on_cards(check, MI300X)


class Foreign:
    """A NumPy array that DLPack places on a GPU. The stand-in's memory is the host's."""

    def __init__(self, array, device_type=ROCM, copies=False):
        self.array, self.device_type, self.copies, self.streams = array, device_type, copies, []

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream, max_version):
        self.streams.append(stream)
        return self.array.__dlpack__(max_version=max_version, copy=self.copies)


@pytest.mark.parametrize(
    ("device_type", "told"),
    [(CPU, [None] * 5), (CUDA, [None, 1, 1, 2, 77]), (ROCM, [None, 0, 0, 0, 77])],
)
def test_streams_are_numbered_as_dlpack_has_them(device_type, told):
    tensor = Foreign(A, device_type)
    for stream in (None, 0, 1, 2, 77):
        Export(tensor, stream)
    assert tensor.streams == told


def test_a_dlpack_producer_is_told_the_stream_or_waited_for(on_cards):
    def check(lib, driver):
        a, b, expected = operands()
        b, out = Foreign(b.to_host()), Foreign(np.zeros((4, 64), np.float16))

        def waits(first, **options):
            driver.waits, out.array[:] = 0, 0
            lib.gemm(first, b, out=out, k_batch=1, **options)
            assert np.array_equal(out.array, expected)
            return driver.waits

        assert waits(Foreign(a.to_host()), stream=0x1234) == 0
        assert b.streams == out.streams == [0x1234]
        assert waits(Foreign(a.to_host(), copies=True), stream=0x1234) == 1, "the copy is in use"
        assert waits(Foreign(a.to_host())) == waits(a) == 2

    on_cards(check, MI300X)


def test_a_driver_without_a_card_gives_a_plain_message(on_cards):
    def check(lib, driver):
        with pytest.raises(kerndex.DeviceError, match=r"no gfx942 GPU: .*hipErrorNoDevice"):
            lib.place_for("gfx942")

    on_cards(check)
