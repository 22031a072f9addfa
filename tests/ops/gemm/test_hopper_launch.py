"""Hopper's launch settings: which B is streamed, the bands of rows, and where f32 blocks go."""

import pytest

import kerndex
from kerndex.config import Run
from kerndex.ops import op_named
from support.building import written

GEMM = op_named("gemm")
MANIFEST = """\
version: 1
op: gemm
instances:
  - {targets: sm_90a, dtypes: bf16, tile: 64x32x128, waves: 1x1, wave_tile: 64x32x16}
"""


@pytest.mark.parametrize(
    ("sizes", "options", "evicts", "tiles"),
    [
        # 128 blocks each load 8 KiB for a tile of K.
        ((32, 4096, 14336), {}, True, 15),
        ((64, 2048, 1024), {}, True, 0),
        ((65, 4096, 14336), {}, False, 0),
        ((8, 1024, 4096), {"batch": 4}, True, 15),
        ((8, 1024, 16384), {"batch": 4, "stride_b": 0}, False, 0),
    ],
)
def test_only_a_b_that_is_read_once_is_streamed(tmp_path, sizes, options, evicts, tiles):
    (instance,) = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", MANIFEST)).instances()
    fields = GEMM.encode(kerndex.Gemm(*sizes, "bf16", **options))
    _, settings = GEMM.arrange(instance.config, fields, Run(1, 132))
    assert (settings.evicts_b_first, settings.prefetched_tiles) == (evicts, tiles)


def test_no_band_of_rows_is_much_shorter_than_the_others(tmp_path):
    (instance,) = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", MANIFEST)).instances()
    for tiles, rows in ((9, 9), (17, 9), (25, 9), (64, 8)):
        fields = GEMM.encode(kerndex.Gemm(64 * tiles, 8192, 4096, "bf16"))
        assert GEMM.arrange(instance.config, fields, Run(1, 132))[1].band_rows == rows


@pytest.mark.parametrize(
    ("sizes", "k_batch", "serialized", "cluster"),
    [
        ((512, 512, 14336), 1, True, 1),
        # Too short a K, two waves, two rows of tiles, half of the card, and split-K.
        ((512, 512, 4096), 1, False, 2),
        ((512, 1024, 14336), 1, False, 2),
        ((128, 2048, 14336), 1, False, 2),
        ((512, 256, 14336), 1, False, 1),
        ((512, 256, 28672), 2, False, 2),
    ],
)
def test_one_long_wave_starts_on_an_idle_card(tmp_path, sizes, k_batch, serialized, cluster):
    (instance,) = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", MANIFEST)).instances()
    fields = GEMM.encode(kerndex.Gemm(*sizes, "bf16"))
    _, settings = GEMM.arrange(instance.config, fields, Run(k_batch, 132))
    assert (settings.serialized, settings.cluster) == (serialized, cluster)


def test_a_serialized_launch_gives_each_gpc_a_square_of_c(tmp_path):
    text = MANIFEST.replace("64x32x", "64x64x")
    (instance,) = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", text)).instances()
    fields = GEMM.encode(kerndex.Gemm(1024, 512, 14336, "bf16"))
    assert GEMM.arrange(instance.config, fields, Run(1, 132))[1].band_rows == 4


@pytest.mark.parametrize(("tiles", "share"), [(100, 1), (242, 2), (396, 3)])
def test_an_sm_has_room_for_only_its_share_of_f32_blocks(tmp_path, tiles, share):
    entry = "f32, tile: 64x64x16, waves: 2x2, wave_tile: 4x8x1}\n"
    text = MANIFEST[: MANIFEST.index("bf16")] + entry
    (instance,) = kerndex.ManifestRegistry(written(tmp_path / "m.yaml", text)).instances()
    fields = GEMM.encode(kerndex.Gemm(64 * tiles, 64, 256, "f32"))
    _, settings = GEMM.arrange(instance.config, fields, Run(1, 132))
    assert 228 * 1024 // (settings.shared_bytes + 1024) == share
