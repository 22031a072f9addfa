"""Shapes by axis, and skip_illegal."""

import json

import pytest
import yaml

import kerndex
from kerndex import BuildError, ManifestError
from kerndex.build import build
from kerndex.cli import main
from kerndex.manifest import manifest_schema, read_text
from support.building import CACHE, run_kerndex, written

SPACE = """\
version: 1
op: gemm
instances:
  - targets: gfx942
    tile: {m: [64, 128, 256], n: [64, 128, 256], k: [32, 64]}
    waves: [4x1, 2x2, 1x4]
    wave_tile: [16x16x16, 32x32x8]
    skip_illegal: true
"""
# The sums of the larger tile alone take every register.
SPILLING = """\
version: 1
op: gemm
instances:
  - {targets: gfx1100, dtypes: f32, waves: 1x1, wave_tile: 4x8x1, skip_illegal: true,
     tile: [16x16x4, 64x128x4]}
"""


def ids(text):
    return [instance.id for instance in read_text(text)]


def test_a_shape_by_axis_is_the_product_of_its_lists():
    entry = "{version: 1, op: gemm, instances: {targets: gfx942, wave_tile: 16x16x16, %s}}"
    by_axis = entry % "tile: [{K: 32, m: [32, 64], n: [32, 128]}, 32x32x64], waves: {m: 1, n: 2}"
    listed = entry % "tile: [32x32x32, 32x128x32, 64x32x32, 64x128x32, 32x32x64], waves: 1x2"
    assert ids(by_axis) == ids(listed)
    pytest.importorskip("jsonschema").validate(yaml.safe_load(SPACE), manifest_schema())


def test_exactly_the_instances_that_cannot_exist_are_dropped_and_counted(tmp_path, capsys):
    # A tile of 64 cannot hold four waves of 32. Every other combination fits.
    fits = {
        (f"{m}x{n}x{k}", f"{across}x{4 // across}", wave_tile)
        for m in (64, 128, 256)
        for n in (64, 128, 256)
        for k in (32, 64)
        for across in (1, 2, 4)
        for size, wave_tile in ((16, "16x16x16"), (32, "32x32x8"))
        if m % (across * size) == 0 and n % (4 // across * size) == 0
    }
    keys = ("tile", "waves", "wave_tile")
    assert {tuple(own.params[key] for key in keys) for own in read_text(SPACE)} == fits
    two_causes = SPACE.replace("gfx942", "[gfx942, gfx1100]").replace("64, 128, 256", "64")
    path = written(tmp_path / "m.yaml", two_causes)
    assert main(["check", str(path), "--json"]) == 0
    (skipped,) = json.loads(capsys.readouterr().out)["skipped"]
    assert (skipped["where"], skipped["kept"]) == (f"{path}:4", 14)
    assert list(skipped["causes"].values()) == [4, 6]
    assert main(["check", str(path)]) == 0
    assert "6 like: gfx1100 has no 32x32x8 instruction for bf16" in capsys.readouterr().out


def test_an_exclusion_may_name_one_axis():
    kept = read_text(SPACE + "    exclude: {tile: {m: [128, 256]}, waves: {n: 4}}\n")
    assert {own.config.tile.m for own in kept if own.params["waves"] == "1x4"} == {64}
    assert {own.config.tile.m for own in kept} == {64, 128, 256}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("waves:", "wavs:", ":6: unknown key 'wavs'"),
        ("2x2", "2y2", ":6: waves: '2y2' is not a shape"),
        ("gfx942", "[gfx942, gfx924]", ":4: targets: unknown target"),
        ("k: [32, 64]", "k: [32, 6a]", ":5: k: '6a' is not a whole number"),
        ("k:", "j:", ":5: tile lacks k"),
        ("[32, 64]", "[]", ":5: k is an empty list"),
        ("[32, 64]", "[3, 5]", r":4: nothing is left: .* 108 of this entry's 108 .*\n +108 like"),
        ("true", "false", ":5: tile 64x64x32 is not a multiple"),
        ("[64, 128, 256]", str(list(range(1, 400))), "past 100000 instances"),
    ],
)
def test_skip_illegal_hides_no_mistake(old, new, message):
    with pytest.raises(ManifestError, match=message):
        read_text(SPACE.replace(old, new))


def test_a_build_drops_what_spills_unless_nothing_is_left_or_another_entry_wants_it(tmp_path):
    path, out = written(tmp_path / "m.yaml", SPILLING), tmp_path / "out"
    done = run_kerndex("build", path, "--target=gfx1100", f"--out={out}", f"--cache={CACHE}")
    assert "m.yaml:4: skip_illegal dropped 1 of this entry's 2 instances" in done.stderr
    assert "1 like: on gfx1100, tile 64x128x4 spills" in done.stderr
    assert [own.params["tile"] for own in kerndex.load(out).instances()] == ["16x16x4"]
    strict = SPILLING.partition("instances:\n")[2].replace("true", "false")
    for text, message in (
        (SPILLING.replace("16x16x4, ", ""), "Nothing is left"),
        (SPILLING + strict, "t64x128x4.* spills"),
    ):
        with pytest.raises(BuildError, match=message):
            build(written(path, text), targets=["gfx1100"], out=out, cache=CACHE)
