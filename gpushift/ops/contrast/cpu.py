"""Neighbor distances and smoothing on the CPU."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.borders import source_index
from gpushift.ops.components import NO_LINK
from gpushift.ops.contrast.portable import AXIS_WEIGHT, LINK_GAIN, MAX_GRADIENT

_LANES = 16


class _Difference(NamedTuple):
    """The distance is sqrt(Σ gain × (I[p + 1] - I[p - back])²), over channels and a range of axes."""

    first_axis: int
    end_axis: int
    back: int
    gains: tuple[float, ...]  # For z, y and x.
    max_distance: int


def measure_links(planes: np.ndarray, axes: int) -> np.ndarray:
    weights = np.empty((axes, *planes.shape[1:]), np.int16)
    planes = planes.astype(np.int32)  # Costs less than compiling the kernel again.
    for axis, links in enumerate(weights, 3 - axes):
        links[...] = _measure_distances(
            planes, _Difference(axis, axis + 1, 0, (LINK_GAIN**2.0,) * 3, NO_LINK - 1)
        )
        links.swapaxes(0, axis)[-1] = NO_LINK
    return weights


def measure_gradient(
    planes: np.ndarray, axes: int, weights: tuple[int, ...] = (AXIS_WEIGHT,) * 3
) -> np.ndarray:
    gains = tuple(weight / AXIS_WEIGHT for weight in weights)
    return _measure_distances(planes, _Difference(3 - axes, 3, 1, gains, MAX_GRADIENT))


def _measure_distances(planes: np.ndarray, difference: _Difference) -> np.ndarray:
    values, (_, depth, height, width) = as_read_only(planes).reshape(-1), planes.shape
    out, scalars = np.empty((depth, height, width), np.int32), tuple(difference)

    def measure(start: int, stop: int) -> None:
        _measure_rows(values, planes.shape, scalars, out.reshape(-1), np.zeros(width), start, stop)

    parallel(measure, depth * height, planes.size)
    return out


@jit
def _measure_rows(
    values: np.ndarray,
    shape: tuple[int, ...],
    scalars: tuple[Any, ...],
    out: np.ndarray,
    squares: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`scalars` holds a `_Difference`, and `squares` is a row of zeros."""
    (channels, depth, height, width), (first_axis, end_axis, back, gains, max_distance) = shape, scalars
    for row in range(start, stop):
        for axis in range(first_axis, end_axis):
            place, length = (row // height, depth) if axis == 0 else (row % height, height)
            # Along x, `ends` is 1: a row's first and last pixels lack a neighbor, and are taken apart.
            stride, ends, gain = height * width if axis == 0 else width, axis // 2, gains[axis]
            before = back if ends else stride * back * (place > 0)
            after = 1 if ends else stride * (place < length - 1)
            for channel in range(channels):
                at = (channel * depth * height + row) * width
                for x in range(ends, width - ends):
                    ahead, behind = values[np.uintp(at + x + after)], values[np.uintp(at + x - before)]
                    change = np.float64(np.int32(ahead - behind))
                    squares[np.uintp(x)] += gain * change * change
                for side in range(2 * ends * (width > 1)):
                    x = side * (width - 1)
                    change = np.float64(values[at + x + 1 - side] - values[at + x - side * back])
                    squares[x] += gain * change * change
        for x in range(width):
            distance = math.sqrt(squares[x] + 0.5 / AXIS_WEIGHT)
            out[np.uintp(row * width + x)] = np.int32(distance if distance < max_distance else max_distance)
            squares[x] = 0


def convolve_tent(lines: np.ndarray, width: int, divisor: int) -> np.ndarray:
    (outer, length, inner), margin = lines.shape, width - 1
    sources, sums = _reflect_indices(length, margin), np.empty(lines.shape, np.int32)
    if inner >= _LANES:  # Vectors run along `inner`, and `starts` has the offset of each reflected row.
        values, starts, rows, count = lines, sources * inner, length, inner
    elif length * inner >= _LANES:  # Vectors run along the line, which is padded.
        values = np.hstack([lines[:, sources[:margin]], lines, lines[:, sources[-margin:]]])
        starts, rows, count = np.arange(2 * margin + 1) * inner, 1, length * inner
    elif outer >= _LANES:  # Short lines are transposed, so that vectors run along `outer`.
        across = convolve_tent(lines.swapaxes(0, 1).reshape(1, length, -1), width, divisor)
        return across.reshape(length, outer, inner).swapaxes(0, 1).copy()
    else:
        return NotImplemented
    sizes = (values[0].size, rows, count, width, 1 / divisor)
    add = partial(_sum_rows, as_read_only(values).reshape(-1), starts, sizes, sums.reshape(-1))
    parallel(add, outer * rows, lines.size * width / _LANES)
    return sums


@lru_cache(maxsize=8)
def _reflect_indices(length: int, margin: int) -> np.ndarray:
    return source_index(np.arange(-margin, length + margin), length, "reflect")


@jit
def _sum_rows(
    values: np.ndarray,
    starts: np.ndarray,
    sizes: tuple[int, int, int, int, float],
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The tent is the sum of the centered boxes of widths 1, 3, ..., 2 × `width` - 1."""
    block, rows, count, width, reciprocal = sizes
    for row in range(start, stop):
        middle = row % rows + width - 1
        for place in range(0, count, _LANES):
            x = place if place < count - _LANES else count - _LANES
            at = row // rows * block + x
            total = box = simd.load(values, at + starts[np.uintp(middle)], _LANES)
            for k in range(1, width):
                box += simd.load(values, at + starts[np.uintp(middle - k)], _LANES)
                box += simd.load(values, at + starts[np.uintp(middle + k)], _LANES)
                total += box
            rounded = simd.rint(simd.convert(total, np.float64) * reciprocal)
            simd.store(sums, row * count + x, simd.convert(rounded, np.int32))
