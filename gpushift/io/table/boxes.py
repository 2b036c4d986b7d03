"""Tables of boxes in a video's frames: MOTChallenge files, or any table whose header names the columns."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpushift.io.files import FileError, PathLike, list_names
from gpushift.io.table.read import open_source, read_table
from gpushift.io.table.source import Source

# Each field's usual names, in lower case and with only letters and digits. The first that is there counts.
_NAMES = {
    "x": ("x", "left", "bbleft", "x1", "xmin"),
    "y": ("y", "top", "bbtop", "y1", "ymin"),
    "width": ("width", "w", "bbwidth"),
    "height": ("height", "h", "bbheight"),
    "right": ("x2", "xmax", "right"),
    "bottom": ("y2", "ymax", "bottom"),
    "frame": ("frame", "frameid", "frameindex", "framenumber"),
    "confidence": ("confidence", "conf", "score"),
    "id": ("id", "trackid", "trackerid"),
    "name": ("name", "classname", "label", "class"),
}
_BOX = ("x", "y", "width", "height")
_MOT_CHALLENGE = ("frame", "id", *_BOX, "confidence")
_MAX_FRAME = 2**53


class BoxTable(NamedTuple):
    """An entry for each row of the file. Fields that it lacks are None."""

    boxes: np.ndarray  # (n, 4) of x, y, width and height.
    frames: np.ndarray | None  # From 0.
    confidences: np.ndarray | None
    ids: list[str] | None
    names: list[str] | None
    describe_row: Callable[[int], str]  # As "line 7".


def read_boxes(path: PathLike) -> BoxTable:
    source = open_source(path)
    columns, first_frame = _find_columns(source)
    numeric = [field for field in columns if field not in ("id", "name")]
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
        return ["" if cell is None else str(cell).strip() for cell in cells]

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
    boxes = np.column_stack([values[field] for field in _BOX])
    return BoxTable(boxes, frames, confidences, get_text("id"), get_text("name"), describe_row)


def _find_columns(source: Source) -> tuple[dict[str, int], int]:
    """Each field's column, and the number that the file gives to a video's first frame."""
    if not source.names:
        if source.width != len(_BOX) and source.width < len(_MOT_CHALLENGE):
            raise FileError(
                source.path,
                f"has {source.width} columns, so it is no MOTChallenge file: name them in a first line, "
                "such as frame,x,y,width,height,confidence",
            )
        fields = _BOX if source.width == len(_BOX) else _MOT_CHALLENGE
        return {field: column for column, field in enumerate(fields)}, 1
    names = [re.sub(r"[\W_]", "", name.casefold()) for name in source.names]
    found = {field: [names.index(name) for name in usual if name in names] for field, usual in _NAMES.items()}
    # Beside corners, a width and a height are often the image's.
    unused = ("width", "height") if found["right"] and found["bottom"] else ("right", "bottom")
    columns = {field: places[0] for field, places in found.items() if places and field not in unused}
    if lacking := [field for field in _BOX if field not in columns and field not in unused]:
        raise FileError(
            source.path, f"has no column {lacking[0]!r}: its columns are {list_names(source.names)}"
        )
    return columns, int("bbleft" in names)
