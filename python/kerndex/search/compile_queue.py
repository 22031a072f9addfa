"""Compiles instances in the background, so that the cores work while the GPU times."""

import math
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import TypeAlias

from kerndex.errors import BuildError
from kerndex.instance import Instance
from kerndex.progress import Progress

# Each instance as it is built, or the compiler's error.
Compiled: TypeAlias = dict[Instance, Instance | BuildError]
# Compilers give way to the process that launches what is being timed.
_NICENESS = 10


class CompileQueue:
    """Runs `compile_one`, as a LibraryBuild has it, in so many threads as `jobs`."""

    def __init__(self, compile_one: Callable[[Instance, bool], Instance | None], jobs: int) -> None:
        self._compile_one = compile_one
        # On Linux that holds for the one thread, and for the processes that it starts.
        self._pool = ThreadPoolExecutor(jobs, initializer=os.nice, initargs=(_NICENESS,))
        self._futures: dict[Instance, Future[Instance | BuildError | None]] = {}

    def __len__(self) -> int:
        """How many instances were added, and have not been taken."""
        return len(self._futures)

    @property
    def begun(self) -> list[Instance]:
        """Those of them that can no longer be withdrawn."""
        return [own for own, future in self._futures.items() if future.running() or future.done()]

    def replace(self, instances: Iterable[Instance], deadline: float = math.inf) -> None:
        """Withdraws what has not begun, and adds the `instances`, in their order.

        After the `deadline`, a time of `time.monotonic`, they are only looked up in the cache.
        """
        self._futures = {
            own: future for own, future in self._futures.items() if not future.cancel()
        }
        for instance in instances:
            if instance not in self._futures:
                self._futures[instance] = self._pool.submit(self._attempt, instance, deadline)

    def _attempt(self, instance: Instance, deadline: float) -> Instance | BuildError | None:
        try:
            return self._compile_one(instance, time.monotonic() < deadline)
        except BuildError as error:
            return error

    def take(self, least: float = math.inf, deadline: float = math.inf) -> Compiled:
        """What has been compiled, once that is the `least` or all, or at the `deadline`."""
        taken: Compiled = {}
        with closing(Progress("instance", int(min(least, len(self))))) as progress:
            while True:
                for instance in [own for own, future in self._futures.items() if future.done()]:
                    if result := self._futures.pop(instance).result():
                        taken[instance] = result
                        if len(taken) <= least:
                            progress.advance()
                left = deadline - time.monotonic()
                if not self._futures or len(taken) >= least or left <= 0:
                    return taken
                wait(self._futures.values(), None if left == math.inf else left, FIRST_COMPLETED)

    def close(self) -> None:
        """Withdraws what has not begun, and waits for the rest."""
        self._pool.shutdown(cancel_futures=True)
