"""Times launches with the driver's own graphs and events, so with no framework."""

import statistics
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from kerndex.dispatch.devices import Place, driver_of
from kerndex.errors import DeviceError

_SAMPLES = 3
# One replay that takes this long is a good enough sample, cold as it is.
_LONG_MILLISECONDS = 3.0
_CUDA_NAMES = {
    "StreamCreateWithFlags": "StreamCreate",
    "EventCreateWithFlags": "EventCreate",
    "GraphInstantiateWithFlags": "GraphInstantiate",
}


class HostStopwatch:
    """For an emulator, whose launches run to their end."""

    stream = 0

    def microseconds(self, launches: Sequence[Callable[[], None]]) -> float:
        """The mean CPU time of one of the `launches`."""
        start = time.thread_time()
        for launch in launches:
            launch()
        return (time.thread_time() - start) * 1e6 / len(launches)


def _call(place: Place, name: str, *arguments: Any) -> Any:
    spelled = f"hip{name}" if place.vendor == "amd" else f"cu{_CUDA_NAMES.get(name, name)}"
    return driver_of(place.vendor).call(spelled, *arguments)


def _destroy(place: Place, kind: str, *handles: Any) -> None:
    # After a kernel's fault every call fails, and the first failure is the one to report.
    with suppress(DeviceError):
        for handle in handles:
            _call(place, f"{kind}Destroy", handle)


class GpuStopwatch:
    """For the GPU at `place`, which must be the current one. Launches must go to `stream`."""

    def __init__(self, place: Place) -> None:
        self._call, self._destroy = partial(_call, place), partial(_destroy, place)
        self._stream = self._call("StreamCreateWithFlags", 0)
        self.stream = int(self._stream)
        self._events = [self._call("EventCreateWithFlags", 0) for _ in range(_SAMPLES + 1)]
        weakref.finalize(self, self._destroy, "Stream", self._stream).atexit = False
        weakref.finalize(self, self._destroy, "Event", *self._events).atexit = False
        if place.vendor == "amd":
            from hip import hip

            self._relaxed = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        else:
            from cuda.bindings import driver

            self._relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

    def microseconds(self, launches: Sequence[Callable[[], None]]) -> float:
        """The mean time of one of the `launches`, when all are replayed as a graph."""
        self._call("StreamBeginCapture", self._stream, self._relaxed)
        try:
            for launch in launches:
                launch()
        except BaseException:
            # A stream that is left capturing fails all later work, and every wait for the GPU.
            with suppress(DeviceError):
                self._call("GraphDestroy", self._call("StreamEndCapture", self._stream))
            raise
        with ExitStack() as made:
            graph = self._call("StreamEndCapture", self._stream)
            made.callback(self._destroy, "Graph", graph)
            replay = self._call("GraphInstantiateWithFlags", graph, 0)
            made.callback(self._destroy, "GraphExec", replay)
            milliseconds = self._replay(replay, 1)
            if milliseconds < _LONG_MILLISECONDS:
                # This one keeps the GPU busy while the timed ones are queued.
                self._call("GraphLaunch", replay, self._stream)
                milliseconds = self._replay(replay, _SAMPLES)
        return milliseconds * 1e3 / len(launches)

    def _replay(self, replay: Any, count: int) -> float:
        events = self._events[: count + 1]
        self._call("EventRecord", events[0], self._stream)
        for event in events[1:]:
            self._call("GraphLaunch", replay, self._stream)
            self._call("EventRecord", event, self._stream)
        self._call("EventSynchronize", events[-1])
        return float(
            statistics.median(self._call("EventElapsedTime", *pair) for pair in pairwise(events))
        )
