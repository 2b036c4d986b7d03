"""Mean shift and CamShift on a probability map, by OpenCV's rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, moved_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array
from gpushift.inputs.values import as_array, as_number, as_whole
from gpushift.ops import windows as ops
from gpushift.tracking.inputs import as_boxes, as_image

_MARGIN = 10  # CamShift measures this many pixels beyond the window, so that it can grow.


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
    return _like_boxes(_climbed(_as_map(original), boxes, max_iter, tolerance), boxes, original)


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
    weights = _as_map(original)
    fitted = _fitted(weights, to_host(_climbed(weights, boxes, max_iter, tolerance)))  # synchronize
    return CamShiftResult(*(_like_boxes(rows, boxes, original) for rows in fitted))


def ellipse(xx: Array, xy: Array, yy: Array) -> tuple[Array, Array, Array]:
    """The short side, long side and angle of the filled ellipse that has these central moments."""
    xp = namespace(xx)
    mean, spread = (xx + yy) / 2, xp.hypot((xx - yy) / 2, xy)
    short, long = (4 * xp.sqrt(xp.abs(mean + sign * spread)) for sign in (-1, 1))
    return short, long, (90 + xp.atan2(2 * xy, xx - yy) * (90 / math.pi)) % 180


def _like_boxes(rows: Array, boxes: Any, like: Array) -> Array:
    return moved_like(rows[0, :] if tuple(as_array(boxes, "boxes").shape) == (4,) else rows, like)


def _as_map(probability: Array) -> Array:
    weights = as_image(probability, "probability")
    if weights.ndim != 2:
        raise ValueError(f"probability must be a 2-D map, not an array of shape {tuple(weights.shape)}")
    return weights if dtype_name(weights) == "uint8" else cast(weights, working_float(weights))


def _climbed(weights: Array, boxes: Any, max_iter: int, tolerance: float) -> Array:
    most_steps = as_whole(max_iter, "max_iter", 1, 100_000)
    least_square = max(round(as_number(tolerance, "tolerance", 0, 1e9) ** 2), 1)
    rows, size = np.rint(as_boxes(boxes, *weights.shape)).astype(np.int64), np.array(weights.shape[::-1])
    corners = np.minimum(np.maximum(rows[:, :2], 0), size - 1)
    sides = np.maximum(np.minimum(rows[:, :2] + rows[:, 2:], size) - corners, 1)
    return ops.climb(weights, moved_like(_joined(corners, sides), weights), most_steps, least_square)


def _fitted(weights: Array, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The windows that fit the weights in and around these, and their oriented boxes."""
    size, corners = np.array(weights.shape[::-1]), np.maximum(windows[:, :2] - _MARGIN, 0)
    grown = _joined(corners, np.minimum(windows[:, 2:] + 2 * _MARGIN, size - corners))
    sums = to_host(ops.moments(weights, moved_like(grown, weights)))  # synchronize
    weighed = sums[:, :1] > 0
    means = sums / np.where(weighed, sums[:, :1], 1)
    _, x, y, xx, xy, yy = means.T
    shapes = np.array(ellipse(xx - x * x, xy - x * y, yy - y * y)).T * weighed
    slant = np.abs(np.sin(np.radians(shapes[:, 2:] + (0, 90))))
    reach = np.maximum(shapes[:, 1:2] * slant, shapes[:, :1] * slant[:, ::-1])
    centres = np.rint(corners + means[:, 1:3])
    sides = np.minimum(np.rint(reach) + 2, 2 * (size - centres))
    corners = np.maximum(centres - sides // 2, 0)
    windows = np.where(weighed, _joined(corners, np.minimum(sides, size - corners)), windows)
    return windows.astype(np.int64), _joined(windows[:, :2] + windows[:, 2:] / 2, shapes).astype(np.float32)


def _joined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.concatenate([left, right], axis=1)
