import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel

_LANES = 32  # Enough independent sums to hide the latency of a multiply-add.
_STRIP = 128  # Columns whose window stays in the first cache while it slides.


def apply_band(array: np.ndarray, axis: int, starts: np.ndarray, taps: np.ndarray) -> np.ndarray:
    outer, inner, count = math.prod(array.shape[:axis]), math.prod(array.shape[axis + 1 :]), len(starts)
    source, out = read_only(array).reshape(outer, -1, inner), np.empty((outer, count, inner))
    arguments = (source, read_only(starts), read_only(taps), out)
    cost = out.size * (1 + taps.shape[1] / 12)
    if inner > 1:
        strips = outer * max(inner // _STRIP, 1)
        parallel(lambda start, stop: _across(*arguments, start, stop), strips, cost)
    else:
        slides = len(taps) == 1 and starts[-1] - starts[0] == count - 1 and bool((np.diff(starts) == 1).all())
        kernel = _sliding if slides and count >= _LANES else _along
        parallel(lambda start, stop: kernel(*arguments, start, stop), outer, cost)
    return out.reshape((*array.shape[:axis], count, *array.shape[axis + 1 :]))


@inline
def _weighted(source: Any, at: Any, stride: Any, taps: Any, first: Any, last: Any) -> Any:
    total = simd.splat(0.0, _LANES)
    for k in range(first, last):
        total = simd.multiply_add(simd.load(source, at + k * stride, _LANES), taps[np.uint64(k)], total)
    return total


@jit
def _across(source: Any, starts: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """Any axis but the last: lanes are neighbouring lines."""
    _, length, inner = source.shape
    strips = max(inner // _STRIP, 1)
    for job in range(start, stop):
        slab, strip = divmod(job, strips)
        left, right = inner * strip // strips, inner * (strip + 1) // strips
        for i in range(starts.size):
            row = taps[min(i, len(taps) - 1)]
            first, last = max(-starts[i], 0), min(row.size, length - starts[i])
            if inner < _LANES:
                for column in range(inner):
                    out[slab, i, column] = 0
                for k in range(first, last):
                    for column in range(inner):
                        out[slab, i, column] += row[k] * source[slab, starts[i] + k, column]
                continue
            for block in range(left, right, _LANES):
                column = min(block, right - _LANES)
                total = _weighted(
                    source, (slab * length + starts[i]) * inner + column, inner, row, first, last
                )
                simd.store(out, (slab * starts.size + i) * inner + column, total)


@jit
def _sliding(source: Any, starts: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """A plain convolution along the last axis: lanes are neighbouring outputs."""
    length, count, width = source.shape[1], starts.size, taps.shape[1]
    padded = np.zeros(count + width)
    for line in range(start, stop):
        for k in range(max(-starts[0], 0), min(padded.size, length - starts[0])):
            padded[np.uint64(k)] = source[line, np.uint64(starts[0] + k), 0]
        for block in range(0, count, _LANES):
            i = min(block, count - _LANES)
            simd.store(out, line * count + i, _weighted(padded, i, 1, taps[0], 0, width))


@jit(fastmath={"reassoc", "contract"})
def _along(source: Any, starts: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """Any other band along the last axis: lanes are neighbouring taps."""
    length = source.shape[1]
    for line in range(start, stop):
        values = source[line].reshape(length)
        for i in range(starts.size):
            row, total = min(i, len(taps) - 1), 0.0
            for k in range(max(-starts[i], 0), min(taps.shape[1], length - starts[i])):
                total += taps[row, np.uint64(k)] * values[np.uint64(starts[i] + k)]
            out[line, i, 0] = total
