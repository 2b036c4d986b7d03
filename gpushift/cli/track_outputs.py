"""The files that `gpushift track` writes, a frame at a time."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpushift import io
from gpushift.io.files import escape_formula, open_output
from gpushift.plotting.frames import Annotator

FRAMES_IN_FLIGHT = 4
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
def _open_csv(path: Path) -> Iterator[Any]:
    with open_output(path) as output, TextIOWrapper(output, "utf-8", "replace", newline="") as file:
        yield csv.writer(file, lineterminator="\n")


def _format_place(row: Row) -> list[str]:
    return [*(f"{value:.2f}" for value in row.box), f"{row.score:.3f}"]


@contextmanager
def open_table_writer(path: Path, has_detections: bool) -> Iterator[Writer]:
    def write(frame: "io.Frame", rows: list[Row]) -> None:
        for row in rows:
            start = frame.number, f"{frame.time:.6f}", row.id, escape_formula(row.name)
            table.writerow([*start, *_format_place(row), int(row.lost), *[row.detection] * has_detections])

    with _open_csv(path) as table:
        table.writerow([*_COLUMNS, *["detection"] * has_detections])
        yield write


@contextmanager
def open_mot_writer(path: Path) -> Iterator[Writer]:
    """MOTChallenge's results: the targets in sight, with frames and ids from 1."""
    with _open_csv(path) as table:
        yield lambda frame, rows: table.writerows(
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
