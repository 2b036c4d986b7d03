"""The work of `gpushift track`: decoding, tracking and encoding, each on its own thread."""

import itertools
import signal
import warnings
from collections import Counter, deque
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gpushift import io
from gpushift.cli import track_outputs as outputs
from gpushift.cli.errors import explain
from gpushift.cli.jobs import PARTIAL, Job
from gpushift.cli.signals import get_exit_status, handle_signals
from gpushift.cli.track_frames import Reader
from gpushift.cli.track_inputs import Detections, Request, Target, list_targets
from gpushift.cli.track_outputs import Row
from gpushift.plotting.frames import Annotator
from gpushift.tracking import Tracker, Tracks


def write_preview(job: Job, request: Request) -> None:
    from gpushift.cli.pictures import save_figure
    from gpushift.plotting.preview import plot_preview

    start = request.start
    name = f"preview-{start}.png" if start else "preview.png"
    with Reader(request) as reader, job.stage(job.folder, name) as stage:
        frame, targets, detections = _read_inputs(job, request, reader)
        shown = [
            (number, target.name or f"target {number}", target.box, False)
            for number, target in enumerate(targets)
            if target.first_frame == start
        ]
        if detections and (rows := detections.find_rows(start)) is not None:
            found = detections.values[rows].tolist()
            shown += [(len(shown), f"{row[4]:.2f}", row[:4], False) for row in found]
        pixels = Annotator(frame.pixels).draw(frame.pixels, shown)
        save_figure(plot_preview(pixels, f"Frame {frame.number}, at {frame.time:.3f} s"), stage / name)


def track(job: Job, request: Request) -> None:
    def stop(kind: signal.Signals) -> None:  # The loop ends between frames.
        signals.append(kind)
        reader.stop_waiting()

    signals: list[signal.Signals] = []
    tables, videos = ["tracks.csv", *["tracks.txt"] * request.mot], ["tracks.mp4"] * request.annotated
    count, lost_frames = 0, Counter[int]()
    failure: Exception | None = None
    # The handlers outlive the outputs, so that no signal can lose them.
    with Reader(request) as reader, ExitStack() as handlers, job.stage(job.folder, *tables) as stage:
        try:
            with job.stage(job.folder, *videos) as video_stage, ExitStack() as stack:
                first, targets, detections = _read_inputs(job, request, reader)
                _note_parameters(job, request, targets, detections)
                opened = [outputs.open_table_writer(stage / "tracks.csv", bool(detections))]
                if request.mot:
                    opened.append(outputs.open_mot_writer(stage / "tracks.txt"))
                if request.annotated:
                    path = video_stage / "tracks.mp4"
                    opened.append(outputs.open_video_writer(path, reader.video, first, not detections))
                writers = list(map(stack.enter_context, opened))
                handlers.enter_context(handle_signals(stop))
                follower, total = _Follower(job, request, first, targets, detections), reader.count_frames()
                for frame in itertools.chain([first], reader):
                    rows = follower.update(frame)
                    for write in reversed(writers):  # tracks.csv gets a frame only if all the others did.
                        write(frame, rows)
                    count, last = count + 1, frame.number
                    lost_frames.update(row.id for row in rows if row.lost and row.id < len(targets))
                    job.progress.step("tracking", count, total)
                    if signals:
                        break
        except Exception as error:  # As on a full disk. The video is lost, but the tables hold whole frames.
            if not count:
                raise
            failure, videos = error, []
            if isinstance(error, io.FileError):  # It names a draft.
                path, cause = job.folder / Path(error.args[0]).name, error.args[1]
                if (job.folder / tables[0]).exists():  # A cut table must not replace a whole one.
                    beside = job.folder / f"tracks-{request.start}-{last}.csv"
                    for name in tables:
                        (stage / name).replace(beside.with_suffix(Path(name).suffix))
                    outcome = f"the old files stay, and the tracks up to frame {last} are in {beside}"
                    raise io.FileError(path, f"{cause}: {outcome}") from error
                failure = io.FileError(path, cause)
        if detections:
            job.note("found", frames=count, targets=follower.count)
        else:
            job.note("found", frames=count, lost_frames=[lost_frames[key] for key in range(len(targets))])
    job.report["outputs"] = job.report.pop("outputs") + [str(job.folder / name) for name in videos]
    kept = f"the tracks up to frame {last} are kept"
    if failure := failure or reader.failure:
        job.end_early(f"{explain(failure, job.source)}: {kept}", PARTIAL)
    elif signals and not (reader.video.live and signals[0].name != "SIGHUP"):  # Else a camera's usual end.
        job.end_early(
            f"{job.source}: stopped early by {signals[0].name}: {kept}", get_exit_status(signals[0])
        )
    elif follower.waiting:
        name = follower.waiting[0].name or f"target {follower.count}"
        warnings.warn(f"ended at frame {last}, before {name} came in", stacklevel=1)
    elif detections and not follower.count:
        cause = f"none in frames {request.start} to {last} has a confidence of {request.min_confidence:g}"
        warnings.warn(f"no detection started a target: {cause}. See --min-confidence", stacklevel=1)
    elif detections and request.end is None and not signals and detections.frames[-1] > last:
        beyond = f"the detections go on to frame {detections.frames[-1]}"
        hint = "Frames count from 0 in a table with a header, and from 1 in MOTChallenge's format"
        warnings.warn(f"ended at frame {last}, but {beyond}. {hint}", stacklevel=1)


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
        if detections is None or (sources := detections.find_rows(frame.number)) is None:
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


def _read_inputs(
    job: Job, request: Request, reader: Reader
) -> tuple["io.Frame", list[Target], Detections | None]:
    """The start frame, and the boxes that have been checked against it."""
    start = request.start
    if (frame := next(iter(reader), None)) is None:
        raise reader.failure or io.FileError(job.source, f"ends before --start {start}")
    if frame.number != start:
        raise io.FileError(
            job.source, f"frame {start} is damaged: the next that can be read is --start {frame.number}"
        )
    shape = frame.pixels.shape
    job.note("read", width=shape[1], height=shape[0], fps=reader.video.rate)
    detections = Detections(request.detections, shape) if request.detections else None
    return frame, list_targets(request, shape), detections


def _note_parameters(
    job: Job, request: Request, targets: list[Target], detections: Detections | None
) -> None:
    job.note("parameters", start=request.start, end=request.end)
    if targets:
        names = [target.name or f"target {number}" for number, target in enumerate(targets)]
        job.note("parameters", names=names, boxes=[target.box for target in targets])
    if detections:
        job.note("read", detections=len(detections.frames), detector_frames=len(np.unique(detections.frames)))
        job.note("read", detector_step=detections.step)
        if detections.unused_columns:
            job.note("left_out", columns=dict.fromkeys(detections.unused_columns, "not used"))
        job.note("parameters", min_confidence=request.min_confidence, patience=request.patience)
    job.print_report()
