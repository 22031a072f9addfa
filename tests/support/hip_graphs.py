"""The stand-in for AMD's driver, with graphs, and a clock on which each kernel takes 7 us."""

import ctypes

from kerndex.build import toolchain

from .building import ROOT
from .hip_stand_in import SUCCESS, StandIn, store

STREAM, KERNEL_MICROSECONDS = 0x5000, 7


class StandInWithGraphs(StandIn):
    def __init__(self, folder, *arguments, **options):
        # Of two libraries with one soname, the loader hands out the first.
        library, source = folder / "with-graphs.so", ROOT / "tests/support/hip_graphs.c"
        toolchain.host_compiler().run(
            "-x", "c", "-shared", "-fPIC", "-Wl,-soname,libamdhip64.so", source, "-o", library
        )
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "stand_in_handler")
        super().__init__(folder, *arguments, **options)
        slot.value = ctypes.cast(self._handler, ctypes.c_void_p).value
        self.captured, self.graphs, self.events, self.clock = None, {}, [], 0
        self.streams_and_events = 0

    def hipStreamCreateWithFlags(self, stream):
        store(ctypes.c_size_t, stream, STREAM)
        self.streams_and_events += 1

    def hipStreamDestroy(self):
        self.streams_and_events -= 1

    hipEventDestroy = hipStreamDestroy

    def hipStreamBeginCapture(self, stream):
        assert stream == STREAM
        self.captured = 0

    def hipModuleLaunchKernel(self, function, x, y, z, w, h, d, shared, stream, parameters, extra):
        assert stream == STREAM
        if self.captured is None:
            return super().hipModuleLaunchKernel(
                function, x, y, z, w, h, d, shared, stream, parameters, extra
            )
        self.captured += 1
        return SUCCESS

    def hipStreamEndCapture(self, stream, graph):
        self.graphs[1], self.captured = self.captured, None
        store(ctypes.c_size_t, graph, 1)

    def hipGraphInstantiateWithFlags(self, replay, graph):
        self.graphs[2] = self.graphs[graph]
        store(ctypes.c_size_t, replay, 2)

    def hipGraphLaunch(self, replay):
        self.clock += self.graphs[replay] * KERNEL_MICROSECONDS

    def hipGraphDestroy(self, graph):
        del self.graphs[graph]

    hipGraphExecDestroy = hipGraphDestroy

    def hipEventCreateWithFlags(self, event):
        self.events.append(None)
        store(ctypes.c_size_t, event, len(self.events))
        self.streams_and_events += 1

    def hipEventRecord(self, event):
        self.events[event - 1] = self.clock

    def hipEventSynchronize(self):
        return SUCCESS

    def hipEventElapsedTime(self, milliseconds, start, end):
        store(ctypes.c_float, milliseconds, (self.events[end - 1] - self.events[start - 1]) / 1e3)
