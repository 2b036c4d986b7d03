"""Telling the caller how far a long pass over the data has come."""

import sys
import time
from collections.abc import Callable

Reporter = Callable[[float], object]

_QUIET_SECONDS = 2  # Shorter work needs no line.
_SECONDS_BETWEEN_LINES = 0.2


class ProgressLine:
    """A reporter that keeps one line of standard error up to date."""

    def __init__(self) -> None:
        self._start, self._passes, self._is_shown = time.monotonic(), 1, False
        self._next = self._start + _QUIET_SECONDS

    def __call__(self, fraction: float) -> None:
        if (now := time.monotonic()) >= self._next or (self._is_shown and fraction == 1):
            line = f"gpushift: pass {self._passes}, {fraction:4.0%}, {now - self._start:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._next, self._is_shown = now + _SECONDS_BETWEEN_LINES, True
        self._passes += fraction == 1

    def close(self) -> None:
        if self._is_shown:
            print(file=sys.stderr)
