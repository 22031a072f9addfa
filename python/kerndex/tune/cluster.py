"""Spreads the trials over the GPUs of a Ray cluster, a problem at a time.

Each node needs kerndex installed, but no shared folder: the library travels through Ray.
"""

import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kerndex.dispatch.native import NativeLibrary
from kerndex.errors import DeviceError, KerndexError
from kerndex.resources import PROJECT_VARIABLE
from kerndex.tune.trials import Result, Trials, run_trials
from kerndex.tune.worker import Worker

# A problem that takes down this many workers is given up.
_MOST_LOSSES = 3
_PATIENCE_SECONDS = 10


class _Actor:
    """The actor on one GPU. Errors come back as text, which Ray leaves as it is."""

    def __init__(self, library: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="kerndex-", suffix=".so") as file:
            file.write(library)
            file.flush()
            self._worker = Worker(Path(file.name))

    def compute_units(self) -> int | str:
        try:
            return int(self._worker.call("device")[1])
        except KerndexError as error:
            return str(error)

    def run(self, trials: Trials) -> list[Result | str | None]:
        events: list[Result | str | None] = []
        try:
            events += run_trials(trials, self._worker)
        except KerndexError as error:
            return [*events, str(error)]
        return [*events, None]


def _check_reachable(address: str) -> None:
    """Ray itself would try an address where nothing listens for many minutes."""
    parts = urlsplit(address if "//" in address else f"//{address}")
    if parts.hostname and parts.port:
        socket.create_connection((parts.hostname, parts.port), _PATIENCE_SECONDS).close()


class Cluster:
    """The `Hardware` of the Ray cluster at `address`, for tuning that `library`."""

    def __init__(self, address: str, library: NativeLibrary) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise DeviceError("--ray needs Ray: install kerndex with its extra [ray]") from None
        self._ray, self._target = ray, library.target
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            try:
                _check_reachable(address)
                ray.init(address, logging_level="ERROR", log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise DeviceError(f"there is no Ray cluster at {address}: {error}") from None
        resource = "CPU" if self._target.emulated else "GPU"
        needs = {"num_cpus": 1} if self._target.emulated else {"num_cpus": 0, "num_gpus": 1}
        self._slots = int(ray.cluster_resources().get(resource, 0))
        self._absence = f"it has no {resource}"
        projects = {name: os.environ[name] for name in {PROJECT_VARIABLE} & os.environ.keys()}
        actor_class = ray.remote(**needs, runtime_env={"env_vars": projects})(_Actor)
        code = ray.put(library.descriptor_path.read_bytes())
        self._actors = [actor_class.remote(code) for _ in range(self._slots)]
        # What each is busy with: giving its compute units, or the trials at an index. A GPU that
        # another job holds joins in when it comes free.
        self._busy: dict[Any, tuple[Any, int | None]] = {
            actor.compute_units.remote(): (actor, None) for actor in self._actors
        }
        self._idle: list[Any] = []
        self._units: int | None = None

    def _next(self) -> tuple[int | None, Any]:
        """Waits for a worker. Gives the index of its trials, and its events or None if it died."""
        if not self._busy:
            raise DeviceError(
                f"no worker of the Ray cluster can run {self._target.name}: {self._absence}. The "
                "timings so far are kept"
            )
        (ready,), _ = self._ray.wait(list(self._busy))
        actor, place = self._busy.pop(ready)
        try:
            answer = self._ray.get(ready)
        except self._ray.exceptions.RayError as error:
            self._dismiss(actor, f"it was lost ({str(error).strip().splitlines()[-1]})")
            return place, None
        if place is None and isinstance(answer, str):
            self._dismiss(actor, answer)
        elif place is None and self._units not in (None, answer):
            self._dismiss(actor, f"it has {answer} compute units, not {self._units}")
        else:
            self._units = self._units or answer
            self._idle.append(actor)
        return place, answer

    def _dismiss(self, actor: Any, cause: str) -> None:
        self._absence = cause
        print(f"going on without a worker: {cause}", file=sys.stderr)
        self._ray.kill(actor)

    def compute_units(self) -> int:
        """Those of the first worker to answer. Workers with others are left out."""
        while self._units is None:
            self._next()
        return self._units

    def run(self, all_trials: list[Trials]) -> Iterator[tuple[int, Result | str | None]]:
        """As `Hardware.run`. Each of `all_trials` goes to an idle worker, anew if that is lost."""
        waiting, losses, left = (
            deque(range(len(all_trials))),
            [0] * len(all_trials),
            len(all_trials),
        )
        while left:
            while waiting and self._idle:
                actor, first = self._idle.pop(), waiting.popleft()
                self._busy[actor.run.remote(all_trials[first])] = (actor, first)
            place, events = self._next()
            if place is None:
                continue
            if events is None:
                losses[place] += 1
                if losses[place] < _MOST_LOSSES:
                    waiting.appendleft(place)
                    continue
                events = [f"{_MOST_LOSSES} workers were lost on it"]
            left -= 1
            yield from ((place, event) for event in events)

    def close(self) -> None:
        """Ends the workers, and leaves the cluster if it was this that joined it."""
        for actor in self._actors:
            self._ray.kill(actor)
        if self._is_ours:
            self._ray.shutdown()
