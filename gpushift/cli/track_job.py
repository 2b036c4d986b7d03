"""The work of `gpushift track`: decoding, tracking and encoding, each on its own thread."""

import itertools
import signal
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

from gpushift import io
from gpushift.cli import track_outputs as outputs
from gpushift.cli.errors import explain
from gpushift.cli.jobs import PARTIAL, Job
from gpushift.cli.signals import get_exit_status, handle_signals
from gpushift.cli.track_inputs import Detections, Request, Target, list_targets
from gpushift.cli.track_outputs import FRAMES_IN_FLIGHT, Row
from gpushift.plotting.frames import Annotator
from gpushift.tracking import Tracker, Tracks


def write_preview(job: Job, request: Request) -> None:
    from gpushift.cli.pictures import save_figure
    from gpushift.plotting.preview import plot_preview

    start = request.start
    name = f"preview-{start}.png" if start else "preview.png"
    with _open_video(request) as video, job.stage(job.folder, name) as stage:
        frame = _read_first_frame(job, video, map(_limit_channels, video.frames(start)), start)
        shown = [
            (number, target.name or f"target {number}", target.box, False)
            for number, target in enumerate(list_targets(request, frame.pixels.shape))
            if target.first_frame == start
        ]
        if request.detections:
            detections = Detections(request.detections, frame.pixels.shape)
            found = detections.values[detections.find_rows(start)].tolist()
            shown += [(len(shown), f"{row[4]:.2f}", row[:4], False) for row in found]
        pixels = Annotator(frame.pixels).draw(frame.pixels, shown)
        save_figure(plot_preview(pixels, f"Frame {frame.number}, at {frame.time:.3f} s"), stage / name)


def track(job: Job, request: Request) -> None:
    signals: list[signal.Signals] = []
    failures: list[io.FileError] = []
    start, end = request.start, request.end
    with ExitStack() as stack:
        video = stack.enter_context(_open_video(request))
        handlers = stack.enter_context(ExitStack())  # Outlives the outputs, so no signal can lose them.
        files = "tracks.csv", *["tracks.txt"] * request.mot, *["tracks.mp4"] * request.annotated
        stage = stack.enter_context(job.stage(job.folder, *files))
        source = map(_limit_channels, video.frames(start, None if end is None else end + 1))
        first = _read_first_frame(job, video, source, start)
        targets = list_targets(request, first.pixels.shape)
        detections = Detections(request.detections, first.pixels.shape) if request.detections else None
        _note_parameters(job, request, targets, detections)

        opened = [outputs.open_table_writer(stage / "tracks.csv", bool(detections))]
        if request.mot:
            opened.append(outputs.open_mot_writer(stage / "tracks.txt"))
        if request.annotated:
            opened.append(outputs.open_video_writer(stage / "tracks.mp4", video, first, not detections))
        writers = list(map(stack.enter_context, opened))
        frames = itertools.chain([first], stack.enter_context(_read_ahead(source, failures)))
        handlers.enter_context(handle_signals(signals.append))  # The loop ends between frames.
        total = video.expected_frames if end is None else min(end + 1, video.expected_frames or end + 1)
        follower, lost_frames = _Follower(job, request, first, targets, detections), Counter[int]()
        for count, frame in enumerate(frames, 1):
            rows = follower.update(frame)
            for write in writers:
                write(frame, rows)
            lost_frames.update(row.id for row in rows if row.lost)
            job.progress.step("tracking", count, total and total - start)
            if signals:
                break
        if detections:
            job.note("found", frames=count, targets=follower.count)
        else:
            job.note("found", frames=count, lost_frames=[lost_frames[key] for key in range(len(targets))])
        kept = f"the tracks up to frame {frame.number} are kept"
        if failures:
            job.end_early(f"{explain(failures[0])}: {kept}", PARTIAL)
        elif signals and not (video.live and signals[0].name != "SIGHUP"):  # Else it is a camera's usual end.
            job.end_early(
                f"{job.source}: stopped early by {signals[0].name}: {kept}", get_exit_status(signals[0])
            )
        elif follower.waiting:
            name = follower.waiting[0].name or f"target {follower.count}"
            warnings.warn(f"ended at frame {frame.number}, before {name} came in", stacklevel=1)
        elif detections and not follower.count:
            cause = f"none up to frame {frame.number} has a confidence of {request.min_confidence:g}"
            warnings.warn(f"no detection started a target: {cause}. See --min-confidence", stacklevel=1)
        elif detections and end is None and not signals and detections.frames[-1] > frame.number:
            beyond = f"the detections go on to frame {detections.frames[-1]}, counted from 0"
            warnings.warn(f"ended at frame {frame.number}, but {beyond}", stacklevel=1)


