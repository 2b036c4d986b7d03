import numpy as np

from gpushift.backend.arrays import cast, empty, namespace, working_float
from gpushift.backend.libraries import Array

_PIXELS_AT_ONCE = 1 << 20


def bins_of(pixels: Array, low: Array, scale: Array, bins: int) -> Array:
    """Each pixel's place in the histogram, or the place after its end if a value is out of range or NaN."""
    xp = namespace(pixels)
    with np.errstate(all="ignore"):
        levels = (cast(pixels, working_float(pixels)) - low) * scale
    inside = (levels >= 0) & (levels <= bins)
    levels = cast(xp.clip(xp.where(inside, levels, 0.0), None, bins - 1.0), xp.int64)
    index = sum(levels[:, channel] * bins**channel for channel in range(pixels.shape[1]))
    return xp.where(xp.all(inside, axis=1), index, bins ** pixels.shape[1])


def back_project(pixels: Array, low: Array, scale: Array, bins: int, table: Array) -> Array:
    """The float32 `table` at `bins_of` the (n, channels) pixels. `low` and `scale` have a value a channel."""
    xp, count = namespace(pixels), pixels.shape[0]
    out = empty((count,), xp.float32, pixels)
    for first in range(0, count, _PIXELS_AT_ONCE):
        rows = slice(first, min(first + _PIXELS_AT_ONCE, count))
        out[rows] = xp.take(table, bins_of(pixels[rows, :], low, scale, bins))
    return out
