"""The work of `gpushift track`: decoding, tracking and encoding, each on its own thread."""

import csv
import itertools
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpushift import io
from gpushift.cli.jobs import Job
from gpushift.cli.track import Target
from gpushift.io.files import as_text
from gpushift.plotting.frames import Annotator
from gpushift.tracking import Tracker
from gpushift.tracking.inputs import as_boxes

_FRAMES_IN_FLIGHT = 4
_COLUMNS = ("frame", "time", "id", "name", "x", "y", "width", "height", "score", "lost")


def preview(job: Job, targets: list[Target], start: int, fps: float | None) -> None:
    from gpushift.plotting.figures import save_png
    from gpushift.plotting.preview import plot_preview

    name = f"preview-{start}.png" if start else "preview.png"
    with (
        io.open_video(job.source, fps=fps, full_depth=False) as video,
        job.writing(job.folder, name) as stage,
    ):
        frame = _first_frame(job, video, video.frames(start, start + 1), start)
        shown = [target for target in targets if target.first_frame == start]
        annotator = Annotator(frame.pixels, [target.name for target in shown])
        pixels = annotator.draw(frame.pixels, _checked_boxes(shown, frame), np.zeros(len(shown), bool))
        save_png(plot_preview(pixels, f"Frame {frame.number}, at {frame.time:.3f} s"), stage / name)


def follow(
    job: Job, targets: list[Target], start: int, end: int | None, fps: float | None, *, annotated: bool
) -> None:
    with ExitStack() as stack:
        video = stack.enter_context(io.open_video(job.source, fps=fps, full_depth=False))
        stop = threading.Event()
        signals = stack.enter_context(ExitStack())  # Outlives the outputs, so no signal can lose them.
        stage = stack.enter_context(job.writing(job.folder, "tracks.csv", *["tracks.mp4"] * annotated))
        source = video.frames(start, None if end is None else end + 1)
        first = _first_frame(job, video, source, start)
        _checked_boxes(targets, first)
        names = [target.name for target in targets]
        job.note("parameters", start=start, end=end, names=names, boxes=[target.box for target in targets])
        job.print_news()

        writers = [stack.enter_context(_table_writer(stage / "tracks.csv", names))]
        if annotated:
            writers.append(stack.enter_context(_video_writer(stage / "tracks.mp4", video, first, names)))
        frames = itertools.chain([first], stack.enter_context(_read_ahead(source)))
        signals.enter_context(_signals_setting(stop))
        total = video.expected_frames if end is None else min(end + 1, video.expected_frames or end + 1)
        lost_frames, count = np.zeros(len(targets), int), 0
        for count, (frame, boxes, scores, lost) in enumerate(_tracked(frames, targets, job.batch.device), 1):
            for write in writers:
                write(frame, boxes, scores, lost)
            lost_frames[: len(lost)] += lost
            job.progress.step("tracking", count, total and total - start)
            if stop.is_set():
                break
        job.note("found", frames=count, lost_frames=lost_frames)
        # Ctrl-C is how a camera's run ends.
        job.interrupted = stop.is_set() and not video.live
        if job.interrupted:
            warnings.warn(f"stopped early: the results end at frame {frame.number}", stacklevel=1)
        elif len(lost) < len(targets):
            warnings.warn(f"ended at frame {frame.number}, before {names[len(lost)]} came in", stacklevel=1)


def _first_frame(job: Job, video: "io.Video", frames: Iterator["io.Frame"], start: int) -> "io.Frame":
    if (frame := next(frames, None)) is None:
        raise io.FileError(job.source, f"ends before --start {start}")
    height, width = frame.pixels.shape[:2]
    job.note("read", width=width, height=height, fps=video.rate)
    return frame


def _checked_boxes(targets: list[Target], frame: "io.Frame") -> np.ndarray:
    return as_boxes([target.box for target in targets], *frame.pixels.shape[:2])


def _tracked(frames: Iterator["io.Frame"], targets: list[Target], device: Any) -> Iterator[tuple[Any, ...]]:
    """Each frame with the boxes, scores and lost flags of the targets so far, in the order of their ids."""
    arrivals: dict[int, list[list[float]]] = {}
    for target in targets:
        arrivals.setdefault(target.first_frame, []).append(target.box)
    tracker = None
    for frame in frames:
        if tracker is None:
            boxes, scores, lost = np.zeros((0, 4)), np.zeros(0), np.zeros(0, bool)
        else:
            _, boxes, scores, lost = tracker.update(frame.pixels).to_host()  # synchronize
        if new := arrivals.get(frame.number):
            if tracker is None:
                tracker = Tracker(frame.pixels, new, device=device)
            else:
                tracker.add(frame.pixels, new)
            boxes, scores = np.vstack([boxes, new]), np.append(scores, [1] * len(new))
            lost = np.append(lost, [False] * len(new))
        yield frame, boxes, scores, lost


@contextmanager
def _table_writer(path: Path, names: list[str]) -> Iterator[Callable[..., None]]:
    names = list(map(as_text, names))

    def write(frame: "io.Frame", boxes: np.ndarray, scores: np.ndarray, lost: np.ndarray) -> None:
        for number, (box, score, gone) in enumerate(zip(boxes.tolist(), scores.tolist(), lost, strict=True)):
            place = (f"{value:.2f}" for value in box)
            rows.writerow(
                [frame.number, f"{frame.time:.6f}", number, names[number], *place, f"{score:.3f}", int(gone)]
            )

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(_COLUMNS)
        yield write


@contextmanager
def _video_writer(
    path: Path, video: "io.Video", first: "io.Frame", names: list[str]
) -> Iterator[Callable[..., None]]:
    annotator = Annotator(first.pixels, names)
    waiting: deque[Future[None]] = deque()

    def encode(frame: "io.Frame", boxes: np.ndarray, scores: np.ndarray, lost: np.ndarray) -> None:
        writer.write(annotator.draw(frame.pixels, boxes, lost), frame.time - first.time)

    def write(*arguments: Any) -> None:
        waiting.append(thread.submit(encode, *arguments))
        if len(waiting) > _FRAMES_IN_FLIGHT:
            waiting.popleft().result()

    with io.VideoWriter(path, rate=video.rate) as writer, ThreadPoolExecutor(1) as thread:
        yield write
        for last in waiting:
            last.result()


@contextmanager
def _read_ahead(frames: Iterator["io.Frame"]) -> Iterator[Iterator["io.Frame"]]:
    def ready() -> Iterator["io.Frame"]:
        while frame := waiting.popleft().result():
            waiting.append(thread.submit(next, frames, None))
            yield frame

    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, frames, None) for _ in range(_FRAMES_IN_FLIGHT))
        yield ready()


@contextmanager
def _signals_setting(stop: threading.Event) -> Iterator[None]:
    """Let Ctrl-C or a termination end the loop between frames."""
    before = {kind: signal.signal(kind, lambda *_: stop.set()) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
