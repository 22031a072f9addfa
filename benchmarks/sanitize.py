"""Runs every op, pipeline and feature under compute-sanitizer's memcheck and racecheck.

It prints a line for each instance and for each process, and fails unless all are clean. One more
process is given an output that is too short, and must be caught.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kerndex
from kerndex.dispatch.arguments import base_name, nested
from kerndex.dispatch.device_array import DeviceArray, to_device
from kerndex.dispatch.devices import HOST, Place, driver_of
from kerndex.dtypes import DTYPES, bits_of
from kerndex.limits import VECTOR_BYTES
from kerndex.ops import op_named
from kerndex.ops.base import Case
from kerndex.ops.gemm.checking import strided, tiled_problem
from kerndex.ops.simple import SimpleConfig
from kerndex.signature import Layout

TOOLS = ("memcheck", "racecheck")
PLANTED = "planted"
# The keys and properties that select code. The others only set sizes.
FEATURES = (
    *("wave_groups", "swapped", "repack", "scales", "promotes", "stores_by_tma", "cluster_slices"),
    *("c_bytes", "gate_only", "y_span", "shuffled", "atomic", "woven_terms"),
    *("quantized", "narrows", "stages_results", "gathers_by_tma"),
)
# Those of verify's cases that are small and ragged. The count kernel needs "many experts".
CASES = {
    "gemm": ("split K",),
    "grouped_gemm": ("uneven and empty groups", "offsets", "groups with split K"),
    "gemm_gemm": ("tails and strides",),
    "layernorm2d": ("the longest row", "strides and groups"),
    "rmsnorm2d": ("the longest row", "strides and groups"),
    "attention": (
        "every trait, strides and smaller heads",
        "packed",
        "paged, of unequal lengths",
        "a window, and pages of 48",
    ),
    "merge_attention": ("tails and strides",),
    "fused_moe": ("tails, strides and any routing", "passes"),
    **dict.fromkeys(
        ("act_and_mul", "quantize", "rope", "cache_append", "norm_rope_append", "topk_routing"),
        ("tails and strides",),
    ),
}
# So few compute units make a block take several tiles, and use its shared memory again.
COMPUTE_UNITS = 2
_CLEAN = re.compile(r"^=+ (ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards)", re.MULTILINE)
_SUMMARY = re.compile(r"^=+ (\w+ SUMMARY: .*)", re.MULTILINE)


def features(instance: kerndex.Instance) -> set[tuple[Any, ...]]:
    c = instance.config
    if isinstance(c, SimpleConfig):
        bits = min(map(bits_of, vars(c.dtypes).values()))
        return {(instance.op, bits == 8, getattr(c, "vector", 1) > 1)}
    if instance.op == "attention":
        kinds: tuple[Any, ...] = (c.stages, c.waves.n > 1, c.vector, c.mask, c.fp8_query)
        if c.is_wgmma:
            kinds = ((c.waves, c.dtypes.kv == c.dtypes.q), c.q_in_registers, c.q_stages)
        elif c.is_skinny:
            kinds = (c.split_keys, c.dtypes.kv == c.dtypes.q)
        return {(instance.op, c.pipeline, *own) for own in enumerate(kinds)}
    rows, columns = c.cluster[:2]
    widths = [c.vector] if isinstance(c.vector, int) else vars(c.vector).values()
    pipeline = getattr(c, "pipeline", None)
    own = {
        *((name, getattr(c, name, None)) for name in FEATURES),
        *(("layout", *letter) for letter in enumerate(getattr(c, "layouts", ""))),
        ("cluster", rows > 1, columns > 1, rows * columns > 2),
        ("bits", bits_of(instance.dtype)),
        ("vectors", max(widths) > 1),
        ("ds", bool(getattr(c, "d_tensors", ()))),
        ("sweep", not pipeline and (c.two_pass, c.unaligned, columns > 1)),
    }
    # The two norms are one template.
    template = op_named(instance.op).template
    return {(instance.op, pipeline), *((template, pipeline, *feature) for feature in own)}


def covering(instances: Sequence[kerndex.Instance]) -> list[kerndex.Instance]:
    """Few of them, which have every feature of each pipeline between them."""
    left, chosen = {own: features(own) for own in instances if own.op in CASES}, []
    while left:
        chosen.append(max(left, key=lambda own: (len(left[own]), -own.config.shared_bytes)))
        covered = left[chosen[-1]]
        left = {own: rest - covered for own, rest in left.items() if rest - covered}
    return chosen


def cases(instance: kerndex.Instance) -> Iterator[Case[Any]]:
    c = instance.config
    if instance.op == "gemm":
        fusions = {"bias": True, "activation": "gelu", "a_scale": "row", "b_scale": "column"}
        tiles = (c.cluster.m + 1, 2, c.stages // 2 + 1)
        yield Case("tails", strided(c, tiled_problem(c, tiles, 3, **fusions)))  # type: ignore[arg-type]
    crowd = ("many experts",) * getattr(c, "on_chip", False)
    wanted = (*CASES[instance.op], *crowd)
    yield from (case for case in op_named(instance.op).cases(c) if case.name in wanted)


class Tensor:
    """In an allocation that ends with its last element."""

    def __init__(self, layout: Layout) -> None:
        self.layout, dtype = layout, DTYPES[layout.dtype].numpy
        before, after = layout.reach
        lead = (layout.alignment - before * dtype.itemsize) % VECTOR_BYTES // dtype.itemsize
        self.offset = lead + before
        values = np.random.default_rng(0).integers(-3, 4, self.offset + after + 1)
        self.whole = values.astype(dtype)

    @property
    def view(self) -> Any:
        size = self.whole.itemsize
        strides = [stride * size for stride in self.layout.strides]
        return np.lib.stride_tricks.as_strided(
            self.whole[self.offset :].view(f"u{size}"), self.layout.shape, strides
        ).view(self.whole.dtype)

    def upload(self, place: Place) -> Any:
        if place == HOST:
            return self.view
        return DeviceArray(to_device(self.whole, place).memory, *self.layout[:3], self.offset)


def run(library: kerndex.Library, instance: kerndex.Instance, case: Case[Any], plant: bool) -> None:
    op, place = op_named(instance.op), library.place_for(instance.target)
    plan = library.plan(
        case.problem,
        instance.target,
        instance=instance.id,
        k_batch=case.k_batch,
        compute_units=case.compute_units,
    )
    layouts = op.layouts(case.problem)
    layouts["workspace"] = Layout("f32", (-(-plan.workspace_bytes // 4),), (1,))
    tensors = {name: Tensor(layout) for name, layout in layouts.items()}
    structure = op.structure(case.problem)
    for name, tensor in tensors.items():
        if name in structure:
            tensor.view[...] = structure[name]
        if case.adjust and base_name(name) in op.inputs:
            case.adjust(name, tensor.view)
        # An unaligned norm reads the whole aligned 16 bytes that hold an input's last element.
        if getattr(instance.config, "unaligned", False) and name not in op.outputs:
            spare = -tensor.whole.nbytes % VECTOR_BYTES // tensor.whole.itemsize
            tensor.whole = np.pad(tensor.whole, (0, spare))
    if plant:
        tensors["out"].whole = tensors["out"].whole[:-1].copy()
    uploaded = {name: tensor.upload(place) for name, tensor in tensors.items()}
    plan(**nested(uploaded))
    if place != HOST:
        with driver_of(place.vendor).using(place.ordinal):
            driver_of(place.vendor).synchronize()


def work(library: kerndex.Library, claims: Path, deadline: float, ids: list[str]) -> None:
    """Takes the instances that no other process has, so that one that hangs holds up no other."""
    by_id = {instance.id: instance for instance in library.instances()}
    for name in ids:
        if time.time() > deadline:
            return
        try:
            (claims / name).touch(exist_ok=False)
        except FileExistsError:
            continue
        print(f"started {name}", flush=True)
        start = time.monotonic()
        for case in cases(by_id[name]):
            small = replace(case, compute_units=case.compute_units or COMPUTE_UNITS)
            run(library, by_id[name], small, plant=claims.name == PLANTED)
        print(f"finished {name} in {time.monotonic() - start:.1f} s", flush=True)


class Process(NamedTuple):
    kind: str
    log: Path
    child: subprocess.Popen[bytes]

    def await_text(self, deadline: float) -> str:
        try:
            self.child.wait(max(deadline - time.time(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
        return self.log.read_text(errors="replace")


def start(options: argparse.Namespace, kind: str, number: int, ids: list[str]) -> Process:
    log = options.logs / f"{kind}-{number}.log"
    # cuda-bindings probes for functions that a driver may lack. kerndex checks its own calls.
    sanitizer = [*options.sanitizer, "--tool", kind if kind in TOOLS else TOOLS[0]]
    sanitizer += ["--report-api-errors", "no", "--show-backtrace", "device", "--print-limit", "0"]
    sanitizer += ["--racecheck-num-workers", "2"] if kind == "racecheck" else ["--padding", "512"]
    worker = [sys.executable, __file__, "--library", options.library, "--work"]
    # No instance is begun late, so that the process can end and give its summary.
    worker += [options.logs / kind, str(time.time() + options.seconds * 0.8), *ids]
    with log.open("wb") as stream:
        child = subprocess.Popen(
            [*sanitizer, *worker], stdout=stream, stderr=stream, start_new_session=True
        )
    return Process(kind, log, child)


def is_reported(name: str, text: str) -> bool:
    """A report names the kernel, which is the instance's id, and perhaps a helper's name."""
    return bool(re.search(rf"^=.*\b{name}(__\w+)?\b", text, re.MULTILINE))


def verdict(name: str, text: str) -> str:
    if is_reported(name, text):
        return "REPORTED"
    if not (finished := re.search(rf"^finished {name} (in .*)", text, re.MULTILINE)):
        return "DID NOT FINISH"
    return f"{'clean' if _CLEAN.search(text) else 'not named, in a FAILED process,'} {finished[1]}"


def supervise(options: argparse.Namespace, instances: list[kerndex.Instance]) -> bool:
    ids, tools = [instance.id for instance in instances], options.tool or TOOLS
    # racecheck is much the slower.
    shares = {"memcheck": options.jobs // (3 if len(tools) > 1 else 1)}
    shares["racecheck"] = options.jobs - shares["memcheck"] * (len(tools) > 1)
    # memcheck does not follow TMA, so the overrun is planted in a kernel without it.
    victims = [
        own.id
        for own in instances
        if not (getattr(own.config, "is_wgmma", False) or op_named(own.op).takes_lists)
    ]
    plans = [(tool, min(max(shares[tool], 1), len(ids)), ids) for tool in tools]
    plans += [(PLANTED, 1, victims[:1])] * bool(victims and "memcheck" in tools)
    for kind, _, _ in plans:
        shutil.rmtree(options.logs / kind, ignore_errors=True)
        (options.logs / kind).mkdir(parents=True)
    deadline = time.time() + options.seconds
    processes = [start(options, kind, n, own) for kind, count, own in plans for n in range(count)]

    passed, unseen = True, {(tool, name) for tool in tools for name in ids}
    for process in processes:
        text, status = process.await_text(deadline), process.child.returncode
        if process.kind == PLANTED:
            good = is_reported(victims[0], text)
            print(f"{process.log.name}: the planted overrun was {'caught' if good else 'MISSED'}")
        else:
            good = status == 0 and bool(_CLEAN.search(text))
            summary = "; ".join(_SUMMARY.findall(text)) or "no summary"
            ending = "STOPPED at the limit" if status == -signal.SIGKILL else f"status {status}"
            print(f"{process.log.name}: {'clean' if good else 'FAILED'} ({summary}; {ending})")
            for name in re.findall(r"^started (\w+)", text, re.MULTILINE):
                unseen.discard((process.kind, name))
                print(f"  {verdict(name, text)}: {name}", flush=True)
        passed &= good
    for kind, _, _ in plans:
        shutil.rmtree(options.logs / kind)
    for tool, name in sorted(unseen):
        print(f"{tool}: NOT REACHED: {name}")
    passed &= not unseen
    print(f"{len(ids)} instances under {' and '.join(tools)}: {'clean' if passed else 'FAILED'}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="build", help="a build of the shipped manifests")
    parser.add_argument("--only", default="", help="a regular expression for instance ids")
    parser.add_argument("--tool", action="append", choices=TOOLS, help="default: both")
    parser.add_argument("--seconds", type=float, default=60, help="the limit on each process")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes, all at once")
    parser.add_argument("--logs", type=Path, default=Path("build/sanitizer"))
    parser.add_argument(
        "--sanitizer",
        type=shlex.split,
        default="compute-sanitizer",
        help="the program, and any more options",
    )
    parser.add_argument("--list", action="store_true", help="print the instances, and run none")
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    library = kerndex.load(options.library)
    if options.work:
        claims, deadline, *ids = options.work
        work(library, Path(claims), float(deadline), ids)
        return 0
    instances = covering([own for own in library.instances() if re.search(options.only, own.id)])
    if not instances:
        parser.error(f"no instance of {options.library} matches {options.only!r}")
    if options.list:
        print(*(instance.id for instance in instances), sep="\n")
        return 0
    if not shutil.which(options.sanitizer[0]):
        parser.error(f"there is no {options.sanitizer[0]}; it comes with the CUDA toolkit")
    return 0 if supervise(options, instances) else 1


if __name__ == "__main__":
    sys.exit(main())
