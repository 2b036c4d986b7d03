"""Lattices are often mostly empty, so a sum leaves out the zeros at the ends of its window."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, empty_aligned, inline, jit
from gpushift.backend.threads import parallel

_LANES = 32  # Enough independent sums to hide the latency of a multiply-add.
_PREFETCH_ROWS = 8


def apply_band(array: np.ndarray, axis: int, starts: np.ndarray, taps: np.ndarray) -> Any:
    if array.dtype != np.float64:
        return NotImplemented
    outer, inner, count = math.prod(array.shape[:axis]), math.prod(array.shape[axis + 1 :]), len(starts)
    source, out = as_read_only(array).reshape(outer, -1, inner), np.empty((outer, count, inner))
    arguments = (source, as_read_only(starts), as_read_only(taps), out)
    cost = out.size * (1 + taps.shape[1] / 12)

    def across(start: int, stop: int) -> None:
        _apply_across_lines(*arguments, empty_aligned(source.shape[1] * _LANES, float), start, stop)

    if inner > 1:
        parallel(across, outer * -(-inner // _LANES), cost, pieces_per_worker=4)
    else:
        is_convolution = (
            len(taps) == 1 and starts[-1] - starts[0] == count - 1 and (starts[1:] > starts[:-1]).all()
        )
        kernel = _convolve_lines if is_convolution and count >= _LANES else _apply_along_lines
        parallel(lambda start, stop: kernel(*arguments, start, stop), outer, cost, pieces_per_worker=4)
    return out.reshape((*array.shape[:axis], count, *array.shape[axis + 1 :]))


@inline
def _dot_taps(source: Any, at: Any, stride: Any, taps: Any, row: Any, first: Any, last: Any) -> Any:
    total = simd.splat(0.0, _LANES)
    for k in range(first, last):
        tap = taps[np.uint64(row), np.uint64(k)]
        total = simd.multiply_add(simd.load(source, at + k * stride, _LANES), tap, total)
    return total


@jit
def _apply_across_lines(
    source: Any, starts: Any, taps: Any, out: Any, panel: Any, start: int, stop: int
) -> None:
    """Any axis but the last: lanes are neighboring lines, packed so that the window stays in the cache."""
    _, length, inner = source.shape
    panels, width = -(-inner // _LANES), taps.shape[1]
    nonzero_rows = np.empty(length + 1, np.int64)  # The rows that are not all zero.
    for job in range(start, stop):
        slab, column = job // panels, max(min(job % panels * _LANES, inner - _LANES), 0)
        count = 0
        for row in range(length):
            at = (slab * length + row) * inner + column
            if inner >= _LANES:
                for line in range(0, _LANES + 1, 8):
                    simd.prefetch(source, at + _PREFETCH_ROWS * inner + line)
                simd.store(panel, row * _LANES, simd.load(source, at, _LANES))
            else:
                for lane in range(_LANES):
                    panel[row * _LANES + lane] = source[slab, row, lane] if lane < inner else 0
            nonzero_rows[np.uint64(count)] = row
            count += simd.total(simd.load(panel, row * _LANES, _LANES) != 0.0)
        nonzero_rows[count], first, after = np.iinfo(np.int32).max, 0, 0
        for i in range(starts.size):
            top = starts[i]
            while nonzero_rows[np.uint64(first)] < top:
                first += 1
            while nonzero_rows[np.uint64(after)] < top + width:
                after += 1
            last = nonzero_rows[after - 1] + 1 if after else 0
            total = _dot_taps(
                panel,
                top * _LANES,
                _LANES,
                taps,
                min(i, len(taps) - 1),
                nonzero_rows[first] - top,
                last - top,
            )
            at = (slab * starts.size + i) * inner + column
            if inner >= _LANES:
                simd.store(out, at, total)
            else:
                for lane in range(inner):
                    out[slab, i, lane] = simd.lane(total, lane)


@jit
def _convolve_lines(source: Any, starts: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """A plain convolution along the last axis: lanes are neighboring outputs."""
    length, count, width = source.shape[1], starts.size, taps.shape[1]
    padded = np.zeros(count + width + _LANES)
    for line in range(start, stop):
        for k in range(max(-starts[0], 0), min(count + width, length - starts[0])):
            padded[np.uint64(k)] = source[line, np.uint64(starts[0] + k), 0]
        for block in range(0, count, _LANES):
            i, first = min(block, count - _LANES), 0
            while first < width + _LANES and not simd.total(simd.load(padded, i + first, _LANES) != 0.0):
                first += _LANES
            simd.store(out, line * count + i, _dot_taps(padded, i, 1, taps, 0, max(first - _LANES, 0), width))


@jit(fastmath={"reassoc", "contract"})
def _apply_along_lines(source: Any, starts: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """Any other band along the last axis: lanes are neighboring taps."""
    length = source.shape[1]
    for line in range(start, stop):
        values = source[line].reshape(length)
        for i in range(starts.size):
            row, total = min(i, len(taps) - 1), 0.0
            for k in range(max(-starts[i], 0), min(taps.shape[1], length - starts[i])):
                total += taps[row, np.uint64(k)] * values[np.uint64(starts[i] + k)]
            out[line, i, 0] = total
