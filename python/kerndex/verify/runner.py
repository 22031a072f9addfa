"""Gives each instance its op's cases, through the public plan, and checks what it wrote."""

import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kerndex.dispatch.arguments import base_name, nested
from kerndex.dispatch.devices import HOST
from kerndex.dispatch.library import Library
from kerndex.errors import ArgumentError, DeviceError, NoInstanceError
from kerndex.instance import Instance
from kerndex.ops import op_named
from kerndex.ops.base import Case
from kerndex.pipeline.subnormals import checking_for, flush_subnormals
from kerndex.signature import Layout
from kerndex.targets import TARGETS
from kerndex.verify.buffers import Buffer
from kerndex.verify.comparison import first_wrong_row


class Verdict(NamedTuple):
    """An instance, how many cases it ran, and a message for each failure."""

    instance: Instance
    cases: int
    failures: list[str]
    # After a kernel faults, the GPU's driver refuses all further work in this process.
    lost_the_gpu: bool = False


def verify(library: Library, instances: Iterable[Instance], jobs: int = 1) -> Iterator[Verdict]:
    """Checks the `instances` of `library` in `jobs` threads, and yields their verdicts in order.

    It stops after the first whose kernel faults on a GPU.
    """
    pool = ThreadPoolExecutor(jobs)
    try:
        for verdict in pool.map(lambda instance: _verify_one(library, instance), instances):
            yield verdict
            if verdict.lost_the_gpu:
                return
    finally:
        pool.shutdown(cancel_futures=True)


def _verify_one(library: Library, instance: Instance) -> Verdict:
    cases = list(op_named(instance.op).cases(instance.config))
    failures: list[str] = []
    for number, case in enumerate(cases):
        lost = False
        try:
            # An emulator runs the waves forwards, backwards, then shuffled in a new way each time.
            faults = check_case(library, instance, case, wave_order=number)
        except (ArgumentError, DeviceError, NoInstanceError) as error:
            faults = [str(error)]
            lost = isinstance(error, DeviceError) and not TARGETS[instance.target].emulated
        failures += [
            f"{case.name}, {case.problem}, k_batch={case.k_batch}: {fault}" for fault in faults
        ]
        if lost:
            return Verdict(instance, number + 1, failures, lost_the_gpu=True)
    return Verdict(instance, len(cases), failures)


def check_case(
    library: Library, instance: Instance, case: Case[Any], wave_order: int = 0
) -> list[str]:
    """Runs `case` on that `instance` of `library`, and returns a message for each fault.

    `wave_order` is for an emulator, as `NativeLibrary.order_waves` takes it.
    """
    op, place = op_named(instance.op), library.place_for(instance.target)
    target = TARGETS[instance.target]
    plan = library.plan(
        case.problem,
        instance.target,
        instance=instance.id,
        k_batch=case.k_batch,
        compute_units=case.compute_units,
    )
    buffers = {name: Buffer(layout) for name, layout in op.layouts(case.problem).items()}
    random = np.random.default_rng(zlib.crc32(repr(case.problem).encode()))
    inputs = {}
    for name in (name for name in buffers if base_name(name) in op.inputs):
        buffers[name].randomize(random)
        if name in (structure := op.structure(case.problem)):
            buffers[name].tensor[...] = structure[name]
        if case.adjust:
            case.adjust(name, buffers[name].tensor)
        with checking_for(target):
            flush_subnormals(buffers[name].tensor, buffers[name].layout.dtype)
        inputs[name] = buffers[name].tensor.astype(np.float64)
    # As floats, so that the workspace starts as NaN.
    buffers["workspace"] = Buffer(Layout("f32", (-(-plan.workspace_bytes // 4),), (1,)))

    if place == HOST:
        library.native(instance.target).order_waves(wave_order)
    plan(**nested({name: buffer.upload(place) for name, buffer in buffers.items()}))

    faults = []
    for name, buffer in buffers.items():
        buffer.download()
        may_change = base_name(name) in (*op.outputs, "workspace")
        if strays := buffer.stray_writes(may_change):
            where = "beside" if may_change else "in or beside"
            faults.append(f"{strays} elements {where} {name} were overwritten")
    with checking_for(target):
        outputs = op.reference(case.problem, inputs)
    for name, expected in outputs.items():
        if wrong := first_wrong_row(buffers[name].tensor, expected, buffers[name].layout.dtype):
            faults.append(f"{name}: {wrong}")
    return faults
