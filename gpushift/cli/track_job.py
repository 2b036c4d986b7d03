"""The work of `gpushift track`: decoding, tracking and encoding, each on its own thread."""

import csv
import itertools
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpushift import io
from gpushift.cli.errors import explain
from gpushift.cli.jobs import PARTIAL, Job
from gpushift.cli.signals import get_exit_status, handle_signals
from gpushift.io.files import escape_formula, open_output
from gpushift.plotting.frames import Annotator
from gpushift.tracking import Tracker
from gpushift.tracking.inputs import as_boxes

_FRAMES_IN_FLIGHT = 4
_COLUMNS = ("frame", "time", "id", "name", "x", "y", "width", "height", "score", "lost")
_TIME_LAPSE_RATE = 10.0  # Frames a second, for a recording that would be too slow to watch.


class Target(NamedTuple):
    name: str
    box: list[float]
    first_frame: int


def write_preview(job: Job, targets: list[Target], start: int, fps: float | None) -> None:
    from gpushift.cli.pictures import save_figure
    from gpushift.plotting.preview import plot_preview

    name = f"preview-{start}.png" if start else "preview.png"
    with (
        io.open_video(job.source, fps=fps, full_depth=False) as video,
        job.stage(job.folder, name) as stage,
    ):
        frame = _read_first_frame(job, video, map(_limit_channels, video.frames(start)), start)
        shown = [target for target in targets if target.first_frame == start]
        annotator = Annotator(frame.pixels, [target.name for target in shown])
        pixels = annotator.draw(frame.pixels, _check_boxes(shown, frame), np.zeros(len(shown), bool))
        save_figure(plot_preview(pixels, f"Frame {frame.number}, at {frame.time:.3f} s"), stage / name)


def track(
    job: Job, targets: list[Target], start: int, end: int | None, fps: float | None, *, annotated: bool
) -> None:
    signals: list[signal.Signals] = []
    failures: list[io.FileError] = []
    with ExitStack() as stack:
        video = stack.enter_context(io.open_video(job.source, fps=fps, full_depth=False))
        handlers = stack.enter_context(ExitStack())  # Outlives the outputs, so no signal can lose them.
        stage = stack.enter_context(job.stage(job.folder, "tracks.csv", *["tracks.mp4"] * annotated))
        source = map(_limit_channels, video.frames(start, None if end is None else end + 1))
        first = _read_first_frame(job, video, source, start)
        _check_boxes(targets, first)
        names = [target.name for target in targets]
        job.note("parameters", start=start, end=end, names=names, boxes=[target.box for target in targets])
        job.print_report()

        writers = [stack.enter_context(_open_table_writer(stage / "tracks.csv", names))]
        if annotated:
            writers.append(stack.enter_context(_open_video_writer(stage / "tracks.mp4", video, first, names)))
        frames = itertools.chain([first], stack.enter_context(_read_ahead(source, failures)))
        handlers.enter_context(handle_signals(signals.append))  # The loop ends between frames.
        total = video.expected_frames if end is None else min(end + 1, video.expected_frames or end + 1)
        lost_frames, count = np.zeros(len(targets), int), 0
        for count, (frame, boxes, scores, lost) in enumerate(
            _track_frames(frames, targets, job.batch.device), 1
        ):
            for write in writers:
                write(frame, boxes, scores, lost)
            lost_frames[: len(lost)] += lost
            job.progress.step("tracking", count, total and total - start)
            if signals:
                break
        job.note("found", frames=count, lost_frames=lost_frames)
        kept = f"the tracks up to frame {frame.number} are kept"
        if failures:
            job.end_early(f"{explain(failures[0])}: {kept}", PARTIAL)
        elif signals and not (video.live and signals[0].name != "SIGHUP"):  # Else it is a camera's usual end.
            job.end_early(
                f"{job.source}: stopped early by {signals[0].name}: {kept}", get_exit_status(signals[0])
            )
        elif len(lost) < len(targets):
            warnings.warn(f"ended at frame {frame.number}, before {names[len(lost)]} came in", stacklevel=1)


