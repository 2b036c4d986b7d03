"""Tuples carry the dimension, so each kernel is compiled with its loops over axes unrolled."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.binning.portable import Lattice

_CONVERTED_ROWS = 1 << 15  # Rows of another type or layout are copied this many at a time, in cache.
_LANES = 12  # A multiple of each dimension that has a kernel, so that a lane keeps to one axis.
_RUN = 256  # Points located at a time, whose nodes stay in the first cache.


def _iter_blocks(array: np.ndarray, start: int, stop: int, dtype: Any, direct: bool) -> Iterator[np.ndarray]:
    """Flat rows that a kernel can read: all at once, or converted block by block."""
    rows = max(stop - start, 1) if direct else _CONVERTED_ROWS
    for first in range(start, stop, rows):
        part = array[first : min(first + rows, stop)]
        if part.ndim == 2 and not part.flags.c_contiguous:  # NumPy is slow to copy along short rows.
            part = np.stack(list(part.T), axis=1)
        yield as_read_only(part.astype(dtype, copy=False)).reshape(-1)


def _kernel_dtype(points: np.ndarray) -> tuple[Any, bool]:
    """The type that the kernels read, and whether the points need no copy for that."""
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    return dtype, points.dtype == dtype and points.flags.c_contiguous


def _geometry(lattice: Lattice) -> tuple[tuple[Any, ...], ...]:
    origin, step, shape = lattice
    return tuple(map(float, origin)), tuple(1 / float(length) for length in step), tuple(map(int, shape))


def bin_linear(points: np.ndarray, weights: np.ndarray | None, lattice: Lattice) -> Any:
    return _bin_in_threads(_bin_linear, points, weights, lattice)


def bin_quadratic(points: np.ndarray, weights: np.ndarray | None, lattice: Lattice) -> Any:
    return _bin_in_threads(_bin_quadratic, points, weights, lattice)


def _bin_in_threads(kernel: Any, points: np.ndarray, weights: np.ndarray | None, lattice: Lattice) -> Any:
    count, dimensions = points.shape
    if dimensions > 3:
        return NotImplemented
    nodes, geometry = math.prod(lattice.shape), _geometry(lattice)
    dtype, direct = _kernel_dtype(points)
    direct &= weights is None or (weights.dtype == np.float64 and weights.flags.c_contiguous)
    # Each thread fills a lattice of its own, which pays only if it has enough points.
    pieces = max(1, (count << dimensions) // (2 * nodes))

    def task(first: int, last: int) -> tuple[np.ndarray, int]:
        start, stop = count * first // pieces, count * last // pieces
        bins, missed = np.zeros(nodes), 0
        masses = iter(()) if weights is None else _iter_blocks(weights, start, stop, np.float64, direct)
        for block in _iter_blocks(points, start, stop, dtype, direct):
            missed += kernel(block, next(masses, None), *geometry, bins)
        return bins, missed

    parts = parallel(task, pieces, count << dimensions)
    bins = parts[0][0]
    for other, _ in parts[1:]:
        bins += other
    return bins.reshape(lattice.shape), sum(missed for _, missed in parts)


@inline
def _add(bins: Any, index: Any, pair: Any) -> None:
    simd.store(bins, index, simd.load(bins, index, 2) + pair)


@jit
def _bin_linear(points: Any, weights: Any, origin: Any, scale: Any, shape: Any, bins: Any) -> int:
    """A run of points is located by vector arithmetic, which leaves the scalar loop only its additions."""
    dimensions, missed = len(shape), 0
    count, line = points.size // dimensions, shape[-1]
    plane = shape[max(dimensions - 2, 0)] * line
    nodes, pairs, uppers = np.empty(_RUN, np.int32), np.empty(2 * _RUN), np.empty(2 * _RUN)
    for start in range(0, count, _RUN):
        size = min(_RUN, count - start)
        for i in range(size):
            row, node, upper, inside = np.uint64(start + i), 0.0, 0.0, True
            for axis in range(dimensions):
                value = points[row * np.uint64(dimensions) + np.uint64(axis)]
                position = (value - origin[axis]) * scale[axis]
                within = (position >= 0) & (position < shape[axis] - 1)
                position = position if within else 0.0
                below = np.floor(position)
                node, upper, inside = node * shape[axis] + below, position - below, inside & within
                if axis < dimensions - 1:
                    uppers[np.uint64(axis * _RUN + i)] = upper
            mass = 1.0 if weights is None else weights[row]
            mass = mass if inside else 0.0
            missed += not inside
            nodes[i], pairs[2 * i], pairs[2 * i + 1] = np.int32(node), mass - mass * upper, mass * upper
        for i in range(size):
            index, lower = nodes[i], simd.load(pairs, 2 * i, 2)
            if dimensions > 1:
                higher = lower * uppers[np.uint64((dimensions - 2) * _RUN + i)]
                lower = lower - higher
                if dimensions == 3:
                    _add(bins, index + plane, lower * uppers[i])
                    _add(bins, index + plane + line, higher * uppers[i])
                    lower, higher = lower * (1 - uppers[i]), higher * (1 - uppers[i])
                _add(bins, index + line, higher)
            _add(bins, index, lower)
    return missed


@inline
def _quadratic(position: Any, length: Any) -> Any:
    first = min(int(position - 0.5), length - 3)
    t = position - first - 1
    return first, ((0.5 - t) ** 2 / 2, 0.75 - t * t, (0.5 + t) ** 2 / 2)


@inline
def _locate(points: Any, row: Any, origin: Any, scale: Any, shape: Any) -> Any:
    """Whether a row is on the lattice, and its position on three axes, of which some may be the same."""
    dimensions = len(shape)
    last, middle = dimensions - 1, max(dimensions - 2, 0)
    x = (points[np.uint64(row * dimensions)] - origin[0]) * scale[0]
    y = (points[np.uint64(row * dimensions + middle)] - origin[middle]) * scale[middle]
    z = (points[np.uint64(row * dimensions + last)] - origin[last]) * scale[last]
    inside = (x >= 0) & (x < shape[0] - 1) & (y >= 0) & (y < shape[middle] - 1)
    return inside & (z >= 0) & (z < shape[last] - 1), x, y, z


@jit
def _bin_quadratic(points: Any, weights: Any, origin: Any, scale: Any, shape: Any, bins: Any) -> int:
    dimensions, missed = len(shape), 0
    height, width = shape[max(dimensions - 2, 0)], shape[-1]
    for row in range(points.size // dimensions):
        inside, x, y, z = _locate(points, row, origin, scale, shape)
        if not inside:
            missed += 1
            continue
        (i, planes), (j, lines) = _quadratic(x, shape[0]), _quadratic(y, height)
        k, nodes = _quadratic(z, width)
        for plane in range(3 if dimensions == 3 else 1):
            for line in range(3 if dimensions > 1 else 1):
                index, coefficient = k, 1.0 if weights is None else weights[row]
                if dimensions > 1:
                    index, coefficient = index + (j + line) * width, coefficient * lines[line]
                if dimensions == 3:
                    index, coefficient = index + (i + plane) * height * width, coefficient * planes[plane]
                for node in range(3):
                    bins[np.uint64(index + node)] += coefficient * nodes[node]
    return missed


def extent(points: np.ndarray, low: list[float], high: list[float]) -> Any:
    count, dimensions = points.shape
    if _LANES % dimensions:
        return NotImplemented
    bounds = np.array([low * (_LANES // dimensions), high * (_LANES // dimensions)], np.float64)

    def task(start: int, stop: int) -> np.ndarray:
        ends = np.repeat([[np.inf], [-np.inf]], _LANES, axis=1)
        for block in _iter_blocks(points, start, stop, *_kernel_dtype(points)):
            _extent(block, bounds, ends)
        return ends

    ends = np.stack(parallel(task, count, points.size / 3), axis=1).reshape(2, -1, dimensions)
    return ends[0].min(axis=0).tolist(), ends[1].max(axis=0).tolist()


@jit
def _extent(values: Any, bounds: Any, ends: Any) -> None:
    vectorized = values.size - values.size % _LANES
    low, high = simd.load(bounds, 0, _LANES), simd.load(bounds, _LANES, _LANES)
    minima, maxima = simd.load(ends, 0, _LANES), simd.load(ends, _LANES, _LANES)
    for at in range(0, vectorized, _LANES):
        x = simd.convert(simd.load(values, at, _LANES), np.float64)
        minima = simd.minimum(simd.where(x >= low, x, np.inf), minima)
        maxima = simd.maximum(simd.where(x <= high, x, -np.inf), maxima)
    simd.store(ends, 0, minima)
    simd.store(ends, _LANES, maxima)
    for lane in range(values.size - vectorized):
        value = values[vectorized + lane]
        if bounds[0, lane] <= value <= bounds[1, lane]:
            ends[0, lane], ends[1, lane] = min(ends[0, lane], value), max(ends[1, lane], value)


def covers(points: np.ndarray, lattice: Lattice) -> Any:
    return _for_each_row(_cover, points, lattice, np.empty(len(points), bool), 1)


def interpolate_cubic(points: np.ndarray, values: np.ndarray, lattice: Lattice) -> Any:
    flat = as_read_only(values.astype(np.float64, copy=False)).reshape(-1)
    return _for_each_row(_interpolate, points, lattice, np.empty(len(points)), 3**values.ndim, flat)


def _for_each_row(
    kernel: Any, points: np.ndarray, lattice: Lattice, out: np.ndarray, nanoseconds: float, *others: Any
) -> Any:
    count, dimensions = points.shape
    if dimensions > 3:
        return NotImplemented

    def task(start: int, stop: int) -> None:
        for block in _iter_blocks(points, start, stop, *_kernel_dtype(points)):
            kernel(block, *others, *_geometry(lattice), out[start:])
            start += block.size // dimensions

    parallel(task, count, count * nanoseconds)
    return out


@jit
def _cover(points: Any, origin: Any, scale: Any, shape: Any, out: Any) -> None:
    for row in range(points.size // len(shape)):
        out[row] = _locate(points, row, origin, scale, shape)[0]


@inline
def _cubic(position: Any, length: Any) -> Any:
    first = min(max(int(position) - 1, 0), length - 4)
    a = position - first
    b, c, d = a - 1, a - 2, a - 3
    return first, (b * c * d * (-1 / 6), a * c * d * 0.5, a * b * d * -0.5, a * b * c * (1 / 6))


@jit
def _interpolate(points: Any, values: Any, origin: Any, scale: Any, shape: Any, out: Any) -> None:
    dimensions = len(shape)
    last, middle = dimensions - 1, max(dimensions - 2, 0)
    for row in range(points.size // dimensions):
        inside, x, y, z = _locate(points, row, origin, scale, shape)
        out[row] = 0
        if not inside:
            continue
        i, planes = _cubic(x, shape[0])
        j, lines = _cubic(y, shape[middle])
        k, nodes = _cubic(z, shape[last])
        total = simd.splat(0.0, 4)
        for plane in range(4 if dimensions == 3 else 1):
            for line in range(4 if dimensions > 1 else 1):
                index, coefficient = k, 1.0
                if dimensions > 1:
                    index, coefficient = index + (j + line) * shape[last], lines[line]
                if dimensions == 3:
                    index = index + (i + plane) * shape[middle] * shape[last]
                    coefficient = coefficient * planes[plane]
                total = simd.multiply_add(simd.load(values, index, 4), coefficient, total)
        for node in range(4):
            out[row] += simd.lane(total, node) * nodes[node]
