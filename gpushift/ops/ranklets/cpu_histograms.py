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

LEVELS, LANES, PAIRS = 256, 16, 8
TOP, BOTTOM, SCORES, COLUMN = range(0, 4 * LEVELS, LEVELS)  # Where a column's parts start, and its length.
A, B, C, WINDOW_SCORES = range(0, 4 * LEVELS, LEVELS)
_even, _odd = simd.shuffler(range(0, LANES, 2)), simd.shuffler(range(1, LANES, 2))


class Histograms:
    """One thread's scratch memory, in the narrowest types that hold sums of 4h² and 4h⁴ signs."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        count, product = ("i2", "i4") if 4 * half**2 < 2**15 else ("i4", "i8")
        self.signs = np.sign(np.arange(-LEVELS, LEVELS)).astype(count)
        self.counts = empty_aligned((stride + 1) * COLUMN, count)
        self.window = empty_aligned(4 * LEVELS, count)
        self.sums = np.zeros(1, product)

    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 70 if key_bytes == 1 else math.inf

    @staticmethod
    def tile(half: int) -> tuple[int, int]:
        return 16 * half, max(160, 8 * half)

    def __call__(self, *tile: Any) -> None:
        self.counts.fill(0)
        _rank_tile(*tile, self.half, self.stride, self.signs, self.counts, self.window, self.sums)


@jit
def _rank_tile(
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
    size, pairs = 2 * half, np.float32(4 * half**4)
    empty = stride * COLUMN
    for row in range(len(targets) + size - 1):
        target = targets[row - size + 1] if row >= size - 1 else -1
        for level in range(len(window)):
            window[level] = 0
        for x in range(width + size - 1):
            _lower_column(keys, origin + row * stride + x, row, half, stride, signs, counts, x * COLUMN)
            if target < 0:
                continue
            middle = (x - half) * COLUMN if x >= half else empty
            leaving = (x - size) * COLUMN if x >= size else empty
            a, b, c = _slide_window(counts, x * COLUMN, middle, leaving, window, sums)
            if x >= size - 1:
                at = np.uintp(target + left + x - size + 1)
                out[0][at] = np.float32(a + c) / pairs
                out[1][at] = np.float32(a + b) / pairs
                out[2][at] = np.float32(-b - c) / pairs


@inline
def _at(array: Any, index: int) -> Any:
    return simd.load(array, index, LANES)


@inline
def _lower_column(
    keys: Any, at: int, row: int, half: int, stride: int, signs: Any, counts: Any, column: int
) -> None:
    """Take in the key at `at`. Rows above the tile were never counted, so they do not leave."""
    entering = keys[at] + LEVELS // 2
    middle = keys[at - half * stride] + LEVELS // 2 if row >= half else 0
    leaving = keys[at - 2 * half * stride] + LEVELS // 2 if row >= 2 * half else 0
    counts[np.uintp(column + BOTTOM + entering)] += 1
    if row >= half:
        counts[np.uintp(column + BOTTOM + middle)] -= 1
        counts[np.uintp(column + TOP + middle)] += 1
    if row >= 2 * half:
        counts[np.uintp(column + TOP + leaving)] -= 1
    for level in range(0, LEVELS, LANES):
        change = _at(signs, LEVELS + level - entering)
        if row >= 2 * half:
            change -= _at(signs, LEVELS + level - leaving)
        _add(counts, column + SCORES + level, change)


@inline
def _slide_window(counts: Any, entering: int, middle: int, leaving: int, window: Any, sums: Any) -> Any:
    """Move one column along, and give the sums of signs of quadrants A, B and C against the window."""
    a = b = c = simd.convert(simd.splat(0, PAIRS), sums.dtype)
    for level in range(0, LEVELS, LANES):
        new, mid, old = entering + level, middle + level, leaving + level
        scores = _add(window, WINDOW_SCORES + level, _at(counts, new + SCORES) - _at(counts, old + SCORES))
        crossing = _at(counts, mid + TOP)
        a += _products(_add(window, A + level, crossing - _at(counts, old + TOP)), scores, sums)
        b += _products(_add(window, B + level, _at(counts, new + TOP) - crossing), scores, sums)
        bottom_left = _add(window, C + level, _at(counts, mid + BOTTOM) - _at(counts, old + BOTTOM))
        c += _products(bottom_left, scores, sums)
    return simd.total(a), simd.total(b), simd.total(c)


@inline
def _add(array: Any, index: int, change: Any) -> Any:
    value = _at(array, index) + change
    simd.store(array, index, value)
    return value


@inline
def _products(first: Any, second: Any, sums: Any) -> Any:
    """Wide products added in pairs, which is one instruction on x86."""
    wide = simd.convert(first, sums.dtype) * simd.convert(second, sums.dtype)
    return _even(wide, wide) + _odd(wide, wide)
