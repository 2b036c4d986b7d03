"""What a tracker accepts as frames, boxes, detections and ids."""

import math
from collections.abc import Set
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpushift.backend.arrays import as_numpy_view, cast, contiguous, detach, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, image_layout
from gpushift.core.values import as_array, get_mask, is_sequence
from gpushift.tracking.columns import find_box_columns

MAX_TARGETS = 20_000  # Their models then take about 1.9 GB.
_MAX_BOX = 16  # In frames' widths or heights. A larger box is a mistake, and its corners lose digits.
_OVERHANG = 1.1  # In the same unit: how far a detector's corners may reach.
_MIN_SHOWN = 1 / 3  # Of a box's area. Even a detector that guesses the hidden part sees more.


def as_image(image: Array, name: str) -> Array:
    return as_numpy_view(detach(as_array(image, name)))


def as_pixels(frame: Array, channel_axis: ChannelAxis) -> Array:
    """One image as a (height, width, 1 or 3) view. An alpha channel is left out."""
    axis = _find_channel_axis(tuple(frame.shape), channel_axis)
    if axis is None:
        return frame[..., None]
    pixels = frame if axis == 2 else namespace(frame).permute_dims(frame, (1 - axis, 2, axis))
    return pixels if pixels.shape[2] % 2 else pixels[..., :-1]


@lru_cache(maxsize=16)  # A video asks the same of every frame.
def _find_channel_axis(shape: tuple[int, ...], channel_axis: ChannelAxis) -> int | None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"frame must be one grey or colour image, not an array of shape {shape}")
    if len(shape) == 2:
        return None
    unclear = channel_axis == "auto" and min(shape[0], shape[2]) > 4
    axis = None if unclear else image_layout(shape, 2, channel_axis).channel_axis
    if axis is None or shape[axis] > 4:
        raise ValueError(f"frame must be one image with 1 to 4 channels, not an array of shape {shape}")
    return axis


def _as_rows(value: Any, name: str, has_confidences: bool) -> Array:
    """An array on its device, with NaN where it is masked. A data frame's names choose its columns."""
    names = list(getattr(value, "columns", ()))
    if columns := find_box_columns(names):
        chosen = list(columns.values())[:4]
        if has_confidences and "confidence" in columns:
            chosen.append(columns["confidence"])
        elif has_confidences and len(names) == 5:  # A fifth of no known meaning counts as in an array.
            chosen += set(range(5)) - set(columns.values())
        value = value[[names[column] for column in chosen]]
    try:
        rows = as_image(value, name)
    except TypeError:
        _check_each_row(np.asarray(value) if names else value, name)
        raise
    if "right" in columns:
        rows = rows.astype(np.float64)
        rows[:, 2:4] -= rows[:, :2]
    return rows if (mask := get_mask(value)) is None else np.where(mask, np.nan, rows)


def _check_each_row(rows: Any, name: str) -> None:
    """Name the row that keeps these from being an array."""
    sizes = []
    for index, row in enumerate(rows if is_sequence(rows) else ()):
        try:
            sizes.append(math.prod(as_array(row, name).shape))
        except TypeError:
            raise ValueError(f"row {index} of {name}, {row!r}, must hold only numbers") from None
        if sizes[-1] != sizes[0]:
            raise ValueError(f"row {index} of {name} has {sizes[-1]} numbers, but row 0 has {sizes[0]}")


def as_boxes(boxes: ArrayLike, height: int, width: int) -> np.ndarray:
    """Rows of x, y, width and height on the host, each reaching into the frame."""
    rows = to_host(_as_rows(boxes, "boxes", False)).astype(np.float64, order="C")  # synchronize
    if rows.shape in ((0,), (4,)):
        rows = rows.reshape(-1, 4)
    if rows.ndim != 2 or rows.shape[1] != 4:
        raise ValueError(f"boxes must have shape (n, 4), as x, y, width, height, not {rows.shape}")
    if bad := find_bad_box(rows, height, width):
        raise ValueError(f"box {bad[0]}, {bad[1]}")
    return rows


