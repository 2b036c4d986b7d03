"""Windows are int64 rows of x, y, width and height inside the map. Only finite weights above 0 count."""

import math

import numpy as np

from gpushift.backend.arrays import cast, is_floating, move_like, namespace, to_host
from gpushift.backend.libraries import Array


def climb(weights: Array, windows: Array, most_steps: int, least_square: int) -> Array:
    """Move each window to its centroid, until a step's squared length is below `least_square`."""
    (rows, columns), moved = weights.shape, to_host(windows).copy()  # synchronize
    powers = _powers(weights, moved)
    for row, (x, y, width, height) in enumerate(moved.tolist()):
        along = powers[:, :height], powers[:, :width].T
        for _ in range(most_steps):
            total, across, down, *_ = _sums(weights[y : y + height, x : x + width], *along)
            if not total:
                break
            dx = min(max(round(across / total - width / 2), -x), columns - width - x)
            dy = min(max(round(down / total - height / 2), -y), rows - height - y)
            x, y = x + dx, y + dy
            if dx * dx + dy * dy < least_square:
                break
        moved[row, :2] = x, y
    return move_like(moved, windows)


def moments(weights: Array, windows: Array) -> Array:
    """(n, 6): the weighted sums of 1, x, y, xx, xy and yy, counted from each window's corner."""
    on_host = to_host(windows)  # synchronize
    powers = _powers(weights, on_host)
    sums = [
        _sums(weights[y : y + height, x : x + width], powers[:, :height], powers[:, :width].T)
        for x, y, width, height in on_host.tolist()
    ]
    return move_like(np.reshape(sums, (-1, 6)), windows)


def _powers(weights: Array, windows: np.ndarray) -> Array:
    """Rows of 1, i and i squared, as long as any window's side."""
    return move_like(np.arange(windows[:, 2:].max(initial=0), dtype=float) ** np.arange(3)[:, None], weights)


def _sums(patch: Array, down: Array, across: Array) -> tuple[float, ...]:
    xp, values = namespace(patch), cast(patch, down.dtype)
    if is_floating(patch):
        values = xp.clip(values, 0.0, None)
    with np.errstate(invalid="ignore"):
        (total, x, xx), (y, xy, _), (yy, _, _) = to_host(down @ values @ across).tolist()  # synchronize
    if math.isfinite(total) or xp.all(finite := xp.isfinite(values)):
        return total, x, y, xx, xy, yy
    return _sums(xp.where(finite, values, 0.0), down, across)
