"""OpenCV's arithmetic on the windows themselves, on the host. cpu.py compiles these same functions.

They take a box at a time: array code would spend longer on one box than it takes to shift it.
"""

import math
from typing import Any

import numpy as np

_MARGIN = 10  # CamShift measures this many pixels beyond the window, so that it can grow.


def fit_ellipse(xp: Any, xx: Any, xy: Any, yy: Any) -> tuple[Any, Any, Any]:
    """The short side, long side and angle of the filled ellipse that has these central moments.

    `xp` is `math` for numbers, or the namespace of arrays.
    """
    mean, spread = (xx + yy) / 2, xp.hypot((xx - yy) / 2, xy)
    angle = (90 + xp.atan2(2 * xy, xx - yy) * (90 / math.pi)) % 180
    return 4 * xp.sqrt(abs(mean - spread)), 4 * xp.sqrt(abs(mean + spread)), angle


def clip_windows(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The windows of float boxes on a map of this width and height."""
    windows = np.empty(boxes.shape, np.int64)
    for row in range(len(boxes)):
        for axis in range(2):
            start = round(boxes[row, axis])
            first, stop = min(max(start, 0), size[axis] - 1), start + round(boxes[row, 2 + axis])
            windows[row, axis], windows[row, 2 + axis] = first, max(min(stop, size[axis]) - first, 1)
    return windows


def pad_windows(windows: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The areas that CamShift measures."""
    areas = np.empty(windows.shape, np.int64)
    for row in range(len(windows)):
        for axis in range(2):
            areas[row, axis] = first = max(windows[row, axis] - _MARGIN, 0)
            areas[row, 2 + axis] = min(windows[row, 2 + axis] + 2 * _MARGIN, size[axis] - first)
    return areas


def fit_windows(
    windows: np.ndarray, areas: np.ndarray, sums: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Fit the windows, in place, to the `sum_moments` of their areas. Gives their oriented boxes."""
    oriented = np.zeros((len(windows), 5), np.float32)
    for row in range(len(windows)):
        total = sums[row, 0]
        if total > 0:
            x, y = sums[row, 1] / total, sums[row, 2] / total
            xx, xy, yy = sums[row, 3] / total, sums[row, 4] / total, sums[row, 5] / total
            short, long, angle = fit_ellipse(math, xx - x * x, xy - x * y, yy - y * y)
            oriented[row, 2], oriented[row, 3], oriented[row, 4] = short, long, angle
            slants = abs(math.sin(math.radians(angle))), abs(math.cos(math.radians(angle)))
            for axis in range(2):
                center = round(areas[row, axis] + (y if axis else x))
                reach = round(max(long * slants[axis], short * slants[1 - axis]))
                side = min(reach + 2, 2 * (size[axis] - center))
                windows[row, axis] = first = max(center - side // 2, 0)
                windows[row, 2 + axis] = min(side, size[axis] - first)
        for axis in range(2):
            oriented[row, axis] = windows[row, axis] + windows[row, 2 + axis] / 2
    return oriented
