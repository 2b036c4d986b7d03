"""A progress line, shown only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpushift.cli.errors import make_printable


class Progress:
    def __init__(self, title: str) -> None:
        self._title = make_printable(title)
        self._display: Any = None
        self._task: Any = None

    @contextmanager
    def show(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from rich import progress
        from rich.console import Console

        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._display, self._task = display, display.add_task(self._title, total=None, count="")
        display.start()
        try:
            yield
        finally:
            with suppress(OSError):  # After SIGHUP there is no terminal.
                display.stop()

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        """Name the work in hand, and how many of its items are done."""
        if self._display:
            count = f"{done:,}" + (f" of {total:,}" if total and done <= total else "") if done else ""
            # Reaching the total would stop the clock, and a video's total may be too low.
            total = total and max(total, done + 1)
            self._display.update(
                self._task, description=f"{self._title}: {name}", completed=done, total=total, count=count
            )
