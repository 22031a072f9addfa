"""Builds for the GPU found, verifies every instance, runs every benchmark, and writes one Markdown
file that begins with a summary, and a chart beside it.

A step that fails or hangs is recorded, and the rest run. If the file exists, the steps that run
replace theirs in it, and its other steps stay.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kerndex import BuildError
from kerndex.build import toolchain
from kerndex.dispatch.devices import VENDORS, Gpu, found_gpus, query_gpus
from kerndex.outputs import Kind, check_output, write_output
from kerndex.targets import TARGETS
from report_text import PASSED, Report, section

HERE = Path(__file__).resolve().parent
RACES = (
    *("server_gemm", "server_moe", "server_norm"),
    *("gemm", "gemm_traffic", "quantized_gemm", "grouped_gemm", "gemm_gemm", "norm", "fused_moe"),
    *("mixed_gemm", "packed_experts"),
    *("gemm_kinds", "gated_gemm", "attention", "decode", "host_time", "gpt2"),
)
# The one step that needs no GPU. Its second table is amd_banks.py's count.
AMD_CODE = "amd_code"
STEPS = ("build", "doctor", "versions", "verify", *RACES, AMD_CODE)
_VERSIONS = (
    "import torch; print('PyTorch', torch.__version__, 'HIP', torch.version.hip, 'CUDA', "
    "torch.version.cuda); print(torch.cuda.get_device_properties(0))"
)


def arguments_of(step: str, target: str, library: str, brief: bool) -> list[str]:
    kerndex, built = ["-m", "kerndex"], ["--library", library]
    return {
        "build": [*kerndex, "build", "--target", target, "--out", library],
        "doctor": [*kerndex, "doctor", *built],
        "versions": ["-c", _VERSIONS],
        # One at a time, so that a fault is blamed on the right instance.
        "verify": [*kerndex, "verify", "--target", target, *built, "-j1"],
        AMD_CODE: [str(HERE / f"{AMD_CODE}.py")],
    }.get(step, [str(HERE / f"{step}.py"), *built, *["--brief"] * brief])


def run_step(arguments: Sequence[str], seconds: float) -> str:
    """Runs Python, and gives its part of the report."""
    start = time.monotonic()
    # Errors come last, so that no warning cuts a table in two.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-u", *arguments]
        child = subprocess.Popen(command, stdout=output, stderr=errors, start_new_session=True)
        try:
            status = child.wait(seconds)
            verdict = f"FAILED with status {status}" if status else PASSED
        except subprocess.TimeoutExpired:
            verdict = "STOPPED"
        finally:
            # Its compilers would otherwise run on beside the next step's timings.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        errors.seek(0)
        text = (output.read() + b"\n" + errors.read()).decode(errors="replace")
    return section(text, f"{verdict} after {time.monotonic() - start:.0f} s.")


def first_gpu() -> Gpu:
    gpus = found_gpus()
    if gpus and gpus[0].architecture in TARGETS:
        return gpus[0]
    cause = "; ".join(query_gpus(vendor)[1] for vendor in VENDORS)
    found = f"the first is {gpus[0].architecture}" if gpus else cause
    raise ValueError(f"it needs a GPU that is a kerndex target: {found}")


def chosen_steps(options: argparse.Namespace) -> list[str]:
    wanted = options.only or (() if options.redraw or options.merge or options.publish else STEPS)
    steps = [step for step in STEPS if step in wanted and step not in options.skip]
    if AMD_CODE in steps and not options.only:
        try:
            toolchain.clang()
        except BuildError as error:
            print(f"{AMD_CODE} is left out: {error}", file=sys.stderr)
            steps.remove(AMD_CODE)
    return steps


def update(options: argparse.Namespace) -> bool:
    """Whether every step of the report has passed."""
    from report_chart import draw

    steps = chosen_steps(options)
    gpu = first_gpu() if set(steps) - {AMD_CODE} or not options.out else None
    target = gpu.architecture if gpu else ""
    file = options.out or Path(f"kerndex-{target}.md")
    chart = options.chart or file.with_suffix(".svg")
    report = Report(f"{gpu.name} ({target})" if gpu else "", {})
    for earlier in [file] * bool(
        file.exists() or options.redraw or options.publish
    ) + options.merge:
        report.take(Report.read(earlier))
    check_output(chart, Kind.CHART, options.merge)
    if chart.resolve() == file.resolve():
        raise ValueError(f"{file} cannot be both the report and the chart")
    # It is written after each step, in case the machine goes down.
    report.write(file, chart, STEPS)
    for step in steps:
        print(f"{step} ...", file=sys.stderr)
        arguments = arguments_of(step, target, options.library, options.brief)
        report.steps[step] = run_step(arguments, options.minutes * 60)
        report.write(file, chart, STEPS)
    if families := report.families():
        draw(families, report.card, chart)
    if page := options.publish:
        write_output(page, Kind.PAGE, report.published(page.read_text("utf-8")))
    print(report.summary(STEPS), file, *[chart] * bool(families), sep="\n")
    return all(verdict.startswith(PASSED) for verdict in report.verdicts().values())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"steps: {', '.join(STEPS)}")
    parser.add_argument("--library", default="build", help="where to build (default: build)")
    parser.add_argument("--out", type=Path, help="the report (default: kerndex-<target>.md)")
    parser.add_argument("--chart", type=Path, help="default: the report's name, with .svg")
    parser.add_argument("--minutes", type=float, default=60, help="the limit on each step")
    parser.add_argument("--brief", action="store_true", help="time each shape for a fifth as long")
    parser.add_argument("--skip", nargs="+", choices=STEPS, metavar="STEP", default=[])
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--only", nargs="+", choices=STEPS, metavar="STEP")
    what.add_argument(
        "--redraw", action="store_true", help="run nothing; write the summary and chart again"
    )
    what.add_argument(
        "--merge",
        nargs="+",
        type=Path,
        metavar="REPORT",
        default=[],
        help="run nothing; take the steps of these reports, the last of each name",
    )
    what.add_argument(
        "--publish",
        type=Path,
        metavar="PAGE",
        help="run nothing; copy the report's tables over those with the same heads in PAGE",
    )
    options = parser.parse_args(arguments)
    if (options.redraw or options.merge or options.publish) and not options.out:
        parser.error("name the report with --out")
    try:
        return 0 if update(options) else 1
    except (ImportError, OSError, ValueError) as error:
        print(f"card_report: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