class _Follower:
    """A tracker that takes in the command's targets and detections as their frames come."""

    def __init__(
        self,
        job: Job,
        request: Request,
        first: "io.Frame",
        targets: list[Target],
        detections: Detections | None,
    ) -> None:
        self._tracker = Tracker(
            first.pixels,
            device=job.batch.device,
            min_confidence=request.min_confidence,
            patience=request.patience,
        )
        self._detections, self.waiting, self.count = detections, deque(targets), 0
        self._names: dict[int, str] = {}

    def update(self, frame: "io.Frame") -> list[Row]:
        given, detections = [], self._detections
        while self.waiting and self.waiting[0].first_frame <= frame.number:  # Its own frame may be damaged.
            given.append(self.waiting.popleft())
        if detections is None or not len(sources := detections.find_rows(frame.number)):
            rows = self._make_rows(self._tracker.update(frame.pixels), []) if len(self._tracker) else []
            return rows + self._add(frame, given)
        # The given targets come first here, so that their detections start no others.
        self._add(frame, given)
        return self._make_rows(
            self._tracker.update(frame.pixels, detections.values[sources]), sources.tolist()
        )

    def _add(self, frame: "io.Frame", targets: list[Target]) -> list[Row]:
        if targets:
            self._tracker.add(frame.pixels, [target.box for target in targets])
        rows = [
            Row(key, target.name or f"target {key}", target.box, 1.0, False, None)
            for key, target in enumerate(targets, self.count)
        ]
        self._names.update((row.id, row.name) for row in rows)
        self.count += len(rows)
        return rows

    def _make_rows(self, tracks: Tracks, sources: list[int]) -> list[Row]:
        tracks, rows = tracks.to_host(), []  # synchronize
        for key, box, score, lost, taken in zip(
            *(a.tolist() for a in (*tracks, tracks.detections)), strict=True
        ):
            source = sources[taken] if taken >= 0 else None
            if key >= self.count:
                kind = self._detections and self._detections.names and self._detections.names[sources[taken]]
                self._names[key], self.count = f"{kind or 'target'} {key}", key + 1
            rows.append(Row(key, self._names[key], box, score, lost, source))
        self._names = {row.id: row.name for row in rows}  # A stream may run for weeks.
        return rows


def _open_video(request: Request) -> "io.Video":
    return io.open_video(request.video, fps=request.fps, full_depth=False, allow_url=True)


def _note_parameters(
    job: Job, request: Request, targets: list[Target], detections: Detections | None
) -> None:
    job.note("parameters", start=request.start, end=request.end)
    if targets:
        names = [target.name or f"target {number}" for number, target in enumerate(targets)]
        job.note("parameters", names=names, boxes=[target.box for target in targets])
    if detections:
        job.note("read", detections=len(detections.frames), detector_frames=len(np.unique(detections.frames)))
        job.note("parameters", min_confidence=request.min_confidence, patience=request.patience)
    job.print_report()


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
        waiting = deque(thread.submit(next, frames, None) for _ in range(FRAMES_IN_FLIGHT))
        yield take_frames()
