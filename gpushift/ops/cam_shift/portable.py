"""Windows are int64 rows of x, y, width and height inside the map. Only finite weights above 0 count."""

import math

import numpy as np

from gpushift.backend.arrays import cast, is_floating, move_like, namespace, to_host
from gpushift.backend.libraries import Array


def shift_windows(weights: Array, windows: Array, max_iter: int, min_sq_step: int) -> Array:
    """Move each window to its centroid, until a step's squared length is below `min_sq_step`."""
    (rows, columns), moved = weights.shape, to_host(windows).copy()  # synchronize
    powers = _make_powers(weights, moved)
    for row, (x, y, width, height) in enumerate(moved.tolist()):
        along = powers[:, :height], powers[:, :width].T
        for _ in range(max_iter):
            total, across, down, *_ = _sum_window(weights[y : y + height, x : x + width], *along)
            if not total:
                break
            dx = min(max(round(across / total - width / 2), -x), columns - width - x)
            dy = min(max(round(down / total - height / 2), -y), rows - height - y)
            x, y = x + dx, y + dy
            if dx * dx + dy * dy < min_sq_step:
                break
        moved[row, :2] = x, y
    return move_like(moved, windows)


def sum_moments(weights: Array, windows: Array) -> Array:
    """(n, 6): the weighted sums of 1, x, y, xx, xy and yy, counted from each window's corner."""
    on_host = to_host(windows)  # synchronize
    powers = _make_powers(weights, on_host)
    sums = [
        _sum_window(weights[y : y + height, x : x + width], powers[:, :height], powers[:, :width].T)
        for x, y, width, height in on_host.tolist()
    ]
    return move_like(np.reshape(sums, (-1, 6)), windows)


def _make_powers(weights: Array, windows: np.ndarray) -> Array:
    """Rows of 1, i and i squared, as long as any window's side."""
    return move_like(np.arange(windows[:, 2:].max(initial=0), dtype=float) ** np.arange(3)[:, None], weights)


def _sum_window(patch: Array, down: Array, across: Array) -> tuple[float, ...]:
    xp, values = namespace(patch), cast(patch, down.dtype)
    if is_floating(patch):
        values = xp.clip(values, 0.0, None)
    with np.errstate(invalid="ignore"):
        (total, x, xx), (y, xy, _), (yy, _, _) = to_host(down @ values @ across).tolist()  # synchronize
    if math.isfinite(total) or xp.all(finite := xp.isfinite(values)):
        return total, x, y, xx, xy, yy
    return _sum_window(xp.where(finite, values, 0.0), down, across)
