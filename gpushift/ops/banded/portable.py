"""A banded matrix in array code: dense tiles of it times the array, or gathered windows in 1-D."""

import math

import numpy as np

from gpushift.backend.arrays import arange, cast, move_like, namespace, zeros
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array

_TILE_ROWS = 128  # Of the matrix. More would multiply mostly zeros.
_MAX_GATHERED_VALUES = 1 << 20


def apply_band(array: Array, axis: int, starts: np.ndarray, taps: Array) -> Array:
    """out[i] = Σₖ taps[i, k] · array[starts[i] + k] along an axis, with 0 beyond the array's ends.

    `array` has the device's widest float, or on CUDA float32 with an axis under 2^24. `starts` is on the
    host and never decreases. `taps` is on the host unless it carries a gradient, and has one row for each
    output or one for all.
    """
    xp, length, width = namespace(array), array.shape[axis], taps.shape[1]
    lines = xp.reshape(array, (math.prod(array.shape[:axis]), length, -1))
    taps, first = cast(move_like(taps, array), array.dtype), move_like(starts, array)
    taps = xp.broadcast_to(taps, (len(starts), width))
    tile, parts = _TILE_ROWS if array.ndim > 1 else max(1, _MAX_GATHERED_VALUES // width), []
    for rows in iter_slices(len(starts), tile):
        low, high = max(int(starts[rows.start]), 0), min(int(starts[rows][-1]) + width, length)
        if low >= high:
            parts.append(zeros((lines.shape[0], rows.stop - rows.start, lines.shape[2]), array.dtype, array))
        elif array.ndim == 1:
            windows = _take_or_zero(array[None, :], first[rows, None] + arange(width, array))
            parts.append(xp.sum(windows * taps[rows, :], axis=1)[None, :, None])
        else:
            matrix = _take_or_zero(taps[rows, :], arange(high - low, array) + low - first[rows, None])
            part = lines[:, low:high, :]
            parts.append((part[:, :, 0] @ matrix.T)[:, :, None] if part.shape[2] == 1 else matrix @ part)
    return xp.reshape(xp.concat(parts, axis=1), (*array.shape[:axis], len(starts), *array.shape[axis + 1 :]))


def _take_or_zero(table: Array, columns: Array) -> Array:
    """table[i, columns[i, j]], or 0 where there is no such column. One row may serve all."""
    xp, (rows, width) = namespace(table), table.shape
    index = xp.clip(columns, 0, width - 1) + arange(rows, table)[:, None] * width
    found = xp.reshape(xp.take(xp.reshape(table, (-1,)), xp.reshape(index, (-1,))), columns.shape)
    return xp.where((columns >= 0) & (columns < width), found, xp.zeros_like(found))
