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
        self._counts_items = False

    @contextmanager
    def show(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from rich import progress
        from rich.console import Console

        from gpushift.backend.settings import config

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
            with config(progress=self._show_fraction):
                yield
        finally:
            with suppress(OSError):  # After SIGHUP there is no terminal.
                display.stop()

    def _show_fraction(self, fraction: float) -> None:
        if not self._counts_items:
            # Reaching the total would stop the clock.
            self._display.update(self._task, completed=min(fraction, 0.99), total=1, count=f"{fraction:.0%}")

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        """Name the work in hand, and how many of its items are done."""
        self._counts_items = done > 0
        if self._display:
            count = f"{done:,}" + (f" of {total:,}" if total and done <= total else "") if done else ""
            # Reaching the total would stop the clock, and a video's total may be too low.
            total = total and max(total, done + 1)
            self._display.update(
                self._task, description=f"{self._title}: {name}", completed=done, total=total, count=count
            )
