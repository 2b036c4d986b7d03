"""Mean shift and CamShift on a probability map, by OpenCV's rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, moved_like, namespace, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.inputs.values import as_array, as_number, as_whole
from gpushift.tracking.inputs import as_boxes, as_image

_MARGIN = 10  # CamShift measures this many pixels beyond the window, so that it can grow.

Window = tuple[int, int, int, int]


class CamShiftResult(NamedTuple):
    """For one box, a row each; for several, (n, 4) and (n, 5).

    Attributes
    ----------
    boxes
        x, y, width and height of the window to start the next frame from.
    oriented
        Centre x and y, the short side, the long side, and the long side's angle in degrees, clockwise
        from upright, from 0 to 180. That is the order and meaning of OpenCV's ``RotatedRect``.
    """

    boxes: Array
    oriented: Array


def shift_boxes(probability: Array, boxes: Any, *, max_iter: int = 100, tolerance: float = 1.0) -> Array:
    """Move boxes uphill on a map by mean shift, as ``cv2.meanShift`` does.

    Parameters
    ----------
    probability
        A 2-D map of weights in any unit. NaN, infinite and negative values count as 0.
    boxes
        x, y, width and height, or (n, 4) of them. They are rounded to whole pixels and cut to the map.
    max_iter, tolerance
        A box stops after this many steps, or at a step of fewer pixels than `tolerance`.

    Returns
    -------
    array
        The moved boxes, as int64 in the shape of `boxes`. One that covers no weight stays.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> weights = np.zeros((50, 80))
    >>> weights[20:31, 40:51] = 1
    >>> gs.shift_boxes(weights, [32, 14, 12, 12])
    array([38, 18, 12, 12])
    """
    original = as_array(probability, "probability")
    windows = _climbed(as_image(original, "probability"), boxes, max_iter, tolerance)
    return _like_boxes(np.array(windows, np.int64).reshape(-1, 4), boxes, original)


def cam_shift(
    probability: Array, boxes: Any, *, max_iter: int = 100, tolerance: float = 1.0
) -> CamShiftResult:
    """`shift_boxes`, then fit each box's size and angle to the weights, as ``cv2.CamShift`` does.

    The parameters are those of `shift_boxes`. A box that covers no weight stays, and its oriented box has
    no size.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> weights = np.zeros((50, 80))
    >>> weights[20:29, 30:59] = 1
    >>> gs.cam_shift(weights, [32, 14, 20, 20]).oriented.round()
    array([44., 24., 10., 33., 90.], dtype=float32)
    """
    original = as_array(probability, "probability")
    weights = as_image(original, "probability")
    fits = [_fitted(weights, window) for window in _climbed(weights, boxes, max_iter, tolerance)]
    windows = np.array([window for window, _ in fits], np.int64).reshape(-1, 4)
    shapes = np.array([shape for _, shape in fits]).reshape(-1, 3)
    oriented = np.column_stack([windows[:, :2] + windows[:, 2:] / 2, shapes]).astype(np.float32)
    return CamShiftResult(*(_like_boxes(rows, boxes, original) for rows in (windows, oriented)))


def ellipse(xx: Array, xy: Array, yy: Array) -> tuple[Array, Array, Array]:
    """The short side, long side and angle of the filled ellipse that has these central moments."""
    xp = namespace(xx)
    mean, spread = (xx + yy) / 2, xp.hypot((xx - yy) / 2, xy)
    short, long = (4 * xp.sqrt(xp.abs(mean + sign * spread)) for sign in (-1, 1))
    return short, long, (90 + xp.atan2(2 * xy, xx - yy) * (90 / math.pi)) % 180


def _like_boxes(rows: np.ndarray, boxes: Any, like: Array) -> Array:
    return moved_like(rows[0] if tuple(as_array(boxes, "boxes").shape) == (4,) else rows, like)


def _moments(weights: Array, window: Window) -> np.ndarray:
    """The means of y**i * x**j at [i, j], counted from the window's corner. All 0 without any weight."""
    xp, (x, y, width, height), real = namespace(weights), window, widest_float(weights)
    patch = cast(weights[y : y + height, x : x + width], real)
    patch = xp.where((patch > 0) & (patch < math.inf), patch, 0.0)
    powers = moved_like(np.vander(np.arange(max(width, height), dtype=float), 3, increasing=True), patch)
    sums = to_host(powers[:height, :].T @ patch @ powers[:width, :]).astype(float)  # synchronize
    return sums / (sums[0, 0] or 1)


def _climbed(weights: Array, boxes: Any, max_iter: int, tolerance: float) -> list[Window]:
    if weights.ndim != 2:
        raise ValueError(f"probability must be a 2-D map, not an array of shape {tuple(weights.shape)}")
    max_iter, tolerance = (
        as_whole(max_iter, "max_iter", 1, 100_000),
        as_number(tolerance, "tolerance", 0, 1e9),
    )
    (rows, columns), least, windows = weights.shape, max(round(tolerance**2), 1), []
    for left, top, wide, tall in np.rint(as_boxes(boxes, *weights.shape)).astype(int).tolist():
        x, y = min(max(left, 0), columns - 1), min(max(top, 0), rows - 1)
        width, height = max(min(left + wide, columns) - x, 1), max(min(top + tall, rows) - y, 1)
        for _ in range(max_iter):
            means = _moments(weights, (x, y, width, height))
            if not means[0, 0]:
                break
            dx = min(max(round(means[0, 1] - width / 2), -x), columns - width - x)
            dy = min(max(round(means[1, 0] - height / 2), -y), rows - height - y)
            x, y = x + dx, y + dy
            if dx * dx + dy * dy < least:
                break
        windows.append((x, y, width, height))
    return windows


def _fitted(weights: Array, window: Window) -> tuple[Window, tuple[float, float, float]]:
    rows, columns = weights.shape
    left, top = max(window[0] - _MARGIN, 0), max(window[1] - _MARGIN, 0)
    wide, tall = min(window[2] + 2 * _MARGIN, columns - left), min(window[3] + 2 * _MARGIN, rows - top)
    means = _moments(weights, (left, top, wide, tall))
    if not means[0, 0]:
        return window, (0, 0, 0)
    x, y = means[0, 1], means[1, 0]
    short, long, angle = ellipse(means[0, 2] - x * x, means[1, 1] - x * y, means[2, 0] - y * y)
    sine, cosine = abs(math.sin(math.radians(angle))), abs(math.cos(math.radians(angle)))

    def side(centre: int, reach: float, length: int) -> tuple[int, int]:
        size = min(round(reach) + 2, 2 * (length - centre))
        first = max(centre - size // 2, 0)
        return first, min(size, length - first)

    left, width = side(round(left + x), max(long * sine, short * cosine), columns)
    top, height = side(round(top + y), max(long * cosine, short * sine), rows)
    return (left, top, width, height), (short, long, angle)
