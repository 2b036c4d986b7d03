"""Ranklets of 8-bit keys from sliding histograms, at a cost that does not depend on the size.

The score of a level is its sum of signs against the window's pixels. A quadrant's histogram times the
scores is the quadrant's sum of signs against the window, and two of those make a ranklet. Columns keep
their own histograms and scores as they move down, and the window's move along by adding columns.
"""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import empty_aligned, inline, jit

LEVELS = 256
LANES, SUM_LANES = 16, 8  # One AVX2 vector of int16 counts, and one of their products added in pairs.
# A column holds the histograms of its top and bottom halves, and its scores. These are their offsets.
TOP, BOTTOM, SCORES, COLUMN_LENGTH = range(0, 4 * LEVELS, LEVELS)
# The window holds the histograms of three quadrants, and its scores. The four quadrants' sums add to 0.
A, B, C, WINDOW_SCORES = range(0, 4 * LEVELS, LEVELS)
_even, _odd = simd.shuffler(range(0, LANES, 2)), simd.shuffler(range(1, LANES, 2))


class SlidingHistograms:
    """One thread's scratch memory, in the narrowest types that hold sums of 4h² and 4h⁴ signs."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        count, product = ("i2", "i4") if 4 * half**2 < 2**15 else ("i4", "i8")
        self.signs = np.sign(np.arange(-LEVELS, LEVELS)).astype(count)
        self.counts = empty_aligned((stride + 1) * COLUMN_LENGTH, count)
        self.window = empty_aligned(4 * LEVELS, count)
        self.sums = np.zeros(1, product)

    @staticmethod
    def estimate_nanoseconds(half: int, key_bytes: int) -> float:
        return 70 if key_bytes == 1 else math.inf

    @staticmethod
    def choose_tile_shape(half: int) -> tuple[int, int]:
        # The halo is then an eighth of the rows. The histograms of 160 columns fit in the L2 cache.
        return 16 * half, max(160, 8 * half)

    def __call__(self, *tile: Any) -> None:
        self.counts.fill(0)
        _compute_tile(*tile, self.half, self.stride, self.signs, self.counts, self.window, self.sums)


@jit
def _compute_tile(
    keys: Any,
    origin: int,
    targets: Any,
    left: int,
    width: int,
    out: Any,
    half: int,
    stride: int,
    signs: Any,
    counts: Any,
    window: Any,
    sums: Any,
) -> None:
    size, n_pairs = 2 * half, np.float32(4 * half**4)
    empty = stride * COLUMN_LENGTH  # A column of zeros, for those left of the tile.
    for row in range(len(targets) + size - 1):
        target = targets[row - size + 1] if row >= size - 1 else -1
        for level in range(len(window)):
            window[level] = 0
        for x in range(width + size - 1):
            _slide_column(
                keys, origin + row * stride + x, row, half, stride, signs, counts, x * COLUMN_LENGTH
            )
            if target < 0:
                continue
            middle = (x - half) * COLUMN_LENGTH if x >= half else empty
            leaving = (x - size) * COLUMN_LENGTH if x >= size else empty
            a, b, c = _slide_window(counts, x * COLUMN_LENGTH, middle, leaving, window, sums)
            if x >= size - 1:
                index = np.uintp(target + left + x - size + 1)
                out[0][index] = np.float32(a + c) / n_pairs
                out[1][index] = np.float32(a + b) / n_pairs
                out[2][index] = np.float32(-b - c) / n_pairs


@inline
def _load(array: Any, index: int) -> Any:
    return simd.load(array, index, LANES)


@inline
def _slide_column(
    keys: Any, index: int, row: int, half: int, stride: int, signs: Any, counts: Any, column: int
) -> None:
    """Move a column down to include `keys[index]`. Rows above the tile were never added, so do not leave."""
    entering = keys[index] + LEVELS // 2
    middle = keys[index - half * stride] + LEVELS // 2 if row >= half else 0
    leaving = keys[index - 2 * half * stride] + LEVELS // 2 if row >= 2 * half else 0
    counts[np.uintp(column + BOTTOM + entering)] += 1
    if row >= half:
        counts[np.uintp(column + BOTTOM + middle)] -= 1
        counts[np.uintp(column + TOP + middle)] += 1
    if row >= 2 * half:
        counts[np.uintp(column + TOP + leaving)] -= 1
    for level in range(0, LEVELS, LANES):
        change = _load(signs, LEVELS + level - entering)
        if row >= 2 * half:
            change -= _load(signs, LEVELS + level - leaving)
        _add_in_place(counts, column + SCORES + level, change)


@inline
def _slide_window(counts: Any, entering: int, middle: int, leaving: int, window: Any, sums: Any) -> Any:
    """Move one column along, and give the sums of signs of quadrants A, B and C against the window."""
    a = b = c = simd.convert(simd.splat(0, SUM_LANES), sums.dtype)
    for level in range(0, LEVELS, LANES):
        new, mid, old = entering + level, middle + level, leaving + level
        scores = _add_in_place(
            window, WINDOW_SCORES + level, _load(counts, new + SCORES) - _load(counts, old + SCORES)
        )
        crossing = _load(counts, mid + TOP)
        a += _multiply_and_pair(
            _add_in_place(window, A + level, crossing - _load(counts, old + TOP)), scores, sums
        )
        b += _multiply_and_pair(
            _add_in_place(window, B + level, _load(counts, new + TOP) - crossing), scores, sums
        )
        bottom_left = _add_in_place(
            window, C + level, _load(counts, mid + BOTTOM) - _load(counts, old + BOTTOM)
        )
        c += _multiply_and_pair(bottom_left, scores, sums)
    return simd.total(a), simd.total(b), simd.total(c)


@inline
def _add_in_place(array: Any, index: int, change: Any) -> Any:
    value = _load(array, index) + change
    simd.store(array, index, value)
    return value


@inline
def _multiply_and_pair(first: Any, second: Any, sums: Any) -> Any:
    """Wide products added in pairs, which is one instruction on x86."""
    wide = simd.convert(first, sums.dtype) * simd.convert(second, sums.dtype)
    return _even(wide, wide) + _odd(wide, wide)
