"""CamShift's sums in Numba, over strips of columns."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cam_shift import geometry

_NANOSECONDS_PER_WINDOW = 2_000
_LANES = 16
_BAND = 56  # Rows over which float32 adds up bytes exactly.
_PLACES = np.arange(_LANES, dtype=np.float64)

register_jitable(geometry.fit_ellipse)
clip_windows, pad_windows, fit_windows = (
    jit(geometry.clip_windows),
    jit(geometry.pad_windows),
    jit(geometry.fit_windows),
)


def shift_windows(weights: np.ndarray, windows: np.ndarray, max_iter: int, min_sq_step: int) -> np.ndarray:
    rows, moved, size = _with_contiguous_rows(weights), windows.copy(), weights.shape[::-1]
    parallel(
        lambda first, stop: _shift_windows(rows, size, moved[first:stop], max_iter, min_sq_step),
        len(moved),
        len(moved) * _NANOSECONDS_PER_WINDOW,
        pieces_per_worker=4,
    )
    return moved


def sum_moments(weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    rows, sums = _with_contiguous_rows(weights), np.empty((len(windows), 6))
    parallel(
        lambda first, stop: _sum_moments(rows, windows[first:stop], sums[first:stop]),
        len(windows),
        len(windows) * _NANOSECONDS_PER_WINDOW,
    )
    return sums


def _with_contiguous_rows(weights: np.ndarray) -> np.ndarray:
    """With rows that vectors can be loaded from. A crop of a larger map is not copied."""
    if weights.shape[1] < _LANES:
        weights = np.pad(weights, ((0, 0), (0, _LANES)))
    return weights if weights.strides[1] == weights.itemsize else np.ascontiguousarray(weights)


@inline
def _make_zero(weight: Any) -> Any:
    """Of the type that such weights are added up in."""
    if isinstance(weight, np.uint8):
        return np.float32(0)
    return np.float64(0)


@inline
def _sum_band(weights: np.ndarray, left: int, top: int, stop: int) -> tuple[Any, Any, Any]:
    """For each column of a strip, the weighted sums of 1, y and yy, with y counted from `top`."""
    y = _make_zero(weights[0, 0])
    plain = linear = square = simd.splat(y, _LANES)
    for row in range(top, stop):
        stored = simd.load(weights[np.uint64(row)], left, _LANES)
        # Times 0 turns inf into NaN, which loses to 0. For integers all this compiles to nothing.
        values = simd.convert(simd.maximum(stored + stored * 0, 0), type(y))
        plain, linear = plain + values, simd.multiply_add(values, y, linear)
        square, y = simd.multiply_add(values, y * y, square), y + np.float32(1)
    return simd.convert(plain, np.float64), simd.convert(linear, np.float64), simd.convert(square, np.float64)


@inline
def _sum_window(weights: np.ndarray, window: np.ndarray) -> tuple[float, ...]:
    """A strip of columns at a time, so that the lanes are added up once a strip and not once a row."""
    left, top, width, height = window[0], window[1], window[2], window[3]
    total = across = down = xx = xy = yy = 0.0
    for first in range(0, width, _LANES):
        start = min(left + first, weights.shape[1] - _LANES)
        plain = linear = square = simd.splat(0.0, _LANES)
        for y in range(0, height, _BAND):
            ones, ys, squares = _sum_band(weights, start, top + y, top + min(y + _BAND, height))
            plain, linear = plain + ones, linear + ys + y * ones
            square += squares + y * (2 * ys + y * ones)
        x = simd.load(_PLACES, 0, _LANES) + (start - left)
        own = (x >= first) & (x < width)
        plain, linear = simd.where(own, plain, 0), simd.where(own, linear, 0)
        total += simd.total(plain)
        across, down = across + simd.total(plain * x), down + simd.total(linear)
        xx, xy = xx + simd.total(plain * x * x), xy + simd.total(linear * x)
        yy += simd.total(simd.where(own, square, 0))
    return total, across, down, xx, xy, yy


@jit
def _shift_windows(
    weights: np.ndarray, size: tuple[int, int], windows: np.ndarray, max_iter: int, min_sq_step: int
) -> None:
    for window in windows:
        for _ in range(max_iter):
            sums, square = _sum_window(weights, window)[:3], 0
            if not sums[0]:
                break
            for axis in range(2):
                place, side = window[axis], window[2 + axis]
                step = round(sums[1 + axis] / sums[0] - side / 2)
                window[axis] = min(max(place + step, 0), size[axis] - side)
                square += (window[axis] - place) ** 2
            if square < min_sq_step:
                break


@jit
def _sum_moments(weights: np.ndarray, windows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(windows)):
        for column, value in enumerate(_sum_window(weights, windows[row])):
            out[row, column] = value
