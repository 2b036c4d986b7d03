"""Windows are int64 rows of x, y, width and height inside the map. Only finite weights above 0 count."""

import math

import numpy as np

from gpushift.backend.arrays import cast, moved_like, namespace, to_host, widest_float
from gpushift.backend.libraries import Array


def climb(weights: Array, windows: Array, most_steps: int, least_square: int) -> Array:
    """Move each window to its centroid, until a step's squared length is below `least_square`."""
    (rows, columns), moved = weights.shape, to_host(windows).copy()  # synchronize
    for row, (x, y, width, height) in enumerate(moved.tolist()):
        for _ in range(most_steps):
            total, across, down, *_ = _sums(weights, x, y, width, height)
            if not total:
                break
            dx = min(max(round(across / total - width / 2), -x), columns - width - x)
            dy = min(max(round(down / total - height / 2), -y), rows - height - y)
            x, y = x + dx, y + dy
            if dx * dx + dy * dy < least_square:
                break
        moved[row, :2] = x, y
    return moved_like(moved, windows)


def moments(weights: Array, windows: Array) -> Array:
    """(n, 6): the weighted sums of 1, x, y, xx, xy and yy, counted from each window's corner."""
    sums = [_sums(weights, *window) for window in to_host(windows).tolist()]  # synchronize
    return moved_like(np.reshape(sums, (-1, 6)), windows)


def _sums(weights: Array, x: int, y: int, width: int, height: int) -> list[float]:
    xp, patch = namespace(weights), cast(weights[y : y + height, x : x + width], widest_float(weights))
    patch = xp.where((patch > 0) & (patch < math.inf), patch, 0.0)
    powers = moved_like(np.vander(np.arange(max(width, height), dtype=float), 3, increasing=True), patch)
    sums = to_host(powers[:height, :].T @ patch @ powers[:width, :])  # synchronize
    return sums[[0, 0, 1, 0, 1, 2], [0, 1, 0, 2, 1, 0]].tolist()
