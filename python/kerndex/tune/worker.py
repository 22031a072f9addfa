"""A Runner in a process of its own. A kernel that faults or hangs takes down only that process."""

import os
import signal
import subprocess
import sys
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kerndex.errors import DeviceError, KerndexError
from kerndex.tune.runner import Runner

_START = "from kerndex.tune.worker import serve; serve()"


class Worker:
    """Runs the file `library`. It starts on the first call, and again after a call that raised."""

    def __init__(self, library: Path) -> None:
        # Held open, so that a build in the meantime changes nothing.
        self._library = library.open("rb")
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Calls the Runner's `method` with the `arguments`.

        Raises what that raised, or DeviceError if it died or took more than `timeout` seconds.
        """
        process, connection = self._running = self._running or self._start()
        try:
            connection.send((method, arguments))
            answer = (
                connection.recv()
                if connection.poll(timeout)
                else DeviceError(f"it hung: there was no answer in {timeout:g} s")
            )
        except (EOFError, ConnectionError):
            status = process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            answer = DeviceError(f"it crashed: {cause}")
        if isinstance(answer, KerndexError):
            self._stop()
            raise answer
        return answer

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        mine, theirs = Pipe()
        with theirs:
            descriptors = (theirs.fileno(), self._library.fileno())
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                # Out of the terminal's reach, so that Ctrl-C is not taken for a candidate's crash.
                start_new_session=True,
            )
        return process, mine

    def _stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            with process, connection:
                process.kill()

    def close(self) -> None:
        """Ends the process."""
        self._stop()
        self._library.close()


def _end_with_the_parent() -> None:
    """Standard input closes however the parent ends, and a hung kernel must not outlive it."""
    os.read(0, 1)
    os._exit(0)


def serve() -> None:
    """The worker process: answers calls until its parent goes."""
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    connection, runner = Connection(int(sys.argv[1])), None
    try:
        while True:
            method, arguments = connection.recv()
            try:
                runner = runner or Runner(Path(f"/proc/self/fd/{sys.argv[2]}"))
                answer = getattr(runner, method)(*arguments)
            except KerndexError as error:
                answer = error
            except MemoryError:
                answer = DeviceError("the host is out of memory")
            connection.send(answer)
    except (EOFError, ConnectionError):
        os._exit(0)
