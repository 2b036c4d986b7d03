"""Tuples carry the dimension, so each kernel is compiled with its loops over axes unrolled."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel
from gpushift.ops.binning.portable import Lattice

_CONVERTED_ROWS = 1 << 15
_LANES = 24  # A multiple of each dimension that has a kernel, so that a lane keeps to one axis.
_pair = simd.shuffler((0, 1))


def _blocks(array: np.ndarray, start: int, stop: int, dtype: Any, direct: bool) -> Iterator[np.ndarray]:
    """Flat rows that a kernel can read: all at once, or converted a cacheful at a time."""
    rows = max(stop - start, 1) if direct else _CONVERTED_ROWS
    for first in range(start, stop, rows):
        part = array[first : min(first + rows, stop)]
        if part.ndim == 2 and not part.flags.c_contiguous:  # NumPy is slow to copy along short rows.
            part = np.stack(list(part.T), axis=1)
        yield read_only(part.astype(dtype, copy=False)).reshape(-1)


def _readable(points: np.ndarray) -> tuple[Any, bool]:
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    return dtype, points.dtype == dtype and points.flags.c_contiguous


def _geometry(lattice: Lattice) -> tuple[tuple[Any, ...], ...]:
    origin, step, shape = lattice
    return tuple(map(float, origin)), tuple(1 / float(length) for length in step), tuple(map(int, shape))


def bin_linear(points: np.ndarray, weights: np.ndarray | None, lattice: Lattice) -> Any:
    count, dimensions = points.shape
    if dimensions > 3:
        return NotImplemented
    nodes, geometry = math.prod(lattice.shape), _geometry(lattice)
    dtype, direct = _readable(points)
    direct &= weights is None or (weights.dtype == np.float64 and weights.flags.c_contiguous)
    # Each thread fills a lattice of its own, which pays only if it has enough points.
    pieces = max(1, (count << dimensions) // (2 * nodes))

    def task(first: int, last: int) -> tuple[np.ndarray, int]:
        start, stop = count * first // pieces, count * last // pieces
        bins, missed = np.zeros(nodes), 0
        masses = iter(()) if weights is None else _blocks(weights, start, stop, np.float64, direct)
        for block in _blocks(points, start, stop, dtype, direct):
            missed += _bin(block, next(masses, None), *geometry, bins)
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
def _bin(points: Any, weights: Any, origin: Any, scale: Any, shape: Any, bins: Any) -> int:
    dimensions, missed = len(shape), 0
    last, middle = dimensions - 1, max(dimensions - 2, 0)
    for row in range(points.size // dimensions):
        at = np.uint64(row * dimensions)
        x = (points[at] - origin[0]) * scale[0]
        y = (points[at + np.uint64(middle)] - origin[middle]) * scale[middle]
        z = (points[at + np.uint64(last)] - origin[last]) * scale[last]
        if not (0 <= x < shape[0] - 1 and 0 <= y < shape[middle] - 1 and 0 <= z < shape[last] - 1):
            missed += 1
            continue
        i, j, k = int(x), int(y), int(z)
        t = z - np.floor(z)
        pair = _pair(simd.splat(1 - t, 1), simd.splat(t, 1))
        if weights is not None:
            pair = pair * weights[np.uint64(row)]
        if dimensions == 1:
            _add(bins, k, pair)
            continue
        index, line = j * shape[last] + k, shape[last]
        upper = pair * (y - np.floor(y))
        lower = pair - upper
        if dimensions == 3:
            plane, t = shape[middle] * line, x - np.floor(x)
            index += i * plane
            _add(bins, index + plane, lower * t)
            _add(bins, index + plane + line, upper * t)
            lower, upper = lower * (1 - t), upper * (1 - t)
        _add(bins, index, lower)
        _add(bins, index + line, upper)
    return missed


def extent(points: np.ndarray, low: list[float], high: list[float]) -> Any:
    count, dimensions = points.shape
    if _LANES % dimensions:
        return NotImplemented
    fences = np.array([low * (_LANES // dimensions), high * (_LANES // dimensions)], np.float64)

    def task(start: int, stop: int) -> np.ndarray:
        ends = np.repeat([[np.inf], [-np.inf]], _LANES, axis=1)
        for block in _blocks(points, start, stop, *_readable(points)):
            _extent(block, fences, ends)
        return ends

    ends = np.stack(parallel(task, count, points.size / 3), axis=1).reshape(2, -1, dimensions)
    return ends[0].min(axis=0).tolist(), ends[1].max(axis=0).tolist()


@jit
def _extent(values: Any, fences: Any, ends: Any) -> None:
    whole = values.size - values.size % _LANES
    low, high = simd.load(fences, 0, _LANES), simd.load(fences, _LANES, _LANES)
    least, most = simd.load(ends, 0, _LANES), simd.load(ends, _LANES, _LANES)
    for at in range(0, whole, _LANES):
        x = simd.convert(simd.load(values, at, _LANES), np.float64)
        within = (x >= low) & (x <= high)
        least = simd.minimum(simd.where(within, x, np.inf), least)
        most = simd.maximum(simd.where(within, x, -np.inf), most)
    simd.store(ends, 0, least)
    simd.store(ends, _LANES, most)
    for lane in range(values.size - whole):
        value = values[whole + lane]
        if fences[0, lane] <= value <= fences[1, lane]:
            ends[0, lane], ends[1, lane] = min(ends[0, lane], value), max(ends[1, lane], value)


def interpolate_cubic(points: np.ndarray, values: np.ndarray, lattice: Lattice) -> Any:
    count, dimensions = points.shape
    if dimensions > 3:
        return NotImplemented
    flat, out = read_only(values.astype(np.float64, copy=False)).reshape(-1), np.empty(count)
    direct = _readable(points) == (np.float64, True)

    def task(start: int, stop: int) -> None:
        for block in _blocks(points, start, stop, np.float64, direct):
            _interpolate(block, flat, *_geometry(lattice), out[start:])
            start += block.size // dimensions

    parallel(task, count, count * 3**dimensions)
    return out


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
        x = (points[row * dimensions] - origin[0]) * scale[0]
        y = (points[row * dimensions + middle] - origin[middle]) * scale[middle]
        z = (points[row * dimensions + last] - origin[last]) * scale[last]
        out[row] = 0
        if not (0 <= x < shape[0] - 1 and 0 <= y < shape[middle] - 1 and 0 <= z < shape[last] - 1):
            continue
        (i, planes), (j, lines), (k, nodes) = (
            _cubic(x, shape[0]),
            _cubic(y, shape[middle]),
            _cubic(z, shape[last]),
        )
        total = simd.splat(0.0, 4)
        for plane in range(4 if dimensions == 3 else 1):
            for line in range(4 if dimensions > 1 else 1):
                index, share = k, 1.0
                if dimensions > 1:
                    index, share = index + (j + line) * shape[last], lines[line]
                if dimensions == 3:
                    index, share = index + (i + plane) * shape[middle] * shape[last], share * planes[plane]
                total = simd.multiply_add(simd.load(values, index, 4), share, total)
        for node in range(4):
            out[row] += simd.lane(total, node) * nodes[node]
