import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kerndex
from kerndex import Gemm, ManifestRegistry, NoInstanceError
from kerndex.targets import REAL_TARGETS
from support.building import offered_manifest, written
from support.gemm_manifest import GEMM_MANIFEST

BF16_ONLY = """\
version: 1
op: gemm
instances:
  - {targets: [gfx90a, gfx950], specialization: Default,
     tile: 64x64x32, waves: 2x2, wave_tile: 32x32x8}
  - {targets: gfx1100, specialization: Default, tile: 64x64x32, waves: 2x2, wave_tile: 16x16x16}
  - {targets: sm_90a, specialization: Default, tile: 64x64x64, waves: 1x1, wave_tile: 64x64x16}
"""


@pytest.fixture(scope="module")
def shipped_registry():
    return ManifestRegistry()


@pytest.fixture
def bf16_only(tmp_path):
    return ManifestRegistry(written(tmp_path / "m.yaml", BF16_ONLY))


@pytest.fixture(scope="module")
def unbuilt(tmp_path_factory):
    return ManifestRegistry(written(tmp_path_factory.mktemp("unbuilt") / "m.yaml", GEMM_MANIFEST))


extents = st.one_of(st.integers(0, 300), st.integers(1, 300).map(lambda count: count * 128))


@given(
    st.builds(
        Gemm,
        extents,
        extents,
        extents,
        st.sampled_from(["f16", "bf16"]),
        st.sampled_from(["rcr", "rrr"]),
        st.integers(1, 3),
        align_a=st.sampled_from([2, 16]),
    ),
    st.sampled_from([None, 1, 3]),
    st.sampled_from([8, 304]),
)
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
def test_c_and_python_make_the_same_choice(emulated, unbuilt, problem, k_batch, compute_units):
    options = {"target": "emu-gfx942", "k_batch": k_batch, "compute_units": compute_units}
    native = emulated.select(problem, **options)
    assert (
        native
        == unbuilt.select(problem, **options)
        == emulated.explain(problem, **options).ranking[0]
    )


def test_a_choice_is_remembered(emulated):
    assert emulated.select(Gemm(7, 7, 7, "f16")) is emulated.select(Gemm(7, 7, 7, "float16", "RCR"))
    assert emulated.select(Gemm(7, 7, 7, "f16")).source == "model"


def test_instances_can_be_queried(emulated):
    assert len(emulated.instances()) == 25
    assert len(emulated.instances(op="gemm", target="emu-gfx942:xnack-", dtype="half")) == 8
    assert len(emulated.instances(dtype="f16", specialization="Default")) == 2
    with pytest.raises(kerndex.ArgumentError, match="no instances for gfx950, only for emu-gfx942"):
        emulated.instances(target="gfx950")


@pytest.mark.parametrize("target", REAL_TARGETS)
def test_the_model_suits_the_tile_to_the_shape(shipped_registry, target):
    def choose(m, n, k):
        return shipped_registry.select(Gemm(m, n, k, "bf16"), target)

    assert choose(1, 8192, 8192).instance.config.tile.m <= 32
    large = choose(8192, 8192, 8192)
    assert (min(large.instance.config.tile[:2]) >= 128, large.k_batch) == (True, 1)
    assert not large.instance.params["repack"] and large.instance.params["vector"]["c"] == 8
    assert choose(64, 64, 65536).k_batch > 4


