"""Verifies and times candidates on the device. It lives in a worker, which they may bring down."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kerndex.bench.stopwatch import GpuStopwatch, HostStopwatch
from kerndex.dispatch.arguments import nested
from kerndex.dispatch.devices import HOST, driver_of, gpu_at
from kerndex.dispatch.library import Library
from kerndex.dispatch.native import NativeLibrary
from kerndex.dtypes import bytes_of
from kerndex.errors import DeviceError
from kerndex.formula import ceil_div, round_up
from kerndex.limits import VECTOR_BYTES
from kerndex.ops import op_of
from kerndex.select import Query
from kerndex.select.store import WRONG_RESULT
from kerndex.signature import Layout
from kerndex.verify import verify
from kerndex.verify.patterns import Memory, Pattern, sample_of

# Three times an H100's last cache, and twice an MI300X's.
_BYTES_PAST_THE_CACHE = {"nvidia": 150 * 2**20, "amd": 512 * 2**20, "host": 0}
_MOST_SETS, _MOST_LAUNCHES = 32, 48
_MICROSECONDS_A_GRAPH = 200
_ALIGNMENT = 512


class Runner:
    """Runs the library at `path` on the first GPU of its target, or on its emulator."""

    def __init__(self, path: Path) -> None:
        self._library = library = NativeLibrary(path)
        self._place = place = Library([library]).place_for(library.target.name)
        self._context = ExitStack()
        if place != HOST:
            self._context.enter_context(driver_of(place.vendor).using(place.ordinal))
        self._stopwatch = HostStopwatch() if place == HOST else GpuStopwatch(place)
        self._memory: Memory | None = None

    def device(self) -> tuple[str, int]:
        """Its name and its compute units."""
        if self._place == HOST:
            return "emulator", self._library.target.compute_units
        gpu = gpu_at(self._place)
        return gpu.name, gpu.compute_units

    def verify(self, instance: str) -> list[str]:
        """What `kerndex verify` finds wrong with the `instance` of that id."""
        own = self._library.catalog.instances[self._library.place_of(instance)]
        (verdict,) = verify(Library([self._library]), [own])
        if verdict.lost_the_gpu:
            raise DeviceError(verdict.failures[-1])
        return verdict.failures

    def prepare(self, problem: Any, compute_units: int, workspace_bytes: int) -> None:
        """Lays out sets of `problem`'s tensors that together exceed the cache, and fills them.

        Later trials plan for so many `compute_units`, and may use so many `workspace_bytes`.
        """
        self._query = Query(problem, compute_units)
        op, library, place = op_of(problem), self._library, self._place
        layouts, offsets, size = op.layouts(problem), {}, 0
        for name, layout in layouts.items():
            before, after = (bytes_of(count, layout.dtype) for count in layout.reach)
            # The tensor gets exactly the alignment that the problem promises.
            offsets[name] = round_up(size + before, _ALIGNMENT) + layout.alignment % VECTOR_BYTES
            size = round_up(offsets[name] + after + VECTOR_BYTES, _ALIGNMENT)
        count = min(max(ceil_div(_BYTES_PAST_THE_CACHE[place.vendor], size), 1), _MOST_SETS)
        # The last problem's is freed first.
        self._memory = None
        self._memory = Memory(place, count * size + workspace_bytes + 2 * _ALIGNMENT)
        start = round_up(self._memory.address, _ALIGNMENT)
        self._workspace = start + count * size
        sets = [
            {name: start + number * size + offset for name, offset in offsets.items()}
            for number in range(count)
        ]
        self._checked = sets[0]
        self._arguments = [[*map(nested(own).get, op.tensors), self._workspace] for own in sets]

        sample = sample_of(problem, library.target)
        self._inputs = [
            Pattern(library, place, layouts[name], values) for name, values in sample.inputs.items()
        ]
        for pattern, name in zip(self._inputs, sample.inputs, strict=True):
            for own in sets:
                pattern.fill(own[name], self._stopwatch.stream)
        self._bounds, self._blanks = {}, {}
        for name, bounds in sample.outputs.items():
            self._bounds[name] = Pattern(library, place, layouts[name], *bounds)
            # A tensor that is updated in place starts each trial as the input that it was.
            self._blanks[name] = (
                Pattern(library, place, layouts[name], sample.inputs[name])
                if name in sample.inputs
                else Pattern.of_nan(library, place, layouts[name])
            )
        words = Layout("int64", (ceil_div(workspace_bytes, 8),), (1,))
        self._blank_workspace = Pattern.of_nan(library, place, words)

    def trial(self, instance: str, k_batch: int) -> float | str:
        """Runs the `instance` with that `k_batch`. Gives microseconds a call, or what it got wrong.

        After a wrong result, `prepare` again.
        """
        library, stream = self._library, self._stopwatch.stream
        query = self._query._replace(instance=instance, k_batch=k_batch)
        choice = library.best(query, library.fields(query.problem))
        assert choice is not None
        plan = library.plan(query, choice, self._place.ordinal)
        launches: list[Callable[[], None]] = [plan.bound(own, stream) for own in self._arguments]

        for name, blank in self._blanks.items():
            blank.fill(self._checked[name], stream)
        if choice.workspace_bytes:
            self._blank_workspace.fill(self._workspace, stream)
        on_the_host = HostStopwatch().microseconds(launches[:1])
        for name, bounds in self._bounds.items():
            if wrong := bounds.wrong_element(self._checked[name], stream):
                return f"{WRONG_RESULT}: {name}{wrong}"
        if self._place == HOST:
            return on_the_host
        enough = ceil_div(_MICROSECONDS_A_GRAPH, max(int(choice.microseconds), 1) * len(launches))
        return self._stopwatch.microseconds(launches * min(enough, _MOST_LAUNCHES // len(launches)))