def _limit_channels(frame: "io.Frame") -> "io.Frame":
    """The tracker takes one channel or three, and would take a second or a fourth for transparency."""
    channels = np.atleast_3d(frame.pixels).shape[-1]
    if channels == 2:
        return frame._replace(pixels=np.pad(frame.pixels, [(0, 0), (0, 0), (0, 1)]))
    if channels > 3:
        warnings.warn(f"tracked on the first 3 of its {channels} channels", stacklevel=1)
        return frame._replace(pixels=np.ascontiguousarray(frame.pixels[..., :3]))
    return frame


def _read_first_frame(job: Job, video: "io.Video", frames: Iterator["io.Frame"], start: int) -> "io.Frame":
    if (frame := next(frames, None)) is None:
        raise io.FileError(job.source, f"ends before --start {start}")
    if frame.number != start:
        raise io.FileError(
            job.source, f"frame {start} is damaged: the next that can be read is --start {frame.number}"
        )
    height, width = frame.pixels.shape[:2]
    job.note("read", width=width, height=height, fps=video.rate)
    return frame


def _check_boxes(targets: list[Target], frame: "io.Frame") -> np.ndarray:
    return as_boxes([target.box for target in targets], *frame.pixels.shape[:2])


def _track_frames(
    frames: Iterator["io.Frame"], targets: list[Target], device: Any
) -> Iterator[tuple[Any, ...]]:
    """Each frame with the boxes, scores and lost flags of the targets so far, in the order of their ids."""
    tracker = None
    for frame in frames:
        if tracker is None:
            boxes, scores, lost = np.zeros((0, 4)), np.zeros(0), np.zeros(0, bool)
        else:
            _, boxes, scores, lost = tracker.update(frame.pixels).to_host()  # synchronize
        # A target whose first frame is damaged comes in on the next.
        if new := [target.box for target in targets[len(boxes) :] if target.first_frame <= frame.number]:
            if tracker is None:
                tracker = Tracker(frame.pixels, new, device=device)
            else:
                tracker.add(frame.pixels, new)
            boxes, scores = np.vstack([boxes, new]), np.append(scores, [1] * len(new))
            lost = np.append(lost, [False] * len(new))
        yield frame, boxes, scores, lost


@contextmanager
def _open_table_writer(path: Path, names: list[str]) -> Iterator[Callable[..., None]]:
    names = list(map(escape_formula, names))

    def write(frame: "io.Frame", boxes: np.ndarray, scores: np.ndarray, lost: np.ndarray) -> None:
        for number, (box, score, gone) in enumerate(zip(boxes.tolist(), scores.tolist(), lost, strict=True)):
            place = (f"{value:.2f}" for value in box)
            rows.writerow(
                [frame.number, f"{frame.time:.6f}", number, names[number], *place, f"{score:.3f}", int(gone)]
            )

    with open_output(path) as output, TextIOWrapper(output, "utf-8", "replace", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(_COLUMNS)
        yield write


@contextmanager
def _open_video_writer(
    path: Path, video: "io.Video", first: "io.Frame", names: list[str]
) -> Iterator[Callable[..., None]]:
    annotator = Annotator(first.pixels, names)
    rate = max(video.rate, _TIME_LAPSE_RATE) if video.is_time_lapse else video.rate
    waiting: deque[Future[None]] = deque()

    def encode(frame: "io.Frame", boxes: np.ndarray, scores: np.ndarray, lost: np.ndarray) -> None:
        writer.write(annotator.draw(frame.pixels, boxes, lost), (frame.time - first.time) * video.rate / rate)

    def write(*arguments: Any) -> None:
        waiting.append(thread.submit(encode, *arguments))
        if len(waiting) > _FRAMES_IN_FLIGHT:
            waiting.popleft().result()

    with (
        io.VideoWriter(path, rate=rate, pixel_aspect=video.pixel_aspect) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        yield write
        for last in waiting:
            last.result()


@contextmanager
def _read_ahead(
    frames: Iterator["io.Frame"], failures: list["io.FileError"]
) -> Iterator[Iterator["io.Frame"]]:
    """The frames, decoded on another thread. An error in the file ends them, and is added to `failures`."""

    def take_frames() -> Iterator["io.Frame"]:
        try:
            while frame := waiting.popleft().result():
                waiting.append(thread.submit(next, frames, None))
                yield frame
        except io.FileError as error:
            failures.append(error)

    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, frames, None) for _ in range(_FRAMES_IN_FLIGHT))
        yield take_frames()