def as_detections(detections: ArrayLike) -> Array:
    """(m, 5) float32 on their device, of which only the shape is checked."""
    rows = _as_rows(detections, "detections", True)
    xp, shape = namespace(rows), tuple(rows.shape)
    if 0 in shape:
        rows = xp.reshape(rows, (0, 5))
    elif shape in ((4,), (5,)):
        rows = xp.reshape(rows, (1, -1))
    elif len(shape) != 2 or shape[1] not in (4, 5):
        raise ValueError(
            f"detections must have shape (m, 5), as x, y, width, height, confidence, or (m, 4), not {shape}"
        )
    if rows.shape[0] > MAX_TARGETS:
        raise ValueError(f"a frame may have at most {MAX_TARGETS:,} detections, not {rows.shape[0]:,}")
    with np.errstate(over="ignore"):
        rows = cast(rows, xp.float32)
    return contiguous(rows if rows.shape[1] == 5 else xp.concat([rows, xp.ones_like(rows[:, :1])], axis=1))


def check_detections(rows: np.ndarray, height: int, width: int) -> None:
    boxes = rows[:, :4]
    if bad := find_bad_box(boxes, height, width, rows[:, 4]) or find_wrong_layout(boxes, height, width):
        raise ValueError(f"detection {bad[0]}, {bad[1]}")


def find_bad_box(
    rows: np.ndarray, height: int, width: int, confidences: np.ndarray | None = None
) -> tuple[int, str] | None:
    """The first row that cannot be tracked in a frame of this size, and its numbers and fault in words."""
    max_width, max_height = _MAX_BOX * width, _MAX_BOX * height
    for row, (x, y, wide, tall) in enumerate(rows.tolist()):  # For a few boxes, ten times as fast as arrays.
        if not (
            0 < wide <= max_width and 0 < tall <= max_height and -wide < x < width and -tall < y < height
        ):
            frame = f"the {width}x{height} frame"
            faults = {
                "is not finite": not np.isfinite(rows[row]).all(),
                "has no area: give x, y, width, height": min(wide, tall) <= 0,
                f"is over {_MAX_BOX} times {frame}": wide > max_width or tall > max_height,
            }
            fault = next(filter(faults.get, faults), f"lies outside {frame}")
            return row, f"{_format_box(rows[row])}, {fault}"
        if confidences is not None and not 0 <= confidences[row] <= 1:
            exact = str(confidences[row]).removesuffix(".0")
            return row, f"with confidence {exact}, needs one from 0 to 1"
    return None


def find_wrong_layout(rows: np.ndarray, height: int, width: int) -> tuple[int, str] | None:
    """As `find_bad_box`, for a row that shows all of them to be corners, or fractions of the frame."""
    boxes, advice = rows.tolist(), "give x, y, width, height in pixels"
    if boxes and all(max(box) <= 1 and min(box[2:]) < 1 for box in boxes):
        return 0, f"{_format_box(rows[0])}, seems to be in fractions of the frame: {advice}"
    if all(x < right <= _OVERHANG * width and y < low <= _OVERHANG * height for x, y, right, low in boxes):
        for row, (x, y, wide, tall) in enumerate(boxes):
            if min(wide, width - x) * min(tall, height - y) < _MIN_SHOWN * wide * tall:
                return row, f"{_format_box(rows[row])}, seems to be two corners: {advice}"
    return None


def _format_box(box: np.ndarray) -> str:
    return f"({', '.join(f'{value:g}' for value in box)})"


def check_target_count(count: int) -> None:
    if count > MAX_TARGETS:
        raise ValueError(f"a tracker holds at most {MAX_TARGETS:,} targets, not {count:,}")


def find_rows(ids: ArrayLike | Set[int], known: np.ndarray) -> np.ndarray:
    """Where each id stands among the known ones, which are in rising order."""
    listed = sorted(ids) if isinstance(ids, Set) else ids
    wanted = to_host(as_array(listed, "ids")).reshape(-1)  # synchronize
    if wanted.dtype == np.bool_:
        raise TypeError("ids must be numbers, not a mask: pass tracks.ids[mask]")
    if (unknown := wanted[~np.isin(wanted, known)]).size:
        raise ValueError(f"no target has id {unknown[0]}")
    return np.searchsorted(known, wanted)
