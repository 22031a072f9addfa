"""Shows how far some work has come: as a bar on a terminal, and as lines in a log."""

import sys
import threading
import time

from tqdm import tqdm

_LEAST_BETWEEN_LINES, _MOST_LINES = 10, 100


class Progress:
    """Counts `total` pieces of work, each called a `unit`. Any thread may advance it."""

    def __init__(self, unit: str, total: int = 0) -> None:
        self._bar = tqdm(total=total, unit=unit, file=sys.stderr, disable=None, leave=False)
        self._unit, self._done, self._started = unit, 0, time.monotonic()
        self._counting = threading.Lock()
        self.total = total

    def advance(self) -> None:
        """Counts one more piece as done."""
        with self._counting:
            self._done += 1
            self._bar.total = self.total
            self._bar.update()
            between = max(self.total // _MOST_LINES, _LEAST_BETWEEN_LINES)
            if self._bar.disable and self._done % between == 0:
                spent = tqdm.format_interval(time.monotonic() - self._started)
                print(f"{self._done} of {self.total} {self._unit}s after {spent}", file=sys.stderr)

    def close(self) -> None:
        """Removes the bar."""
        self._bar.close()
