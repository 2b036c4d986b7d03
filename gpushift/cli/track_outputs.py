"""The files that `gpushift track` writes, a frame at a time."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from io import FileIO, StringIO
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpushift import io
from gpushift.cli.track_frames import FRAMES_IN_FLIGHT
from gpushift.io.files import escape_formula, translate_errors
from gpushift.plotting.frames import Annotator

_COLUMNS = ("frame", "time", "id", "name", "x", "y", "width", "height", "score", "lost")
_TIME_LAPSE_RATE = 10.0  # Frames a second, for a recording that would be too slow to watch.


class Row(NamedTuple):
    """One target in one frame."""

    id: int
    name: str
    box: list[float]
    score: float
    lost: bool
    detection: int | None  # Its row in the file of detections.


Writer: TypeAlias = Callable[["io.Frame", list[Row]], None]


@contextmanager
def _open_csv(path: Path) -> Iterator[Callable[[Iterable[Iterable[Any]]], None]]:
    """Yields a function that writes some lines: all of them or, on a full disk, none."""

    def write(lines: Iterable[Iterable[Any]]) -> None:
        csv.writer(text := StringIO(), lineterminator="\n").writerows(lines)
        data, size = text.getvalue().encode(errors="replace"), file.tell()
        with translate_errors(path, "cannot be written", OSError):
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(size)
                raise

    with translate_errors(path, "cannot be written", OSError):
        file = FileIO(path, "w")
    with file:
        yield write


def _format_place(row: Row) -> list[str]:
    return [*(f"{value:.2f}" for value in row.box), f"{row.score:.3f}"]


@contextmanager
def open_table_writer(path: Path, has_detections: bool) -> Iterator[Writer]:
    def format_row(frame: "io.Frame", row: Row) -> list[Any]:
        start = frame.number, f"{frame.time:.6f}", row.id, escape_formula(row.name)
        return [*start, *_format_place(row), int(row.lost), *[row.detection] * has_detections]

    with _open_csv(path) as write:
        write([[*_COLUMNS, *["detection"] * has_detections]])
        yield lambda frame, rows: write(format_row(frame, row) for row in rows)


@contextmanager
def open_mot_writer(path: Path) -> Iterator[Writer]:
    """MOTChallenge's results: the targets in sight, with frames and ids from 1."""
    with _open_csv(path) as write:
        yield lambda frame, rows: write(
            [frame.number + 1, row.id + 1, *_format_place(row), -1, -1, -1] for row in rows if not row.lost
        )


@contextmanager
def open_video_writer(path: Path, video: "io.Video", first: "io.Frame", draws_lost: bool) -> Iterator[Writer]:
    annotator = Annotator(first.pixels)
    rate = max(video.rate, _TIME_LAPSE_RATE) if video.is_time_lapse else video.rate
    waiting: deque[Future[None]] = deque()

    def encode(frame: "io.Frame", rows: list[Row]) -> None:
        shown = [(row.id, row.name, row.box, row.lost) for row in rows if draws_lost or not row.lost]
        writer.write(annotator.draw(frame.pixels, shown), (frame.time - first.time) * video.rate / rate)

    def write(frame: "io.Frame", rows: list[Row]) -> None:
        waiting.append(thread.submit(encode, frame, rows))
        if len(waiting) > FRAMES_IN_FLIGHT:
            waiting.popleft().result()

    with (
        io.VideoWriter(path, rate=rate, pixel_aspect=video.pixel_aspect) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        yield write
        for last in waiting:
            last.result()
