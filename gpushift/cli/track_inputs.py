"""The targets and detections that `gpushift track` is given."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpushift.io.files import FileError
from gpushift.tracking.inputs import as_boxes, find_bad_box

if TYPE_CHECKING:
    from gpushift.io.table.boxes import BoxTable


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
        table = _read_table(path, shape, has_confidences=True)
        if table.frames is None:
            raise FileError(path, "has no column 'frame'")
        confidences = np.ones(len(table.boxes)) if table.confidences is None else table.confidences
        self.values, self.names = np.column_stack([table.boxes, confidences]), table.names
        self._order = np.argsort(table.frames, kind="stable")
        self.frames = table.frames[self._order]

    def find_rows(self, frame: int) -> np.ndarray:
        return self._order[slice(*np.searchsorted(self.frames, [frame, frame + 1]))]


def list_targets(request: Request, shape: tuple[int, ...]) -> list[Target]:
    """Those of --box and of --boxes, checked against a frame's shape, in the order in which they come in."""
    as_boxes([target.box for target in request.targets], *shape[:2])
    targets = list(request.targets)
    if request.boxes is not None:
        table = _read_table(request.boxes, shape, has_confidences=False)
        frames = np.full(len(table.boxes), request.start) if table.frames is None else table.frames
        firsts: dict[str | int, Target] = {}
        for row in np.argsort(frames, kind="stable").tolist():
            if request.start <= frames[row] <= (np.inf if request.end is None else request.end):
                key = table.ids[row] if table.ids and table.ids[row] not in ("", "-1", "-1.0") else row
                name = table.names[row] if table.names else ""
                firsts.setdefault(key, Target(name, table.boxes[row].tolist(), int(frames[row])))
        if not firsts:
            raise FileError(request.boxes, "has no box between --start and --end")
        targets += firsts.values()
    return sorted(targets, key=lambda target: target.first_frame)


def _read_table(path: Path, shape: tuple[int, ...], has_confidences: bool) -> "BoxTable":
    from gpushift.io.table.boxes import read_boxes  # Arrow is slow to import.

    table = read_boxes(path)
    confidences = table.confidences if has_confidences else None
    if bad := find_bad_box(table.boxes, shape[0], shape[1], confidences):
        raise FileError(path, f"the box in {table.describe_row(bad[0])}, {bad[1]}")
    return table
