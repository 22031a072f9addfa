from pathlib import Path

from support.building import CACHE, run_kerndex, run_python, written

PROJECT = Path(__file__).with_name("two_sizes")
MANIFEST = """\
version: 1
op: negate
instances: {targets: gfx942, dtypes: f32, threads: [64, 128, 256]}
"""


def test_an_op_with_two_sizes(tmp_path):
    options = f"--project={PROJECT}", "--target=gfx942,emu-gfx942", f"--cache={CACHE}"
    built = run_kerndex("build", written(tmp_path / "m.yaml", MANIFEST), *options, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    # A project would change this process for the other tests.
    done = run_python(
        *("-m", "pytest", "-q", PROJECT / "checks.py"),
        environment={"KERNDEX_PROJECT": str(PROJECT)},
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stdout + done.stderr
