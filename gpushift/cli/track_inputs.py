"""The targets and detections that `gpushift track` is given."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpushift.io.files import FileError
from gpushift.tracking.inputs import as_boxes, find_bad_box, find_wrong_layout

if TYPE_CHECKING:
    from gpushift.io.table.boxes import BoxTable

_MIN_TRACK_LENGTH, _TRACK_STEP = 10, 0.5  # In lines, and in boxes from one line to the next.


class Target(NamedTuple):
    name: str  # Empty if it has none.
    box: list[float]
    first_frame: int


class Request(NamedTuple):
    """The command's options."""

    video: str
    targets: list[Target]
    boxes: Path | None
    detections: Path | None
    start: int
    end: int | None
    fps: float | None
    min_confidence: float
    patience: int
    annotated: bool
    mot: bool


class Detections:
    """A detector's boxes, by frame."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        table = _read_table(path)
        if table.frames is None:
            raise FileError(path, "has no column 'frame'")
        confidences = np.ones(len(table.boxes)) if table.confidences is None else table.confidences
        _check_rows(path, table, np.arange(len(table.boxes)), shape, confidences)
        self.values = np.column_stack([table.boxes, confidences])
        self.names, self.unused_columns = table.names, table.unused_columns
        self._order = np.argsort(table.frames, kind="stable")
        self.frames = table.frames[self._order]
        gaps = np.diff(np.unique(self.frames))
        self.step = int(np.median(gaps)) if len(gaps) else None  # The detector's usual, in frames.

    def find_rows(self, frame: int) -> np.ndarray | None:
        """None if the detector did not run. A file has no rows for a run that saw nothing, either."""
        first, stop = np.searchsorted(self.frames, [frame, frame + 1])
        if first == stop:
            if not (self.step and 0 < first < len(self.frames)):
                return None
            if (frame - self.frames[first - 1]) % self.step or self.frames[first] - frame < self.step:
                return None
        return self._order[first:stop]


def list_targets(request: Request, shape: tuple[int, ...]) -> list[Target]:
    """Those of --box and of --boxes, checked against a frame's shape, in the order in which they come in."""
    as_boxes([target.box for target in request.targets], *shape[:2])
    from_file = _read_targets(request.boxes, request.start, request.end, shape) if request.boxes else []
    return sorted(request.targets + from_file, key=lambda target: target.first_frame)


def _read_targets(path: Path, start: int, end: int | None, shape: tuple[int, ...]) -> list[Target]:
    table = _read_table(path)
    if table.frames is None and _is_one_track(table.boxes):
        raise FileError(path, "seems to follow one target, with a line a frame: keep only the start frame's")
    frames = np.full(len(table.boxes), start) if table.frames is None else table.frames
    ids, names = (column or [""] * len(frames) for column in (table.ids, table.names))
    firsts: dict[str | int, int] = {}
    for row in np.argsort(frames, kind="stable").tolist():
        if start <= frames[row] <= (np.inf if end is None else end):
            firsts.setdefault(ids[row] or row, row)
    if not (rows := list(firsts.values())):
        raise FileError(path, "has no box between --start and --end")
    _check_rows(path, table, np.array(rows), shape)
    return [
        Target(names[row] or (ids[row] and f"id {ids[row]}"), table.boxes[row].tolist(), int(frames[row]))
        for row in rows
    ]


def _is_one_track(boxes: np.ndarray) -> bool:
    """Whether most boxes lie on the one before, as in the ground truth of OTB or LaSOT."""
    is_near = (abs(np.diff(boxes, axis=0)) < _TRACK_STEP * np.tile(boxes[1:, 2:], 2)).all(axis=1)
    return len(boxes) >= _MIN_TRACK_LENGTH and is_near.mean() > 0.5


def _read_table(path: Path) -> "BoxTable":
    from gpushift.io.table.boxes import read_boxes  # Arrow is slow to import.

    return read_boxes(path)


def _check_rows(
    path: Path,
    table: "BoxTable",
    rows: np.ndarray,
    shape: tuple[int, ...],
    confidences: np.ndarray | None = None,
) -> None:
    boxes, (height, width) = table.boxes[rows], shape[:2]
    if bad := find_bad_box(boxes, height, width, confidences) or find_wrong_layout(boxes, height, width):
        raise FileError(path, f"the box in {table.describe_row(rows[bad[0]])}, {bad[1]}")
