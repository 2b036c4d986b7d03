"""Tables of boxes in a video's frames: MOTChallenge files, or any table whose header names the columns."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpushift.io.files import FileError, PathLike, list_names
from gpushift.io.table.read import open_source, read_table
from gpushift.io.table.source import Source
from gpushift.tracking.columns import BOX, find_box_columns, simplify_name

_MOT_CHALLENGE = ("frame", "id", *BOX, "confidence")
_MAX_FRAME = 2**53
_ADD_HEADER = "name the columns in a first line, such as frame,x,y,width,height,confidence"
_NO_ID = re.compile(r"[-−]1\b")  # MOTChallenge's -1, however it is written.
_OPTION_ADVICE = re.compile(r": [^:]*`\w+=.*")


class BoxTable(NamedTuple):
    """An entry for each row of the file. Fields that it lacks are None."""

    boxes: np.ndarray  # (n, 4) of x, y, width and height.
    frames: np.ndarray | None  # From 0.
    confidences: np.ndarray | None
    ids: list[str] | None  # Empty for a row that has none.
    names: list[str] | None
    unused_columns: list[str]  # Those of a header.
    describe_row: Callable[[int], str]  # As "line 7".


def read_boxes(path: PathLike) -> BoxTable:
    try:
        return _read_boxes(open_source(path))
    except FileError as error:  # This reader has none of `read_table`'s options.
        advice = f": {_ADD_HEADER}" * ("`header=0`" in error.args[1])
        raise FileError(path, _OPTION_ADVICE.sub(advice, error.args[1])) from error


def _read_boxes(source: Source) -> BoxTable:
    path, (columns, first_frame) = source.path, _find_columns(source)
    numeric = [field for field in columns if field not in ("id", "name") or not source.names]
    table = read_table(path, [columns[field] + 1 for field in numeric], keep_cells=True)
    if (missing := table.left_out_rows.get("missing value", np.empty(0))).size:
        raise FileError(path, f"{source.unit} {missing[0]} lacks a number, or has one that is not finite")
    rows, values = np.flatnonzero(table.complete), dict(zip(numeric, table.values.T, strict=True))

    def describe_row(index: int) -> str:
        source.read([columns["x"]], [])  # It finds the lines as it reads, which only an error needs.
        return source.describe_row(rows[index])

    def get_text(field: str) -> list[str] | None:
        if field not in columns or table.cells is None:
            return None
        cells = table.cells[columns[field]][1].take(rows).to_pylist()
        return ["" if cell is None else str(cell).strip().removesuffix(".0") for cell in cells]

    if "id" in values and (wrong := values["id"] % 1 != 0).any():
        place = f"{values['id'][wrong][0]:g} in {describe_row(wrong.argmax())}"
        raise FileError(path, f"{place} is no id, so this is no MOTChallenge file: {_ADD_HEADER}")
    if "right" in values:
        values |= {"width": values["right"] - values["x"], "height": values["bottom"] - values["y"]}
    if (frames := values.get("frame")) is not None:
        if (wrong := (frames % 1 != 0) | (frames < first_frame) | (frames > _MAX_FRAME)).any():
            place = f"frame {frames[wrong][0]:g} in {describe_row(wrong.argmax())}"
            raise FileError(path, f"{place} is not a whole number from {first_frame}")
        frames = frames.astype(np.int64) - first_frame
    confidences = values.get("confidence")
    if confidences is not None and (confidences == -1).all():  # MOTChallenge's mark for an unused column.
        confidences = None
    boxes = np.column_stack([values[field] for field in BOX])
    ids = ["" if _NO_ID.match(key) else key for key in get_text("id") or ()] or None
    unused = [name for place, name in enumerate(source.names or ()) if name and place not in columns.values()]
    return BoxTable(boxes, frames, confidences, ids, get_text("name"), unused, describe_row)


def _find_columns(source: Source) -> tuple[dict[str, int], int]:
    """Each field's column, and the number that the file gives to a video's first frame."""
    if not source.names:
        width = source.width
        if width == len(BOX) + 1:  # Its lines may end with a separator.
            last = source.read([width - 1], [])[width - 1]
            width -= last.null_count == len(last)
        if width != len(BOX) and width < len(_MOT_CHALLENGE):
            raise FileError(source.path, f"has {width} columns, so it is no MOTChallenge file: {_ADD_HEADER}")
        fields = BOX if width == len(BOX) else _MOT_CHALLENGE
        return {field: column for column, field in enumerate(fields)}, 1
    if not (columns := find_box_columns(source.names)):
        wanted = "x, y, width and height, or x1, y1, x2 and y2"
        raise FileError(source.path, f"needs the columns {wanted}, but has {list_names(source.names)}")
    return columns, int(simplify_name(source.names[columns["x"]]) == "bbleft")