@pytest.mark.parametrize(
    ("problem", "k_batch", "cause"),
    [
        (
            Gemm(65, 64, 64, "bf16"),
            None,
            "padding: M = 65 is not a multiple of the tile's 64, and Default does not pad M",
        ),
        (Gemm(64, 64, 96, "bf16"), 2, "K = 96 is not a multiple of k_batch 2 times the tile's 32"),
        (
            Gemm(64, 64, 8191, "bf16"),
            None,
            "vector: K = 8191 is not a multiple of the vector width of a, 8",
        ),
        (Gemm(64, 64, 64, "bf16", ldc=65), None, "stride: the leading stride of c, 65,"),
        (Gemm(64, 64, 64, "bf16", batch=2, stride_b=4100), None, "the batch stride of b, 4100,"),
        (Gemm(64, 64, 64, "bf16", inc_a=2), None, "the elements of a are 2 apart along K"),
        (Gemm(64, 64, 64, "bf16", align_b=8), None, "address: b is aligned to 8 bytes, not to 16"),
        (
            Gemm(64, 64, 64, "bf16", lda=2**30),
            None,
            "limit: the leading stride of a, 1073741824, is past",
        ),
        (Gemm(2**31, 64, 64, "bf16"), None, "limit: an extent of 2147483648"),
        (Gemm(64, 64, 64, "bf16", "rrr"), None, "layout: b is row-major, but the instance is rcr"),
    ],
)
def test_a_refusal_gives_the_rule_and_the_numbers(bf16_only, problem, k_batch, cause):
    with pytest.raises(NoInstanceError) as raised:
        bf16_only.select(problem, "gfx950", k_batch=k_batch)
    assert cause in str(raised.value)


@pytest.mark.parametrize("target", ["gfx950", "gfx1100", "sm_90a"])
@pytest.mark.parametrize(
    "problem",
    [
        Gemm(16, 1280, 8191, "bf16"),
        Gemm(16, 1280, 8192, "int8"),
        Gemm(3, 6, 10, "f32", "ccc", align_a=4),
        Gemm(100, 100, 100, "f16", "rrr", batch=2, out_dtype="f32", stride_a=-3, inc_c=2),
    ],
    ids=repr,
)
def test_the_offered_manifest_fits(bf16_only, tmp_path, target, problem):
    with pytest.raises(NoInstanceError) as raised:
        bf16_only.select(problem, target)
    offer = offered_manifest(raised.value)
    assert (
        ManifestRegistry(written(tmp_path / "offer.yaml", offer)).select(problem).instance.target
        == target
    )


def refusal(registry, problem, **options):
    with pytest.raises(NoInstanceError) as raised:
        registry.select(problem, "gfx942", **options)
    return str(raised.value)


def test_a_refusal_gives_its_fix_first_and_each_cause_once(unbuilt):
    _, fix, causes = refusal(unbuilt, Gemm(64, 64, 64, "bf16"), k_batch=5000).split("\n\n")
    assert fix.startswith("Leave out k_batch=, and it runs on gemm_gfx942_bf16")
    assert causes.count("k_batch 5000 is past") == 1
    causes = refusal(unbuilt, Gemm(2**31, 64, 64, "bf16"))
    assert [causes.count(cause) for cause in ("an extent of", "it would launch")] == [1, 1]
    _, fix, *_, causes = refusal(unbuilt, Gemm(64, 64, 64, "f16", out_dtype="bf16")).split("\n\n")
    assert fix == "This manifest would fit:"
    assert causes.count("the output is bf16") == causes.count("the input is f16") == 1
    unpadded = unbuilt.instances(target="gfx942", dtype="f16", specialization="Default")[0]
    _, fix, _ = refusal(unbuilt, Gemm(1, 64, 64, "f16"), instance=unpadded).split("\n\n")
    assert fix.startswith("Leave out instance=, and it runs on ")
    report = str(unbuilt.explain(Gemm(64, 64, 63, "f16"), "gfx942"))
    assert report.count("K = 63 is not a multiple of the vector width of a") == 1


def test_a_missing_data_type_is_named(bf16_only):
    with pytest.raises(
        NoInstanceError, match=r"would fit(.|\n)*a: fp8(.|\n)*the input is fp8, not bf16"
    ):
        bf16_only.select(Gemm(64, 64, 64, "fp8"), "gfx950")
    with pytest.raises(NoInstanceError, match="gfx90a does not multiply fp8"):
        bf16_only.select(Gemm(64, 64, 64, "fp8"), "gfx90a")


@pytest.mark.parametrize(
    "change",
    [
        {"m": -1},
        {"n": 1.5},
        {"k": "8"},
        {"m": 10**30},
        {"dtype": "f64"},
        {"layout": "nt"},
        {"align_a": 0},
    ],
    ids=str,
)
def test_a_senseless_problem_is_an_error(change):
    with pytest.raises(kerndex.ArgumentError):
        Gemm(**{"m": 8, "n": 8, "k": 8, "dtype": "f16"} | change)
